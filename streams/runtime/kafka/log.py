"""The log on a Kafka cluster."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

from confluent_kafka import (
    OFFSET_INVALID,
    TIMESTAMP_LOG_APPEND_TIME,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from streams.runtime.errors import SetupError, TooLarge, Unavailable
from streams.runtime.kafka.clock import BrokerClock, steady_time, wall_time
from streams.runtime.kafka.cluster import REQUEST_SECONDS, Cluster, translated
from streams.runtime.kafka.member import REJECTED, KafkaMember
from streams.runtime.kafka.outside import OutsideTopics
from streams.runtime.kafka.reader import KafkaReader
from streams.runtime.kafka.retrying import StartUp
from streams.runtime.kafka.validation import require_workable
from streams.runtime.log import Owner, Record
from streams.runtime.topics import changelog_of, shipped_topics

T = TypeVar("T")

RESTORES_AT_ONCE = 8
# A changelog's rows are tiny and compress well, so one fetch of the usual size takes some 100 MB to hold.
_SMALL_FETCHES = {"max.partition.fetch.bytes": 131_072, "queued.min.messages": 5000}
# A mailbox's reader has one partition and never looks for its end, so only a record need wake it.
MAILBOXES, MAILBOX_WAIT_MS = ("reply", "worker-inbox"), 2000

_LEADER_CHANGED = (KafkaError.FENCED_LEADER_EPOCH, KafkaError.NOT_LEADER_FOR_PARTITION)


class KafkaLog:
    """`replica` names this process's transactional producers, and should survive a restart."""

    def __init__(self, cluster: Cluster, replica: str = "") -> None:
        self.cluster = cluster
        self.schemas = cluster.schemas()
        self._replica = replica
        self._clock = BrokerClock()
        self._admin, self._counts = _connect(cluster)
        timeout = {"message.timeout.ms": int(REQUEST_SECONDS * 1000)}
        self._producer = Producer(cluster.producer_config(**timeout))
        self._background = ThreadPoolExecutor(RESTORES_AT_ONCE, "restore")
        self._start_up = StartUp()
        self._outside = OutsideTopics({cluster.prefix + name for name in shipped_topics()})

    @property
    def admin(self) -> AdminClient:
        self._admin.poll(0)  # This refreshes an OAuth token that has expired.
        return self._admin

    def now(self) -> int:
        return self._clock.now()

    def skew(self) -> int:
        return wall_time() - self.now()

    def partitions(self, topic: str) -> int:
        return self._counts[topic]

    def has(self, topic: str) -> bool:
        return topic in self._counts

    def refresh(self) -> None:
        with translated("list topics"):
            self._counts = _partition_counts(self.admin, self.cluster.prefix, REQUEST_SECONDS)

    def identity(self, topic: str) -> str:
        name = self.cluster.prefix + topic

        def ask() -> str:
            found = self.admin.describe_topics(TopicCollection([name]), request_timeout=REQUEST_SECONDS)
            return str(found[name].result().topic_id)

        return self._start_up.ask(f"describe {name}", ask)

    def ends(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        return self.offsets(topic, partitions, OffsetSpec.latest())

    def stable_end(self, topic: str, partition: int) -> int:
        return self.offsets(topic, [partition], OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)[partition]

    def offset_at(self, topic: str, partition: int, time: int) -> int:
        end = self.ends(topic, [partition])[partition]  # Read later, it could pass a record that just came.
        found = self.offsets(topic, [partition], OffsetSpec.for_timestamp(time))[partition]
        return end if found < 0 else found

    def offsets(
        self,
        topic: str,
        partitions: Iterable[int],
        which: Any,
        isolation: IsolationLevel = IsolationLevel.READ_UNCOMMITTED,
    ) -> dict[int, int]:
        name = self.cluster.prefix + topic
        wanted = {TopicPartition(name, partition): which for partition in partitions}

        def ask() -> dict[int, int]:
            found = self.admin.list_offsets(
                wanted, isolation_level=isolation, request_timeout=REQUEST_SECONDS
            )
            ends = {each.partition: future.result().offset for each, future in found.items()}
            # librdkafka reports no error if a leader dies or keeps silent. It only leaves the offset invalid.
            if OFFSET_INVALID in ends.values():
                raise Unavailable(f"Kafka did not tell the offsets of {name}: a leader did not answer")
            return ends

        def ask_the_leaders() -> dict[int, int]:
            try:
                return ask()
            except KafkaException as exception:
                if exception.args[0].code() not in _LEADER_CHANGED:
                    raise
            self.admin.list_topics(name, REQUEST_SECONDS)  # This makes the client learn the new leader.
            return ask()

        return self._start_up.ask(f"tell the offsets of {name}", ask_the_leaders)

    def write(self, records: Sequence[Record]) -> None:
        reports: list[KafkaError | None] = []
        sent = steady_time()

        def report(error: KafkaError | None, message: Any) -> None:
            kind, date = message.timestamp()
            if not error and not reports and kind == TIMESTAMP_LOG_APPEND_TIME:
                self._clock.correct(date, sent, steady_time())
            reports.append(error)

        produce: Any = self._producer.produce
        with translated("take a record"):
            for record in records:
                topic = self.cluster.prefix + record.topic
                produce(topic, record.value, record.key, record.partition, report, headers=record.headers)
            while len(reports) < len(records):  # Each is reported within `message.timeout.ms`.
                self._producer.flush(0.05)
            if error := next(filter(None, reports), None):
                if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
                    raise TooLarge(REJECTED)
                raise KafkaException(error)

    def check_outside(self, record: Record) -> None:
        self._outside.check(self.admin, record)

    def reader(self, topic: str, positions: Mapping[int, int | None]) -> KafkaReader:
        defaults: dict[str, Any] = {"fetch.wait.max.ms": MAILBOX_WAIT_MS} if topic in MAILBOXES else {}
        if topic.endswith(changelog_of("")):
            defaults = _SMALL_FETCHES
        reader = KafkaReader(self.cluster, topic, **defaults)
        reader.assign(positions)
        return reader

    def join(self, group: str, topic: str, owner: Owner) -> KafkaMember:
        return KafkaMember(self.cluster, group, topic, owner, self._replica, self._outside)

    def settle(self, group: str, topic: str, partition: int) -> None:
        # An earlier owner can commit only if it sent its offsets before it was fenced, and the
        # broker gives no stable offset while those are pending.
        # A `read_committed` consumer asks for one. The admin client can too, but librdkafka
        # aborts the process if that request of its outlasts a broker's restart.
        wanted = TopicPartition(self.cluster.prefix + topic, partition)
        with (
            translated(f"settle the offsets of {group}"),
            closing(Consumer(self.cluster.consumer_config(group))) as consumer,
        ):
            if error := consumer.committed([wanted], REQUEST_SECONDS)[0].error:
                raise KafkaException(error)

    def in_background(self, work: Callable[[], T]) -> Future[T]:
        return self._background.submit(work)

    def close(self) -> None:
        self._background.shutdown()


def _connect(cluster: Cluster) -> tuple[AdminClient, dict[str, int]]:
    """Reports the first error of the connection, since a request that times out does not say why."""
    cause: KafkaError | None = None

    def keep_first(error: KafkaError) -> None:  # It is called for as long as the client lives.
        nonlocal cause
        if cause is None and error.code() != KafkaError._ALL_BROKERS_DOWN:
            cause = error

    require_workable(cluster)
    config = cluster.admin_config()
    config["error_cb"] = keep_first
    try:
        admin = AdminClient(config)
    except KafkaException as exception:
        raise SetupError(f"Bad Kafka settings: {exception.args[0].str()}") from exception
    try:
        return admin, _partition_counts(admin, cluster.prefix, REQUEST_SECONDS)
    except KafkaException as exception:
        admin.poll(0)
        reason = exception.args[0] if cause is None else cause
        raise SetupError(f"Cannot reach Kafka at {cluster.address}: {reason.str()}") from exception


def _partition_counts(admin: AdminClient, prefix: str, timeout: float) -> dict[str, int]:
    topics = admin.list_topics(timeout=timeout).topics
    return {
        name.removeprefix(prefix): len(each.partitions)
        for name, each in topics.items()
        if name.startswith(prefix)
    }
