"""Kestra's query filters, as SQL."""

import operator
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, and_, false, func, not_, or_, select, true

from streams.engine.records.events import LEVELS
from streams.engine.records.states import State
from streams.engine.times import to_millis
from streams.history import tables
from streams.history.database import among
from streams.history.errors import BadQuery
from streams.history.text import escape, join_labels, label_digests

FILTERS_MAX = 20
VALUES_MAX = 200  # of one filter
CONDITIONS_MAX = 10  # words or labels of one filter, each of which the database must plan for
VALUE_CHARACTERS_MAX = 4000
REGEX_CHARACTERS_MAX = 200
REGEX_SECONDS = 1.0
SYSTEM_NAMESPACE = "system"

Condition = ColumnElement[bool]


class Filter(NamedTuple):
    """`value` is text as in a query string, a list of such, or for `labels` a map."""

    field: str
    operation: str
    value: Any


_OPPOSITES = {"NOT_EQUALS": "EQUALS", "NOT_IN": "IN"}
_COMPARISONS = {
    "EQUALS": operator.eq,
    "GREATER_THAN": operator.gt,
    "GREATER_THAN_OR_EQUAL_TO": operator.ge,
    "LESS_THAN": operator.lt,
    "LESS_THAN_OR_EQUAL_TO": operator.le,
}
_EQUALITY = ("EQUALS", "NOT_EQUALS")
_MEMBERSHIP = (*_EQUALITY, "IN", "NOT_IN")
_TEXT = (*_MEMBERSHIP, "CONTAINS", "STARTS_WITH", "ENDS_WITH")
_NAME = (*_TEXT, "REGEX", "PREFIX")
_DATE = (*_COMPARISONS, "NOT_EQUALS")


class Search:
    """One tenant's filters over one table."""

    def __init__(self, connection: Connection, table: Table, tenant: str) -> None:
        self._connection = connection
        self._c = table.c
        self._tenant = escape(tenant)
        self._fields = _LOG_FIELDS if table is tables.logs else _EXECUTION_FIELDS
        self._time = "at" if table is tables.logs else "started"

    def where(self, filters: Sequence[Filter]) -> Condition:
        if len(filters) > FILTERS_MAX:
            raise BadQuery(f"A search takes at most {FILTERS_MAX} filters.")
        return and_(self._c.tenant == self._tenant, *map(self._condition, filters))

    def _condition(self, given: Filter) -> Condition:
        field, operation, value = given
        if field not in self._fields:
            raise BadQuery(f"There is no filter {field!r}. The filters are {', '.join(self._fields)}.")
        build, operations = self._fields[field]
        if operation not in operations:
            raise BadQuery(f"The filter {field} takes {', '.join(operations)}, not {operation!r}.")
        try:
            condition = build(self, _OPPOSITES.get(operation, operation), value)
        except (ValueError, OverflowError) as error:
            raise BadQuery(f"The filter {field} is not valid: {error}") from error
        return not_(condition) if operation in _OPPOSITES else condition

    def text(self, name: str, operation: str, value: Any) -> Condition:
        column = self._c[name]
        if operation == "IN":
            condition: Condition = column.in_([escape(each) for each in _texts(value)])
        elif operation == "REGEX":
            condition = among(self._connection, column, self._names_matching(name, _text(value)))
        else:
            condition = _TEXT_CONDITIONS[operation](column, escape(_text(value)))
        # Without this, the opposite of a condition on NULL would be false too.
        return and_(column.is_not(None), condition) if column.nullable else condition

    def words(self, names: Sequence[str], value: Any) -> Condition:
        """Each word is in one of the columns, in any case."""
        words = _counted(escape(_text(value)).split(), CONDITIONS_MAX)
        columns = [func.coalesce(self._c[name], "") for name in names]
        found = (or_(*(column.icontains(word, autoescape=True) for column in columns)) for word in words)
        return and_(true(), *found)

    def state(self, _operation: str, value: Any) -> Condition:
        return self._c.state.in_([_one_of(each, State.__members__) for each in _texts(value)])

    def scope(self, _operation: str, value: Any) -> Condition:
        scopes = {_one_of(each, ("USER", "SYSTEM")) for each in _texts(value)}
        is_system = self._c.namespace == SYSTEM_NAMESPACE
        return or_(false(), *(is_system if scope == "SYSTEM" else not_(is_system) for scope in scopes))

    def kind(self, _operation: str, value: Any) -> Condition:
        """Headrace runs neither of Kestra's other kinds."""
        kinds = {_one_of(each, ("NORMAL", "TEST", "PLAYGROUND")) for each in _texts(value)}
        return true() if "NORMAL" in kinds else false()

    def child(self, _operation: str, value: Any) -> Condition:
        trigger = self._c.trigger_execution_id
        is_child = _one_of(_text(value), ("CHILD", "MAIN")) == "CHILD"
        return trigger.is_not(None) if is_child else trigger.is_(None)

    def level(self, _operation: str, value: Any) -> Condition:
        least = LEVELS[_one_of(_text(value), LEVELS)]
        return self._c.level.in_([name for name, rank in LEVELS.items() if rank >= least])

    def date(self, operation: str, value: Any) -> Condition:
        """As in Kestra, `startDate` and `endDate` are the two ends of a range of starts."""
        date = value if isinstance(value, datetime) else datetime.fromisoformat(_text(value))
        at = to_millis(date if date.tzinfo else date.replace(tzinfo=UTC))
        condition: Condition = _COMPARISONS[operation](self._c[self._time], at)
        return condition

    def time_range(self, _operation: str, value: Any) -> Condition:
        span = value if isinstance(value, timedelta) else msgspec.convert(_text(value), timedelta)
        return self._c[self._time] >= time.time_ns() // 1_000_000 - to_millis(abs(span))

    def labels(self, operation: str, value: Any) -> Condition:
        if operation == "CONTAINS" and not isinstance(value, Mapping):
            return self._c.labels.contains(escape(_text(value)), autoescape=True)
        digests = label_digests(self._tenant, "".join(join_labels({k: v}) for k, v in _label_pairs(value)))
        groups = [digests] if operation == "IN" else [[each] for each in _counted(digests, CONDITIONS_MAX)]
        index = tables.labels.c
        having = (self._c.id.in_(select(index.execution_id).where(index.digest.in_(each))) for each in groups)
        return and_(true(), *having)

    def _names_matching(self, name: str, pattern: str) -> list[str]:
        """Matched here, against the few names there are, so that both databases mean the same by it."""
        import regex

        if len(pattern) > REGEX_CHARACTERS_MAX or regex.search(r"\{[\d\s,]*[1-9]", pattern):
            raise ValueError(f"a pattern has at most {REGEX_CHARACTERS_MAX} characters, and no {{count}}")
        known = select(tables.tallies.c[name]).where(tables.tallies.c.tenant == self._tenant).distinct()
        names = self._connection.scalars(known).all()
        deadline = time.monotonic() + REGEX_SECONDS
        try:
            search = regex.compile(pattern).search
            return [each for each in names if search(each, timeout=max(deadline - time.monotonic(), 1e-6))]
        except (regex.error, TimeoutError) as error:
            raise ValueError(str(error)) from error


