"""Whether a condition of a trigger or a listener holds."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import Any, get_args

from streams.flow.model import Comparison, Condition, DayInMonth, State, Weekday
from streams.flow.properties import PropertyError, convert, parse_instant
from streams.pebble import Host, full_match, is_template, is_true
from streams.pebble.dates.days import is_at_position, is_holiday


@dataclass(frozen=True, slots=True, kw_only=True)
class ExecutionFacts:
    """The execution that a condition is about. Its callables run only if a condition needs them."""

    namespace: str
    flow_id: str
    state: str
    labels: Mapping[str, str] = field(default_factory=dict)
    has_outputs: Callable[[], bool] = lambda: False  # whether the flow has outputs
    retried_states: Callable[[], Collection[str]] = tuple  # the states of retried task runs' attempts


@dataclass(frozen=True, slots=True)
class Facts:
    render: Callable[[Any], Any]  # It renders nested values, and must see `trigger.outputs`.
    host: Host
    date: datetime  # the scheduled date, in the trigger's zone, or else the present
    execution: ExecutionFacts | None = None


def holds(condition: Condition, facts: Facts) -> bool:
    """Raises `TemplateError` or `PropertyError` if the condition cannot be evaluated."""
    return _RULES[condition.kind](_Given(condition, facts))


def depends_only_on_day(condition: Condition) -> bool:
    """Whether the condition gives the same answer for all of a schedule's dates within one day."""
    if condition.kind in ("Or", "Not"):
        return all(map(depends_only_on_day, condition.conditions))
    given = {key: str(value).replace(" ", "") for key, value in condition.properties.items()}
    return (
        condition.kind in ("DayWeek", "DayWeekInMonth", "Weekend", "PublicHoliday")
        and given.pop("date", "{{trigger.date}}") == "{{trigger.date}}"
        and not any(map(is_template, given.values()))
    )


@dataclass(frozen=True, slots=True)
class _Given:
    """A condition, and the facts to test it against."""

    condition: Condition
    facts: Facts

    def get(self, key: str, annotation: Any = str, default: Any = None) -> Any:
        if key not in self.condition.properties:
            return default
        try:
            return convert(self.facts.render(self.condition.properties[key]), annotation)
        except PropertyError as error:
            raise PropertyError(f"{self.condition.kind}.{key}: {error}") from None

    @property
    def execution(self) -> ExecutionFacts:
        if self.facts.execution is None:
            raise PropertyError(f"{self.condition.kind} tests an execution, and this trigger has none")
        return self.facts.execution

    @property
    def instant(self) -> datetime:
        instant: datetime = self.get("date", datetime, self.facts.date)
        return instant

    @property
    def day(self) -> date:
        written = self.get("date")
        if written is None:
            return self.facts.date.date()
        day: date = parse_instant(written).date() if "T" in written else convert(written, date)
        return day

    def admits(self, state: str) -> bool:
        wanted = self.get("in", list[State])
        return (not wanted or state in wanted) and state not in self.get("notIn", list[State], ())

    def bounds(self, annotation: Any) -> tuple[Any, Any]:
        after, before = self.get("after", annotation), self.get("before", annotation)
        if after is None and before is None:
            raise PropertyError(f"{self.condition.kind} needs `after` or `before`")
        return after, before

    def any_nested(self) -> bool:
        return any(holds(each, self.facts) for each in self.condition.conditions)


def _execution_flow(given: _Given) -> bool:
    execution = given.execution
    return bool(execution.namespace == given.get("namespace") and execution.flow_id == given.get("flowId"))


def _execution_namespace(given: _Given) -> bool:
    comparison = given.get("comparison", Comparison, "PREFIX" if given.get("prefix", bool) else "EQUALS")
    test = {"EQUALS": "EQUAL_TO", "PREFIX": "STARTS_WITH", "SUFFIX": "ENDS_WITH"}[comparison]
    return _FILTERS[test](given.execution.namespace, given.get("namespace"))


