"""The conditions of triggers and listeners, and the windows in which several must be met."""

from collections.abc import Iterator, Mapping
from datetime import datetime, time, timedelta
from functools import partial

from streams.flow.grammar.shapes import (
    CONDITION,
    CONDITIONS,
    DURATION,
    EXACT_CONDITION,
    FLAG,
    ID,
    TEMPLATE,
    TEXT,
    Family,
    Field,
    Labels,
    MapOf,
    Node,
    Rule,
    Shape,
    Template,
    Value,
    by_name,
    choice,
    filled,
    required,
    warning,
)
from streams.flow.model import Comparison, DayInMonth, State, Weekday
from streams.flow.problems import Finding
from streams.flow.properties import parse_duration

_PACKAGE = "io.kestra.plugin.core.condition."
_OLD_PACKAGE = "io.kestra.core.models.conditions.types."

# By type of window: the keys that it needs, and those that it may also have.
_WINDOW_KEYS = {
    "DURATION_WINDOW": ((), ("window", "windowAdvance")),
    "SLIDING_WINDOW": ((), ("window",)),
    "DAILY_TIME_WINDOW": (("startTime", "endTime"), ()),
    "DAILY_TIME_DEADLINE": (("deadline",), ()),
}


def short_name(condition: Node) -> str:
    """The current name of a condition's type, without its package; empty if the type is unknown."""
    shape = CONDITION_TYPES.get(condition.get("type", ""))
    return shape.name.removeprefix(_PACKAGE) if shape else ""


def no_windows(key: str) -> Rule:
    """The rule for a list of conditions in which nothing keeps the state of a MultipleCondition."""

    def rule(node: Node) -> Iterator[Finding]:
        nested = node.get(key, ())
        for step, condition in nested.items() if isinstance(nested, dict) else enumerate(nested):
            if short_name(condition) == "MultipleCondition":
                way_out = "put it directly in the `conditions` of a Flow trigger"
                yield warning((key, step), "a MultipleCondition never holds here", way_out)

    return rule


def _window_fits_its_type(window: Node) -> Iterator[Finding]:
    name = window.get("type", "DURATION_WINDOW")
    needed, optional = _WINDOW_KEYS[name]
    for key in needed:
        if key not in window:
            yield Finding((), f"a {name} needs `{key}`", "add it", "missing")
    for key in window:
        if key not in ("type", *needed, *optional):
            yield Finding((key,), f"a {name} cannot have `{key}`", "remove it, or set another `type`")


def _window_has_length(node: Node) -> Iterator[Finding]:
    if "window" in node and not parse_duration(node["window"]):
        yield Finding(("window",), "a window cannot be empty", "give it a length, such as PT1H")


def _has_a_bound(condition: Node) -> Iterator[Finding]:
    if "after" not in condition and "before" not in condition:
        yield warning((), "this condition has no bound, so it never holds", "add `after` or `before`")


def _has_a_country(condition: Node) -> Iterator[Finding]:
    if "country" not in condition:
        yield warning((), "without `country`, the holidays are those of the US", "add a code such as FR")


def _looks_at_its_own_flow(condition: Node) -> Iterator[Finding]:
    way_out = "use ExecutionFlow or ExecutionNamespace to test the execution"
    yield warning(("type",), f"{short_name(condition)} tests the flow that declares it", way_out)


LENGTH = {
    "window": Field(DURATION, default="P1D"),
    "windowAdvance": Field(
        Value(timedelta, parse=partial(parse_duration, signed=True)), "Shifts the window."
    ),
}
WINDOWED = {
    "id": required(ID),
    "resetOnSuccess": Field(FLAG, "Starts afresh once the trigger has fired.", default=True),
    "timeWindow": Field(
        Shape(
            "timeWindow",
            {"type": Field(choice(*_WINDOW_KEYS), default="DURATION_WINDOW")}
            | dict.fromkeys(("startTime", "endTime", "deadline"), Field(Value(time)))
            | LENGTH,
            rules=(_window_fits_its_type, _window_has_length),
        )
    ),
}


def _condition(name: str, description: str, fields: Mapping[str, Field], *rules: Rule) -> Shape:
    long_name = name.removesuffix("Condition") + "Condition"
    old_names = {_PACKAGE + long_name, _OLD_PACKAGE + long_name.replace("Expression", "Variable")}
    old_names.discard(_PACKAGE + name)
    all_fields = {"type": required(TEXT), **fields}
    return Shape(_PACKAGE + name, all_fields, description, tuple(sorted(old_names)), rules=rules)


_DATE = {"date": Field(TEMPLATE, "By default the trigger's date.")}
_WEEKDAY = {"dayOfWeek": required(Template(Weekday))}
_STATES = dict.fromkeys(("in", "notIn"), Field(Template(list[State])))
_NESTED = {"conditions": filled(CONDITIONS)}

# fmt: off
CONDITION_TYPES = by_name(
    _condition("ExecutionFlow", "The execution is of this flow.",
               {"namespace": required(TEMPLATE), "flowId": required(TEMPLATE)}),
    _condition("ExecutionNamespace", "The execution is of this namespace.",
               {"namespace": required(TEMPLATE), "comparison": Field(Template(Comparison)),
                "prefix": Field(Template(bool), default=False)}),
    _condition("ExecutionStatus", "The execution is, or is not, in these states.", _STATES),
    _condition("ExecutionLabels", "The execution has all these labels.", {"labels": required(Labels())}),
    _condition("ExecutionOutputs", "The execution has outputs, and the expression is true.",
               {"expression": required(EXACT_CONDITION)}),
    _condition("HasRetryAttempt", "A retried task has an attempt in these states.", _STATES),
    _condition("Expression", "The expression is neither blank nor `false`.",
               {"expression": required(CONDITION)}),
    _condition("DateTimeBetween", "The date is between two instants.",
               _DATE | dict.fromkeys(("after", "before"), Field(Template(datetime))), _has_a_bound),
    _condition("TimeBetween", "The time of day is between two times with offsets.",
               _DATE | dict.fromkeys(("after", "before"), Field(Template(time))), _has_a_bound),
    _condition("DayWeek", "The date is this day of the week.", _DATE | _WEEKDAY),
    _condition("DayWeekInMonth", "The date is, say, the first Monday of its month.",
               _DATE | _WEEKDAY | {"dayInMonth": required(Template(DayInMonth))}),
    _condition("Weekend", "The date is a Saturday or a Sunday.", _DATE),
    _condition("PublicHoliday", "The date is a public holiday.",
               _DATE | {"country": Field(TEMPLATE), "subDivision": Field(TEMPLATE)}, _has_a_country),
    _condition("Not", "None of the conditions holds.", _NESTED, no_windows("conditions")),
    _condition("Or", "One of the conditions holds.", _NESTED, no_windows("conditions")),
    _condition("MultipleCondition", "Deprecated: use `preconditions`.",
               WINDOWED | LENGTH | {"conditions": filled(MapOf(Family("condition")))},
               no_windows("conditions"), _window_has_length),
    _condition("FlowCondition", "Deprecated: use ExecutionFlow.",
               {"namespace": required(TEXT), "flowId": required(TEXT)}, _looks_at_its_own_flow),
    _condition("FlowNamespaceCondition", "Deprecated: use ExecutionNamespace.",
               {"namespace": required(TEXT), "prefix": Field(FLAG, default=False)}, _looks_at_its_own_flow),
)
# fmt: on
