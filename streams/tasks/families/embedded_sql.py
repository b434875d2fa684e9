"""`io.kestra.plugin.jdbc.duckdb.*` and `jdbc.sqlite.*`: databases that run in the worker, on a local file."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from streams.storage.extras import require_extra
from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.families.rows import json_of
from streams.tasks.families.sql import IGNORED, Database, Rows, Sql, bindable, interrupting, named_rows
from streams.tasks.local_files import InputFiles, local_path, store_output_files, write_input_files
from streams.tasks.plugin import Inline, Unrendered
from streams.tasks.registry import task

if TYPE_CHECKING:
    from streams.tasks.families.sql_text import Statement

SQLITE_BUSY_SECONDS = 30

_BATCH_ROWS = 1000
_QUERY_VERBS = ("SELECT", "FROM", "WITH")
_NO_LOGIN = "a database file has no login"
_IGNORED = IGNORED | {"username": _NO_LOGIN, "password": _NO_LOGIN}

_Run = Callable[["Statement"], AbstractContextManager[Rows | None]]
_Engine = Callable[[Context, Path], AbstractContextManager[_Run]]


@dataclass(kw_only=True)
class LocalDatabase:
    url: str | None = None
    database_uri: str | None = None
    sqlite_file: str | None = None  # SQLite's name for `databaseUri`
    output_db_file: bool = False
    input_files: InputFiles | None = None
    output_files: list[str] | None = None

    def use(self, context: Context, name: str, work: Callable[[Database], dict[str, Any]]) -> dict[str, Any]:
        """Lays out the files, does the work, and stores the files that were asked for."""
        write_input_files(context, self.input_files)
        path = self._prepare(context, f"jdbc:{name}:")
        wanted = {each: local_path(context, each) for each in self.output_files or ()}
        for each in wanted.values():
            each.parent.mkdir(parents=True, exist_ok=True)
        variables = _working_dir(context) | {
            "dbFilePath": str(path),
            "outputFiles": {each: str(file) for each, file in wanted.items()},
        }
        with _ENGINES[name](context, path) as run:
            outputs = work(Database(run, lambda _: "?", variables))
        if missing := [each for each, file in wanted.items() if not file.is_file()]:
            raise TaskError(
                f"the SQL did not write {missing[0]!r}; its path is {{{{ outputFiles[{missing[0]!r}] }}}}"
            )
        outputs["outputFiles"] = store_output_files(context, wanted)
        if self.output_db_file:
            with path.open("rb") as source, context.create(uri := context.new_uri(f".{name}")) as target:
                context.copy(source, target)
            outputs["databaseUri"] = uri
        return outputs

    def _prepare(self, context: Context, scheme: str) -> Path:
        url = (self.url or scheme).strip()
        if not url.startswith(scheme):
            raise TaskError(f"`url` must be {scheme} alone, or followed by the path of a file")
        written, source = url.removeprefix(scheme), self.database_uri or self.sqlite_file
        if source or written in ("", ":memory:"):
            path = context.scratch_dir / f"db_{os.urandom(4).hex()}"
        elif ":" in written or "?" in written:
            raise TaskError(f"`url` can only name a file, with no options: {scheme}name.db")
        else:
            path = Path(written) if written.startswith("/") else local_path(context, written)
            path.parent.mkdir(parents=True, exist_ok=True)
        if source:
            with (
                context.open(context.host.file_uri(source.strip(), None)) as stored,
                path.open("wb") as local,
            ):
                context.copy(stored, local)
        return path


def _working_dir(context: Context) -> dict[str, Any]:
    return {"workingDir": str(context.working_dir)}


@contextmanager
def _duckdb(context: Context, path: Path) -> Iterator[_Run]:
    require_extra("duckdb", "duckdb")
    import duckdb

    @contextmanager
    def run(statement: "Statement") -> Iterator[Rows | None]:
        connection.execute(statement.text, [bindable(value) for value in statement.values])
        # A statement that has no rows of its own is answered with one such column.
        columns = [column[0] for column in connection.description or ()]
        is_status = columns in ([], ["Count"], ["Success"]) and statement.verb not in _QUERY_VERBS
        rows = (row for batch in iter(partial(connection.fetchmany, _BATCH_ROWS), []) for row in batch)
        yield None if is_status else named_rows(connection.description, rows)

    try:
        with duckdb.connect(path) as connection, interrupting(context, connection.interrupt):
            # Else the name of a missing table could find a variable of this module.
            connection.execute("SET python_enable_replacements = false")
            connection.execute("SET TimeZone = 'UTC'")
            connection.execute("SET file_search_path = ?", [str(context.working_dir)])
            yield run
    except duckdb.Error as error:
        raise TaskError(f"DuckDB: {error}") from None


@contextmanager
def _sqlite(context: Context, path: Path) -> Iterator[_Run]:
    import sqlite3

    @contextmanager
    def run(statement: "Statement") -> Iterator[Rows | None]:
        values = [
            json_of(each).decode() if isinstance(each, list | dict) else each for each in statement.values
        ]
        with closing(connection.execute(statement.text, values)) as cursor:
            yield named_rows(cursor.description, cursor) if cursor.description else None

    try:
        connection = sqlite3.connect(path, timeout=SQLITE_BUSY_SECONDS, isolation_level=None)
        with closing(connection), interrupting(context, connection.interrupt):
            yield run
    except (sqlite3.Error, OverflowError) as error:
        raise TaskError(f"SQLite: {error}") from None


_ENGINES: dict[str, _Engine] = {"duckdb": _duckdb, "sqlite": _sqlite}


def _install(name: str, ignored: dict[str, str]) -> None:
    @task(f"io.kestra.plugin.jdbc.{name}.Query", ignored=ignored, variables=_working_dir)
    def query(
        context: Context,
        *,
        local: Annotated[LocalDatabase, Inline],
        sql: Annotated[Sql, Inline],
        afterSQL: Annotated[str | None, Unrendered] = None,
    ) -> dict[str, Any]:
        """Runs SQL on a database file, and fetches its rows."""
        return local.use(context, name, lambda database: sql.query(context, database, afterSQL))

    @task(f"io.kestra.plugin.jdbc.{name}.Queries", ignored=ignored, variables=_working_dir)
    def queries(
        context: Context,
        *,
        local: Annotated[LocalDatabase, Inline],
        sql: Annotated[Sql, Inline],
        transaction: bool = True,
    ) -> dict[str, Any]:
        """Runs several statements on a database file, in one transaction, and fetches the rows of each."""
        return local.use(context, name, lambda database: sql.queries(context, database, transaction))


_install("duckdb", _IGNORED | {"communityExtensions": "use INSTALL name FROM community, and LOAD"})
_install("sqlite", _IGNORED)
