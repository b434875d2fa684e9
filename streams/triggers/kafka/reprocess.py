"""Reads the spans of a reprocess, with a consumer of its own beside the live one."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from confluent_kafka import TopicPartition

from streams.engine.records.positions import Move, Span, TriggerPosition
from streams.tasks.core.batches import in_blocks
from streams.tasks.families.kafka.offsets import Partition, is_out_of_range
from streams.tasks.families.kafka.records import Decoding
from streams.tasks.triggers.plugin import Event
from streams.triggers.kafka.context import ReaderContext
from streams.triggers.kafka.topics import BATCH_BYTES, Topics, event_of

POLL_SECONDS = 0.02  # Live records wait meanwhile.
JUMP_OFFSETS = 10_000  # A longer gap between two wanted records is not read through.


class Reprocess:
    def __init__(self, context: ReaderContext, topics: Topics, decoding: Decoding) -> None:
        self._context = context
        self._topics = topics
        self._decoding = decoding
        self._connection = ExitStack()
        self._spans: dict[Partition, Span] = {}
        self._id: str | None = None

    @property
    def is_running(self) -> bool:
        return bool(self._spans)

    def close(self) -> None:
        self._spans = {}
        self._connection.close()

    def take_up(self, positions: Mapping[Partition, TriggerPosition]) -> None:
        self.close()
        spans = {each: it.span for each, it in positions.items() if it.span}
        running = {each: it.progress for each, it in spans.items() if it.progress and it.progress.is_running}
        if running:
            self._id = max(running.values(), key=lambda each: each.at).id
            self._spans = {each: spans[each] for each, progress in running.items() if progress.id == self._id}
            self._consumer, self._seeker = self._connection.enter_context(self._topics.connection())
            self._consumer.assign([TopicPartition(*each, it.offset) for each, it in self._spans.items()])

    def turn(self) -> bool:
        """Reads one batch. Returns False if a topic is no longer the one that was discovered."""
        messages = self._topics.poll(self._consumer, POLL_SECONDS)
        for batch in in_blocks(messages or (), len, BATCH_BYTES):
            self._start_executions(batch)
        if not self._spans:
            self.close()
        return messages is not None

    def _start_executions(self, batch: list[Any]) -> None:
        events, reached, exhausted = [], {}, []
        for message in batch:
            is_gone, partition = is_out_of_range(message), (message.topic(), message.partition())
            if (span := self._spans.get(partition)) is None or span.offset == span.end:
                continue
            if is_gone or (message.error() and message.offset() < span.end):
                exhausted.append(partition)
            elif (offset := message.offset()) >= span.offset:
                is_wanted = _first_wanted(span, offset) == offset < span.end
                if is_wanted and (event := event_of(self._context, self._decoding, message)):
                    events.append(event)
                span.offset, reached[partition] = _first_wanted(span, offset + 1), offset
        if reached:
            self._save(list(reached), events)
        for partition, offset in reached.items():
            span = self._spans[partition]
            if span.offset == span.end or span.offset - offset > JUMP_OFFSETS:
                self._go_on(partition)
        for partition in self._spans.keys() & exhausted:
            self._skip_loss(partition)

    def _skip_loss(self, partition: Partition) -> None:
        """Retention may have removed the span's start, or the log been cut back before its end."""
        span, (oldest, end) = self._spans[partition], self._seeker.bounds(partition)
        span.offset = span.end if end < span.end else _first_wanted(span, max(oldest, span.offset))
        self._save([partition], is_reset=True)
        self._go_on(partition)

    def _go_on(self, partition: Partition) -> None:
        self._consumer.incremental_unassign([TopicPartition(*partition)])
        if (span := self._spans[partition]).offset < span.end:
            self._consumer.incremental_assign([TopicPartition(*partition, span.offset)])
        else:
            del self._spans[partition]

    def _save(
        self, partitions: list[Partition], events: Sequence[Event] = (), *, is_reset: bool = False
    ) -> None:
        moves = []
        for partition in partitions:
            span, name = self._spans[partition], self._topics.position_name(partition)
            moves.append(Move(name=name, version=span.version, offset=span.offset, is_reset=is_reset))
            span.version += 1
        self._context.move(moves, events, reprocess=self._id)


def _first_wanted(span: Span, offset: int) -> int:
    """The first offset from this one on that the span wants, or its end."""
    if span.only is None:
        return min(offset, span.end)
    place = bisect_left(span.only, offset)
    return span.only[place] if place < len(span.only) else span.end
