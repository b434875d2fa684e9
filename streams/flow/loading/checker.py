"""Checks a document against the grammar, noting every fault and returning what is valid.

Checking goes on past a fault. What is wrong is left out of the result; in a list it leaves an empty
map or None, so that the indexes of the rest still lead to their lines.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from streams import pebble
from streams.flow.artifacts import install_advice
from streams.flow.grammar import shapes
from streams.flow.grammar.flow import Grammar
from streams.flow.grammar.tasks import ANY_TASK
from streams.flow.limits import MAX_DEPTH, MAX_ERRORS, LimitExceeded
from streams.flow.loading.document import Document
from streams.flow.problems import Finding, Path, Severity, did_you_mean
from streams.flow.properties import LABELS, PropertyError, as_labels, convert, expected, struct_fields
from streams.flow.spec import Refused
from streams.flow.unquoted import Unresolved, as_name, members, resolved

_LABEL_KEY = re.compile(r"[^\W\d_][\w.-]*")
_SYNONYMS = {"when": "runIf", "if": "runIf", "runIf": "when"}  # Tasks and triggers have a word each.
_ANY_TEMPLATE = shapes.Field(shapes.TYPED_LATER)
_KEPT_AS_WRITTEN = (timedelta, datetime, date, time, Decimal)  # The checked flow must still be JSON.


class Checker:
    def __init__(self, document: Document, grammar: Grammar) -> None:
        self.findings: list[Finding] = []
        self.tasks: list[tuple[Path, shapes.Node]] = []  # every task seen, disabled or not
        self.members: list[tuple[Path, str]] = []  # where each task, trigger and the like is, and its noun
        self.conditions: list[tuple[Path, str, bool]] = []  # each with whether any text makes it hold
        self._document = document
        self._grammar = grammar
        self._is_new = grammar.specs is not None  # A flow that is deployed already only has to load.
        self._counts = {"error": 0, "warning": 0}

    def note(self, findings: Iterable[Finding], under: Path = ()) -> None:
        for each in findings:
            self._counts[each.severity] += 1
            if self._counts["error"] > MAX_ERRORS:
                raise LimitExceeded(f"checking stopped at the limit of {MAX_ERRORS:,} errors")
            if self._counts[each.severity] <= MAX_ERRORS:
                self.findings.append(replace(each, path=under + each.path))

    def check(self, value: Any, type_: shapes.Type, path: Path) -> Any:
        """The value in its current spelling, or None if it is wrong."""
        if len(path) > MAX_DEPTH:
            raise LimitExceeded(f"with defaults merged, this is nested deeper than {MAX_DEPTH} levels")
        try:
            match type_:
                case shapes.Value(is_name=True):
                    return self._name(value, type_, path)
                case shapes.Value():
                    return _value(resolved(value, type_.annotation), type_, is_new=self._is_new)
                case shapes.Template():
                    return self._template(resolved(value, type_.unquoted or type_.annotation), type_, path)
                case shapes.ListOf():
                    return self._list(value, type_, path)
                case shapes.MapOf():
                    return self._map(value, type_, path)
                case shapes.Labels():
                    return self._labels(resolved(value, LABELS), type_, path)
                case shapes.Shape():
                    return self._shape(value, type_, path)
                case shapes.Family():
                    return self._member(value, type_, path)
        except (PropertyError, pebble.TemplateError) as error:  # Printing a huge value raises the latter.
            self.note([Finding(path, str(error), _way_out(value, type_))])
            return None

    def _name(self, written: Any, type_: shapes.Value, path: Path) -> Any:
        name = _value(as_name(written), type_, is_new=self._is_new)
        if name != (text := pebble.to_text(resolved(written, str))):
            self.note([Finding(path, f"YAML reads `{text}` as `{name}`", "quote it", severity="warning")])
        return name

    def _template(self, value: Any, template: shapes.Template, path: Path) -> Any:
        if template.is_scalar and isinstance(value, list | dict):
            raise expected("text", value)
        if template.is_scalar or template.annotation is str:
            value = convert(value, str)
        if not self._is_new:
            return value
        if template.any_text_holds is not None and isinstance(value, str):
            self.conditions.append((path, value, template.any_text_holds))
        for where, text in _templates(value, path):
            try:
                pebble.check(text)
            except pebble.TemplateError as error:
                message = f"the template cannot be parsed: {error}"
                way_out = "correct it, or put literal text between {% raw %} and {% endraw %}"
                self.note([Finding(where, message, way_out, "template", "warning")])
        self.note(literal_faults(value, template.annotation, path))
        return value

    def _item(self, value: Any, type_: shapes.Type, path: Path) -> Any:
        if (
            value is None
            and isinstance(type_, shapes.Template | shapes.Value)
            and type_.annotation in (Any, Unresolved)
        ):
            return None
        checked = self.check(value, type_, path)
        if checked is None and isinstance(type_, shapes.Shape | shapes.Family | shapes.ListOf):
            return [] if isinstance(type_, shapes.ListOf) else {}
        return checked

    def _list(self, value: Any, type_: shapes.ListOf, path: Path) -> list[Any]:
        if not isinstance(value, list):
            raise expected("a list", resolved(value))
        items = [self._item(item, type_.item, (*path, index)) for index, item in enumerate(value)]
        if type_.unique_ids:
            self.note(duplicates(((*path, index), item.get("id")) for index, item in enumerate(items)))
        return items

    def _map(self, value: Any, type_: shapes.MapOf, path: Path) -> shapes.Node:
        return {
            key: []
            if isinstance(type_.item, shapes.ListOf) and each in (None, "")
            else self._item(each, type_.item, (*path, key))
            for key, each in _as_map(value).items()
        }

    def _labels(self, value: Any, type_: shapes.Labels, path: Path) -> dict[str, str]:
        if isinstance(value, str):
            raise expected("a map, or a list of {key, value}", value)
        labels = as_labels(value)
        written = value.values() if isinstance(value, dict) else (label.get("value") for label in value)
        if nested := [each for each in written if isinstance(each, list | dict)]:
            raise expected("text as a label's value", nested[0])
        for key, text in labels.items():
            self.note(_label_faults(key, text, type_), path)
            if type_.are_templates:
                self._template(text, shapes.Template(str), (*path, key))
        return {key: text for key, text in labels.items() if text or not type_.are_templates}

    def _member(self, value: Any, family: shapes.Family, path: Path) -> shapes.Node:
        name = resolved(_as_map(value).get("type"))
        shape = self._grammar.member(family, name) if isinstance(name, str) and name else None
        self.members.append((path, family.noun))
        if shape is None:
            self.note([_unknown_type(name, family, self._grammar, path)])
        if family.noun != "task":
            return self._shape(value, shape, path) if shape else {}
        position = len(self.tasks)
        self.tasks.append((path, {}))  # The task takes its place before its children do.
        task = self._shape(value if shape else {**value, "type": "?"}, shape or ANY_TASK, path)
        self.tasks[position] = (path, task)
        return task

    def _shape(self, value: Any, shape: shapes.Shape, path: Path) -> shapes.Node:
        node: shapes.Node = {}
        given = set()
        for written, each in _as_map(value).items():
            key = shape.old_spellings.get(written, written)
            field = shape.fields.get(key) or (
                _ANY_TEMPLATE if shape.is_open and key not in shape.ignored else None
            )
            if field is None:
                self._other_key(written, resolved(each), shape, path)
            elif not _is_absent(each, field) and (key == written or value.get(key) is None):
                given.add(key)
                if field.filled and each in ("", [], {}):
                    self.note([Finding((*path, key), f"`{key}` must not be empty", "fill it in", "missing")])
                elif (checked := self.check(each, field.type, (*path, written))) is not None:
                    node[key] = checked
        for key, field in shape.fields.items():
            if field.required and key not in given:
                self.note([Finding(path, f"`{key}` is required", f"add it to {_title(shape)}", "missing")])
        for rule in shape.rules:
            # A key that was dropped for a wrong value must not also be reported as missing.
            is_whole = len(node) == len(given)
            self.note((each for each in rule(node) if is_whole or each.path or each.kind != "missing"), path)
        return node

    def _other_key(self, key: str, value: Any, shape: shapes.Shape, path: Path) -> None:
        where, reason = (*path, key), shape.ignored.get(key)
        if isinstance(reason, Refused) and self._is_new and value is not None and not reason.unless(value):
            self.note([Finding(where, f"`{key}` is not supported: {reason}", "remove it")])
        elif reason:
            self.note([Finding(where, f"`{key}` has no effect: {reason}", "", "ignored", "warning")])
        elif self._document.locate(where)[1]:  # A key from a plugin default may be meant for other types.
            self.note([unknown_property(where, shape)])


def unknown_property(path: Path, shape: shapes.Shape) -> Finding:
    meant = _SYNONYMS.get(key := str(path[-1]), "")
    nearest = did_you_mean(meant if meant in shape.fields else key, shape.fields)
    way_out = nearest or f"it has {', '.join(sorted(shape.fields))}"
    return Finding(path, f"{_title(shape)} has no property `{key}`", way_out, "unknown-property")


def duplicates(entries: Iterable[tuple[Path, str | None]]) -> Iterator[Finding]:
    """A finding for each id that an earlier entry has too."""
    seen = set()
    for path, name in entries:
        if name in seen and name is not None:
            yield Finding((*path, "id"), f"duplicate id `{name}`", "rename one of them", "duplicate")
        seen.add(name)


def texts(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    """All the text in a JSON value."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list | dict):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts(each, (*path, step))


