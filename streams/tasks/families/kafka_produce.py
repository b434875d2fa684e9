"""`io.kestra.plugin.kafka.Produce`, to whichever cluster its `properties` name."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from streams.flow.properties import parse_instant
from streams.storage.uris import SCHEME
from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.families.kafka_cluster import IGNORED, TURN_SECONDS, Cluster
from streams.tasks.families.kafka_connection import Serde, client_settings, serialize
from streams.tasks.families.rows import read_rows
from streams.tasks.registry import task

if TYPE_CHECKING:
    from confluent_kafka import Producer

_PRODUCER = {
    "partitioner": "murmur2_random",  # Java's, so that a key goes where Kestra would send it
    "queue.buffering.max.kbytes": 32_768,
}
# A file is one transaction, so it may take long. The brokers' own limit is 15 minutes by default.
_TRANSACTION = {"transaction.timeout.ms": 600_000, "delivery.timeout.ms": 120_000}
_ABORT_SECONDS = 5


@task("io.kestra.plugin.kafka.Produce", ignored=IGNORED)
def produce(
    context: Context,
    *,
    properties: dict[str, str],
    from_: str | list[dict[str, Any]] | dict[str, Any],
    topic: str | None = None,
    key_serializer: Serde = "STRING",
    value_serializer: Serde = "STRING",
    transactional: bool = True,
) -> dict[str, int]:
    """Sends a map with `key` and `value`, a list of them, or an Ion file of them: all, or none."""
    from confluent_kafka import Producer

    settings = _PRODUCER | client_settings(properties)
    # As in Java, it is on unless `acks` rules it out.
    settings.setdefault("enable.idempotence", transactional or settings.get("acks", "all") in ("all", "-1"))
    if transactional:
        if not settings.keys() & {*_TRANSACTION, "message.timeout.ms"}:
            settings |= _TRANSACTION
        # A later delivery of this task run takes the id over, which aborts what a dead worker left open.
        settings.setdefault("transactional.id", f"headrace-{context.identity.task_run_id}")
    if isinstance(from_, str) and not from_.startswith(SCHEME):
        raise TaskError(
            f"`from` must be a {SCHEME} URI, a map with `key` and `value`, or a list of such maps"
        )
    rows = (
        read_rows(context, from_) if isinstance(from_, str) else [from_] if isinstance(from_, dict) else from_
    )
    records = (
        _record(number, row, topic, key_serializer, value_serializer) for number, row in enumerate(rows, 1)
    )
    cluster = Cluster(context, properties)
    with cluster.client(Producer, settings) as producer:
        if not transactional:
            return {"messagesCount": _send(context, producer, records)}
        with _transaction(cluster, producer):
            return {"messagesCount": _send(context, producer, records)}


def _record(number: int, row: Any, topic: str | None, key: Serde, value: Serde) -> dict[str, Any]:
    if not isinstance(row, dict) or not row.keys() & {"key", "value"}:
        raise TaskError(f"record {number} must be a map with `key` or `value`")
    if not (topic := row.get("topic") or topic):
        raise TaskError(f"record {number} has no topic; set `topic`")
    try:
        record: dict[str, Any] = {
            "topic": str(topic),
            "key": serialize(row.get("key"), key),
            "value": serialize(row.get("value"), value),
        }
        if (partition := row.get("partition")) is not None:
            record["partition"] = int(partition)
        if (at := row.get("timestamp")) is not None:
            record["timestamp"] = (
                int(at) if str(at).isdigit() else round(parse_instant(at).timestamp() * 1000)
            )
        headers = row.get("headers") or []
        pairs = (
            pair for each in (headers if isinstance(headers, list) else [headers]) for pair in each.items()
        )
        return record | {"headers": [(name, serialize(text, "STRING")) for name, text in pairs]}
    except (ValueError, TypeError, AttributeError) as error:
        raise TaskError(f"record {number} cannot be sent: {error}") from None


def _send(context: Context, producer: "Producer", records: Iterable[dict[str, Any]]) -> int:
    failures: list[str] = []

    def delivered(error: Any, message: Any) -> None:
        if error:
            failures[:] = [f"Kafka did not take a record for {message.topic()}: {error.str()}"]

    def check() -> None:
        context.check_cancelled()
        if failures:
            raise TaskError(failures[0])

    count = 0
    for record in records:
        while True:
            check()
            try:
                producer.produce(**record, on_delivery=delivered)
                break
            except BufferError:
                producer.poll(TURN_SECONDS)
        producer.poll(0)
        count += 1
    while producer.flush(TURN_SECONDS):
        check()
    check()
    return count


@contextmanager
def _transaction(cluster: Cluster, producer: "Producer") -> Iterator[None]:
    from confluent_kafka import KafkaException

    cluster.patiently(producer.init_transactions)
    producer.begin_transaction()
    try:
        yield
        cluster.patiently(producer.commit_transaction)
    except BaseException:
        with suppress(KafkaException):
            producer.abort_transaction(_ABORT_SECONDS)
        raise
