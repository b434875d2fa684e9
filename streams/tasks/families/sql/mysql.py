"""`io.kestra.plugin.jdbc.mysql.*` and `jdbc.mariadb.*`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from streams.storage.extras import require_extra
from streams.tasks import Context, Inline, Unrendered, task
from streams.tasks.families.once import Once, Outputs
from streams.tasks.families.sql import batch
from streams.tasks.families.sql.guarded import Guarded
from streams.tasks.families.sql.queries import IGNORED, Database, Script, Sql, execute, zone_of
from streams.tasks.families.sql.text import Statement
from streams.tasks.files.local import local_path, write_input_files

if TYPE_CHECKING:
    from streams.tasks.families.sql.mysql_session import Session

_INPUT_FILE = "inputFile"
_LOCK_WHAT_IS_READ = Statement("SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE", [], "SET")


@dataclass(kw_only=True)
class Mysql:
    url: str
    username: str | None = None
    password: str | None = None

    def run_once(
        self, context: Context, time_zone_id: str, work: Callable[[Guarded, "Session"], Outputs]
    ) -> Outputs:
        """Does a task's work on a new session, unless an earlier delivery may have committed it."""
        require_extra("mysql", "pymysql")
        from streams.tasks.families.sql.mysql_connection import connect, settings_of
        from streams.tasks.families.sql.mysql_session import Session

        settings, zone = settings_of(self.url.strip(), self.username, self.password), zone_of(time_zone_id)
        once = Once(context, "SQL")

        def connected() -> Outputs:
            with connect(context, settings, local_path(context, _INPUT_FILE)) as connection:
                database = Guarded(once, session := Session(context, connection, zone))
                return database.finish(work(database, session))

        return once.run(connected)


@dataclass(kw_only=True)
class SqlAndFile(Sql):
    input_file: str | None = None  # what `LOAD DATA LOCAL INFILE '{{ inputFile }}'` reads

    def run(
        self,
        context: Context,
        server: Mysql,
        after_sql: str | None,
        work: Callable[[Context, Database, Script], Outputs],
    ) -> Outputs:
        write_input_files(context, {_INPUT_FILE: self.input_file})
        script = self.script(
            context, "mysql", after_sql, {_INPUT_FILE: str(local_path(context, _INPUT_FILE))}
        )

        def run_script(database: Guarded, session: "Session") -> Outputs:
            if script.after:  # `afterSQL` must not mark a row that came after the query.
                execute(context, session, _LOCK_WHAT_IS_READ)
            return work(context, database, script)

        return server.run_once(context, self.time_zone_id, run_script)


def _install(package: str) -> None:
    @task(f"io.kestra.plugin.jdbc.{package}.Query", ignored=IGNORED)
    def query(
        context: Context,
        *,
        server: Annotated[Mysql, Inline],
        sql: Annotated[SqlAndFile, Inline],
        afterSQL: Annotated[str | None, Unrendered] = None,
    ) -> dict[str, Any]:
        """Runs SQL on MySQL or MariaDB, and fetches its rows."""
        return sql.run(context, server, afterSQL, sql.query)

    @task(f"io.kestra.plugin.jdbc.{package}.Queries", ignored=IGNORED)
    def queries(
        context: Context,
        *,
        server: Annotated[Mysql, Inline],
        sql: Annotated[SqlAndFile, Inline],
        transaction: bool = True,
    ) -> dict[str, Any]:
        """Runs several statements on MySQL or MariaDB, in one transaction, and fetches the rows of each."""
        return sql.run(context, server, None, partial(sql.queries, transaction=transaction))

    @task(f"io.kestra.plugin.jdbc.{package}.Batch", ignored=batch.IGNORED)
    def load(
        context: Context, *, server: Annotated[Mysql, Inline], rows: Annotated[batch.Batch, Inline]
    ) -> dict[str, Any]:
        """Writes the rows of an Ion file to MySQL or MariaDB: all of them, or none."""
        return server.run_once(context, rows.time_zone_id, partial(rows.load, context, "mysql"))


_install("mysql")
_install("mariadb")