def _templates(value: Any, path: Path) -> list[tuple[Path, str]]:
    return [(where, text) for where, text in texts(value, path) if pebble.is_template(text)]


def literal_faults(value: Any, annotation: Any, path: Path) -> Iterator[Finding]:
    """Type errors in a value without templates, or in those fields of a Struct that have none."""
    if not _templates(value, path):
        try:
            convert(value, annotation)
        except PropertyError as error:
            yield Finding(path, str(error), _way_out(value, shapes.Template(annotation)))
        return
    struct, *others = [kind for kind in members(annotation) if kind is not NoneType] or [Any]
    if others or not (isinstance(value, dict) and isinstance(struct, type) and issubclass(struct, Struct)):
        return
    fields = struct_fields(struct)
    for key, each in value.items():
        if each is None or pebble.is_template(key):
            continue
        if key in fields:
            yield from literal_faults(each, fields[key].type, (*path, key))
        elif struct.__struct_config__.forbid_unknown_fields:
            yield Finding(
                (*path, key), f"there is no `{key}` here", did_you_mean(key, fields), "unknown-property"
            )


def _as_map(value: Any) -> shapes.Node:
    if not isinstance(value, dict):
        raise expected("a map", resolved(value))
    return value


def _title(shape: shapes.Shape) -> str:
    return shape.name.rpartition(".")[2]


