"""A Kafka trigger's offsets: where they are kept, and where a partition that has none begins.

Each partition has a position. One more, MEMORY, only has a note of the topics that were selected, which tells
a partition that has appeared from one that was never read. The first release kept all of this in the cursor,
and so does this one until no replica of that release is left.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec
from msgspec.structs import replace

from streams.engine.records.positions import Move, TriggerPosition
from streams.engine.times import to_millis
from streams.tasks import TaskError
from streams.tasks.families.kafka.offsets import Partition, TopicOffsets
from streams.tasks.triggers.kafka import Selection
from streams.tasks.triggers.plugin import Event
from streams.triggers.kafka.context import ReaderContext, Standing, Survey
from streams.triggers.kafka.topics import Topics, position_name

MEMORY = "selection"
TAKEN_OVER = "positions"  # As the cursor, it makes the first release stop, and not read everything again.

_MARK = "headrace:"  # the prefix of the metadata of the offsets that are committed to a group


class Offsets(msgspec.Struct):
    """The cursor of the first release."""

    selection: Selection | None = None
    topics: dict[str, TopicOffsets] = {}


class _Known(msgspec.Struct, omit_defaults=True):
    """A topic, as it was last selected."""

    id: str
    cluster: str | None
    partitions: list[int]
    replaced_at: int = 0


class _Memory(msgspec.Struct):
    selection: Selection | None = None
    topics: dict[str, _Known] = {}


class _Note(msgspec.Struct, omit_defaults=True):
    """A partition's part of TopicOffsets."""

    last: tuple[int, int] | None = None
    cut: int | None = None


