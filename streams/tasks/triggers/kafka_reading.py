"""Reads a user's topics from the offsets in a trigger's cursor.

The consumer joins no group. The group's offsets give the first position, and are then kept level only for
those who watch its lag, so two flows can name one group, and resetting it starts nothing twice.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from streams.pebble import full_match
from streams.tasks.errors import TaskError
from streams.tasks.families.kafka_connection import Serde, client_settings, describe_record
from streams.tasks.triggers.plugin import Event, TriggerContext

REQUEST_SECONDS = 10.0
POLL_SECONDS = 0.25
DISCOVER_SECONDS = 10.0  # between looks for new topics and partitions
BATCH_RECORDS = 250
BATCH_BYTES = 150_000  # so that a batch's variables still fit a record once they are JSON

_DEFAULTS = {
    "isolation.level": "read_committed",
    "queued.max.messages.kbytes": 8192,
    "fetch.queue.backoff.ms": 10,
}
_FIXED = {"enable.auto.commit": False, "enable.partition.eof": False, "allow.auto.create.topics": False}
_MARK = "headrace:"  # leads the metadata of the offsets that are committed to a group
_FROM_OLDEST = ("earliest", "smallest", "beginning")


class Selection(msgspec.Struct):
    group: str
    topics: list[str]
    pattern: str | None
    partitions: list[int]
    cluster: str | None = None


class TopicOffsets(msgspec.Struct):
    id: str  # a topic that is deleted and made again has another
    next: dict[int, int]


class Offsets(msgspec.Struct):
    """The cursor."""

    selection: Selection | None = None
    topics: dict[str, TopicOffsets] = {}


class Reading:
    def __init__(
        self,
        context: TriggerContext,
        properties: Mapping[str, str],
        selection: Selection,
        since: datetime | None,
        serdes: tuple[Serde, Serde],
        *,
        skips_unreadable: bool,
    ) -> None:
        self._context = context
        self._selection = selection
        who = context.identity
        self._signature = f"{_MARK}{who.tenant}:{who.namespace}:{who.flow_id}"
        self._since = since
        self._serdes = serdes
        self._skips_unreadable = skips_unreadable
        self._settings = client_settings(properties)
        self._starts_at_oldest = self._settings.get("auto.offset.reset") in _FROM_OLDEST
        self._offsets = msgspec.convert(context.cursor or {}, Offsets, str_keys=True)
        if self._offsets.selection and self._offsets.selection.group != selection.group:
            self._offsets = Offsets()
        self._assigned: list[tuple[str, str, int]] | None = None  # topic, its id, partition
        self._causes: list[KafkaError] = []  # a request that times out says only that it did

    def run(self) -> None:
        reporting: dict[str, Any] = {"error_cb": self._causes.append}
        own = {"group.id": self._selection.group, "auto.offset.reset": "earliest"}
        try:
            self._admin = AdminClient({**self._settings, **reporting})
            self._consumer = Consumer(_DEFAULTS | self._settings | _FIXED | own)
            with closing(self._consumer):
                while True:
                    self._discover()
                    until = time.monotonic() + DISCOVER_SECONDS
                    while time.monotonic() < until:
                        self._context.check_cancelled()
                        for batch in _batches(self._poll()):
                            self._start(batch)
        except KafkaException as exception:
            telling = (each for each in self._causes if each.code() != KafkaError._ALL_BROKERS_DOWN)
            raise TaskError(f"Kafka: {next(telling, exception.args[0]).str()}") from None

    def _discover(self) -> None:
        try:
            found, missing = self._look()
        finally:
            self._admin.poll(0)  # which delivers the causes
        self._causes.clear()
        if found != self._assigned:
            # What appears under an unchanged selection is new, and all of it is wanted.
            is_known = self._offsets.selection == self._selection
            topics: dict[str, TopicOffsets] = {}
            for name, topic_id, number in found:
                self._context.check_cancelled()
                before = self._offsets.topics.get(name)
                offset = before.next.get(number) if before and before.id == topic_id else None
                if offset is None:
                    offset = 0 if is_known else self._first_offset(name, number)
                topics.setdefault(name, TopicOffsets(topic_id, {})).next[number] = offset
            kept = {name: each for name, each in self._offsets.topics.items() if is_known}
            offsets = Offsets(replace(self._selection), kept | topics)
            if offsets != self._offsets or not missing:  # a commit also clears the trigger's error
                self._context.commit(cursor=offsets)
            self._offsets, self._assigned = offsets, found
            self._consumer.assign([TopicPartition(name, n, topics[name].next[n]) for name, _, n in found])
        if missing:
            raise TaskError(f"Kafka: there is no {missing[0]}")

    def _look(self) -> tuple[list[tuple[str, str, int]], list[str]]:
        """The selected partitions that exist, and the names of what does not."""
        admin, selection, found, missing = self._admin, self._selection, [], []
        cluster = admin.describe_cluster(request_timeout=REQUEST_SECONDS)
        selection.cluster = self._context.wait_for(cluster.result).cluster_id
        names = selection.topics
        if (pattern := selection.pattern) is not None:
            every = self._context.wait_for(lambda: admin.list_topics(timeout=REQUEST_SECONDS)).topics
            names = [
                name for name in every if name[:2] != "__" and full_match(pattern, name, self._context.host)
            ]
        if not names:
            return [], []
        described = admin.describe_topics(TopicCollection(sorted({*names})), request_timeout=REQUEST_SECONDS)
        for name, future in sorted(described.items()):
            try:
                topic = self._context.wait_for(future.result)
            except KafkaException as exception:
                if exception.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
                missing.append(f"topic {name}")
                continue
            count = len(topic.partitions)
            wanted = selection.partitions or range(count)
            found += [(name, str(topic.topic_id), number) for number in wanted if 0 <= number < count]
            missing += [f"partition {number} of {name}" for number in wanted if not 0 <= number < count]
        return found, missing

    def _first_offset(self, name: str, number: int) -> int:
        consumer, partition = self._consumer, TopicPartition(name, number)
        if self._since:
            moment = TopicPartition(name, number, int(self._since.timestamp() * 1000))
            [found] = consumer.offsets_for_times([moment], REQUEST_SECONDS)
        else:
            [found] = consumer.committed([partition], REQUEST_SECONDS)
        if found.error:
            raise KafkaException(found.error)
        oldest, end = consumer.get_watermark_offsets(partition, REQUEST_SECONDS)
        is_another_flows = (found.metadata or "").startswith(_MARK) and found.metadata != self._signature
        if 0 <= found.offset <= end and not is_another_flows:
            return int(found.offset)
        return int(oldest if self._starts_at_oldest and not self._since else end)

    def _poll(self) -> list[Message]:
        first = self._consumer.poll(POLL_SECONDS)
        return [] if first is None else [first, *self._consumer.consume(BATCH_RECORDS - 1, 0)]

    def _start(self, batch: list[Any]) -> None:
        events, reached = [], {}
        for record in batch:
            if error := record.error():
                raise KafkaException(error)
            offsets, number = self._offsets.topics[record.topic()].next, record.partition()
            if record.offset() >= offsets[number]:
                offsets[number] = reached[record.topic(), number] = record.offset() + 1
                events += self._events(record)
        if reached:
            self._context.commit(events, self._offsets)
            with suppress(KafkaException):
                positions = [
                    TopicPartition(*partition, offset, self._signature)
                    for partition, offset in reached.items()
                ]
                self._consumer.commit(offsets=positions)

    def _events(self, record: Message) -> list[Event]:
        """A record that cannot be deserialized must not hold up those behind it."""
        try:
            return [describe_record(record, *self._serdes)]
        except ValueError as error:
            where = f"{record.topic()} partition {record.partition()} offset {record.offset()}"
            self._context.log("WARN", f"The record at {where} cannot be read: {error}")
            as_text = describe_record(record, "STRING", "STRING") | {"error": str(error)}
            return [] if self._skips_unreadable else [as_text]


def _batches(records: list[Message]) -> Iterator[list[Message]]:
    batch: list[Message] = []
    size = 0
    for record in records:
        batch.append(record)
        if (size := size + len(record)) > BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