def _is_absent(value: Any, field: shapes.Field) -> bool:
    """A key with nothing after it reads as empty text, which is a value only where text is one."""
    if value != "":
        return value is None
    annotation = field.type.annotation if isinstance(field.type, shapes.Value | shapes.Template) else None
    return not (annotation in (str, Any) or (field.required and isinstance(field.type, shapes.Template)))


def _value(value: Any, type_: shapes.Value, *, is_new: bool) -> Any:
    annotation = type_.annotation
    if annotation is Unresolved or (annotation is datetime and not is_new):
        return value  # A flow that an older release accepted must still load, whatever its dates are.
    if annotation is str and isinstance(value, list | dict):
        raise expected("text", value)
    if annotation in _KEPT_AS_WRITTEN:
        type_.parse(value) if type_.parse else convert(value, annotation)
        return value
    value = convert(value, annotation)
    if type_.max_length and len(value) > type_.max_length:
        raise expected(f"at most {type_.max_length} characters", value)
    if type_.pattern and not re.fullmatch(type_.pattern, value):
        raise expected(type_.explanation, value)
    if type_.minimum is not None and value < type_.minimum:
        raise expected(f"at least {type_.minimum}", value)
    if type_.parse:
        type_.parse(value)
    return value


def _label_faults(key: str, text: str, type_: shapes.Labels) -> Iterator[Finding]:
    if key.startswith("system.") and not (type_.are_the_flows and key == "system.readOnly"):
        yield Finding((key,), f"the label `{key}` is reserved for the system", "rename it")
    elif type_.are_the_flows and not (_LABEL_KEY.fullmatch(key) and key[0].islower()):
        way_out = "start with a lower-case letter, and use letters, digits, `.`, `_` and `-`"
        yield Finding((key,), f"`{key}` is not a valid label key", way_out)
    elif not text:
        severity: Severity = "error" if type_.are_the_flows else "warning"
        yield Finding((key,), f"the label `{key}` is empty", "give it a value", severity=severity)


def _way_out(value: Any, type_: shapes.Type) -> str:
    if isinstance(type_, shapes.ListOf) and isinstance(value, dict):
        return "start each item with `- `"
    if not isinstance(value, str):
        return ""
    if pebble.is_template(value):
        return "this property is not rendered, so write the value itself"
    words = getattr(getattr(type_, "annotation", None), "__args__", ())
    return did_you_mean(value, (word for word in words if isinstance(word, str)))


def _unknown_type(name: Any, family: shapes.Family, grammar: Grammar, path: Path) -> Finding:
    known = grammar.names(family)
    is_plugin = family.noun in ("task", "trigger", "condition")
    listing = "`headrace schema` lists the types" if is_plugin else f"use one of {', '.join(known)}"
    if not isinstance(name, str) or not name:
        return Finding(path, f"this {family.noun} needs a `type`", listing, "missing")
    message = f"unknown {family.noun} type `{name}`"
    if not is_plugin:
        return Finding((*path, "type"), message, did_you_mean(name, known) or listing)
    advice = install_advice(name) or "install a plugin that provides it"
    way_out = _nearest_type(name, known) or f"{advice}; {listing}"
    return Finding((*path, "type"), message, way_out, "unknown-type", type=name)


def _nearest_type(name: str, known: list[str]) -> str:
    """Names share long prefixes, and plugins share last words, so only a near miss is suggested."""
    package, _, last = name.rpartition(".")
    if not package or package.startswith("io.kestra.plugin.core"):
        for each in known:
            if each.lower().endswith(f".{last.lower()}"):
                return f"did you mean `{each}`?"
    return did_you_mean(name, (each for each in known if abs(len(each) - len(name)) <= 3), cutoff=0.94)