class Ledger:
    def __init__(
        self, context: ReaderContext, topics: Topics, since: datetime | None, *, fails_on_loss: bool
    ) -> None:
        self.fails_on_loss = fails_on_loss
        self.offsets: dict[str, TopicOffsets] = {}
        self.positions: dict[Partition, TriggerPosition] = {}
        self._context = context
        self._topics = topics
        self._since = since
        who = context.identity
        self._signature = f"{_MARK}{who.tenant}:{who.namespace}:{who.flow_id}"
        self._has_positions = context.has_positions or context.cursor == TAKEN_OVER
        self._memory = _Memory()
        self._memory_version = 0
        self._shared: set[Partition] = set()  # Another trigger of the flow reads these too.

    def load(self) -> None:
        """Reads the offsets of the partitions that were last discovered."""
        context, topics = self._context, self._topics
        stored = None if context.cursor == TAKEN_OVER else context.cursor
        cursor = msgspec.convert(stored or {}, Offsets, str_keys=True)
        fresh = {name: TopicOffsets(topic_id, {}) for name, topic_id in topics.ids.items()}
        if not self._has_positions:
            kept = {name: it for name, it in cursor.topics.items() if topics.ids.get(name, it.id) == it.id}
            self.offsets, self._memory = fresh | kept, _memory_of(cursor)
            return
        if context.cursor != TAKEN_OVER:
            self._take_over(cursor)
        names = {each: topics.position_name(each) for each in topics.partitions}
        claimed = self._claim(names)
        self.offsets, self.positions = fresh, {each: claimed[name] for each, name in names.items()}
        for (name, number), position in self.positions.items():
            topic, note = fresh[name], msgspec.convert(position.note or {}, _Note)
            for known, value in (
                (topic.next, position.offset),
                (topic.last, note.last),
                (topic.cut, note.cut),
            ):
                if value is not None:
                    known[number] = value  # type: ignore[assignment]
        self._memory = msgspec.convert(context.vault.reveal(claimed[MEMORY].note) or {}, _Memory)
        self._memory_version = claimed[MEMORY].version

    def fill(self) -> None:
        """Gives an offset to each partition that has none, whichever replica is to read it."""
        topics, known = self._topics, dict(self._memory.topics)
        selection = topics.selection
        empty = [
            (name, number) for name, number in topics.partitions if number not in self.offsets[name].next
        ]
        for name, number in empty:
            self.offsets[name].move(number, self._first_offset((name, number)))
        for name, topic_id in topics.ids.items():
            replaced_at = known[name].replaced_at if name in known else 0
            if name in known and known[name].id != topic_id:
                self._context.log("WARN", f"The topic {name} has been made anew since it was last read")
                replaced_at = to_millis(self._context.host.now())
            known[name] = _Known(topic_id, selection.cluster, selection.partitions, replaced_at)
        before, self._memory = self._memory, _Memory(replace(selection), known)
        if self._memory != before:
            self.save(empty, others=[self._remembering(self._memory, self._memory_version)])
        elif empty:
            self.save(empty)

    def save(
        self,
        partitions: Iterable[Partition],
        events: Sequence[Event] = (),
        *,
        is_reset: bool = False,
        others: Sequence[Move] = (),
    ) -> None:
        """Commits these partitions' offsets and the events. With nothing, it clears the trigger's error."""
        if not self._has_positions:
            self._context.commit(events, Offsets(self._topics.selection, self.offsets))
            return
        moves = list(others)
        for name, number in partitions:
            position, known_as = self.positions[name, number], self._topics.position_name((name, number))
            moves.append(_move(known_as, position.version, self.offsets[name], number, is_reset=is_reset))
            position.version += 1
            position.furthest = 0 if is_reset else position.furthest
        self._context.move(moves, events)

    def is_repeat(self, partition: Partition, offset: int) -> bool:
        return partition in self.positions and offset < self.positions[partition].furthest

    def tell_group(self, partitions: Iterable[Partition]) -> None:
        """Keeps the group's offsets current, for those who watch its lag."""
        reached = [
            TopicPartition(name, n, self.offsets[name].next[n], self._signature) for name, n in partitions
        ]
        with suppress(KafkaException):
            self._topics.consumer.commit(offsets=reached)

    def answer(self, survey: Survey) -> None:
        topics = self._topics
        topics.discover()
        self.load()
        own = list(filter(self._context.owns, topics.partitions))
        oldest, ends = (topics.offsets_of(own, each) for each in (OffsetSpec.earliest(), OffsetSpec.latest()))
        at_times = {at: topics.offsets_of(own, OffsetSpec.for_timestamp(max(0, at))) for at in survey.times}
        for each in own:
            (name, number), end = each, ends[each]
            known = self._memory.topics.get(name)
            standing = Standing(
                topic=name,
                partition=number,
                name=topics.position_name(each),
                offset=self.offsets[name].next.get(number),
                oldest=oldest[each],
                end=end,
                offsets_at={at: end if it[each] < 0 else min(it[each], end) for at, it in at_times.items()},
                replaced_at=known.replaced_at if known else 0,
            )
            survey.found.append(standing)

    def _claim(self, names: dict[Partition, str]) -> dict[str, TriggerPosition]:
        peers = self._topics.peers_reading(names)
        self._shared = {each for each, ids in peers.items() if ids}
        readers = {name: peers[each] for each, name in names.items()}
        return self._context.claim(readers | {MEMORY: [each.id for each in self._context.peers]})

    def _take_over(self, cursor: Offsets) -> None:
        """Turns the whole cursor into positions. It is ahead of them if the first release has run again."""
        cluster = cursor.selection.cluster if cursor.selection else None
        names = {
            (name, number): position_name(cluster, topic.id, (name, number))
            for name, topic in cursor.topics.items()
            for number in topic.next
        }
        claimed = self._claim(names)
        moves = [self._remembering(_memory_of(cursor), claimed[MEMORY].version)] if cursor.selection else []
        for (name, number), known_as in names.items():
            position, topic = claimed[known_as], cursor.topics[name]
            if position.offset is None or position.offset < topic.next[number]:
                moves.append(_move(known_as, position.version, topic, number))
        self._context.move(moves, cursor=TAKEN_OVER)

    def _remembering(self, memory: _Memory, version: int) -> Move:
        note = self._context.vault.seal(msgspec.to_builtins(memory))
        return Move(name=MEMORY, version=version, offset=0, note=note)

    def _first_offset(self, partition: Partition) -> int:
        was, now, seeker = self._memory.selection, self._topics.selection, self._topics.seeker
        known = self._memory.topics.get(partition[0])
        was_selected = was and replace(was, group=now.group) == now
        if was_selected or (known and (known.cluster, known.partitions) == (now.cluster, now.partitions)):
            return 0  # It has appeared since the last look, and all of it is wanted.
        if self._since:
            return seeker.first(partition, self._since)
        found = seeker.committed(partition)
        is_own = found.metadata == self._signature and partition not in self._shared
        if found.offset >= 0 and (is_own or not (found.metadata or "").startswith(_MARK)):
            return found.offset
        first, (oldest, _) = seeker.first(partition, None), seeker.bounds(partition)
        if not (known and known.cluster != now.cluster and first > oldest):
            return first
        if self.fails_on_loss:
            raise TaskError(
                f"Kafka: {partition[0]} is now on another cluster, and nothing tells which of its records "
                "are new. Set `since`, or `failOnDataLoss: false` to read them all"
            )
        return oldest


def _memory_of(cursor: Offsets) -> _Memory:
    if (selection := cursor.selection) is None:
        return _Memory()
    known = {
        name: _Known(it.id, selection.cluster, selection.partitions) for name, it in cursor.topics.items()
    }
    return _Memory(selection, known)


def _move(name: str, version: int, topic: TopicOffsets, number: int, *, is_reset: bool = False) -> Move:
    note = msgspec.to_builtins(_Note(topic.last.get(number), topic.cut.get(number)))
    return Move(name=name, version=version, offset=topic.next[number], note=note, is_reset=is_reset)