def _starts_with(column: ColumnElement[str], start: str) -> Condition:
    return and_(column >= start, column < start + "\U0010ffff")


_TEXT_CONDITIONS: dict[str, Callable[[ColumnElement[str], str], Condition]] = {
    "EQUALS": operator.eq,
    "CONTAINS": lambda column, text: column.contains(text, autoescape=True),
    "STARTS_WITH": _starts_with,
    "ENDS_WITH": lambda column, text: column.endswith(text, autoescape=True),
    # The name and those under it: one range for the index, less such neighbours as "a-b" beside "a.b".
    "PREFIX": lambda column, text: and_(
        column >= text, column < text + "/", or_(column == text, column >= text + ".")
    ),
}

_Build = Callable[[Search, str, Any], Condition]


def _column(name: str) -> _Build:
    return lambda search, operation, value: search.text(name, operation, value)


def _words_in(*names: str) -> _Build:
    return lambda search, _operation, value: search.words(names, value)


_SHARED_FIELDS: dict[str, tuple[_Build, Sequence[str]]] = {
    "namespace": (_column("namespace"), _NAME),
    "flowId": (_column("flow_id"), _NAME),
    "scope": (Search.scope, _EQUALITY),
    "startDate": (Search.date, _DATE),
    "endDate": (Search.date, _DATE),
    "timeRange": (Search.time_range, ("EQUALS",)),
}
_EXECUTION_FIELDS = _SHARED_FIELDS | {
    "q": (_words_in("namespace", "flow_id", "id"), _EQUALITY),
    "id": (_column("id"), _TEXT),
    "state": (Search.state, _MEMBERSHIP),
    "kind": (Search.kind, _MEMBERSHIP),
    "labels": (Search.labels, (*_MEMBERSHIP, "CONTAINS")),
    "triggerExecutionId": (_column("trigger_execution_id"), _TEXT),
    "childFilter": (Search.child, _EQUALITY),
}
_LOG_FIELDS = _SHARED_FIELDS | {
    "q": (_words_in("message", "namespace", "flow_id", "execution_id", "task_id"), _EQUALITY),
    "level": (Search.level, _EQUALITY),
    "executionId": (_column("execution_id"), _TEXT),
    "taskId": (_column("task_id"), _TEXT),
    "taskRunId": (_column("task_run_id"), _TEXT),
    "triggerId": (lambda *_: false(), _TEXT),  # every line is an execution's, and none a trigger's
}
TALLIED_FIELDS = frozenset({"namespace", "flowId", "scope", "state", "kind"})


def _text(value: Any) -> str:
    if isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    if not isinstance(value, str):
        raise ValueError("it takes one text")
    if len(value) > VALUE_CHARACTERS_MAX:
        raise ValueError(f"a value has at most {VALUE_CHARACTERS_MAX:,} characters")
    return value.encode().decode()  # which refuses half of a surrogate pair


def _texts(value: Any) -> list[str]:
    """A list, or one text with commas."""
    given = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return _counted([part.strip() for each in given for part in _text(each).split(",")])


def _counted(values: list[Any], limit: int = VALUES_MAX) -> list[Any]:
    if len(values) > limit:
        raise ValueError(f"it takes at most {limit} values")
    return values


def _label_pairs(value: Any) -> list[tuple[str, str]]:
    """From a map, or from texts of the form `key:value`."""
    if isinstance(value, Mapping):
        return _counted([(_text(key), _text(each)) for key, each in value.items()])
    parts = [_text(each).partition(":") for each in (value if isinstance(value, list | tuple) else [value])]
    if not all(colon for _, colon, _ in parts):
        raise ValueError("a label is written key:value")
    return _counted([(key, each) for key, _, each in parts])


def _one_of(value: str, choices: Collection[str]) -> str:
    if value not in choices:
        raise ValueError(f"{value!r} is not one of {', '.join(choices)}")
    return value
