"""What `Batch` does on any database: one statement for each row of an Ion file, in one transaction."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, tzinfo
from itertools import chain, islice
from typing import Annotated, Any, Protocol

import msgspec

from streams.tasks import Context, TaskError
from streams.tasks.families.sql import queries
from streams.tasks.families.sql.guarded import Guarded
from streams.tasks.families.sql.text import (
    Dialect,
    Statement,
    around_placeholders,
    bind,
    column_name,
    quoted_name,
    split,
    table_name,
)
from streams.tasks.files.rows import read_rows

_ALL_OR_NONE = "all the rows are one transaction, which the task's `retry` can repeat"
IGNORED = (
    queries.IGNORED
    | dict.fromkeys(("maxRetries", "retryBackoff", "retryScope", "resumeOnRetry"), _ALL_OR_NONE)
    | dict.fromkeys(("inputHandling", "localBufferMaxBytes"), "the file is always streamed")
)

_CHUNK_VALUES = 30_000  # SQLite takes 32,766 in a statement.
_CHUNK_BYTES = 2**20
_PLAIN_INSERT = re.compile(r"(?is)(INSERT\s[^?;]*\sVALUES\s*)(\([\s?,]+\))")

Rows = list[list[Any]]


class Writer(Protocol):
    def write(self, statement: Statement, rows: Rows) -> int:
        """Runs a statement, which has a `?` for each value, on each row. Returns how many rows it changed."""


@dataclass(kw_only=True)
class Batch:
    from_: str
    sql: str | None = None
    table: str | None = None
    columns: list[str] | None = None
    chunk: Annotated[int, msgspec.Meta(ge=1)] = 1000
    time_zone_id: str = "UTC"

    def load(self, context: Context, dialect: Dialect, database: Guarded, writer: Writer) -> dict[str, Any]:
        if not (self.sql or self.table):
            raise TaskError("give `sql`, or a `table` to insert into")
        outputs = {"rowCount": 0, "updatedCount": 0}
        rows = read_rows(context, self.from_)
        if not (first := list(islice(rows, 1))):
            return outputs
        names = self._field_names(context, first[0])
        statement = self._statement(dialect, names, first[0])
        width = len(around_placeholders(statement.text, dialect)) - 1
        zone = queries.zone_of(self.time_zone_id)
        values = (self._values(*each, names, width, zone) for each in enumerate(chain(first, rows), 1))
        database.begin(statement)
        for chunk in self._chunks(values):
            outputs["updatedCount"] += writer.write(statement, chunk)
            outputs["rowCount"] += len(chunk)
        return outputs

    def _field_names(self, context: Context, first: Any) -> list[str]:
        """The fields of a map that are bound, in order."""
        if not isinstance(first, dict):
            return self.columns or []
        if self.sql and not self.columns:
            return list(first)
        # The whole file is read for them, since a row may leave out a field that is null.
        maps = (row for row in read_rows(context, self.from_) if isinstance(row, dict))
        found: dict[str, Any] = {}
        for row in maps:
            found |= row
            if self.columns and all(name in found for name in self.columns):
                break
        for name in self.columns or ():
            if name not in found:
                context.log("WARN", f"no row has the field {name!r} of `columns`, so it is null in each")
        return self.columns or list(found)

    def _statement(self, dialect: Dialect, names: list[str], first: Any) -> Statement:
        if self.sql:
            if len(found := list(split(self.sql.removeprefix("\ufeff"), dialect))) != 1:
                raise TaskError("`sql` must hold one statement")
            return Statement(found[0], [], bind(found[0], {}, dialect).verb)
        # A name that comes from the file is always quoted.
        listed = ", ".join((column_name if self.columns else quoted_name)(name, dialect) for name in names)
        target = table_name(self.table or "", dialect) + (f" ({listed})" if names else "")
        marks = ", ".join("?" * len(names or (first if isinstance(first, list) else ())))
        return Statement(f"INSERT INTO {target} VALUES ({marks})", [], "INSERT")

    def _values(self, number: int, row: Any, names: list[str], width: int, zone: tzinfo) -> list[Any]:
        if isinstance(row, dict):
            if not self.columns and (extra := row.keys() - names):
                raise TaskError(
                    f"row {number} has the field {min(extra)!r}, which the first lacks; set `columns`"
                )
            row = list(map(row.get, names))
        if not isinstance(row, list):
            raise TaskError(f"row {number} is neither a map nor a list")
        if len(row) != width:
            raise TaskError(
                f"row {number} has {len(row)} values, and the statement takes {width}; set `columns`"
            )
        # A column without a zone keeps only the local time, which must then be the session's.
        return [each.astimezone(zone) if isinstance(each, datetime) and each.tzinfo else each for each in row]

    def _chunks(self, rows: Iterator[list[Any]]) -> Iterator[Rows]:
        chunk, size = Rows(), 0
        for row in rows:
            chunk.append(row)
            size += len(str(row))
            if (
                len(chunk) >= self.chunk
                or size >= _CHUNK_BYTES
                or (len(chunk) + 1) * len(row) > _CHUNK_VALUES
            ):
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk


def for_rows(statement: Statement, rows: Rows) -> list[Statement]:
    """The statement bound to each row. A plain INSERT takes them all at once, which is far faster."""
    if plain := _PLAIN_INSERT.fullmatch(statement.text):
        text = plain[1] + ", ".join([plain[2]] * len(rows))
        return [statement._replace(text=text, values=list(chain.from_iterable(rows)))]
    return [statement._replace(values=row) for row in rows]
