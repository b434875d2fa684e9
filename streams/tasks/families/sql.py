"""What `Query` and `Queries` do on any database: statements, transactions and the four ways to fetch."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import msgspec

from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.families.rows import json_of, write_rows
from streams.tasks.plugin import Unrendered
from streams.tasks.run import read_property

if TYPE_CHECKING:
    from streams.tasks.families.sql_text import Statement

MAX_FETCH_BYTES = 16 * 2**20

IGNORED = {
    "timeZoneId": "the session is in UTC",
    "fetchSize": "rows are always read as they come",
    "connectionPooling": "each task has a connection of its own",
    "connectionPoolSize": "each task has a connection of its own",
}

_INTERRUPT_SECONDS = 0.2

Rows = Iterator[dict[str, Any]]


class Database(NamedTuple):
    """A connection in autocommit mode. Closing it undoes a transaction that is still open."""

    # Runs a statement, and gives its rows if it has a result set. It has run to its end when the block ends.
    run: Callable[["Statement"], AbstractContextManager[Rows | None]]
    placeholder: Callable[[int], str]
    variables: dict[str, Any]  # for the templates in the SQL


@dataclass(kw_only=True)
class Sql:
    sql: Annotated[str, Unrendered]
    parameters: dict[str, Any] | None = None
    fetch_type: Literal["NONE", "FETCH_ONE", "FETCH", "STORE"] = "NONE"
    # The older way to say `fetchType`.
    fetch: bool = False
    fetch_one: bool = False
    store: bool = False

    def query(self, context: Context, database: Database, after_sql: str | None) -> dict[str, Any]:
        """The outputs of the last result set. `after_sql` runs in the same transaction."""
        main = self._statements(context, database, "sql", self.sql)
        after = self._statements(context, database, "afterSQL", after_sql) if after_sql else []
        results = self._run(context, database, main, after, transaction=bool(after))
        return results[-1] if results else {}

    def queries(self, context: Context, database: Database, transaction: bool) -> dict[str, Any]:
        main = self._statements(context, database, "sql", self.sql)
        return {"outputs": self._run(context, database, main, [], transaction=transaction)}

    def _statements(self, context: Context, database: Database, name: str, written: str) -> "list[Statement]":
        from streams.tasks.families.sql_text import statements

        text = read_property(context, name, written, str, extra=database.variables).removeprefix("\ufeff")
        if not (found := statements(text, self.parameters or {}, database.placeholder)):
            raise TaskError(f"`{name}` holds no statement")
        return found

    def _run(
        self,
        context: Context,
        database: Database,
        main: "list[Statement]",
        after: "list[Statement]",
        transaction: bool,
    ) -> list[dict[str, Any]]:
        from streams.tasks.families.sql_text import Statement

        def execute(statement: Statement, wanted: bool = False) -> dict[str, Any] | None:
            context.check_cancelled()
            with database.run(statement) as rows:
                return self._fetch(context, rows) if wanted and rows is not None else None

        transaction = transaction and not any(each.verb in ("BEGIN", "START") for each in main)
        if transaction:
            execute(Statement("BEGIN", [], "BEGIN"))
        results = [execute(each, wanted=True) for each in main]
        for each in after:
            execute(each)
        if transaction:
            execute(Statement("COMMIT", [], "COMMIT"))
        return [each for each in results if each is not None]

    def _fetch(self, context: Context, rows: Rows) -> dict[str, Any]:
        older = "FETCH" if self.fetch else "FETCH_ONE" if self.fetch_one else "STORE" if self.store else None
        match older or self.fetch_type:
            case "STORE":
                return write_rows(context, rows)
            case "FETCH":
                held = list(_as_outputs(rows))
                return {"rows": held, "size": len(held)}
            case "FETCH_ONE":
                row = next(_as_outputs(rows), None)
                return {"size": 0} if row is None else {"row": row, "size": 1}
        return {}


@contextmanager
def interrupting(context: Context, interrupt: Callable[[], object]) -> Iterator[None]:
    """After a cancel, interrupts until the block ends: a database forgets one that finds no statement."""
    ended = threading.Event()

    def insist() -> None:
        while not ended.is_set():
            interrupt()
            ended.wait(_INTERRUPT_SECONDS)

    thread = threading.Thread(target=insist, daemon=True)
    try:
        with context.on_cancel(thread.start):
            yield
    finally:
        ended.set()
        if thread.is_alive():  # the connection is about to close
            thread.join()


def named_rows(description: Sequence[Any], rows: Iterable[Sequence[Any]]) -> Rows:
    """`description` is a DB-API cursor's."""
    names = [column[0] for column in description]
    return (dict(zip(names, row, strict=True)) for row in rows)


def bindable(value: Any) -> Any:
    """A map is bound as its JSON, which each of these databases can cast."""
    return json_of(value).decode() if isinstance(value, dict) else value


def _as_outputs(rows: Rows) -> Iterator[msgspec.Raw]:
    """Held as JSON, which is a tenth of the size of Python's maps."""
    total = 0
    for row in rows:
        if (total := total + len(encoded := json_of(row))) > MAX_FETCH_BYTES:
            raise TaskError(
                f"the rows are over the limit of {MAX_FETCH_BYTES >> 20} MiB; use `fetchType: STORE`"
            )
        yield msgspec.Raw(encoded)
