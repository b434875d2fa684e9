"""Asking history: one execution, a page of them, or their logs."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from sqlalchemy import ColumnElement, Connection, Row, func, select, true

from streams.engine.journal import decode_row
from streams.engine.records.events import LogLine, Measure
from streams.engine.records.rows import Execution, TaskRun
from streams.history.batch import Partition
from streams.history.database import Database, among, rows_by_key
from streams.history.errors import BadQuery
from streams.history.filters import FEW, Filter, Search
from streams.history.positions import read_positions
from streams.history.sorts import EXECUTION_SORTS, LOG_SORTS, Part, Sort
from streams.history.tables import deletions, execution_rows, executions, logs
from streams.history.text import escape, unescape
from streams.history.totals import matches_of

T = TypeVar("T")

PAGE_SIZE_MAX = 10_000
NUMBER_MAX = 2**63 - 1

_WHOLE_KEY = func.coalesce(execution_rows.c.long_key, execution_rows.c.key)
_IS_LOGGED = logs.c.metric.is_(None)
_IS_HEAD = execution_rows.c.key == ""
# Written with an OR, this makes SQLite scan the rows of every execution.
_IS_HEAD_OR_RUN = func.substr(execution_rows.c.key, 1, 3).in_(["", "/r/"])


class Stored(NamedTuple):
    head: Execution
    runs: list[TaskRun]  # in order of creation


class Logged(NamedTuple):
    cursor: int  # Pass the last one as `after` to follow an execution's log.
    line: LogLine


class Page(msgspec.Struct, Generic[T], frozen=True, rename="camel", omit_defaults=True):
    results: list[T]
    total: int
    total_is_estimate: bool = False


class History:
    """Safe from any thread. Making one does not connect; any call may raise `HistoryUnavailable`."""

    def __init__(self, url: str) -> None:
        self.database = Database(url)

    def migrate(self) -> None:
        """Creates the tables, or brings them up to this release. Replicas may do so at the same time."""
        from streams.history.migrations import upgrade  # Alembic takes a while to import.

        with self.database.writing() as connection:
            upgrade(connection)

    def close(self) -> None:
        self.database.close()

    def execution(self, tenant: str, execution_id: str) -> Stored | None:
        rows = self._rows(tenant, execution_id, _IS_HEAD_OR_RUN)
        return _stored(rows) if rows else None

    def head(self, tenant: str, execution_id: str) -> Execution | None:
        rows = self._rows(tenant, execution_id, _IS_HEAD)
        return _stored(rows).head if rows else None

    def heads(self, execution_ids: Sequence[str]) -> list[Execution]:
        """Takes the ids that `ids` has given for a tenant."""
        with self.database.reading() as connection:
            return [each.head for each in _load(connection, execution_ids, _IS_HEAD)]

    def deleted(self, execution_ids: Sequence[str]) -> list[str]:
        with self.database.reading() as connection:
            return [row.execution_id for row in rows_by_key(connection, deletions, execution_ids)]

    def rows(self, tenant: str, execution_id: str) -> dict[str, bytes]:
        """Returns the execution's rows as the journal had them, or none if it is unknown."""
        return {execution_id + unescape(key): row for key, row in self._rows(tenant, execution_id).items()}

    def search(
        self,
        tenant: str,
        filters: Sequence[Filter] = (),
        sort: Sort = None,
        page: int = 1,
        size: int = 10,
        *,
        with_runs: bool = True,
    ) -> Page[Stored]:
        """Returns a page of executions, newest first unless sorted. Pages count from 1."""
        parts, skipped = EXECUTION_SORTS.parts(sort), _skipped(page, size)
        with self.database.reading() as connection:
            where, total = matches_of(connection, tenant, filters)
            if total.number <= skipped and not total.is_estimate:
                return Page([], total.number)
            if total.number <= FEW:
                parts = [Part(true(), EXECUTION_SORTS.order(sort, by_index=False))]
            ids = _page_of_ids(connection, where, parts, skipped, size + 1)
            results = _load(connection, ids[:size], _IS_HEAD_OR_RUN if with_runs else _IS_HEAD)
            return Page(results, *total.corrected(skipped, len(ids), is_last=len(ids) <= size))

    def ids(self, tenant: str, filters: Sequence[Filter], limit: int) -> list[str]:
        """Returns the ids of the matches, newest first."""
        with self.database.reading() as connection:
            ids = select(executions.c.id).where(Search(connection, executions, tenant).where(filters))
            ids = ids.order_by(*EXECUTION_SORTS.order(None)).limit(_number("limit", limit))
            return list(connection.scalars(ids))

    def logs(
        self,
        tenant: str,
        execution_id: str,
        *,
        min_level: str | None = None,
        task_id: str | None = None,
        task_run_id: str | None = None,
        attempt: int | None = None,
        after: int | None = None,
        limit: int | None = None,
    ) -> list[Logged]:
        """Returns lines in the order in which they were written. A sealed message stays sealed."""
        given = {"executionId": execution_id, "level": min_level, "taskId": task_id, "taskRunId": task_run_id}
        filters = [Filter(field, "EQUALS", value) for field, value in given.items() if value is not None]
        lines = (
            select(logs).where(_IS_LOGGED, logs.c.stamp > _number("after", after or 0)).order_by(logs.c.stamp)
        )
        if attempt is not None:
            lines = lines.where(logs.c.attempt == _number("attempt", attempt))
        if limit is not None:
            lines = lines.limit(_number("limit", limit))
        with self.database.reading() as connection:
            found = connection.execute(lines.where(Search(connection, logs, tenant).where(filters)))
            return [Logged(row.stamp, _line(row)) for row in found]

    def log_ends(self, execution_ids: Sequence[str]) -> dict[str, int]:
        """Returns the cursor of each log's last line or metric, at a cost that does not grow with the log."""
        end = select(func.max(logs.c.stamp)).where(logs.c.execution_id == executions.c.id).scalar_subquery()
        with self.database.reading() as connection:
            ends = select(executions.c.id, end).where(among(connection, executions.c.id, execution_ids))
            return {name: stamp for name, stamp in connection.execute(ends) if stamp is not None}

    def search_logs(
        self, tenant: str, filters: Sequence[Filter] = (), sort: Sort = None, page: int = 1, size: int = 10
    ) -> Page[LogLine]:
        return self._search_lines(tenant, filters, _IS_LOGGED, LOG_SORTS.order(sort), page, size)

    def search_metrics(
        self, tenant: str, filters: Sequence[Filter] = (), page: int = 1, size: int = 10
    ) -> Page[LogLine]:
        """Returns the lines that carry a metric, in the order in which they were written."""
        return self._search_lines(tenant, filters, ~_IS_LOGGED, [logs.c.stamp], page, size)

    def has_read(self, ends: Mapping[Partition, int]) -> bool:
        with self.database.reading() as connection:
            positions = read_positions(connection)
        return all(positions.get(partition, 0) >= end for partition, end in ends.items())

    def _search_lines(
        self,
        tenant: str,
        filters: Sequence[Filter],
        kind: ColumnElement[bool],
        order: Sequence[ColumnElement[Any]],
        page: int,
        size: int,
    ) -> Page[LogLine]:
        skipped = _skipped(page, size)
        with self.database.reading() as connection:
            where = Search(connection, logs, tenant).where(filters) & kind
            total = connection.scalar(select(func.count()).where(where)) or 0
            if total <= skipped:
                return Page([], total)
            lines = select(logs).where(where).order_by(*order).offset(skipped).limit(size)
            return Page([_line(row) for row in connection.execute(lines)], total)

    def _rows(self, tenant: str, execution_id: str, *wanted: ColumnElement[bool]) -> dict[str, bytes]:
        rows = (
            select(_WHOLE_KEY, execution_rows.c.value)
            .join(executions, executions.c.id == execution_rows.c.execution_id)
            .where(executions.c.id == escape(execution_id), executions.c.tenant == escape(tenant), *wanted)
        )
        with self.database.reading() as connection:
            return dict(connection.execute(rows).all())


