"""Kestra's query filters, as SQL."""

import operator
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Boolean, ColumnElement, Connection, Table, and_, false, func, not_, or_, select, true

from streams.engine.records.events import LEVELS
from streams.engine.records.states import State
from streams.engine.times import to_millis
from streams.history import tables
from streams.history.database import among
from streams.history.errors import BadQuery
from streams.history.text import escape, framed, join_labels, label_digests
from streams.history.values import (
    CONDITIONS_MAX,
    counted,
    label_pairs_of,
    one_of,
    text_of,
    texts_of,
    words_of,
)

FILTERS_MAX = 20
REGEX_CHARACTERS_MAX = 200
REGEX_SECONDS = 1.0
FEW = 10_000  # rows that are quicker to look up one by one than to find by a scan
RANGES_MAX = 8
ID_START_MIN = 6  # A shorter word is not taken for the start of an id.
SYSTEM_NAMESPACE = "system"

Condition = ColumnElement[bool]


class Filter(NamedTuple):
    """`value` is text as in a query string, a list of such, or for `labels` a map."""

    field: str
    operation: str
    value: Any


OPPOSITES = {"NOT_EQUALS": "EQUALS", "NOT_IN": "IN"}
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
        self.is_tallied = True  # whether `tallies` has every column that the filters have needed
        self.scans_labels = False  # whether a filter must look at the labels of every execution
        self._connection = connection
        self._c = table.c
        self._tenant = escape(tenant)
        self._fields = _LOG_FIELDS if table is tables.logs else _EXECUTION_FIELDS
        self._time = "at" if table is tables.logs else "started"
        self._known_names: dict[str, Sequence[str]] = {}

    def over_tallies(self) -> "Search":
        """The same search of executions over their counts. It does not read the known names again."""
        search = copy(self)
        search._c = tables.tallies.c
        return search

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
        self.is_tallied &= field in _TALLIED_FIELDS
        try:
            condition = build(self, OPPOSITES.get(operation, operation), value)
        except (ValueError, OverflowError) as error:
            raise BadQuery(f"The filter {field} is not valid: {error}") from error
        return not_(condition) if operation in OPPOSITES else condition

    def text(self, name: str, operation: str, value: Any) -> Condition:
        column = self._c[name]
        if operation == "IN":
            condition: Condition = column.in_([escape(each) for each in texts_of(value)])
        elif operation == "WITHIN":
            condition = self._within(name, frozenset(value))
        elif operation == "REGEX":
            condition = among(self._connection, column, self._names_matching(name, text_of(value)))
        else:
            condition = _TEXT_CONDITIONS[operation](column, escape(text_of(value)))
        # Without this, the opposite of a condition on NULL would be false too.
        return and_(column.is_not(None), condition) if column.nullable else condition

    def line_words(self, _operation: str, value: Any) -> Condition:
        columns: list[ColumnElement[str]] = [
            func.coalesce(self._c[name], "") for name in ("message", "execution_id", "task_id")
        ]
        columns.append(self._c.namespace + "." + self._c.flow_id)
        found = (
            or_(*(each.icontains(word, autoescape=True) for each in columns)) for word in words_of(value)
        )
        return and_(true(), *found)

    def execution_words(self, _operation: str, value: Any) -> Condition:
        return and_(true(), *map(self._word, words_of(value)))

    def state(self, _operation: str, value: Any) -> Condition:
        return self._c.state.in_([one_of(each, State.__members__) for each in texts_of(value)])

    def scope(self, _operation: str, value: Any) -> Condition:
        scopes = {one_of(each, ("USER", "SYSTEM")) for each in texts_of(value)}
        is_system = self._c.namespace == SYSTEM_NAMESPACE
        return or_(false(), *(is_system if scope == "SYSTEM" else not_(is_system) for scope in scopes))

    def kind(self, _operation: str, value: Any) -> Condition:
        """History holds none of Kestra's other kinds."""
        kinds = {one_of(each, ("NORMAL", "TEST", "PLAYGROUND", "LOOP")) for each in texts_of(value)}
        return true() if "NORMAL" in kinds else false()

    def child(self, _operation: str, value: Any) -> Condition:
        is_child = self._c.is_child if "is_child" in self._c else self._c.trigger_execution_id.is_not(None)
        return is_child if one_of(text_of(value), ("CHILD", "MAIN")) == "CHILD" else not_(is_child)

    def level(self, operation: str, value: Any) -> Condition:
        """As in Kestra 1.3, EQUALS gives the lowest level that is wanted."""
        if operation == "IN":
            return self._c.level.in_([one_of(each, LEVELS) for each in texts_of(value)])
        holds = operator.ge if operation == "EQUALS" else _COMPARISONS[operation]
        given = LEVELS[one_of(text_of(value), LEVELS)]
        return self._c.level.in_([name for name, rank in LEVELS.items() if holds(rank, given)])

    def attempt(self, _operation: str, value: Any) -> Condition:
        if not 0 <= (number := int(text_of(value))) < 2**31:
            raise ValueError(f"there is no attempt {number}")
        return self._c.attempt == number

    def date(self, operation: str, value: Any) -> Condition:
        """As in Kestra, `startDate` and `endDate` are the two ends of a range of starts."""
        date = value if isinstance(value, datetime) else datetime.fromisoformat(text_of(value))
        at = to_millis(date if date.tzinfo else date.replace(tzinfo=UTC))
        condition: Condition = _COMPARISONS[operation](self._c[self._time], at)
        return condition

    def time_range(self, _operation: str, value: Any) -> Condition:
        span = value if isinstance(value, timedelta) else msgspec.convert(text_of(value), timedelta)
        return self._c[self._time] >= time.time_ns() // 1_000_000 - to_millis(abs(span))

    def labels(self, operation: str, value: Any) -> Condition:
        if operation == "CONTAINS" and not isinstance(value, Mapping):
            return self._scanning(self._c.labels.contains(escape(text_of(value)), autoescape=True))
        labels = [join_labels({key: each}) for key, each in label_pairs_of(value)]
        groups = [labels] if operation == "IN" else [[each] for each in counted(labels, CONDITIONS_MAX)]
        return and_(true(), *map(self._any_label, groups))

    def _within(self, name: str, parents: frozenset[str]) -> Condition:
        """Matches any of these names, and those under them. Many ranges would be slower than a list."""
        if len(parents) <= RANGES_MAX:
            return _ranges(self._c[name], parents)
        return self.listed(name, names_within(parents, self._names(name)))

    def listed(self, name: str, values: tuple[str, ...]) -> Condition:
        column = self._c[name]
        return _in(column, values) if len(values) <= FEW else among(self._connection, column, values)

    def _any_label(self, labels: list[str]) -> Condition:
        index = tables.labels.c
        having = select(index.execution_id).where(
            index.digest.in_(label_digests(self._tenant, "".join(labels)))
        )
        if self._connection.scalar(having.offset(FEW).limit(1)) is None:
            return self._c.id.in_(having)
        found = (framed(self._c.labels).contains(framed(each), autoescape=True) for each in labels)
        return self._scanning(or_(*found))

    def _scanning(self, condition: Condition) -> Condition:
        """Hides a LIKE from PostgreSQL, which would expect next to no match, and so sort the whole table."""
        self.scans_labels = True
        return func.coalesce(condition, false(), type_=Boolean)

    def _word(self, word: str) -> Condition:
        """Leaves out the ways in which the word matches nothing, so an index or the tallies can serve."""
        ways = [
            among(self._connection, self._c[name], found)
            for name in ("namespace", "flow_id")
            if (found := [each for each in self._names(name) if word.lower() in each.lower()])
        ]
        if "." in word:
            ways += self._across_names(word.lower())
        if "id" in self._c and len(word) >= ID_START_MIN:
            starts_id = _starts_with(self._c.id, word)
            if self._connection.scalar(select(self._c.id).where(starts_id).limit(1)):
                self.is_tallied = False
                ways.append(starts_id)
        return or_(false(), *ways)

    def _across_names(self, word: str) -> Iterator[Condition]:
        """Matches a word that runs from the namespace into the flow's id, as `data.nightly` does."""
        namespaces, flow_ids = self._names("namespace"), self._names("flow_id")
        for dot in (place for place, character in enumerate(word) if character == "."):
            before = [each for each in namespaces if each.lower().endswith(word[:dot])]
            after = [each for each in flow_ids if each.lower().startswith(word[dot + 1 :])]
            if before and after:
                yield and_(
                    among(self._connection, self._c.namespace, before),
                    among(self._connection, self._c.flow_id, after),
                )

    def _names(self, column: str) -> Sequence[str]:
        if column not in self._known_names:
            known = select(tables.tallies.c[column]).where(tables.tallies.c.tenant == self._tenant)
            self._known_names[column] = self._connection.scalars(known.distinct()).all()
        return self._known_names[column]

    def _names_matching(self, name: str, pattern: str) -> list[str]:
        """Matches the few known names in Python, so that a pattern means the same on both databases."""
        import regex

        if len(pattern) > REGEX_CHARACTERS_MAX or regex.search(r"\{[\d\s,]*[1-9]", pattern):
            raise ValueError(f"a pattern has at most {REGEX_CHARACTERS_MAX} characters, and no {{count}}")
        names = self._names(name)
        deadline = time.monotonic() + REGEX_SECONDS
        try:
            search = regex.compile(pattern).search
            return [each for each in names if search(each, timeout=max(deadline - time.monotonic(), 1e-6))]
        except (regex.error, TimeoutError) as error:
            raise ValueError(str(error)) from error


