"""The partitions that a Kafka trigger selects, and its connection to their cluster."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from confluent_kafka import Consumer, IsolationLevel, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from streams.engine.ids import derived_id
from streams.engine.records.commands import TRACE_PATTERN
from streams.flow.model import Trigger
from streams.pebble import TemplateError, full_match
from streams.tasks import TaskError
from streams.tasks.families.kafka import offsets
from streams.tasks.families.kafka.cluster import Cluster
from streams.tasks.families.kafka.connection import client_settings, consumer_settings
from streams.tasks.families.kafka.offsets import Partition
from streams.tasks.families.kafka.records import Decoding
from streams.tasks.run import read_property
from streams.tasks.triggers.kafka import Selection
from streams.triggers.kafka.context import ReaderContext, RecordEvent

REQUEST_SECONDS = 10.0
BATCH_RECORDS = 250
BATCH_BYTES = 150_000  # A batch's variables must still fit a record once they are JSON.

_SELECTING = {"topic": str | list[str] | None, "topicPattern": str | None, "partitions": list[int] | None}


class Topics(ExitStack):
    """Inside its `with`, Kafka's errors become a TaskError."""

    def __init__(self, context: ReaderContext, properties: Mapping[str, str], selection: Selection) -> None:
        super().__init__()
        self.selection = selection
        self.ids: dict[str, str] = {}  # of the selected topics that exist, by name
        self.partitions: list[Partition] = []
        self.missing: list[str] = []  # what is selected and does not exist
        self._context = context
        self._properties = properties

    def __enter__(self) -> Self:
        self.consumer, self.seeker = self.enter_context(self.connection())
        self._admin = AdminClient(client_settings(self._properties))
        return self

    @contextmanager
    def connection(self) -> Iterator[tuple[Consumer, offsets.Seeker]]:
        context, properties = self._context, self._properties
        cluster = Cluster(context, properties, REQUEST_SECONDS)
        with cluster.client(Consumer, consumer_settings(properties, self.selection.group)) as consumer:
            reset = properties.get("auto.offset.reset", "latest")
            yield consumer, offsets.Seeker(context, cluster, consumer, reset)

    def discover(self) -> bool:
        """Looks for the selected partitions, and returns whether they have changed."""
        context, admin, selection = self._context, self._admin, self.selection
        before = self.ids, self.partitions
        cluster = admin.describe_cluster(request_timeout=REQUEST_SECONDS)
        selection.cluster = context.wait_for(cluster.result).cluster_id
        names = selection.topics
        if (pattern := selection.pattern) is not None:
            every = context.wait_for(lambda: admin.list_topics(timeout=REQUEST_SECONDS)).topics
            names = [name for name in every if name[:2] != "__" and full_match(pattern, name, context.host)]
        described = offsets.describe_topics(context, admin, names, REQUEST_SECONDS)
        self.ids = {name: str(topic.topic_id) for name, topic in described.items()}
        self.partitions, self.missing = [], [f"topic {name}" for name in names if name not in described]
        for name, topic in described.items():
            existing = range(len(topic.partitions))
            wanted = sorted(set(selection.partitions)) or existing
            self.partitions += [(name, number) for number in wanted if number in existing]
            self.missing += [f"partition {number} of {name}" for number in wanted if number not in existing]
        return (self.ids, self.partitions) != before

    def position_name(self, partition: Partition) -> str:
        return position_name(self.selection.cluster, self.ids[partition[0]], partition)

    def peers_reading(self, partitions: Iterable[Partition]) -> dict[Partition, list[str]]:
        """The flow's other triggers that select each of these partitions."""
        peers = {each.id: self._selection_of(each) for each in self._context.peers}
        return {
            partition: [name for name, selection in peers.items() if self._selects(selection, partition)]
            for partition in partitions
        }

    def _selection_of(self, peer: Trigger) -> Selection:
        try:
            topic, pattern, partitions = (
                read_property(self._context, name, peer.properties.get(name), annotation)
                for name, annotation in _SELECTING.items()
            )
            full_match(pattern or "", "", self._context.host)
        except (TaskError, TemplateError, ValueError):
            return Selection("", [], ".*", [])  # It keeps its positions until it has been mended.
        names = [topic] if isinstance(topic, str) else topic or []
        return Selection("", [name.strip() for name in names], pattern, partitions or [])

    def _selects(self, selection: Selection, partition: Partition) -> bool:
        (name, number), pattern = partition, selection.pattern
        if selection.partitions and number not in selection.partitions:
            return False
        return name in selection.topics if pattern is None else full_match(pattern, name, self._context.host)

    def offsets_of(self, partitions: Iterable[Partition], point: Any) -> dict[Partition, int]:
        """The offset of each partition at an OffsetSpec, or -1 for a time after its last record."""
        if not (asked := {TopicPartition(*each): point for each in partitions}):
            return {}
        futures = self._admin.list_offsets(
            asked, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=REQUEST_SECONDS
        )
        return {
            (each.topic, each.partition): self._context.wait_for(future.result).offset
            for each, future in futures.items()
        }

    def poll(self, consumer: Consumer, seconds: float) -> list[Message] | None:
        """Returns None if a topic has been made anew, in which the client would go on at its old offset."""
        if (first := consumer.poll(seconds)) is None:
            return []
        messages = [first, *consumer.consume(BATCH_RECORDS - 1, 0)]
        names = self.ids.keys() & {each.topic() for each in messages}
        described = offsets.describe_topics(self._context, self._admin, names, REQUEST_SECONDS)
        ids = {name: str(topic.topic_id) for name, topic in described.items()}
        return messages if ids == {name: self.ids[name] for name in names} else None


def position_name(cluster: str | None, topic_id: str, partition: Partition) -> str:
    """A digest, since a topic's name may come from a secret."""
    return derived_id(cluster, topic_id, *partition)


def event_of(context: ReaderContext, decoding: Decoding, record: Any) -> RecordEvent | None:
    """Returns None for a record that is not wanted."""
    if (variables := decoding.decode(context, record)) is None:
        return None
    event = RecordEvent(variables)
    trace = (dict(record.headers() or ()).get("traceparent") or b"").decode(errors="replace")
    event.trace = trace if re.match(TRACE_PATTERN, trace) else None
    return event
