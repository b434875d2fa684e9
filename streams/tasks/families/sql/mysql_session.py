"""Runs statements on MySQL or MariaDB, and knows which of them take effect without a COMMIT."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, time, tzinfo
from decimal import Decimal
from functools import cache, lru_cache, partial
from itertools import chain
from math import isfinite
from typing import Any

import pymysql
from pymysql.constants import ER, FIELD_TYPE, SERVER_STATUS
from pymysql.cursors import SSCursor

from streams.tasks import Context, TaskError
from streams.tasks.families.once import Receipt
from streams.tasks.families.sql.batch import Rows, for_rows
from streams.tasks.families.sql.mysql_connection import Connection
from streams.tasks.families.sql.queries import Result
from streams.tasks.families.sql.text import Statement, around_placeholders
from streams.tasks.families.sql.values import read_temporal
from streams.tasks.files.rows import text_of

WARNINGS_LOGGED = 20

# These change no data, unless they call a stored function.
_READS = re.compile(
    r"""(?isx) [\s(]* (?:
        (?: SELECT | TABLE | VALUES | DO | SHOW | DESC(?:RIBE)? | USE
          | SET (?! \s+ (?:PASSWORD|DEFAULT|STATEMENT) \b )
          | COMMIT | ROLLBACK | SAVEPOINT | RELEASE | PREPARE | DEALLOCATE | (?:CREATE|DROP) \s+ TEMPORARY
          | START \s+ TRANSACTION | BEGIN (?! \s+ NOT \b ) ) \b
      | (?: WITH | EXPLAIN ) \b (?! .* \b (?: INSERT | UPDATE | DELETE ) \b ) )"""
)
_CHANGES_ROWS = ("INSERT", "UPDATE", "DELETE", "REPLACE", "LOAD", "WITH")
_SETS_AUTOCOMMIT = re.compile(r"(?is)(/\*M?!\d*\s*)?SET\b[^'\"]*(?<![^@]@)\bautocommit\s*:?=")
_FUNCTIONS = "SELECT routine_name FROM information_schema.routines WHERE routine_type = 'FUNCTION'"
_WITHOUT_TRANSACTIONS = """SELECT 1 FROM information_schema.tables
    JOIN information_schema.engines USING (engine)
    WHERE table_schema = %s AND table_type = 'BASE TABLE' AND transactions <> 'YES' LIMIT 1"""


class Session:
    """The `Database` of a connection, its `Witness` and its `Writer`."""

    def __init__(self, context: Context, connection: Connection, zone: tzinfo) -> None:
        self._context, self._connection, self._zone = context, connection, zone
        self._changed = 0
        self._warnings_left = WARNINGS_LOGGED
        self._look_up = cache(self._ask)  # The catalog matters only up to the first commit.
        self._cut = lru_cache(1)(around_placeholders)  # A batch sends one text again and again.
        offset = zone.utcoffset(None)
        name = str(zone) if offset is None else time(tzinfo=zone).isoformat().removeprefix("00:00:00")
        try:
            self._ask("SET time_zone = %s", name)
        except pymysql.Error as error:
            if error.args[0] == ER.UNKNOWN_TIME_ZONE:
                raise TaskError(
                    f"the server has no zone {name}; load its zone tables, or give an offset"
                ) from None
            raise

    def in_transaction(self) -> bool:
        status = self._connection.server_status  # type: ignore[attr-defined]
        return bool(status & SERVER_STATUS.SERVER_STATUS_IN_TRANS) or not self._connection.get_autocommit()

    def may_write(self, statement: Statement) -> bool:
        if not _READS.match(statement.text):
            return True
        called = set(re.findall(r"(?<![\w$])([\w$]+)`?\s*\(", statement.text.lower()))
        return bool(called) and any(name.lower() in called for (name,) in self._look_up(_FUNCTIONS))

    def commits_by_itself(self, statement: Statement) -> bool:
        if statement.verb in ("BEGIN", "START") and self.in_transaction():
            return True
        if not self.may_write(statement):
            return False
        if statement.verb not in _CHANGES_ROWS and not _READS.match(statement.text):
            return True
        # A change to a table of an engine such as MyISAM cannot be undone, and a trigger may make one.
        named = set(re.findall(r"`([^`]+)`\s*\.|(?<![\w$.])([^\W\d][\w$]*)\s*\.", statement.text))
        [(current,)] = self._ask("SELECT DATABASE()")
        known = {name for (name,) in self._look_up("SHOW DATABASES")}
        return any(self._look_up(_WITHOUT_TRANSACTIONS, each) for each in known & {current, *chain(*named)})

    def receipt(self, writes: Sequence[Statement]) -> Receipt:
        return {"unknown": "MySQL keeps no record of its transactions"}

    def write(self, statement: Statement, rows: Rows) -> int:
        changed = 0
        for each in for_rows(statement, rows):
            with self.run(each):
                changed += self._changed
        return changed

    @contextmanager
    def run(self, statement: Statement) -> Iterator[Result | None]:
        if _SETS_AUTOCOMMIT.match(statement.text):
            raise TaskError("the SQL cannot set autocommit; use Queries, or BEGIN and COMMIT")
        was_open, cursor = self.in_transaction(), SSCursor(self._connection)
        cursor.execute(self._bound(statement))
        self._changed = 0 if cursor.description else cursor.rowcount
        yield self._result(cursor) if cursor.description else None
        cursor.close()
        if cursor.warning_count:
            self._log_warnings(statement)
        if re.match(r"(?i)(COMMIT|ROLLBACK)\b(?!.*\bTO\b)", statement.text):
            self._connection.autocommit(True)
        elif was_open and not self.in_transaction():
            # A statement such as CREATE TABLE has committed. As in JDBC, the rest is a transaction again.
            self._connection.autocommit(False)

    def _result(self, cursor: SSCursor) -> Result:
        readers = [self._reader(kind, length) for _, kind, _, length, *_ in cursor.description or ()]
        values = (
            [
                each if each is None or not read else read(each)
                for read, each in zip(readers, row, strict=True)
            ]
            for row in cursor.fetchall_unbuffered()
        )
        return Result([column[0] for column in cursor.description or ()], values)

    def _reader(self, kind: int, length: int | None) -> Callable[[Any], Any] | None:
        if length == 1 and kind in (FIELD_TYPE.TINY, FIELD_TYPE.BIT):  # These are MySQL's booleans.
            return lambda value: _TRUTHS[value] if value in _TRUTHS else int(value)
        return self._timestamp if kind == FIELD_TYPE.TIMESTAMP else _READERS.get(kind)

    def _timestamp(self, text: str) -> datetime | str:
        moment = read_temporal(datetime, text)
        return moment if isinstance(moment, str) else moment.replace(tzinfo=self._zone)

    def _bound(self, statement: Statement) -> str:
        if not statement.values:
            return statement.text
        *pieces, last = self._cut(statement.text, "mysql")
        if len(pieces) != len(statement.values):
            raise TaskError("the SQL has a `?`; name each of the `parameters` as `:name`")
        return "".join(chain(*zip(pieces, map(self._literal, statement.values), strict=True), [last]))

    def _literal(self, value: Any) -> str:
        if isinstance(value, float) and isfinite(value):
            return repr(value)  # As a DOUBLE, it would give a DECIMAL column stray digits.
        return self._connection.escape(text_of(value) if isinstance(value, list | dict | float) else value)

    def _log_warnings(self, statement: Statement) -> None:
        """MySQL only warns when it cuts, rounds or skips something, as LOAD DATA LOCAL always may."""
        for level, _, message in self._ask("SHOW WARNINGS LIMIT %s", self._warnings_left):
            self._warnings_left -= 1
            is_note = level == "Note" and statement.verb not in _CHANGES_ROWS
            self._context.log("INFO" if is_note else "WARN", f"MySQL: {message}")
        if statement.verb == "LOAD":
            self._context.warn()

    def _ask(self, query: str, *values: Any) -> Sequence[Any]:
        with self._connection.cursor() as cursor:
            cursor.execute(query, values or None)
            rows: Sequence[Any] = cursor.fetchall()
            return rows


def _time(text: str) -> time | str:
    """A TIME may be a span, such as -838:59:59, which stays text."""
    return read_temporal(time, text) if text[2] == ":" else text


_TRUTHS = {"0": False, "1": True, b"\0": False, b"\1": True}
_WHOLE = (FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG)
_READERS: dict[int, Callable[[Any], Any]] = {
    **dict.fromkeys((*_WHOLE, FIELD_TYPE.YEAR), int),
    **dict.fromkeys((FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE), float),
    **dict.fromkeys((FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL), Decimal),
    FIELD_TYPE.DATE: partial(read_temporal, date),
    FIELD_TYPE.DATETIME: partial(read_temporal, datetime),
    FIELD_TYPE.TIME: _time,
}
