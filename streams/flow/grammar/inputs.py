"""The input types, which outputs have too."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from streams import pebble
from streams.flow.grammar.shapes import (
    DOTTED_ID,
    EXACT_CONDITION,
    FLAG,
    TEMPLATE,
    TEXT,
    TYPED_LATER,
    Family,
    Field,
    ListOf,
    Node,
    Rule,
    Shape,
    Value,
    by_name,
    choice,
    required,
    warning,
)
from streams.flow.graph import dependency_faults
from streams.flow.inputs.json_schema import check_schema
from streams.flow.problems import Finding, Path
from streams.flow.properties import PropertyError, expected
from streams.flow.unquoted import resolved

INPUT_LIST = ListOf(Family("input"), unique_ids=True)

_ITEM_TYPE = choice(
    "STRING", "INT", "FLOAT", "BOOL", "BOOLEAN", "DATETIME", "DATE", "TIME", "DURATION", "FILE", "JSON",
    "URI", "YAML", "EMAIL", "ION",
)  # fmt: skip
_TEXT_TYPES = ("STRING", "SECRET", "SELECT", "ENUM")


def current_input_type(name: str) -> str:
    return {"BOOLEAN": "BOOL", "ENUM": "SELECT"}.get(name, name)


def as_declared(written: Any, declaration: Node) -> Any:
    """A value for an input or an output, with its unquoted scalars resolved by the declared type."""
    kind = declaration.get("type")
    item_type = declaration.get("itemType", "STRING" if kind == "MULTISELECT" else None)
    if item_type and isinstance(written, list):
        return resolved(written, list[str] if item_type in _TEXT_TYPES else Any)
    return resolved(written, str if kind in _TEXT_TYPES else Any)


def check_pattern(pattern: str) -> None:
    try:
        pebble.java_pattern(pattern)
    except pebble.TemplateError as error:
        raise PropertyError(str(error)) from None


def leaves(inputs: Sequence[Node]) -> Iterator[tuple[Path, Node]]:
    """Each input that takes a value, and where it is. Those in a FORM get its id before their own."""
    for index, each in enumerate(inputs):
        if each.get("type") != "FORM":
            yield (index,), each
            continue
        form = {"id": each.get("id")} | {
            key: each[key] for key in ("displayName", "description") if key in each
        }
        shared = {"form": form} | ({"dependsOn": each["dependsOn"]} if "dependsOn" in each else {})
        for place, child in enumerate(each.get("inputs", ())):
            yield (index, "inputs", place), shared | child | {"id": f"{each.get('id')}.{child.get('id')}"}


def dependencies_are_sound(key: str) -> Rule:
    """The rule for a map that has a list of inputs under `key`."""

    def rule(node: Node) -> Iterator[Finding]:
        inputs = [((key, *path), each) for path, each in leaves(node.get(key, ())) if "id" in each]
        in_forms = {each["id"] for _, each in inputs if "form" in each}
        for path, each in inputs:
            if each["id"] in in_forms and "form" not in each:
                yield Finding((*path, "id"), f"a FORM has `{each['id']}` too", "rename one", "duplicate")
        entries = [
            (each["id"], each.get("dependsOn", {}).get("inputs", ()), (*path, "dependsOn", "inputs"))
            for path, each in inputs
        ]
        yield from dependency_faults("input", entries)

    return rule


def _default_is_alone(node: Node) -> Iterator[Finding]:
    if "defaults" in node and node.get("required") is False:
        message = "an input with `defaults` always has a value, so it cannot have `required: false`"
        yield Finding(("required",), message, "remove `required`, or use `prefill` for a mere suggestion")
    if "defaults" in node and "prefill" in node:
        yield Finding(("prefill",), "an input cannot have both `defaults` and `prefill`", "remove one")


def _default_is_a_file(node: Node) -> Iterator[Finding]:
    default = node.get("defaults", "file:")
    if not (isinstance(default, str) and (pebble.is_template(default) or re.match("(ns)?file:", default))):
        message = "the `defaults` of a FILE must be a file:// or nsfile:// URI"
        yield Finding(("defaults",), message, "name a namespace file, as in nsfile:///data.csv")


def _form_only_groups(form: Node) -> Iterator[Finding]:
    for key in sorted(form.keys() & {"defaults", "prefill"}):
        yield Finding((key,), f"a FORM cannot have `{key}`", "set it on the inputs inside")
    for index, each in enumerate(form.get("inputs", ())):
        if each.get("type") == "FORM":
            yield Finding(("inputs", index, "type"), "a FORM cannot hold another", "move its inputs up")


def _check_option(option: Any) -> None:
    if isinstance(option, dict) and ("value" not in option or option.keys() - {"label", "value"}):
        raise expected("text, or a map of `label` and `value`", option)


def _has_values(node: Node) -> Iterator[Finding]:
    if not ("values" in node or "expression" in node or node.get("allowCustomValue")):
        yield warning((), "this input offers nothing to choose", "add `values` or `expression`")


_SHARED = {
    "id": required(DOTTED_ID, "Its name under `inputs`; dots nest."),
    "type": required(TEXT),
    "description": Field(TEXT),
    "displayName": Field(TEXT),
    "required": Field(FLAG, default=True),
    "defaults": Field(TYPED_LATER, "The value when none is given."),
    "prefill": Field(TYPED_LATER, "What a form suggests."),
    "dependsOn": Field(
        Shape("dependsOn", {"inputs": Field(ListOf(TEXT)), "condition": Field(EXACT_CONDITION)}),
        "The inputs to resolve first, and the condition under which this one exists.",
    ),
}
_TAKES = {
    "STRING": "Text.",
    "SECRET": "Text that is encrypted and never shown.",
    "BOOL": "True or false.",
    "BOOLEAN": "The old name of BOOL.",
    "ION": "A value written in Ion.",
    "YAML": "A value written in YAML.",
    "JSON": "A value written in JSON.",
    "URI": "An address.",
    "EMAIL": "A mail address.",
    "FORM": "A group of inputs.",
    "INT": "A whole number.",
    "FLOAT": "A number that may have a fraction.",
    "DURATION": "A length of time, such as PT1H.",
    "DATETIME": "A date with a time.",
    "DATE": "A date.",
    "TIME": "A time of day.",
    "ENUM": "The old form of SELECT.",
    "SELECT": "One of some values.",
    "MULTISELECT": "Any of some values.",
    "ARRAY": "A list of one type.",
    "FILE": "An uploaded file.",
}
_VALIDATOR = Field(Value(str, parse=check_pattern), "A regular expression for the whole value.")
_CHOICES = {
    "values": Field(ListOf(Value(str | dict[str, str], parse=_check_option))),
    "expression": Field(TEMPLATE, "Renders to the list of values."),
    "allowCustomValue": Field(FLAG, default=False),
    "autoSelectFirst": Field(FLAG, "Takes the first value as the default.", default=False),
}


def _input(name: str, fields: dict[str, Field], *rules: Rule, ignored: dict[str, str] | None = None) -> Shape:
    return Shape(
        name,
        _SHARED | fields,
        _TAKES[name],
        old_spellings={"name": "id"} | ({"options": "values"} if name == "MULTISELECT" else {}),
        ignored=ignored or {},
        rules=(_default_is_alone, *rules),
    )


def _bounded(name: str, annotation: Any, *bounds: str) -> Shape:
    return _input(name, dict.fromkeys(bounds, Field(Value(annotation), "A bound, itself allowed.")))


INPUTS = by_name(
    *(_input(name, {"validator": _VALIDATOR}) for name in ("STRING", "SECRET")),
    *(_input(name, {}) for name in ("BOOL", "BOOLEAN", "ION", "YAML", "URI", "EMAIL")),
    _input(
        "JSON", {"jsonSchema": Field(Value(Any, parse=check_schema), "A JSON Schema, of the draft 2020-12.")}
    ),
    _input("FORM", {"inputs": required(INPUT_LIST)}, _form_only_groups),
    _bounded("INT", int, "min", "max"),
    _bounded("FLOAT", Decimal, "min", "max"),
    _bounded("DURATION", timedelta, "min", "max"),
    _bounded("DATETIME", datetime, "after", "before"),
    _bounded("DATE", date, "after", "before"),
    _bounded("TIME", time, "after", "before"),
    _input("ENUM", {"values": required(ListOf(TEXT))}),
    _input("SELECT", _CHOICES | {"isRadio": Field(FLAG, default=False)}, _has_values),
    _input("MULTISELECT", _CHOICES | {"itemType": Field(_ITEM_TYPE, default="STRING")}, _has_values),
    _input("ARRAY", {"itemType": required(_ITEM_TYPE)}),
    _input(
        "FILE",
        {"allowedFileExtensions": Field(ListOf(TEXT), "Such as `.csv`.")},
        _default_is_a_file,
        ignored={"extension": "an upload keeps its own name"},
    ),
)

_OUTPUT = Shape(
    "an output",
    {
        "id": required(DOTTED_ID),
        "type": required(choice(*(name for name in INPUTS if name != "FORM"))),
        "value": required(TYPED_LATER),
        "required": Field(FLAG, "If false, an output that cannot be rendered is left out.", default=True),
        "description": Field(TEXT),
        "displayName": Field(TEXT),
    },
)
OUTPUT_LIST = ListOf(_OUTPUT, unique_ids=True)
