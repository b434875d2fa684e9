"""`io.kestra.plugin.kafka.Consume`: stores the records that its topics hold when it starts.

It joins no group: it reads every partition, from the group's offsets, and commits to them. So it needs no
rebalance, and knows when it has caught up. Of two that read the same records, the later one reads again.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from streams.pebble import java_pattern
from streams.storage.uris import child_uri, namespace_uri
from streams.tasks import Context, Inline, TaskError, task
from streams.tasks.families.kafka.cluster import POLL_SECONDS, Cluster
from streams.tasks.families.kafka.connection import client_settings, consumer_settings
from streams.tasks.families.kafka.offsets import (
    Partition,
    Seeker,
    TopicOffsets,
    data_loss_error,
    describe_topics,
    is_out_of_range,
    skip_losses,
)
from streams.tasks.families.kafka.records import Decoding
from streams.tasks.families.kafka.registry import settings_suit_avro
from streams.tasks.files.globs import MATCH_TIMEOUT_SECONDS
from streams.tasks.files.rows import write_rows

if TYPE_CHECKING:
    from confluent_kafka import Consumer

TRIES = 10
LOCK_SECONDS = 120  # After this, the lock of a worker that has died is taken over.


@dataclass(kw_only=True)
class Options:
    properties: dict[str, str]
    decoding: Annotated[Decoding, Inline]
    topic: str | list[str] | None = None
    topic_pattern: str | None = None
    partitions: list[int] | None = None
    group_id: str | None = None
    group_type: Literal["CONSUMER"] = "CONSUMER"
    since: datetime | None = None
    fail_on_data_loss: bool = True
    max_records: Annotated[int, msgspec.Meta(ge=1)] | None = None
    max_duration: timedelta | None = None
    poll_duration: timedelta = timedelta(seconds=5)

    @property
    def group(self) -> str | None:
        return self.group_id or self.properties.get("group.id")


@task("io.kestra.plugin.kafka.Consume", rules=[settings_suit_avro])
def consume(context: Context, *, options: Annotated[Options, Inline]) -> dict[str, Any]:
    """Stores a topic's records as Ion. With a `groupId`, each run goes on where the last one ended."""
    from confluent_kafka import Consumer

    if bool(options.topic) == bool(options.topic_pattern):
        raise TaskError("give `topic` or `topicPattern`, and not both")
    group, cluster = options.group, Cluster(context, options.properties)
    with cluster.client(Consumer, consumer_settings(options.properties, group or "headrace")) as consumer:
        for _ in range(TRIES):
            if stored := _Reader(context, cluster, consumer, options).read():
                return {"uri": stored["uri"], "messagesCount": stored["size"]}
    raise TaskError(f"other readers kept moving the offsets of {group}; give this one a `groupId` of its own")


