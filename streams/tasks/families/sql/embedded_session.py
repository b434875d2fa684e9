"""DuckDB and SQLite, in a confined child process: their SQL can open any file that its process can."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, tzinfo
from decimal import Decimal
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from subprocess import Popen
from typing import Any

import msgspec

from streams import exact_json
from streams.tasks import Context, TaskError
from streams.tasks.confinement.children import end_child, start_child
from streams.tasks.confinement.process import inherited_environment
from streams.tasks.confinement.sandbox import sandbox_of
from streams.tasks.families.once import Receipt
from streams.tasks.families.sql import embedded_child
from streams.tasks.families.sql.batch import Rows, for_rows
from streams.tasks.families.sql.embedded_child import Shape
from streams.tasks.families.sql.queries import Result
from streams.tasks.families.sql.text import Dialect, Statement
from streams.tasks.families.sql.values import items_of, posix_name, read_temporal
from streams.tasks.files.rows import json_of

_TITLES = {"duckdb": "DuckDB", "sqlite": "SQLite"}
_DUCKDB_DIGITS = 38
# These change no table, or none that a repeat would change again.
_WRITES_NOTHING = re.compile(
    r"""(?isx) [\s(]* (?:
        (?: SELECT | FROM | TABLE | VALUES | DESC(?:RIBE)? | SHOW | SUMMARIZE | (?:UN)?PIVOT | EXPORT
          | SET | RESET | PRAGMA | USE | INSTALL | LOAD | ATTACH | DETACH | PREPARE | DEALLOCATE
          | BEGIN | START | COMMIT | END | ROLLBACK | ABORT | RELEASE
          | VACUUM | ANALYZE | REINDEX | (?:FORCE \s+)? CHECKPOINT
          | CREATE \s+ (?:OR \s+ REPLACE \s+)? (?:TEMP | TEMPORARY | (?:PERSISTENT \s+)? SECRET) ) \b
      | (?: WITH | EXPLAIN ) \b (?! .* \b (?: INSERT | UPDATE | DELETE | CREATE | INTO ) \b )
      | COPY \s* (?: \( | \S+ \s+ TO \b ) (?! .* \b APPEND \b ) )"""
)


class Session:
    """The `Database` of a child process, its `Witness` and its `Writer`."""

    def __init__(self, context: Context, dialect: Dialect, child: Popen[bytes], socket: Connection) -> None:
        self._context, self._dialect, self._child, self._socket = context, dialect, child, socket
        self._lasts: bool | None = None  # whether a database outlives the task; None until that is asked

    def ask(self, method: str, *arguments: Any) -> Any:
        try:
            self._socket.send((method, *arguments))
            result, error = msgspec.msgpack.decode(self._socket.recv_bytes())
        except (EOFError, ConnectionError):
            self._context.check_cancelled()
            said = self._child.communicate()[1].decode(errors="replace").strip()
            status = self._child.returncode
            error = said or f"its process ended with status {status}; it may have run out of memory"
        if error is not None:
            raise TaskError(f"{_TITLES[self._dialect]}: {error}")
        return result

    def in_transaction(self) -> bool:
        return bool(self.ask("in_transaction"))

    def may_write(self, statement: Statement) -> bool:
        if _WRITES_NOTHING.match(statement.text):
            return False
        if self._lasts is None:
            self._lasts = not all(map(self._is_throwaway, self.ask("writable_paths")))
        return self._lasts

    def commits_by_itself(self, statement: Statement) -> bool:
        return False

    def receipt(self, writes: Sequence[Statement]) -> Receipt:
        return {"unknown": f"{_TITLES[self._dialect]} keeps no record of its transactions"}

    def write(self, statement: Statement, rows: Rows) -> int:
        bound = [(each.text, self._bindable(each.values)) for each in for_rows(statement, rows)]
        return int(self.ask("write", bound))

    def _bindable(self, values: list[Any]) -> list[Any]:
        return list(map(_for_duckdb if self._dialect == "duckdb" else _for_sqlite, values))

    def _is_throwaway(self, path: str) -> bool:
        """A later delivery has new folders, also in a WorkingDirectory, which then starts over."""
        file = (self._context.working_dir / path).resolve()
        with suppress(OSError):  # An address can be too long for a file's name.
            return file.is_file() and any(each in file.parents for each in self._context.folders)
        return False

    @contextmanager
    def run(self, statement: Statement) -> Iterator[Result | None]:
        if statement.verb == "ATTACH":
            self._lasts = None
        columns = self.ask("run", statement.text, self._bindable(statement.values), statement.verb)
        if not columns:
            yield None
            return
        names, shapes = columns
        is_read = False

        def values() -> Iterator[Sequence[Any]]:
            nonlocal is_read
            is_read = True
            while batch := self.ask("fetch"):
                yield from map(partial(_read_each, shapes), batch) if any(shapes) else batch

        yield Result(names, values())
        # Only a query may be left half read: SQLite commits a change after the last row that it returns.
        if not is_read or statement.verb not in ("SELECT", "FROM"):
            self.ask("skip")


@contextmanager
def session_on(context: Context, dialect: Dialect, path: Path, zone: tzinfo) -> Iterator[Session]:
    """Opens a database in a child process for the block. A cancel kills the process."""
    inherited = inherited_environment()
    # With these, DuckDB's credential chain finds neither the worker's AWS files nor its machine's role.
    env = inherited | {"HOME": str(context.scratch_dir), "AWS_EC2_METADATA_DISABLED": "true"}
    env["TZ"] = posix_name(zone)
    socket, theirs = Pipe()
    with theirs:
        python = [sys.executable, "-I", "-S", embedded_child.__file__, dialect, str(theirs.fileno())]
        python += [str(Path(entry).absolute()) for entry in sys.path]
        child = start_child(python, env, context.working_dir, [theirs.fileno()], sandbox=sandbox_of(context))
    try:
        with socket, context.on_cancel(child.kill):
            session = Session(context, dialect, child, socket)
            if dialect == "duckdb":
                session.ask("open", str(path), _duckdb_settings(context, zone, inherited.get("HOME", "")))
            else:
                session.ask("open", str(path))
            yield session
            session.ask("close")
    finally:
        end_child(child)


def _duckdb_settings(context: Context, zone: tzinfo, home: str) -> dict[str, str]:
    name = posix_name(zone)
    return {
        # Otherwise the name of a missing table could find a variable of Python's.
        "python_enable_replacements": "false",
        "TimeZone": name if name == str(zone) else "GMT" + name[3:].translate(str.maketrans("+-", "-+")),
        "file_search_path": str(context.working_dir),
        "home_directory": home,  # This is for `~`, and the extensions that are installed there.
        # Otherwise one flow's PERSISTENT secret would reach every other.
        "secret_directory": str(context.scratch_dir / "secrets"),
    }


def _for_duckdb(value: Any) -> Any:
    """What DuckDB has no exact type for is bound as text, which it casts where it can."""
    if isinstance(value, date):
        return value.isoformat()
    items = items_of(value) if isinstance(value, list) else None
    if items is not None and all(isinstance(each, str) or _fits_duckdb(each) for each in items):
        return list(map(_for_duckdb, value))
    if isinstance(value, list | dict) or (isinstance(value, int | Decimal) and not _fits_duckdb(value)):
        return json_of(value).decode()
    if isinstance(value, float) and re.fullmatch(r"-?\d+\.\d+", repr(value)):
        return Decimal(repr(value))  # A DOUBLE would give a DECIMAL column stray digits.
    return value


def _fits_duckdb(number: float | Decimal) -> bool:
    if isinstance(number, Decimal):
        return sum(map(str.isdigit, f"{number:f}".lstrip("-0"))) <= _DUCKDB_DIGITS
    return isinstance(number, float) or -(2**127) <= number < 2**128


def _for_sqlite(value: Any) -> Any:
    """SQLite's numbers have 64 bits. One that needs more is bound as text, with all of its digits."""
    if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
        return float(value)
    if isinstance(value, list | dict | Decimal) or (isinstance(value, int) and not -(2**63) <= value < 2**63):
        return json_of(value).decode()
    return value.isoformat() if isinstance(value, date) else value


def _read_each(shapes: Sequence[Shape], values: Sequence[Any]) -> list[Any]:
    return list(map(_read, shapes, values))


def _read(shape: Shape, value: Any) -> Any:
    if shape is None or value is None:
        return value
    match shape:
        case str():
            return _READERS.get(shape, _timestamp)(value)
        case ["list", item]:
            return [_read(item, each) for each in value]
        case ["map", item]:
            return {key: _read(item, each) for key, each in value.items()}
        case ["struct", items]:
            return dict(zip(value, _read_each(items, value.values()), strict=True))
    return _read_each(shape[1], value)


def _interval(text: str) -> str:
    """Converts `1 year 2 days -03:00:00` to ISO 8601, as PostgreSQL writes it: `P1Y2DT-3H`."""
    days = "".join(number + unit.upper() for number, unit in re.findall(r"(-?\d+) ([ymd])", text))
    clock = ""
    if found := re.search(r"(-?)(\d+):(\d+):([\d.]+)", text):
        parts = zip(map(Decimal, found.groups()[1:]), "HMS", strict=True)
        clock = "".join(f"{found[1]}{number:f}{unit}" for number, unit in parts if number)
    return f"P{days}T{clock}" if clock else f"P{days or 'T0S'}"


def _json(text: str) -> Any:
    """Decodes DuckDB's JSON, which unlike the standard may hold NaN and Infinity."""
    named = r'("(?:[^"\\]|\\.)*")|(-?Infinity|NaN)'
    return exact_json.decode(re.sub(named, lambda found: found[1] or f'"{found[2]}"', text))


_timestamp = partial(read_temporal, datetime)
_READERS: dict[str, Callable[[str], Any]] = {
    "decimal": Decimal,
    "float": float,
    **dict.fromkeys(("hugeint", "uhugeint", "bignum"), int),
    "date": partial(read_temporal, date),
    **dict.fromkeys(("time", "time_ns", "time with time zone"), partial(read_temporal, time)),
    "interval": _interval,
    "geometry": str,
    "json": _json,
    "union": lambda text: next(iter(_json(text).values()), None),
}
