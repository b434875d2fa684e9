"""Describes a flow as a tool, with its inputs and outputs as JSON Schemas."""

from collections.abc import Mapping
from typing import Any

from streams import exact_json
from streams.flow.model import Flow, Input, Output, Trigger
from streams.pebble import to_text

Schema = dict[str, Any]

_FORMATS = {
    "DATETIME": "date-time", "DATE": "date", "DURATION": "duration", "EMAIL": "email", "URI": "uri",
    "FILE": "uri",
}  # fmt: skip
# A type that is not here, such as JSON, may be any value.
_TYPES: Mapping[str, Schema] = {
    **{name: {"type": "string"} for name in ("STRING", "SECRET", "SELECT", "TIME")},
    **{name: {"type": "string", "format": form} for name, form in _FORMATS.items()},
    **{name: {"type": "array"} for name in ("ARRAY", "MULTISELECT")},
    "INT": {"type": "integer"},
    "FLOAT": {"type": "number"},
    "BOOL": {"type": "boolean"},
}
_HINTS = {"readOnly": False, "openWorld": True, "destructive": True, "idempotent": False}
# JSON Schema has no words for these, or other regular expressions than Java's.
_IN_WORDS = {
    "min": "At least", "max": "At most", "after": "No earlier than", "before": "No later than",
    "validator": "It must match",
}  # fmt: skip


def description_of(flow: Flow, trigger: Trigger) -> Schema:
    written = trigger.properties
    hints = _HINTS | written.get("annotations", {})
    needed = [each.id for each in flow.inputs if _is_needed(each) and each.id not in trigger.inputs]
    inputs = {each.id: _of_input(each) for each in flow.inputs}
    return {
        "name": written["toolName"],
        "title": written["title"],
        "description": written["toolDescription"],
        "annotations": {f"{name}Hint": hints[name] for name in _HINTS},
        "inputSchema": {
            "type": "object",
            "properties": inputs,
            "required": needed,
            "additionalProperties": False,
        },
        "outputSchema": {
            "type": "object",
            "properties": {each.id: _of_output(each) for each in flow.outputs},
        },
    }


def _is_needed(declared: Input) -> bool:
    may_be_absent = declared.properties.get("dependsOn") or declared.properties.get("autoSelectFirst")
    return declared.required and declared.defaults is None and not may_be_absent


def _of_input(declared: Input) -> Schema:
    written, schema = declared.properties, dict(_TYPES.get(declared.type, {}))
    own = written.get("jsonSchema", "")
    own = own if isinstance(own, str) else exact_json.encode(own).decode()
    if own.lstrip().startswith("{") and "$ref" not in own:  # A reference would point into the whole tool's.
        schema |= exact_json.decode(own)
    item = schema
    if declared.type in ("ARRAY", "MULTISELECT"):
        item = schema["items"] = dict(_TYPES.get(written.get("itemType", "STRING"), {}))
    if written.get("values") and not written.get("allowCustomValue") and "expression" not in written:
        item |= {"type": "string", "enum": written["values"]}
    sentences = [written.get("description", "")]
    sentences += (f"{words} {to_text(written[key])}." for key, words in _IN_WORDS.items() if key in written)
    return schema | _described(" ".join(sentences).strip())


def _of_output(output: Output) -> Schema:
    """A client checks the outputs against this, so it promises only what always holds."""
    kind = "number" if output.type == "DURATION" else _TYPES.get(output.type, {}).get("type")
    return ({"type": kind} if kind else {}) | _described(output.description)


def _described(description: str | None) -> Schema:
    return {"description": description} if description else {}
