"""An execution for the rows that a query finds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

from streams.tasks.errors import TaskError
from streams.tasks.families.postgres_connection import Postgres
from streams.tasks.families.postgresql import connected, database_on
from streams.tasks.families.sql import IGNORED, Database, Rows, Sql
from streams.tasks.plugin import Inline, Unrendered
from streams.tasks.triggers.plugin import TriggerContext, trigger

if TYPE_CHECKING:
    from streams.tasks.families.sql_text import Statement


@dataclass(kw_only=True)
class Query(Sql):
    fetch_type: Literal["FETCH_ONE", "FETCH", "STORE"] = "STORE"


class _Observed:
    """Notes the last row that is fetched, and hides an empty result, for which no file should be stored."""

    def __init__(self, database: Database) -> None:
        self.last: dict[str, Any] = {}
        self.database = database._replace(run=self._run)
        self._unobserved = database

    @contextmanager
    def _run(self, statement: "Statement") -> Iterator[Rows | None]:
        with self._unobserved.run(statement) as rows:
            first = list(islice(rows or (), 1))
            yield map(self._note, chain(first, rows)) if rows and first else None

    def _note(self, row: dict[str, Any]) -> dict[str, Any]:
        self.last = row
        return row


@trigger("io.kestra.plugin.jdbc.postgresql.Trigger", ignored=IGNORED)
def new_rows(
    context: TriggerContext,
    *,
    server: Annotated[Postgres, Inline],
    query: Annotated[Query, Inline],
    afterSQL: Annotated[str | None, Unrendered] = None,
    cursor_column: str | None = None,
) -> None:
    """Starts an execution when a query on PostgreSQL has rows."""
    parameters = query.parameters or {}
    if cursor_column and "cursor" not in parameters:
        raise TaskError("`cursorColumn` needs the first value of `:cursor` in `parameters`")
    if cursor_column and cursor_column in (context.cursor or {}):
        query = replace(query, parameters=parameters | {"cursor": context.cursor[cursor_column]})
    # The database commits last, so that a crash may repeat rows that it marks, but never loses them.
    with connected(context, server) as connection:
        database = database_on(connection)
        observed = _Observed(database)
        with connection.transaction():
            if outputs := query.query(context, observed.database, None):
                cursor = {cursor_column: _position(observed.last, cursor_column)} if cursor_column else None
                if afterSQL:
                    Sql(sql=afterSQL, parameters=query.parameters).query(context, database, None)
                context.commit([outputs], cursor)


def _position(row: dict[str, Any], column: str) -> int | str:
    """As text, a time or a decimal keeps every digit, and PostgreSQL casts it back."""
    if (value := row.get(column)) is None:
        raise TaskError(f"the last row has no value for the `cursorColumn` {column}; it has {', '.join(row)}")
    return value if isinstance(value, int) else str(value)