@lru_cache(maxsize=1024)
def _ranges(column: ColumnElement[str], parents: frozenset[str]) -> Condition:
    """A caller has the same namespaces in each search, and making the condition costs more than using it."""
    return or_(false(), *(_TEXT_CONDITIONS["PREFIX"](column, escape(each)) for each in parents))


@lru_cache(maxsize=64)
def _in(column: ColumnElement[str], values: tuple[str, ...]) -> Condition:
    return column.in_(values)


def names_within(parents: frozenset[str], names: Iterable[str]) -> tuple[str, ...]:
    def is_within(name: str) -> bool:
        return name in parents or ("." in name and is_within(name.rpartition(".")[0]))

    return tuple(filter(is_within, names))


def _starts_with(column: ColumnElement[str], start: str) -> Condition:
    return and_(column >= start, column < start + "\U0010ffff")


_TEXT_CONDITIONS: dict[str, Callable[[ColumnElement[str], str], Condition]] = {
    "EQUALS": operator.eq,
    "CONTAINS": lambda column, text: column.contains(text, autoescape=True),
    "STARTS_WITH": _starts_with,
    "ENDS_WITH": lambda column, text: column.endswith(text, autoescape=True),
    # A name and those under it make one range of the index, less such neighbours as "a-b" beside "a.b".
    "PREFIX": lambda column, text: and_(
        column >= text, column < text + "/", or_(column == text, column >= text + ".")
    ),
}

