"""Avro as Confluent's serializers frame it: a zero byte, the schema's id in the registry, and the value."""

import struct
from collections.abc import Iterator
from io import BytesIO
from typing import Any, NamedTuple

import fastavro
import msgspec
from fastavro.read import LOGICAL_READERS

from streams.tasks import Context, TaskError
from streams.tasks.families.kafka.avro_values import fitted
from streams.tasks.families.kafka.registry import Registered, Registry
from streams.tasks.families.kafka.serdes import shortest_float

SCHEMAS_KEPT = 1000

_FRAME = struct.Struct(">BI")
_SHORT_FLOAT = "headrace.short"


class Schema(NamedTuple):
    # Only a parsed record carries the types that it refers to. One of one field is encoded as that field is.
    wrapped: Any
    named: dict[str, Any]

    @property
    def parsed(self) -> Any:
        return self.wrapped["fields"][0]["type"]

    @property
    def is_bytes(self) -> bool:
        """Confluent's serializers write such a value bare, without its length."""
        return self.parsed in ("bytes", {"type": "bytes"})


def parse(text: str, named: dict[str, Any] | None = None) -> Schema:
    """`named` has the types that the schema refers to, and gains its own. Raises ValueError."""
    named = {} if named is None else named
    try:
        written = _with_short_floats(msgspec.json.decode(text))
        wrapper = {"type": "record", "name": "HeadraceWrapper", "fields": [{"name": "it", "type": written}]}
        return Schema(fastavro.parse_schema(wrapper, named), named)
    except Exception as error:  # fastavro raises whatever it meets in a malformed schema.
        raise ValueError(f"it is not an Avro schema ({type(error).__name__}: {error})") from None


class Avro:
    """Writes and reads values. A bad value is a ValueError, and a fault of the registry a TaskError."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._writers: dict[tuple[str, str], tuple[int, Schema]] = {}  # by topic and part
        self._readers: dict[int, Schema] = {}

    def write(self, context: Context, value: Any, topic: str, part: str, schema_text: str | None) -> bytes:
        """`part` is `key` or `value`."""
        if (topic, part) not in self._writers:
            self._writers[topic, part] = self._writer(context, topic, part, schema_text)
        number, schema = self._writers[topic, part]
        value, body = fitted(value, schema.parsed, schema.named, part), BytesIO()
        if schema.is_bytes:
            body.write(value)
        else:
            fastavro.schemaless_writer(body, schema.wrapped, {"it": value})
        return _FRAME.pack(0, number) + body.getvalue()

    def read(self, context: Context, data: bytes) -> Any:
        if len(data) < _FRAME.size or data[0] != 0:
            raise ValueError("it is not AVRO: it does not start with a zero byte and a schema's id")
        number, body = _FRAME.unpack_from(data)[1], BytesIO(data[_FRAME.size :])
        if (schema := self._reader(context, number)).is_bytes:
            return body.read()
        try:
            wrapped: Any = fastavro.schemaless_reader(body, schema.wrapped)
        except Exception as error:  # fastavro raises whatever it meets in damaged bytes.
            raise ValueError(f"it is not AVRO of schema {number} ({type(error).__name__})") from None
        if body.read(1):
            raise ValueError(f"it is not AVRO of schema {number}: bytes are left over")
        return wrapped["it"]

    def _writer(self, context: Context, topic: str, part: str, text: str | None) -> tuple[int, Schema]:
        registry, settings = self._registry, self._registry.settings
        text = text and text.removeprefix("\ufeff")
        try:
            given = parse(text) if text else None
        except ValueError as error:
            raise TaskError(f"`{part}AvroSchema` is wrong: {error}") from None
        name = given.parsed.get("name") if given and isinstance(given.parsed, dict) else None
        # As in Java, a schema that may be registered is used even with `use.latest.version`.
        if settings.use_latest_version and not (given and settings.auto_register_schemas):
            latest = registry.version(context, registry.subject(topic, part, name), "latest")
            return latest.id, self._parse(context, latest)
        if not (given and text):
            raise TaskError(f"`{part}Serializer: AVRO` needs `{part}AvroSchema`")
        # Some registries take the same schema with other spacing for a new one.
        compact = msgspec.json.format(text, indent=-1)
        return registry.id_of(context, registry.subject(topic, part, name), compact), given

    def _reader(self, context: Context, number: int) -> Schema:
        if number not in self._readers:
            # Java's ids are signed, and a registry answers a larger one as it would a wrong address.
            found = self._registry.schema(context, number) if number < 2**31 else None
            if found is None:
                raise ValueError(f"the schema registry has no schema {number}")
            if len(self._readers) >= SCHEMAS_KEPT:
                self._readers.clear()
            self._readers[number] = self._parse(context, found)
        return self._readers[number]

    def _parse(self, context: Context, found: Registered) -> Schema:
        if found.schema_type != "AVRO":
            raise ValueError(f"its schema in the registry is {found.schema_type}, and not AVRO")
        named: dict[str, Any] = {}
        for each in self._referred_to(context, found, set()):
            parse(each.schema, named)
        return parse(found.schema, named)

    def _referred_to(self, context: Context, found: Registered, seen: set[Any]) -> Iterator[Registered]:
        """Each schema comes once, and after those that it refers to."""
        for reference in found.references or ():
            if (place := (reference.subject, reference.version)) not in seen:
                seen.add(place)
                other = self._registry.version(context, *place)
                yield from self._referred_to(context, other, seen)
                yield other


def _with_short_floats(schema: Any) -> Any:
    """Gives each float a logical type, which is the only hook that fastavro's reader has."""
    if isinstance(schema, list):
        return [_with_short_floats(each) for each in schema]
    if schema == "float" or (isinstance(schema, dict) and schema["type"] == "float"):
        return {"type": "float", "logicalType": _SHORT_FLOAT}
    if not isinstance(schema, dict):
        return schema
    inner = {key: _with_short_floats(schema[key]) for key in ("items", "values") if key in schema}
    if "fields" in schema:
        inner["fields"] = [each | {"type": _with_short_floats(each["type"])} for each in schema["fields"]]
    return schema | inner


LOGICAL_READERS[f"float-{_SHORT_FLOAT}"] = lambda number, *_: shortest_float(number)
