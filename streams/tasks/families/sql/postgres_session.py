"""Runs statements on a PostgreSQL connection, and reads each type so that it keeps its value."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import date, datetime, time, tzinfo
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.pq import TransactionStatus
from psycopg.types import TypeInfo
from psycopg.types.array import register_array
from psycopg.types.hstore import register_hstore

from streams import exact_json
from streams.tasks.families.once import Receipt
from streams.tasks.families.sql.batch import Rows
from streams.tasks.families.sql.postgres_parameters import Typed, TypedDumper, parameter_types, typed_values
from streams.tasks.families.sql.postgres_receipts import receipt_of
from streams.tasks.families.sql.queries import Result
from streams.tasks.families.sql.text import Statement, around_placeholders
from streams.tasks.families.sql.values import posix_name, read_temporal

_T = TypeVar("_T")

_TRIES = 10
# These change no data, or none that a repeat would change again. Some mean more in a transaction, or less.
_WRITES_NOTHING = re.compile(
    "SET|RESET|SHOW|DISCARD|LOAD|LISTEN|UNLISTEN|PREPARE|DEALLOCATE|LOCK|DECLARE|CLOSE|"
    "BEGIN|START|COMMIT|END|ROLLBACK|ABORT|SAVEPOINT|RELEASE|VACUUM|ANALY[SZ]E|REINDEX|CLUSTER|CHECKPOINT"
)
_VOID = 2278
_RANGES = ("int4", "int8", "num", "date", "ts", "tstz")
_READERS: dict[str | int, Callable[[str], Any]] = {
    _VOID: lambda _: None,
    "date": partial(read_temporal, date),
    **dict.fromkeys(("time", "timetz"), partial(read_temporal, time)),
    **dict.fromkeys(("timestamp", "timestamptz"), partial(read_temporal, datetime)),
    **dict.fromkeys(("json", "jsonb"), exact_json.decode),
    # Python's types would change these: a month would become 30 days.
    **dict.fromkeys(("interval", "inet", "cidr"), str),
    **{f"{kind}{shape}": str for kind in _RANGES for shape in ("range", "multirange")},
}
_SETTINGS = """SELECT set_config('TimeZone', %s, false), set_config('DateStyle', 'ISO', false),
    set_config('IntervalStyle', 'iso_8601', false), set_config('extra_float_digits', '3', false)"""
# The types that users and extensions have made, without the one that each table has.
_OWN_TYPES = """SELECT typname, oid, typbasetype, typarray, typdelim::text FROM pg_catalog.pg_type
    WHERE oid >= 16384 AND typarray <> 0 AND typtype <> 'c'"""


class Session:
    """The `Database` of a connection, its `Witness` and its `Writer`."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self._arrays = {each.array_oid for each in psycopg.postgres.types if each.array_oid}

    def prepare_types(self, zone: tzinfo) -> None:
        """Must come before any statement that has parameters or rows."""
        connection = self.connection
        connection.execute(_SETTINGS, [posix_name(zone)])
        connection.adapters.register_dumper(Typed, TypedDumper)
        for kind, read in _READERS.items():
            connection.adapters.register_loader(kind, _loader(read))
        for name, oid, base, array, delimiter in connection.execute(_OWN_TYPES).fetchall():
            self._arrays.add(array)
            register_array(info := TypeInfo(name, base or oid, array, delimiter=delimiter), connection)
            if name == "hstore":
                register_hstore(info, connection)

    def in_transaction(self) -> bool:
        return self.connection.info.transaction_status != TransactionStatus.IDLE

    def may_write(self, statement: Statement) -> bool:
        return not _WRITES_NOTHING.fullmatch(statement.verb)

    def commits_by_itself(self, statement: Statement) -> bool:
        return False

    def receipt(self, writes: Sequence[Statement]) -> Receipt | None:
        return receipt_of(self.connection, writes)

    def write(self, statement: Statement, rows: Rows) -> int:
        first, *pieces = around_placeholders(statement.text, "postgresql")
        text = first + "".join(f"${number}{piece}" for number, piece in enumerate(pieces, 1))
        # The place gives each value its type, since the rows' values may differ in theirs.
        oids = parameter_types(self.connection, Statement(text, [None] * len(pieces)))
        with psycopg.RawCursor(self.connection) as cursor:
            cursor.executemany(text.encode(), [typed_values(row, oids, self._arrays) for row in rows])
            return max(cursor.rowcount, 0)

    def retrying(self, work: Callable[[], _T]) -> _T:
        """Does a transaction again if it has changed a row that someone else changed after its snapshot."""
        for _ in range(_TRIES - 1):
            try:
                return work()
            except psycopg.errors.SerializationFailure:
                self.connection.rollback()
        return work()

    def count(self, query: Statement) -> int:
        """How many rows a query has. Whatever else it does is undone."""
        counting = query._replace(text=f"WITH found AS ({query.text}\n) SELECT count(*) FROM found")
        with self.connection.transaction(force_rollback=True):
            return int(self.rows(counting)[0][0])

    def rows(self, query: Statement) -> list[Sequence[Any]]:
        with self.run(query) as result:
            return list(result.values) if result else []

    @contextmanager
    def run(self, statement: Statement) -> Iterator[Result | None]:
        oids = parameter_types(self.connection, statement) if statement.values else []
        values = typed_values(statement.values, oids, self._arrays) or None
        cursor = psycopg.RawCursor(self.connection)
        with cursor, closing(cursor.stream(statement.text.encode(), values)) as rows:  # type: ignore[type-var]
            try:
                first = list(islice(rows, 1))
            except psycopg.ProgrammingError as error:
                # This is psycopg's only sign that a streamed statement has succeeded with no result set.
                if error.sqlstate or "didn't produce a result" not in str(error):
                    raise
                first = None
            names = [column.name for column in cursor.description or ()]
            yield None if first is None else Result(names, chain(first, rows))
            for _ in rows:  # Stopping early would cancel the statement, and undo an INSERT ... RETURNING.
                pass


@cache
def _loader(read: Callable[[str], Any]) -> type[Loader]:
    class FromText(Loader):
        def load(self, data: Buffer) -> Any:
            return read(str(data, "utf-8"))

    return FromText
