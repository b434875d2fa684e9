"""`io.kestra.plugin.kafka.Consume`: stores the records that its topics hold when it starts.

It joins no group: it reads every partition, from the group's offsets, and commits to them. So it needs no
rebalance, and knows when it has caught up.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from streams.pebble import java_pattern
from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.families.kafka_cluster import IGNORED, TURN_SECONDS, Cluster
from streams.tasks.families.kafka_connection import Serde, client_settings, describe_record
from streams.tasks.families.rows import write_rows
from streams.tasks.globs import MATCH_TIMEOUT_SECONDS
from streams.tasks.plugin import Inline
from streams.tasks.registry import task

if TYPE_CHECKING:
    from confluent_kafka import Consumer

_CONSUMER = {"isolation.level": "read_committed", "queued.max.messages.kbytes": 16_384}
_CONSUMER_FIXED = {"enable.auto.commit": False, "enable.partition.eof": True}

_Offsets = dict[tuple[str, int], int]  # by topic and partition


@dataclass(kw_only=True)
class Reading:
    topic: str | list[str] | None = None
    topic_pattern: str | None = None
    partitions: list[int] | None = None
    since: datetime | None = None
    max_records: Annotated[int, msgspec.Meta(ge=1)] | None = None
    max_duration: timedelta | None = None
    poll_duration: timedelta = timedelta(seconds=5)
    header_filters: dict[str, str] | None = None
    key_deserializer: Serde = "STRING"
    value_deserializer: Serde = "STRING"


@task("io.kestra.plugin.kafka.Consume", ignored=IGNORED)
def consume(
    context: Context,
    *,
    properties: dict[str, str],
    reading: Annotated[Reading, Inline],
    group_id: str | None = None,
) -> dict[str, Any]:
    """Stores a topic's records as Ion. With a `groupId`, each run goes on where the last one ended."""
    from confluent_kafka import Consumer, TopicPartition

    if bool(reading.topic) == bool(reading.topic_pattern):
        raise TaskError("give `topic` or `topicPattern`, and not both")
    settings = _CONSUMER | client_settings(properties) | _CONSUMER_FIXED
    group = group_id or settings.get("group.id")
    from_start = not group or settings.get("auto.offset.reset") in ("earliest", "smallest", "beginning")
    # An offset that retention has overtaken goes on from the oldest record that is left.
    settings |= {"group.id": group or "headrace", "auto.offset.reset": "earliest"}
    cluster, receipt_uri = Cluster(context, properties), context.uri("consumed.json")
    with cluster.client(Consumer, settings) as consumer:
        # The offsets move before the result is recorded. If the worker dies between the two, the next
        # delivery finds this receipt, and gives the same records.
        if (receipt := context.services.files.read(context.identity.tenant, receipt_uri)) is None:
            reader = _Reader(context, cluster, consumer, reading)
            reader.assign(has_group=bool(group), from_start=from_start)
            stored = write_rows(context, reader.records())
            receipt = msgspec.json.encode([stored, [[*key, at] for key, at in reader.positions.items()]])
            with context.create(receipt_uri) as file:
                file.write(receipt)
        stored, positions = msgspec.json.decode(receipt)
        if group and positions:
            offsets = [TopicPartition(*each) for each in positions]
            if errors := [
                each.error for each in consumer.commit(offsets=offsets, asynchronous=False) if each.error
            ]:
                raise TaskError(f"Kafka did not take the offsets of {group}: {errors[0].str()}")
    return {"uri": stored["uri"], "messagesCount": stored["size"]}


class _Reader:
    def __init__(self, context: Context, cluster: Cluster, consumer: "Consumer", reading: Reading) -> None:
        self.positions: _Offsets = {}
        self._ends: _Offsets = {}  # of the partitions that are still behind
        self._context = context
        self._cluster = cluster
        self._consumer = consumer
        self._reading = reading

    def assign(self, *, has_group: bool, from_start: bool) -> None:
        from confluent_kafka import TopicPartition

        ask, consumer, since = self._cluster.patiently, self._consumer, self._reading.since
        for key in self._partitions():
            low, high = ask(partial(self._bounds, key))
            start = ask(partial(consumer.committed, [TopicPartition(*key)]))[0].offset if has_group else -1
            if start < 0 and since:
                moment = TopicPartition(*key, round(since.timestamp() * 1000))
                start = ask(partial(consumer.offsets_for_times, [moment]))[0].offset
            if start < 0:
                start = low if from_start and not since else high
            self.positions[key] = start
            if start != high:
                self._ends[key] = high
        consumer.assign([TopicPartition(*key, at) for key, at in self.positions.items()])

    def records(self) -> Iterator[dict[str, Any]]:
        reading, count = self._reading, 0
        began = heard = time.monotonic()
        while count != reading.max_records:
            self._context.check_cancelled()
            spent = timedelta(seconds=time.monotonic() - began)
            caught_up = not self._ends and (count or spent >= reading.poll_duration)
            if caught_up or (reading.max_duration is not None and spent >= reading.max_duration):
                return
            if (message := self._consumer.poll(TURN_SECONDS)) is not None:
                heard = time.monotonic()
                if record := self._take(message):
                    count += 1
                    yield record
            elif self._ends and time.monotonic() - heard > self._cluster.patience:
                raise self._cluster.silence()

    def _take(self, message: Any) -> dict[str, Any] | None:
        key, error, reading = (message.topic(), message.partition()), message.error(), self._reading
        if error and error.name() != "_PARTITION_EOF":
            raise TaskError(f"Kafka: {error.str()}")
        self.positions[key] = message.offset() + (not error)
        if error or self.positions[key] >= self._ends.get(key, 0):
            self._ends.pop(key, None)
        headers = {} if error else dict(message.headers() or ())
        if error or any(
            headers.get(name) != text.encode() for name, text in (reading.header_filters or {}).items()
        ):
            return None
        try:
            return describe_record(message, reading.key_deserializer, reading.value_deserializer)
        except ValueError as fault:
            place = f"offset {message.offset()} of {key[0]}, partition {key[1]}"
            raise TaskError(
                f"the record at {place} cannot be read, and nothing is committed: {fault}"
            ) from None

    def _bounds(self, key: tuple[str, int], seconds: float) -> tuple[int, int]:
        from confluent_kafka import KafkaError, KafkaException, TopicPartition

        bounds = self._consumer.get_watermark_offsets(TopicPartition(*key), seconds)
        if not bounds or min(bounds) < 0:  # which is how the client reports a silent leader
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        return bounds

    def _partitions(self) -> Iterator[tuple[str, int]]:
        reading = self._reading
        known = self._cluster.patiently(lambda seconds: self._consumer.list_topics(timeout=seconds)).topics
        if reading.topic_pattern:
            pattern = java_pattern(reading.topic_pattern)
            names = [each for each in known if pattern.fullmatch(each, timeout=MATCH_TIMEOUT_SECONDS)]
            names = [each for each in names if not each.startswith("__")]
        else:
            names = [reading.topic] if isinstance(reading.topic, str) else reading.topic or []
        for name in names:
            if name not in known:
                raise TaskError(f"the topic {name!r} does not exist, or may not be read")
            for number in reading.partitions or known[name].partitions:
                if number not in known[name].partitions:
                    raise TaskError(f"the topic {name!r} has no partition {number}")
                yield name, number
