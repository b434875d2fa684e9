"""`io.kestra.plugin.jdbc.postgresql.*`: queries, and COPY to and from stored files."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, BinaryIO, Literal

from streams.tasks import Context, Inline, TaskError, Unrendered, task
from streams.tasks.families.once import Once, Outputs
from streams.tasks.families.sql import batch
from streams.tasks.families.sql.guarded import Guarded
from streams.tasks.families.sql.postgres_connection import Postgres
from streams.tasks.families.sql.queries import (
    BEGIN_SNAPSHOT,
    IGNORED,
    QUERY_VERBS,
    TRANSACTION_VERBS,
    Sql,
    zone_of,
)
from streams.tasks.families.sql.text import Statement, bind, column_name, split, table_name

if TYPE_CHECKING:
    from streams.tasks.families.sql.postgres_session import Session

_PREFIX = "io.kestra.plugin.jdbc.postgresql."
_CHUNK_BYTES = 2**16
_END_MARKER = rb"(?m)^\\\.\r?\n"


@task(_PREFIX + "Query", ignored=IGNORED)
def query(
    context: Context,
    *,
    server: Annotated[Postgres, Inline],
    sql: Annotated[Sql, Inline],
    afterSQL: Annotated[str | None, Unrendered] = None,
) -> dict[str, Any]:
    """Runs SQL on PostgreSQL, and fetches its rows."""
    script, zone = sql.script(context, "postgresql", afterSQL), zone_of(sql.time_zone_id)

    def work(session: "Session", database: Guarded) -> Outputs:
        session.prepare_types(zone)
        if not script.after or not script.has(*QUERY_VERBS) or script.has(*TRANSACTION_VERBS):
            return sql.query(context, database, script)
        # `afterSQL` must not mark a row that came after the query.
        script.main.insert(0, BEGIN_SNAPSHOT)
        return session.retrying(lambda: database.finish(sql.query(context, database, script)))

    return _run_once(context, server, work)


@task(_PREFIX + "Queries", ignored=IGNORED)
def queries(
    context: Context,
    *,
    server: Annotated[Postgres, Inline],
    sql: Annotated[Sql, Inline],
    transaction: bool = True,
) -> dict[str, Any]:
    """Runs several statements on PostgreSQL, in one transaction, and fetches the rows of each."""
    script, zone = sql.script(context, "postgresql", None), zone_of(sql.time_zone_id)

    def work(session: "Session", database: Guarded) -> Outputs:
        session.prepare_types(zone)
        return sql.queries(context, database, script, transaction)

    return _run_once(context, server, work)


@task(_PREFIX + "Batch", ignored=batch.IGNORED)
def load(
    context: Context, *, server: Annotated[Postgres, Inline], rows: Annotated[batch.Batch, Inline]
) -> dict[str, Any]:
    """Writes the rows of an Ion file to PostgreSQL: all of them, or none."""

    def work(session: "Session", database: Guarded) -> Outputs:
        session.prepare_types(zone_of(rows.time_zone_id))
        return rows.load(context, "postgresql", database, session)

    return _run_once(context, server, work)


@dataclass(kw_only=True)
class CopyOptions:
    columns: list[str] | None = None
    format: Literal["TEXT", "CSV", "BINARY"] = "TEXT"
    header: bool | None = None
    freeze: bool | None = None
    delimiter: str | None = None
    null_string: str | None = None
    quote: str | None = None
    escape: str | None = None
    encoding: str | None = None
    force_quote: list[str] | None = None
    force_not_null: list[str] | None = None
    force_null: list[str] | None = None

    def target(self, table: str) -> str:
        table = table_name(table, "postgresql")
        return f"{table} {_column_list(self.columns)}" if self.columns else table

    def clause(self) -> str:
        from psycopg.sql import quote

        values = {
            "HEADER": self.header,
            "FREEZE": self.freeze,
            "DELIMITER": self.delimiter,
            "NULL": self.null_string,
            "QUOTE": self.quote,
            "ESCAPE": self.escape,
            "ENCODING": self.encoding,
        }
        lists = {
            "FORCE_QUOTE": self.force_quote,
            "FORCE_NOT_NULL": self.force_not_null,
            "FORCE_NULL": self.force_null,
        }
        options = [f"{name} {quote(value)}" for name, value in values.items() if value is not None]
        options += [f"{name} {_column_list(names)}" for name, names in lists.items() if names]
        return f"({', '.join([f'FORMAT {self.format}', *options])})"

    def chunks(self, file: BinaryIO, server_version: int) -> Iterator[bytes]:
        """Refuses a file in which PostgreSQL would find an end marker, and drop the rest in silence."""
        has_marker = self.format == "TEXT" or (self.format == "CSV" and server_version < 18_00_00)
        quote, quotes, has_ended = (self.quote or '"').encode(), 0, False
        # PostgreSQL would take a byte order mark for part of the first value.
        chunk = file.read(_CHUNK_BYTES).removeprefix(codecs.BOM_UTF8)
        while chunk := chunk + file.readline(_CHUNK_BYTES):
            for at, part in enumerate(re.split(_END_MARKER, chunk) if has_marker else ()):
                has_ended |= at > 0 and (self.format == "TEXT" or quotes % 2 == 0)
                if has_ended and part.strip():
                    raise TaskError(r"the file goes on after the line `\.`, at which COPY would stop reading")
                quotes += part.count(quote)
            yield chunk
            chunk = file.read(_CHUNK_BYTES)


@task(_PREFIX + "CopyIn")
def copy_in(
    context: Context,
    *,
    server: Annotated[Postgres, Inline],
    options: Annotated[CopyOptions, Inline],
    from_: str,
    table: str,
) -> dict[str, int]:
    """Loads a stored file into a table: all of its rows, or none."""
    command = Statement(f"COPY {options.target(table)} FROM STDIN {options.clause()}", [], "COPY")

    def work(session: "Session", database: Guarded) -> Outputs:
        database.begin(command)
        with context.open(from_) as file, session.connection.cursor() as cursor:
            with cursor.copy(command.text.encode()) as copy:
                for chunk in options.chunks(file, session.connection.info.server_version):
                    context.check_cancelled()
                    copy.write(chunk)
            return {"rowCount": cursor.rowcount}

    return _run_once(context, server, work)


@task(_PREFIX + "CopyOut")
def copy_out(
    context: Context,
    *,
    server: Annotated[Postgres, Inline],
    options: Annotated[CopyOptions, Inline],
    table: str | None = None,
    sql: str | None = None,
) -> dict[str, Any]:
    """Stores a table, or the rows of a query, as a file."""
    if sql and len(found := list(split(sql, "postgresql"))) == 1:
        source = f"({bind(found[0], {}, 'postgresql').text}\n)"
    elif table and not sql:
        source = options.target(table)
    else:
        raise TaskError("give `table`, or one statement in `sql`")
    uri = context.new_uri({"CSV": ".csv", "TEXT": ".tsv", "BINARY": ".bin"}[options.format])
    command = Statement(f"COPY {source} TO STDOUT {options.clause()}", [], "COPY")

    def work(session: "Session", database: Guarded) -> Outputs:
        database.begin(command)  # `sql` may be a DELETE that returns its rows.
        with context.create(uri) as file, session.connection.cursor() as cursor:
            with cursor.copy(command.text.encode()) as copy:
                for row in copy:
                    file.write(row)
            return {"uri": uri, "rowCount": cursor.rowcount}

    return _run_once(context, server, work)


def _column_list(names: list[str]) -> str:
    return "*" if names == ["*"] else f"({', '.join(column_name(name, 'postgresql') for name in names)})"


def _run_once(context: Context, server: Postgres, work: Callable[["Session", Guarded], Outputs]) -> Outputs:
    """Does a task's work on a new session, unless an earlier delivery has committed it."""
    from streams.tasks.families.sql.postgres_receipts import end_earlier_sessions, session_name, was_committed
    from streams.tasks.families.sql.postgres_session import Session

    once, name = Once(context, "SQL", partial(was_committed, context, server)), session_name(context)

    def connected() -> Outputs:
        with server.connect(context, name) as connection:
            if name:
                end_earlier_sessions(context, connection, name)
            database = Guarded(once, session := Session(connection))
            return database.finish(work(session, database))

    return once.run(connected)


@contextmanager
def session_on(context: Context, server: Postgres, time_zone_id: str) -> Iterator["Session"]:
    from streams.tasks.families.sql.postgres_session import Session

    zone = zone_of(time_zone_id)
    with server.connect(context) as connection:
        (session := Session(connection)).prepare_types(zone)
        yield session
