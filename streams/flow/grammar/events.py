"""The words for events, emitted records and deduplication keys. None of them is Kestra's."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from streams.flow.grammar.shapes import TEMPLATE, Field, MapOf, Node, Shape, Template, Value, filled, warning
from streams.flow.model import DAYS_MAX, DEDUPLICATION_DAYS, EVENT_DAYS
from streams.flow.problems import Finding
from streams.pebble import is_template

ENCODE_RECORD = "headrace.internal.EncodeRecord"

_SERIALIZER = Field(Value(Literal["AVRO"]), "Without it, text is written as it is, and all else as JSON.")

ADDRESS = {
    "name": filled(TEMPLATE, "The kind of event."),
    "key": filled(TEMPLATE, "What it is about, such as an order's id."),
}
EVENT = ADDRESS | {
    "namespace": Field(TEMPLATE, "By default the flow's own."),
    "body": Field(Template(), "What the event carries."),
    "eventId": Field(TEMPLATE, "A second event with this name, key and id is dropped."),
    "keepDays": Field(Template(int), "How long the event waits, and its id is known.", default=EVENT_DAYS),
}
RECORD = {
    "topic": filled(TEMPLATE),
    "key": Field(Template(unquoted=str)),
    "value": Field(Template(), "Without one, the record is a tombstone."),
    "headers": Field(Template(dict[str, Any], unquoted=dict[str, str])),
    "keySerializer": _SERIALIZER,
    "valueSerializer": _SERIALIZER,
    "keyAvroSchema": Field(TEMPLATE),
    "valueAvroSchema": Field(TEMPLATE),
    "serdeProperties": Field(MapOf(TEMPLATE), "Such as `schema.registry.url`."),
}
OF_TRIGGERS = {
    "event": Field(Shape("event", EVENT), "Sends this event, and starts no execution."),
    "deduplicationKey": Field(TEMPLATE, "A second firing with this key starts nothing."),
    "deduplicationDays": Field(Value(int, minimum=1), "How long a key is known.", default=DEDUPLICATION_DAYS),
}


def needs_registry(emit: Mapping[str, Any]) -> bool:
    return "keySerializer" in emit or "valueSerializer" in emit


def schemas_have_serializers(emit: Node) -> Iterator[Finding]:
    for part in ("key", "value"):
        if f"{part}AvroSchema" in emit and f"{part}Serializer" not in emit:
            yield Finding((f"{part}AvroSchema",), "this schema is not used", f"add `{part}Serializer: AVRO`")


def purpose_is_sound(trigger: Node) -> Iterator[Finding]:
    if "event" in trigger:
        for name in {"deduplicationKey", "inputs", "labels", "wait"} & trigger.keys():
            yield Finding((name,), f"a trigger with `event` starts no execution, so it has no `{name}`")
    if "deduplicationKey" in trigger and not is_template(str(trigger["deduplicationKey"])):
        yield warning(("deduplicationKey",), "every firing has this same key, so only the first will run")
    if "deduplicationDays" in trigger and "deduplicationKey" not in trigger:
        yield Finding(("deduplicationDays",), "`deduplicationDays` needs a `deduplicationKey`")
    elif trigger.get("deduplicationDays", 0) > DAYS_MAX:
        yield Finding(("deduplicationDays",), f"`deduplicationDays` can be {DAYS_MAX} at most")
