"""How a plugin's type describes its properties, for `validate`, the JSON Schema and the worker."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from streams.flow.problems import Finding

Rule = Callable[[dict[str, Any]], Iterable[Finding]]  # the faults in a map, with paths that start at it
PluginKind = Literal["task", "polling trigger", "realtime trigger"]

# Every task has these, unlike in Kestra, so a plugin's property of the same name would never get its value.
OWN_MODIFIERS = ("pool", "delivery")
# Under this key in its `Meta.extra`, a map has a function that gives the Struct of each `type`, for editors.
BY_TYPE = "byType"


class Refused(str):
    """A reason in `ignored` for a property that could change a result, so that `validate` refuses it.

    `unless` accepts the values that ask for what happens anyway. A flow that is deployed already still runs.
    """

    unless: Callable[[Any], bool]

    def __new__(cls, reason: str, unless: Callable[[Any], bool] = lambda value: value is False) -> "Refused":
        refused = super().__new__(cls, reason)
        refused.unless = unless
        return refused


@dataclass(frozen=True, slots=True)
class Property:
    annotation: Any  # the Python type of the rendered value
    required: bool = False
    default: Any = None
    description: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskSpec:
    type: str
    properties: Mapping[str, Property]  # by Kestra's camelCase name
    kind: PluginKind = "task"
    aliases: tuple[str, ...] = ()
    description: str = ""
    # Properties that Kestra accepts and that have no effect here, each with the reason for the warning.
    ignored: Mapping[str, str] = field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    is_java: bool = False


def camel_case(name: str) -> str:
    """Spells a Python name as Kestra would. A last underscore, as in `from_`, is dropped."""
    first, *others = name.split("_")
    return first + "".join(each[:1].upper() + each[1:] for each in others)
