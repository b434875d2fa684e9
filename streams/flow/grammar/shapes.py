"""The types in which the grammar's tables are written."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Literal

from msgspec import Struct, field

from streams.flow.model import State
from streams.flow.problems import Finding
from streams.flow.spec import Rule as Rule
from streams.flow.unquoted import Unresolved

Node = dict[str, Any]  # a checked map: current spellings, and nothing that is absent or wrong


class Value(Struct, frozen=True):
    """A value that is read as it stands, when the flow is loaded."""

    annotation: Any
    pattern: str | None = None
    explanation: str = ""  # the pattern in words
    minimum: int | None = None
    max_length: int | None = None
    parse: Callable[[Any], object] | None = None  # It raises PropertyError on a bad value.
    is_name: bool = False  # whether it is the id of a task or a trigger


class Template(Struct, frozen=True):
    """A value that is rendered when it is used, and must then fit the annotation."""

    annotation: Any = Any
    is_scalar: bool = False  # If false, a list or a map stands for its JSON where text is wanted.
    unquoted: Any = None  # the annotation that resolves unquoted scalars, if not `annotation`
    any_text_holds: bool | None = None  # For a condition, whether text other than `true` may make it hold.


class ListOf(Struct, frozen=True):
    item: "Type"
    unique_ids: bool = False


class MapOf(Struct, frozen=True):
    item: "Type"


class Labels(Struct, frozen=True):
    """A map, or a list of `{key, value}`; checked into a map."""

    are_the_flows: bool = False  # Kestra is strict only about these, and allows `system.readOnly`.
    are_templates: bool = False


class Field(Struct, frozen=True):
    type: "Type"
    description: str = ""
    required: bool = False
    filled: bool = False  # If true, empty text and an empty list or map are refused.
    default: Any = None  # Only the JSON Schema reads this.


class Shape(Struct, frozen=True):
    """A map with known keys."""

    name: str
    fields: Mapping[str, Field]
    description: str = ""
    old_names: tuple[str, ...] = ()
    old_spellings: Mapping[str, str] = field(default_factory=dict)
    ignored: Mapping[str, str] = field(default_factory=dict)  # keys with no effect, and why
    rules: tuple[Rule, ...] = ()
    is_open: bool = False  # If true, any other key is accepted as a template.


class Family(Struct, frozen=True):
    """A map whose `type` picks its shape. The members are in `Grammar`, since they can nest."""

    noun: Literal["task", "trigger", "condition", "input", "retry", "sla"]


Type = Value | Template | ListOf | MapOf | Labels | Shape | Family

Level = Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR"]

TEXT = Value(str)
FLAG = Value(bool)
POSITIVE = Value(int, minimum=1)
DURATION = Value(timedelta)
STATES = ListOf(Value(State))
TEMPLATE = Template(str, is_scalar=True)
# An unquoted condition is read as a flag, since `False` and `no` would be true as text.
CONDITION = Template(str, is_scalar=True, unquoted=bool, any_text_holds=True)
EXACT_CONDITION = Template(str, is_scalar=True, unquoted=bool, any_text_holds=False)
TYPED_LATER = Template(unquoted=Unresolved)
TASKS = ListOf(Family("task"))
CONDITIONS = ListOf(Family("condition"))

ID = Value(
    str,
    pattern=r"[a-zA-Z0-9][a-zA-Z0-9_-]*",
    explanation="letters, digits, `_` and `-`, starting with a letter or a digit",
    max_length=256,
    is_name=True,
)
DOTTED_ID = Value(
    str,
    pattern=r"[a-zA-Z0-9][a-zA-Z0-9._-]*",
    explanation="letters, digits, `.`, `_` and `-`, starting with a letter or a digit",
    max_length=256,
)
POOL = Value(str, DOTTED_ID.pattern, DOTTED_ID.explanation, max_length=150)


def _check_zone(name: str) -> None:
    from streams.flow.triggers.calendar import parse_zone  # It is slow to import, and seldom needed.

    parse_zone(name)


ZONE = Value(str, parse=_check_zone)


def choice(*words: str) -> Value:
    return Value(Literal[words])


def required(type_: Type, description: str = "") -> Field:
    return Field(type_, description, required=True)


def filled(type_: Type, description: str = "") -> Field:
    """A field that is required and must not be empty."""
    return Field(type_, description, required=True, filled=True)


def warning(path: tuple[str | int, ...], message: str, way_out: str = "") -> Finding:
    return Finding(path, message, way_out, "ignored", "warning")


def by_name(*shapes: Shape) -> dict[str, Shape]:
    return {name: shape for shape in shapes for name in (shape.name, *shape.old_names)}