_Build = Callable[[Search, str, Any], Condition]


def _column(name: str) -> _Build:
    return lambda search, operation, value: search.text(name, operation, value)


_SHARED_FIELDS: dict[str, tuple[_Build, Sequence[str]]] = {
    "namespace": (_column("namespace"), (*_NAME, "WITHIN")),
    "flowId": (_column("flow_id"), _NAME),
    "scope": (Search.scope, _EQUALITY),
    "startDate": (Search.date, _DATE),
    "endDate": (Search.date, _DATE),
    "timeRange": (Search.time_range, ("EQUALS",)),
}
_EXECUTION_FIELDS = _SHARED_FIELDS | {
    "q": (Search.execution_words, _EQUALITY),
    "id": (_column("id"), _TEXT),
    "state": (Search.state, _MEMBERSHIP),
    "kind": (Search.kind, _MEMBERSHIP),
    "labels": (Search.labels, (*_MEMBERSHIP, "CONTAINS")),
    "triggerExecutionId": (_column("trigger_execution_id"), _TEXT),
    "childFilter": (Search.child, _EQUALITY),
}
_LOG_FIELDS = _SHARED_FIELDS | {
    "q": (Search.line_words, _EQUALITY),
    "level": (Search.level, (*_MEMBERSHIP, "GREATER_THAN_OR_EQUAL_TO", "LESS_THAN_OR_EQUAL_TO")),
    "executionId": (_column("execution_id"), _TEXT),
    "taskId": (_column("task_id"), _TEXT),
    "taskRunId": (_column("task_run_id"), _TEXT),
    "attemptNumber": (Search.attempt, _EQUALITY),
    "triggerId": (lambda *_: false(), _TEXT),  # Every line is an execution's, and none a trigger's.
}
_TALLIED_FIELDS = frozenset({"namespace", "flowId", "scope", "state", "kind", "childFilter", "q"})