def _page_of_ids(
    connection: Connection, where: ColumnElement[bool], parts: Sequence[Part], skipped: int, size: int
) -> list[str]:
    ids: list[str] = []
    for part in parts:
        some = select(executions.c.id).where(where, part.where).order_by(*part.order)
        ids += connection.scalars(some.offset(skipped).limit(size - len(ids)))
        if len(ids) == size or part is parts[-1]:
            break
        if ids:
            skipped = 0
        elif skipped:  # The page begins in a later part.
            skipped = max(
                0, skipped - (connection.scalar(select(func.count()).where(where, part.where)) or 0)
            )
    return ids


def _load(connection: Connection, ids: Sequence[str], wanted: ColumnElement[bool]) -> list[Stored]:
    found: dict[str, dict[str, bytes]] = {each: {} for each in ids}
    rows = select(execution_rows).where(among(connection, execution_rows.c.execution_id, ids), wanted)
    for execution_id, key, _, value, _ in connection.execute(rows):
        found[execution_id][key] = value
    return [_stored(each) for each in found.values() if "" in each]  # One may just have been deleted.


def _stored(rows: dict[str, bytes]) -> Stored:
    head = decode_row(rows.pop(""))
    return Stored(head, sorted(map(decode_row, rows.values()), key=attrgetter("number")))


def _line(row: Row[Any]) -> LogLine:
    fields: dict[str, Any] = {
        name: unescape(each) if isinstance(each, str) else each for name, each in row._mapping.items()
    }
    del fields["stamp"]
    fields["metric"] = row.metric and msgspec.json.decode(row.metric, type=Measure)
    return LogLine(**fields)


def _skipped(page: int, size: int) -> int:
    if page < 1:
        raise BadQuery(f"page counts from 1, and cannot be {page}.")
    if not 0 <= size <= PAGE_SIZE_MAX:
        raise BadQuery(f"size must be from 0 to {PAGE_SIZE_MAX:,}, not {size}.")
    return min((page - 1) * size, NUMBER_MAX)


def _number(name: str, value: int) -> int:
    if not 0 <= value <= NUMBER_MAX:
        raise BadQuery(f"{name} must be from 0 to {NUMBER_MAX}, not {value}.")
    return value
