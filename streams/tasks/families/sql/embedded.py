"""`io.kestra.plugin.jdbc.duckdb.*` and `jdbc.sqlite.*`: databases that run on the worker, on a local file."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from streams.storage.extras import require_extra
from streams.tasks import Context, Inline, TaskError, Unrendered, task
from streams.tasks.confinement.sandbox import require_confinement, sandbox_of
from streams.tasks.families.once import Once, Outputs
from streams.tasks.families.sql import batch
from streams.tasks.families.sql.guarded import Guarded
from streams.tasks.families.sql.queries import IGNORED, Sql, execute, zone_of
from streams.tasks.families.sql.text import Dialect, Statement
from streams.tasks.files.local import (
    InputFiles,
    local_path,
    store_file,
    store_output_files,
    write_input_files,
)

if TYPE_CHECKING:
    from streams.tasks.families.sql.embedded_session import Session

_NO_LOGIN = "a database file has no login"
_IGNORED = IGNORED | {"username": _NO_LOGIN, "password": _NO_LOGIN}

Work = Callable[[Guarded, "Session", dict[str, Any]], Outputs]  # The map has variables for its templates.


@dataclass(kw_only=True)
class LocalDatabase:
    url: str | None = None
    database_uri: str | None = None
    sqlite_file: str | None = None  # SQLite's name for `databaseUri`
    output_db_file: bool = False
    input_files: InputFiles | None = None
    output_files: list[str] | None = None

    def use(self, context: Context, dialect: Dialect, time_zone_id: str, work: Work) -> Outputs:
        once = Once(context, "SQL")
        return once.run(lambda: self._use(once, dialect, time_zone_id, work))

    def _use(self, once: Once, dialect: Dialect, time_zone_id: str, work: Work) -> Outputs:
        """Lays out the files, does the work, and stores the files that were asked for."""
        from streams.tasks.families.sql.embedded_session import session_on

        context = once.context
        require_confinement(context)
        if dialect == "duckdb":
            require_extra("duckdb", "duckdb")
        write_input_files(context, self.input_files)
        path = self._prepare(context, f"jdbc:{dialect}:")
        for each in (wanted := self._output_paths(context)).values():
            each.parent.mkdir(parents=True, exist_ok=True)
        variables = _working_dir(context) | {
            "dbFilePath": str(path),
            "outputFiles": {each: str(file) for each, file in wanted.items()},
        }
        with session_on(context, dialect, path, zone_of(time_zone_id)) as session:
            self.set_up(context, session)
            database = Guarded(once, session)
            outputs = database.finish(work(database, session, variables))
        # Paths are checked again, since an extension may have left links.
        wanted = self._output_paths(context)
        if missing := [each for each, file in wanted.items() if not file.is_file()]:
            raise TaskError(
                f"the SQL did not write {missing[0]!r}; its path is {{{{ outputFiles[{missing[0]!r}] }}}}"
            )
        outputs["outputFiles"] = store_output_files(context, wanted)
        if self.output_db_file:
            sandbox_of(context).check(path)
            store_file(context, path.open("rb"), uri := context.new_uri(f".{dialect}"))
            outputs["databaseUri"] = uri
        return outputs

    def set_up(self, context: Context, session: "Session") -> None:
        """Runs before the task's SQL."""

    def _output_paths(self, context: Context) -> dict[str, Path]:
        return {each: local_path(context, each) for each in self.output_files or ()}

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
            sandbox_of(context).check(path, writing=not path.exists())
            path.parent.mkdir(parents=True, exist_ok=True)
        if source:
            uri = context.host.file_uri(source.strip(), None)
            with context.open(uri) as stored, path.open("wb") as local:
                context.copy(stored, local)
        return path


def _working_dir(context: Context) -> dict[str, Any]:
    return {"workingDir": str(context.working_dir)}


@dataclass(kw_only=True)
class LocalDuckdb(LocalDatabase):
    community_extensions: list[str] | None = None

    def set_up(self, context: Context, session: "Session") -> None:
        for name in self.community_extensions or ():
            if not re.fullmatch(r"\w+", name):
                raise TaskError(f"{name!r} in `communityExtensions` is not the name of an extension")
            try:
                if not session.ask("has", name):
                    execute(context, session, Statement(f"INSTALL {name} FROM community", []))
                execute(context, session, Statement(f"LOAD {name}", []))
            except TaskError as error:  # Kestra goes on too, and SQL that needs it then fails.
                context.log("WARN", f"the extension {name} is not loaded: {error}")


def _install(dialect: Dialect, kind: type[LocalDatabase]) -> None:
    @task(f"io.kestra.plugin.jdbc.{dialect}.Query", ignored=_IGNORED, variables=_working_dir)
    def query(
        context: Context,
        *,
        local: Annotated[kind, Inline],  # type: ignore[valid-type]
        sql: Annotated[Sql, Inline],
        afterSQL: Annotated[str | None, Unrendered] = None,
    ) -> dict[str, Any]:
        """Runs SQL on a database file, and fetches its rows."""

        def work(database: Guarded, _: "Session", variables: dict[str, Any]) -> Outputs:
            return sql.query(context, database, sql.script(context, dialect, afterSQL, variables))

        return kind.use(local, context, dialect, sql.time_zone_id, work)

    @task(f"io.kestra.plugin.jdbc.{dialect}.Queries", ignored=_IGNORED, variables=_working_dir)
    def queries(
        context: Context,
        *,
        local: Annotated[kind, Inline],  # type: ignore[valid-type]
        sql: Annotated[Sql, Inline],
        transaction: bool = True,
    ) -> dict[str, Any]:
        """Runs several statements on a database file, in one transaction, and fetches the rows of each."""

        def work(database: Guarded, _: "Session", variables: dict[str, Any]) -> Outputs:
            return sql.queries(context, database, sql.script(context, dialect, None, variables), transaction)

        return kind.use(local, context, dialect, sql.time_zone_id, work)

    @task(f"io.kestra.plugin.jdbc.{dialect}.Batch", ignored=_IGNORED | batch.IGNORED, variables=_working_dir)
    def load(
        context: Context,
        *,
        local: Annotated[kind, Inline],  # type: ignore[valid-type]
        rows: Annotated[batch.Batch, Inline],
    ) -> dict[str, Any]:
        """Writes the rows of an Ion file to a database file: all of them, or none."""

        def work(database: Guarded, session: "Session", _: dict[str, Any]) -> Outputs:
            return rows.load(context, dialect, database, session)

        return kind.use(local, context, dialect, rows.time_zone_id, work)


_install("duckdb", LocalDuckdb)
_install("sqlite", LocalDatabase)
