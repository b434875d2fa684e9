"""`io.kestra.plugin.jdbc.postgresql.*`: queries, and COPY to and from stored files."""

import codecs
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.families.postgres_connection import CONNECT_SECONDS, Postgres
from streams.tasks.families.sql import IGNORED, Database, Rows, Sql, bindable, interrupting, named_rows
from streams.tasks.plugin import Inline, Unrendered
from streams.tasks.registry import task

if TYPE_CHECKING:
    from psycopg import Connection

    from streams.tasks.families.sql_text import Statement

_PREFIX = "io.kestra.plugin.jdbc.postgresql."
_CHUNK_BYTES = 2**16
_NAME = r'(?:[^\W\d][\w$]*|"(?:[^"\0]|"")+")'


@task(_PREFIX + "Query", ignored=IGNORED)
def query(
    context: Context,
    *,
    server: Annotated[Postgres, Inline],
    sql: Annotated[Sql, Inline],
    afterSQL: Annotated[str | None, Unrendered] = None,
) -> dict[str, Any]:
    """Runs SQL on PostgreSQL, and fetches its rows."""
    with connected(context, server) as connection:
        return sql.query(context, database_on(connection), afterSQL)


@task(_PREFIX + "Queries", ignored=IGNORED)
def queries(
    context: Context,
    *,
    server: Annotated[Postgres, Inline],
    sql: Annotated[Sql, Inline],
    transaction: bool = True,
) -> dict[str, Any]:
    """Runs several statements on PostgreSQL, in one transaction, and fetches the rows of each."""
    with connected(context, server) as connection:
        return sql.queries(context, database_on(connection), transaction)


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
        if not re.fullmatch(rf"{_NAME}(\.{_NAME}){{0,2}}", table := table.strip()):
            raise TaskError(f'`table` must be a name such as public.orders or "Orders", got {table!r}')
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
    command = f"COPY {options.target(table)} FROM STDIN {options.clause()}"
    with (
        context.open(from_) as file,
        connected(context, server) as connection,
        connection.cursor() as cursor,
    ):
        with cursor.copy(command.encode()) as copy:
            # PostgreSQL would take a byte order mark for part of the first value.
            copy.write(file.read(_CHUNK_BYTES).removeprefix(codecs.BOM_UTF8))
            while chunk := file.read(_CHUNK_BYTES):
                context.check_cancelled()
                copy.write(chunk)
        return {"rowCount": cursor.rowcount}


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
    from streams.tasks.families.sql_text import statements

    if sql and len(found := statements(sql, {}, str)) == 1:
        source = f"({found[0].text}\n)"
    elif table and not sql:
        source = options.target(table)
    else:
        raise TaskError("give `table`, or one statement in `sql`")
    uri = context.new_uri({"CSV": ".csv", "TEXT": ".tsv", "BINARY": ".bin"}[options.format])
    with (
        context.create(uri) as file,
        connected(context, server) as connection,
        connection.cursor() as cursor,
    ):
        with cursor.copy(f"COPY {source} TO STDOUT {options.clause()}".encode()) as copy:
            for row in copy:
                file.write(row)
        return {"uri": uri, "rowCount": cursor.rowcount}


def _column_list(names: list[str]) -> str:
    """A name that SQL would not take as it is, such as `order date`, is quoted."""
    if names == ["*"]:
        return "*"
    quoted = (name if re.fullmatch(_NAME, name) else '"' + name.replace('"', '""') + '"' for name in names)
    return f"({', '.join(quoted)})"


@contextmanager
def connected(context: Context, server: Postgres) -> Iterator["Connection[Any]"]:
    import psycopg

    def cancel() -> None:
        with suppress(psycopg.Error):
            connection.cancel_safe(timeout=CONNECT_SECONDS)

    with server.connect() as connection, interrupting(context, cancel):
        connection.add_notice_handler(lambda notice: context.log("INFO", notice.message_primary or ""))
        connection.execute("SET TIME ZONE 'UTC'")
        yield connection


def database_on(connection: "Connection[Any]") -> Database:
    from psycopg.types.string import TextLoader

    # Python's timedelta would turn a month into 30 days.
    connection.execute("SET intervalstyle = iso_8601")
    connection.adapters.register_loader("interval", TextLoader)
    return Database(partial(_run, connection), "${}".format, {})


@contextmanager
def _run(connection: "Connection[Any]", statement: "Statement") -> Iterator[Rows | None]:
    import psycopg

    values = [bindable(value) for value in statement.values]
    cursor = psycopg.RawCursor(connection)
    with cursor, closing(cursor.stream(statement.text.encode(), values or None)) as rows:  # type: ignore[type-var]
        try:
            first = list(islice(rows, 1))
        except psycopg.ProgrammingError as error:
            # psycopg's one sign that a streamed statement has succeeded with no result set.
            if error.sqlstate or "didn't produce a result" not in str(error):
                raise
            first = None
        yield None if first is None else named_rows(cursor.description or (), chain(first, rows))
        for _ in rows:  # to stop early would cancel the statement, and undo an INSERT ... RETURNING
            pass
