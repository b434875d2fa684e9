"""Records as Kestra gives and takes them."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from streams import exact_json
from streams.tasks import Context
from streams.tasks.families.kafka.registry import Registry, Vendor
from streams.tasks.families.kafka.serdes import Serde, deserialize, serialize

if TYPE_CHECKING:
    from confluent_kafka import Message

    from streams.tasks.families.kafka.avro import Avro

# Only a schema registry's settings are taken, since no serializer here reads any other.
_REGISTRY = (
    r"^(schema\.registry|basic\.auth|bearer\.auth|auto\.register|use\.latest|avro|specific\.avro"
    r"|normalize|(key|value)\.subject)\."
)


@dataclass(kw_only=True)
class WithRegistry:
    serde_properties: dict[Annotated[str, msgspec.Meta(pattern=_REGISTRY)], str] | None = None
    schema_registry_vendor: Vendor | None = None

    @cached_property
    def _avro(self) -> "Avro":
        from streams.tasks.families.kafka.avro import Avro

        return Avro(Registry(self.serde_properties, self.schema_registry_vendor))


@dataclass(kw_only=True)
class Encoding(WithRegistry):
    key_serializer: Serde = "STRING"
    value_serializer: Serde = "STRING"
    key_avro_schema: str | None = None
    value_avro_schema: str | None = None

    def encode(
        self, context: Context, topic: str, key: Any, value: Any, *, is_rendered: bool
    ) -> dict[str, bytes | None]:
        """Returns `key` and `value`. Raises ValueError if a serializer does not take its part."""

        def encoded(part: str, given: Any, serde: Serde, schema: str | None) -> bytes | None:
            if serde == "AVRO" and given is not None:
                return self._avro.write(context, given, topic, part, schema)
            return serialize(_parsed(given) if is_rendered and serde == "JSON" else given, serde)

        return {
            "key": encoded("key", key, self.key_serializer, self.key_avro_schema),
            "value": encoded("value", value, self.value_serializer, self.value_avro_schema),
        }


class OnSerdeError(msgspec.Struct, forbid_unknown_fields=True):
    type: Literal["SKIPPED", "STORE"] = "SKIPPED"


@dataclass(kw_only=True)
class Decoding(WithRegistry):
    header_filters: dict[str, str] | None = None
    key_deserializer: Serde = "STRING"
    value_deserializer: Serde = "STRING"
    on_serde_error: OnSerdeError | None = None

    def decode(self, context: Context, record: "Message") -> dict[str, Any] | None:
        """Returns None for an unwanted record. Without `onSerdeError`, an unreadable one is a ValueError.

        `timestamp` is a datetime, and the byte serdes give bytes. So does a key or header that is not UTF-8.
        A fault of the schema registry is a TaskError, and the record must then be read again.
        """
        headers: Any = record.headers() or []
        if any(
            dict(headers).get(name) != text.encode() for name, text in (self.header_filters or {}).items()
        ):
            return None
        described = {
            "key": _text_or_bytes(record.key()),
            "value": _text_or_bytes(record.value()),
            "topic": record.topic(),
            "headers": [{name: _text_or_bytes(data)} for name, data in headers],
            "partition": record.partition(),
            "timestamp": _moment(record.timestamp()[1]),
            "offset": record.offset(),
        }
        try:
            # Flows that never look at a binary key leave it at STRING, so that must not fail.
            key = described["key"]
            if self.key_deserializer != "STRING":
                key = self._read(context, record.key(), self.key_deserializer)
            value = self._read(context, record.value(), self.value_deserializer)
            return described | {"key": key, "value": value}
        except ValueError as error:
            place = f"offset {record.offset()} of {record.topic()}, partition {record.partition()}"
            if self.on_serde_error is None:
                raise ValueError(f"the record at {place} cannot be read: {error}") from None
            context.log("WARN", f"The record at {place} cannot be read: {error}")
            return described | {"error": str(error)} if self.on_serde_error.type == "STORE" else None

    def _read(self, context: Context, data: bytes | None, serde: Serde) -> Any:
        if serde == "AVRO" and data is not None:
            return self._avro.read(context, data)
        return deserialize(data, serde)


def _parsed(value: Any) -> Any:
    """Decodes a map or a list that a template gave as JSON text, so that it is not encoded twice."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return exact_json.decode(value)
    return value


def _text_or_bytes(data: bytes | None) -> str | bytes | None:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return data


def _moment(millis: int) -> datetime | None:
    try:
        return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=millis)
    except OverflowError:  # A producer may have written nanoseconds.
        return None