class _Reader:
    """Reads once. It saves offsets in the storage too, as Kafka drops them when idle or with their topic."""

    def __init__(self, context: Context, cluster: Cluster, consumer: "Consumer", options: Options) -> None:
        self._topics: dict[str, TopicOffsets] = {}
        self._partitions: list[Partition] = []
        self._ends: dict[Partition, int] = {}  # the end offsets of the partitions that are still behind
        self._committed: dict[Partition, int] = {}  # the group's offsets, when the reading began
        self._context = context
        self._cluster = cluster
        self._consumer = consumer
        self._options = options
        reset = options.properties.get("auto.offset.reset", "latest") if options.group else "earliest"
        self._seeker = Seeker(context, cluster, consumer, reset)

    def read(self) -> dict[str, Any] | None:
        """The file's `uri` and `size`. None if another reader of the group has taken records meanwhile."""
        context, files = self._context, self._context.services.files
        # The offsets move before the result is recorded. If the worker dies between the two, the next
        # delivery finds this receipt, and gives the same records.
        receipt_uri = context.uri("consumed.json")
        if receipt := files.read(context.identity.tenant, receipt_uri):
            stored, positions = msgspec.json.decode(receipt)
        else:
            self._assign()
            stored, positions = write_rows(context, self._records()), self._positions()
            self._consumer.unassign()
        if not self._options.group:
            return dict(stored)
        with self._locked():
            now = {(name, n): self._seeker.committed((name, n)).offset for name, n, _ in positions}
            if not receipt and now != self._committed:
                files.delete(context.identity.tenant, stored["uri"])
                return None
            with context.create(receipt_uri) as file:
                file.write(msgspec.json.encode([stored, positions]))
            # A second delivery must not take the group back from where later runs have brought it.
            self._commit([each for each in positions if not receipt or each[2] > now[each[0], each[1]]])
            self._save_offsets()
        return dict(stored)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Kafka cannot compare and set an offset, so the readers of a group take turns to commit."""
        who, files, uri = self._context.identity, self._context.services.files, self._saved_uri("/lock")
        holder, mine = b"", who.task_run_id.encode() + b" "

        def take(lock: bytes | None) -> bytes:
            nonlocal holder
            is_free = not lock or lock.startswith(mine) or float(lock.split()[-1]) < time.time()
            holder = lock if lock and not is_free else b"%s%f" % (mine, time.time() + LOCK_SECONDS)
            return holder

        files.rewrite(who.tenant, uri, take)
        while not holder.startswith(mine):
            self._context.check_cancelled()
            time.sleep(POLL_SECONDS)
            files.rewrite(who.tenant, uri, take)
        try:
            yield
        finally:
            files.rewrite(who.tenant, uri, lambda lock: None if lock == holder else lock)

    def _commit(self, positions: list[Any]) -> None:
        from confluent_kafka import TopicPartition

        offsets = [TopicPartition(*each) for each in positions]
        for each in self._consumer.commit(offsets=offsets, asynchronous=False) if offsets else ():
            if each.error:
                raise TaskError(
                    f"Kafka did not take the offsets of {self._options.group}: {each.error.str()}"
                )

    def _assign(self) -> None:
        from confluent_kafka import TopicPartition

        for name, (topic_id, numbers) in self._selected().items():
            self._topics[name] = self._start_of(name, topic_id, numbers)
            self._partitions += [(name, number) for number in numbers]
        losses = self._seeker.losses(self._topics, self._partitions)
        if losses and self._options.fail_on_data_loss:
            self._save_offsets()
            raise data_loss_error(losses)
        skip_losses(self._context, self._topics, losses)
        for name, number, offset in self._positions():
            if offset < (end := self._seeker.bounds((name, number))[1]):
                self._ends[name, number] = end
        self._consumer.assign([TopicPartition(*each) for each in self._positions()])

    def _positions(self) -> list[tuple[str, int, int]]:
        return [(name, number, self._topics[name].next[number]) for name, number in self._partitions]

    def _save_offsets(self) -> None:
        for name, topic in self._topics.items() if self._options.group else ():
            with self._context.create(self._saved_uri(name)) as file:
                file.write(msgspec.json.encode(topic))

    def _records(self) -> Iterator[dict[str, Any]]:
        options, count = self._options, 0
        began = heard = time.monotonic()
        while count != options.max_records:
            self._context.check_cancelled()
            spent = timedelta(seconds=time.monotonic() - began)
            caught_up = not self._ends and (count or spent >= options.poll_duration)
            if caught_up or (options.max_duration is not None and spent >= options.max_duration):
                return
            if (message := self._consumer.poll(POLL_SECONDS)) is not None:
                heard = time.monotonic()
                if record := self._take(message):
                    count += 1
                    yield record
            elif self._ends and time.monotonic() - heard > self._cluster.timeout:
                raise self._cluster.timeout_error()

    def _take(self, message: Any) -> dict[str, Any] | None:
        name, number, error = message.topic(), message.partition(), message.error()
        if is_out_of_range(message):
            raise TaskError(f"Kafka: partition {number} of {name} lost records while it was being read")
        self._topics[name].advance(message)
        if error or self._topics[name].next[number] >= self._ends.get((name, number), 0):
            self._ends.pop((name, number), None)
        try:
            return None if error else self._options.decoding.decode(self._context, message)
        except ValueError as fault:
            raise TaskError(
                f"{fault}. Nothing is committed; change the deserializer, or set `onSerdeError`"
            ) from None

    def _start_of(self, name: str, topic_id: str, numbers: list[int]) -> TopicOffsets:
        context, options, seeker = self._context, self._options, self._seeker
        saved = options.group and context.services.files.read(context.identity.tenant, self._saved_uri(name))
        before = msgspec.json.decode(saved, type=TopicOffsets) if saved else TopicOffsets(topic_id, {})
        topic = before if before.id == topic_id else TopicOffsets(topic_id, {})
        if topic is not before:
            context.log("WARN", f"The topic {name} has been made anew since it was last read")
        committed = {n: seeker.committed((name, n)).offset if options.group else -1 for n in numbers}
        self._committed |= {(name, number): offset for number, offset in committed.items()}
        # A partition that has been added to a topic, or made anew with it, is wanted from its start.
        has_grown = not options.partitions and (saved or max(committed.values()) >= 0)
        for number, offset in committed.items():
            if offset >= 0 and offset != before.next.get(number):  # The group was moved, or nothing is saved.
                topic.move(number, offset)
            elif number in topic.next:
                continue
            elif has_grown or number in before.next:
                topic.move(number, 0 if saved else seeker.bounds((name, number))[0])
            else:
                topic.move(number, seeker.first((name, number), options.since))
        return topic

    def _saved_uri(self, topic: str) -> str:
        subject = [self._options.properties["bootstrap.servers"], self._options.group, topic]
        digest = sha256(msgspec.json.encode(subject)).hexdigest()[:32]
        return child_uri(namespace_uri(self._context.identity.namespace), f"_offsets/{digest}.json")

    def _selected(self) -> dict[str, tuple[str, list[int]]]:
        """Each topic's id, and its partitions that are wanted."""
        from confluent_kafka.admin import AdminClient

        options, cluster, selected = self._options, self._cluster, {}
        if options.topic_pattern:
            known = cluster.retrying(lambda seconds: self._consumer.list_topics(timeout=seconds)).topics
            pattern = java_pattern(options.topic_pattern)
            names = [each for each in known if pattern.fullmatch(each, timeout=MATCH_TIMEOUT_SECONDS)]
            names = [each for each in names if not each.startswith("__")]
        else:
            names = [options.topic] if isinstance(options.topic, str) else options.topic or []
        admin = AdminClient(client_settings(options.properties))
        described = describe_topics(self._context, admin, names, cluster.timeout)
        for name in names:
            if name not in described:
                raise TaskError(f"the topic {name!r} does not exist")
            existing = range(len(described[name].partitions))
            numbers = sorted(set(options.partitions or existing))
            if absent := [number for number in numbers if number not in existing]:
                raise TaskError(f"the topic {name!r} has no partition {absent[0]}")
            selected[name] = str(described[name].topic_id), numbers
        return selected