def _execution_labels(given: _Given) -> bool:
    labels = given.execution.labels
    return all(labels.get(key) == value for key, value in given.condition.properties["labels"].items())


def _date_time_between(given: _Given) -> bool:
    after, before = given.bounds(datetime)
    instant = given.instant
    return (after is None or instant > after) and (before is None or instant < before)


def _time_between(given: _Given) -> bool:
    """Times of day are compared in UTC; one written without an offset takes the date's."""
    instant = given.instant

    def in_utc(clock: time) -> timedelta:
        offset = (clock if clock.tzinfo else instant).utcoffset() or timedelta()
        since_midnight = datetime.combine(date.min, clock, None) - datetime.combine(date.min, time())
        return since_midnight - offset

    now = in_utc(instant.time())
    after, before = (None if bound is None else in_utc(bound) for bound in given.bounds(time))
    if after is None or before is None:
        return (after is None or now > after) and (before is None or now < before)
    day = timedelta(days=1)
    return timedelta() < (now - after) % day < ((before - after) % day or day)


def _day_week(given: _Given) -> bool:
    return bool(get_args(Weekday)[given.day.weekday()] == given.get("dayOfWeek", Weekday))


def _day_week_in_month(given: _Given) -> bool:
    return is_at_position(given.day, given.get("dayInMonth", DayInMonth)) and _day_week(given)


def _public_holiday(given: _Given) -> bool:
    place = given.get("country", default="US"), given.get("subDivision", default="")
    try:
        return is_holiday(given.day, *place)
    except ValueError as error:
        raise PropertyError(f"PublicHoliday: {error}") from None


def _filter(given: _Given) -> bool:
    """Tests one filter of `preconditions`. Only an EXPRESSION's `value` is rendered."""
    properties, execution = given.condition.properties, given.execution
    fields = {"FLOW_ID": execution.flow_id, "NAMESPACE": execution.namespace, "STATE": execution.state}
    actual = fields.get(properties["field"]) or given.get("value", default="")
    operand = properties.get("values", properties.get("value"))
    if properties["type"] == "REGEX":
        return bool(full_match(operand, actual, given.facts.host))
    return _FILTERS[properties["type"]](actual, operand)


_FILTERS: Mapping[str, Callable[[str, Any], bool]] = {
    "EQUAL_TO": lambda actual, value: actual == value,
    "NOT_EQUAL_TO": lambda actual, value: actual != value,
    "IN": lambda actual, values: actual in values,
    "NOT_IN": lambda actual, values: actual not in values,
    "IS_TRUE": lambda actual, _: is_true(actual),
    "IS_FALSE": lambda actual, _: not is_true(actual),
    "IS_NULL": lambda *_: False,  # Every field is text, even a rendered null.
    "IS_NOT_NULL": lambda *_: True,
    "STARTS_WITH": str.startswith,
    "ENDS_WITH": str.endswith,
    "CONTAINS": lambda actual, value: value in actual,
}
_RULES: Mapping[str, Callable[[_Given], bool]] = {
    "ExecutionFlow": _execution_flow,
    "ExecutionNamespace": _execution_namespace,
    "ExecutionStatus": lambda given: given.admits(given.execution.state),
    "ExecutionLabels": _execution_labels,
    "ExecutionOutputs": lambda given: given.execution.has_outputs() and given.get("expression", bool),
    "HasRetryAttempt": lambda given: any(map(given.admits, given.execution.retried_states())),
    "Expression": lambda given: given.get("expression").strip() not in ("", "false"),
    "When": lambda given: is_true(given.get("expression")),
    "DateTimeBetween": _date_time_between,
    "TimeBetween": _time_between,
    "DayWeek": _day_week,
    "DayWeekInMonth": _day_week_in_month,
    "Weekend": lambda given: given.day.isoweekday() >= 6,
    "PublicHoliday": _public_holiday,
    "Or": _Given.any_nested,
    "Not": lambda given: not given.any_nested(),
    "Filter": _filter,
}
