"""`io.kestra.plugin.kafka.Produce`, to whichever cluster its `properties` name."""

from base64 import b64encode
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

from streams.flow.properties import parse_instant
from streams.flow.unquoted import TextOrAny, TrueOrFalse
from streams.storage.uris import SCHEME
from streams.tasks import Context, Inline, TaskError, task
from streams.tasks.families.kafka.cluster import POLL_SECONDS, Cluster, call_client
from streams.tasks.families.kafka.connection import producer_settings
from streams.tasks.families.kafka.once import Once, Sent
from streams.tasks.families.kafka.receipts import Receipt
from streams.tasks.families.kafka.records import Encoding
from streams.tasks.families.kafka.registry import settings_suit_avro
from streams.tasks.families.kafka.serdes import serialize
from streams.tasks.files.rows import read_rows

if TYPE_CHECKING:
    from confluent_kafka import Producer

_TRACE = "traceparent"


class Written(TypedDict, total=False):
    """The parts of a record in which an unquoted `NO` is text."""

    key: TextOrAny | TrueOrFalse
    value: TextOrAny | TrueOrFalse
    headers: dict[str, str] | list[dict[str, str]]


@task("io.kestra.plugin.kafka.Produce", rules=[settings_suit_avro])
def produce(
    context: Context,
    *,
    properties: dict[str, str],
    from_: str | list[Written] | Written,
    topic: str | None = None,
    encoding: Annotated[Encoding, Inline],
    transactional: bool = True,
) -> dict[str, int]:
    """Sends a map with `key` and `value`, a list of them, or an Ion file of them: all, once, or none."""
    from confluent_kafka import Producer

    if isinstance(from_, str) and not from_.startswith(SCHEME):
        raise TaskError(
            f"`from` must be a {SCHEME} URI, a map with `key` and `value`, or a list of such maps"
        )

    def send(producer: "Producer") -> Sent:
        given = read_rows(context, from_) if isinstance(from_, str) else from_
        rows = [given] if isinstance(given, dict) else given
        records = (
            _record(context, number, row, topic, encoding, is_rendered=not isinstance(from_, str))
            for number, row in enumerate(rows, 1)
        )
        return _send(context, producer, records)

    if transactional:
        return {"messagesCount": Once(context, properties, send).run()}
    with Cluster(context, properties).client(Producer, producer_settings(properties, None)) as producer:
        return {"messagesCount": send(producer).records}


@task("headrace.internal.EncodeRecord")
def encode_record(
    context: Context,
    *,
    topic: str,
    key: TextOrAny | TrueOrFalse = None,
    value: TextOrAny | TrueOrFalse = None,
    headers: dict[str, str] | None = None,
    encoding: Annotated[Encoding, Inline],
) -> dict[str, Any]:
    """Encodes a record for the executor, which may not call a registry. The key and the value are Base64."""
    try:
        parts = encoding.encode(context, topic, key, value, is_rendered=True)
    except ValueError as error:
        raise TaskError(f"the record cannot be sent: {error}") from None
    texts = {part: None if data is None else b64encode(data).decode() for part, data in parts.items()}
    return {"topic": topic, **texts, "headers": headers or {}}


def _record(
    context: Context, number: int, row: Any, topic: str | None, encoding: Encoding, *, is_rendered: bool
) -> dict[str, Any]:
    if not isinstance(row, dict) or not row.keys() & {"key", "value"}:
        raise TaskError(f"record {number} must be a map with `key` or `value`")
    if not (topic := row.get("topic") or topic):
        raise TaskError(f"record {number} has no topic; set `topic`")
    try:
        record: dict[str, Any] = {"topic": str(topic)}
        key, value = row.get("key"), row.get("value")
        record |= encoding.encode(context, str(topic), key, value, is_rendered=is_rendered)
        if (partition := row.get("partition")) is not None:
            record["partition"] = int(str(partition))
        if (at := row.get("timestamp")) is not None:
            record["timestamp"] = (
                int(at) if str(at).isdigit() else round(parse_instant(at).timestamp() * 1000)
            )
            if record["timestamp"] <= 0:  # The client would send the present time instead.
                raise ValueError("its timestamp must be after the start of 1970")
        return record | {"headers": _headers(row.get("headers") or [], context.identity.trace)}
    except (ValueError, TypeError, AttributeError) as error:
        raise TaskError(f"record {number} cannot be sent: {error}") from None


def _headers(given: Any, trace: str | None) -> list[tuple[str, bytes | None]]:
    pairs = [pair for each in (given if isinstance(given, list) else [given]) for pair in each.items()]
    if trace and all(name.lower() != _TRACE for name, _ in pairs):
        pairs.append((_TRACE, trace))
    return [(name, serialize(text, "STRING")) for name, text in pairs]


def _send(context: Context, producer: "Producer", records: Iterable[dict[str, Any]]) -> Sent:
    failures: list[str] = []
    last: Any = None  # Of all the records, compaction and retention are likely to keep this one longest.

    def delivered(error: Any, message: Any) -> None:
        nonlocal last
        if error:
            failures[:] = [f"Kafka did not take a record for {message.topic()}: {error.str()}"]
        elif message.offset() is not None and message.offset() >= 0:
            last = message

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
                call_client(producer.poll, POLL_SECONDS)
        call_client(producer.poll, 0)
        count += 1
    while call_client(producer.flush, POLL_SECONDS):
        check()
    check()
    if last is None:
        return Sent(count, None)
    return Sent(count, Receipt(last.topic(), last.partition(), last.offset(), last.timestamp()[1]))
