"""Turns what was given into an execution's inputs, and types a flow's outputs."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from streams.flow.graph import in_order
from streams.flow.inputs.json_schema import check_json
from streams.flow.inputs.types import as_json, parse
from streams.flow.model import Input, Output
from streams.flow.properties import PropertyError, convert, expected, parse_instant
from streams.pebble import Host, TemplateError, full_match, to_text

Render = Callable[[Any, Mapping[str, Any]], Any]

# For any other type, empty text is what a form sends for a field that was left alone.
_TEXT_TYPES = ("STRING", "SECRET", "EMAIL", "SELECT")
_BOUNDS = {"min": "at least", "after": "no earlier than", "max": "at most", "before": "no later than"}


class InputError(ValueError):
    """Values that do not fit their declarations. `faults` has the reason for each, by id."""

    def __init__(self, faults: Mapping[str, str], noun: str = "input") -> None:
        super().__init__(faults, noun)
        self.faults = faults
        self._noun = noun

    def __str__(self) -> str:
        return "; ".join(f"Invalid {self._noun} `{name}`: {reason}" for name, reason in self.faults.items())


def resolve_inputs(
    declared: Sequence[Input], given: Mapping[str, Any], *, render: Render, host: Host, typed: bool = True
) -> dict[str, Any]:
    """The inputs as JSON values, with dots nested. Raises `InputError` with every bad one.

    `render(template, inputs_so_far)` is a deep render. With `typed=False`, as for a flow trigger,
    nothing given is converted, checked or dropped, and only defaults are added.
    """
    by_id = {each.id: each for each in declared}
    needs = {each.id: each.properties.get("dependsOn", {}).get("inputs", ()) for each in declared}
    resolved: dict[str, Any] = {}
    left_out: set[str] = set()
    faults: dict[str, str] = {}
    if not typed:
        for name, value in given.items():
            _put(resolved, name, value)

    for name in in_order(needs):
        each, value = by_id[name], _look_up(given, name)
        try:
            if not typed and value is not None:
                _put(resolved, name, value)
            elif left_out.intersection(needs[name]) or not _is_enabled(each, value, render, resolved):
                left_out.add(name)
            elif typed or each.defaults is not None:
                value = _resolve(each, value, lambda template: render(template, resolved), host)
                _put(resolved, name, value)
        except (PropertyError, TemplateError) as error:
            faults[name] = str(error)
            left_out.add(name)  # The inputs that depend on it would only repeat the fault.
    if faults:
        raise InputError(faults)
    return resolved


def type_output(output: Output, rendered: Any) -> Any:
    """A flow output as a JSON value of its type. A SECRET comes back as text, for the caller to protect."""
    try:
        if rendered is None:
            if output.required:
                raise PropertyError("it has no value")
            return None
        return as_json(parse(output.type, rendered))
    except PropertyError as error:
        raise InputError({output.id: str(error)}, "output") from None


def _look_up(given: Mapping[str, Any], name: str) -> Any:
    if name in given:
        return given[name]
    for index, character in enumerate(name):
        inner = given.get(name[:index]) if character == "." else None
        if isinstance(inner, Mapping) and (value := _look_up(inner, name[index + 1 :])) is not None:
            return value
    return None


def _put(inputs: dict[str, Any], name: str, value: Any) -> None:
    """Sets a dotted name. Maps on the way are copied, since they may be the caller's."""
    *parents, last = name.split(".")
    for key in parents:
        inner = inputs.get(key)
        if not isinstance(inner, Mapping | None):
            return  # As in Kestra, the input that took the name first keeps it.
        inputs[key] = dict(inner or {})
        inputs = inputs[key]
    inputs[last] = value


def _is_enabled(declared: Input, value: Any, render: Render, so_far: Mapping[str, Any]) -> bool:
    """An input is not asked for while one that it depends on has no value."""
    depends_on = declared.properties.get("dependsOn", {})
    if value is None and any(_look_up(so_far, name) is None for name in depends_on.get("inputs", ())):
        return declared.defaults is not None
    condition = depends_on.get("condition")
    return condition is None or to_text(render(condition, so_far)).strip() == "true"


def _resolve(declared: Input, value: Any, render: Callable[[Any], Any], host: Host) -> Any:
    properties = declared.properties
    choices = properties.get("values", [])
    if "expression" in properties:
        offered = convert(render(properties["expression"]), list[Any])
        values = (each.get("value", each) if isinstance(each, dict) else each for each in offered)
        choices = [to_text(each) for each in values if each is not None]

    if _is_missing(declared, value):
        if declared.defaults is not None:
            value = render(declared.defaults)
        elif properties.get("autoSelectFirst") and choices:
            value = choices[:1] if declared.type == "MULTISELECT" else choices[0]
    if _is_missing(declared, value):
        if declared.required:
            raise PropertyError("missing required input")
        return None

    item_type = properties.get("itemType", "STRING")
    parsed = parse(declared.type, value, item_type)
    _check_bounds(declared, parsed)
    _check_choices(declared, parsed, choices, item_type)
    _check_text(declared, parsed, host)
    if "jsonSchema" in properties:
        check_json(properties["jsonSchema"], parsed, host)
    return as_json(parsed)


def _is_missing(declared: Input, value: Any) -> bool:
    return value is None or (value == "" and declared.type not in _TEXT_TYPES)


def _check_bounds(declared: Input, value: Any) -> None:
    for key, wording in _BOUNDS.items():
        if key in declared.properties:
            written = declared.properties[key]
            bound = parse_instant(written) if declared.type == "DATETIME" else parse(declared.type, written)
            if value < bound if key in ("min", "after") else value > bound:
                raise PropertyError(f"it must be {wording} `{to_text(written)}`")


def _check_choices(declared: Input, value: Any, choices: list[str], item_type: str) -> None:
    if declared.properties.get("allowCustomValue"):
        return
    if declared.type == "MULTISELECT":
        chosen, allowed = value, parse(declared.type, choices, item_type)
    elif declared.type == "SELECT" and declared.required:  # Kestra lets an optional SELECT be anything.
        chosen, allowed = [value], choices
    else:
        return
    known = set(map(_identity, allowed))
    for each in chosen:
        if _identity(each) not in known:
            raise expected(f"one of {', '.join(choices[:50])}", as_json(each))


def _identity(choice: Any) -> Any:
    """A hashable key for a choice, which is the same for 1.5 and 1.50."""
    return choice if isinstance(choice, Decimal) else repr(choice)


def _check_text(declared: Input, text: Any, host: Host) -> None:
    """Checks the pattern and the extension. No message quotes the text, which may be a secret."""
    validator = declared.properties.get("validator")
    if validator is not None and not full_match(validator, text, host):
        raise PropertyError(f"it must match the pattern `{validator}`")
    extensions = declared.properties.get("allowedFileExtensions")
    if extensions and not text.lower().endswith(tuple(f".{each.lower().lstrip('.')}" for each in extensions)):
        raise PropertyError(f"the file's extension must be one of {', '.join(extensions)}")
