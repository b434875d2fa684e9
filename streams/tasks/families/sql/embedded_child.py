"""The process in which DuckDB or SQLite runs: it answers requests on the socket whose number it is given.

A request is a pickled method of a database below, with its arguments. An answer is `[result, error]` in
MessagePack, since the worker cannot trust a process that runs a flow's SQL with a pickle.
"""

import os
import re
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from multiprocessing.connection import Connection
from typing import Any

SQLITE_BUSY_SECONDS = 30
DUCKDB_BUSY_SECONDS = 600

_BATCH_ROWS = 1000
_QUERY_VERBS = ("SELECT", "FROM", "WITH")
# DuckDB's client would change values of these types, or MessagePack lacks them. They travel as text.
_AS_TEXT = r"decimal|float|u?hugeint|bignum|date|time.*|interval|geometry"

# How the worker reads a value: None as it is, a type's name from text, or a container's name and its parts.
Shape = Any
Bound = list[tuple[str, list[Any]]]  # statements, each with its values
Columns = tuple[list[str], list[Shape]]


class _Database:
    connection: Any
    rows: Iterator[Sequence[Any]]

    def fetch(self) -> list[Sequence[Any]]:
        return list(islice(self.rows, _BATCH_ROWS))

    def skip(self) -> None:
        deque(self.rows, maxlen=0)

    def close(self) -> None:
        self.rows = iter(())
        self.connection.close()


class _Sqlite(_Database):
    def open(self, path: str) -> None:
        import sqlite3

        self.connection = sqlite3.connect(path, timeout=SQLITE_BUSY_SECONDS, isolation_level=None)

    def run(self, text: str, values: list[Any], verb: str) -> Columns | None:
        self.rows = iter(())  # A statement that is still open would lock its table.
        self.rows = cursor = self.connection.execute(text, values)
        names = [column[0] for column in cursor.description or ()]
        return (names, [None] * len(names)) if names else None

    def write(self, statements: Bound) -> int:
        return sum(max(self.connection.execute(*each).rowcount, 0) for each in statements)

    def in_transaction(self) -> bool:
        return bool(self.connection.in_transaction)

    def writable_paths(self) -> list[str]:
        return [path for _, _, path in self.connection.execute("PRAGMA database_list").fetchall() if path]


class _Duckdb(_Database):
    def open(self, path: str, settings: dict[str, str]) -> None:
        import duckdb

        deadline = time.monotonic() + DUCKDB_BUSY_SECONDS
        while not hasattr(self, "connection"):
            try:
                self.connection = duckdb.connect(path)
            except duckdb.IOException as error:  # Only one process at a time may have the file.
                if "Could not set lock" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        for name, value in settings.items():
            self.connection.execute(f"SET {name} = ?", [value])

    def run(self, text: str, values: list[Any], verb: str) -> Columns | None:
        if (named := re.fullmatch(r"(?is)INSTALL\s+['\"]?(\w+)['\"]?", text)) and self.has(named[1]):
            return None
        is_query = verb in _QUERY_VERBS
        if is_query and self.connection.extract_statements(text)[-1].type.name == "SELECT":
            return self._stream(text, values)
        relation = self.connection.sql(text, params=values or None)
        # A statement that has no rows of its own is answered with one such column.
        if relation is None or (relation.columns in (["Count"], ["Success"]) and not is_query):
            return None
        casts, shapes = _exact_columns(relation.types)
        self.rows = relation.project(casts).iter_rows()
        return relation.columns, shapes

    def _stream(self, query: str, values: list[Any]) -> Columns:
        """Streams a query's rows, all of which a DuckDB relation would hold in memory."""
        described = self.connection.execute(f"DESCRIBE {query}", values).fetchall()
        casts, shapes = _exact_columns([self.connection.sqltype(column[1]) for column in described])
        self.connection.execute(f"SELECT {casts} FROM ({query}\n)", values)
        self.rows = chain.from_iterable(iter(partial(self.connection.fetchmany, _BATCH_ROWS), []))
        return [column[0] for column in described], shapes

    def write(self, statements: Bound) -> int:
        answers = (self.connection.execute(*each) for each in statements)
        return sum(row[0] for each in answers if each.description[0][0] == "Count" for row in each.fetchall())

    def has(self, extension: str) -> bool:
        """Whether an extension is installed. INSTALL would download even one that is built in."""
        asked = "FROM duckdb_extensions() WHERE installed AND list_contains(aliases || [extension_name], ?)"
        return bool(self.connection.execute(asked, [extension.lower()]).fetchall())

    def in_transaction(self) -> bool:
        first, second = (self.connection.execute("SELECT txid_current()").fetchall() for _ in range(2))
        return bool(first == second)

    def writable_paths(self) -> list[str]:
        """For a database that is no file, such as one on PostgreSQL, the path is its address."""
        asked = "SELECT coalesce(path, ''), type FROM duckdb_databases() WHERE NOT readonly AND NOT internal"
        return [path for path, kind in self.connection.execute(asked).fetchall() if path or kind != "duckdb"]


def _exact_columns(types: list[Any]) -> tuple[str, list[Shape]]:
    """A select list through which no value of these types changes, and how the worker reads each."""
    plans = [_plan(each) for each in types]
    casts = (f"CAST(#{n} AS {kind})" if shape else f"#{n}" for n, (kind, shape) in enumerate(plans, 1))
    return ", ".join(casts), [shape for _, shape in plans]


def _plan(kind: Any) -> tuple[str, Shape]:
    """The type to which a column of DuckDB is cast, and how the worker reads that."""
    if re.fullmatch(_AS_TEXT, kind.id):
        return "VARCHAR", kind.id
    if kind.id in ("variant", "union") or str(kind) == "JSON":
        return "JSON", "union" if kind.id == "union" else "json"
    if kind.id in ("list", "array"):
        item, shape = _plan(kind.children[0][1])
        return f"{item}[]", shape and ["list", shape]
    if kind.id == "map":
        item, shape = _plan(kind.children[1][1])
        return f"MAP(VARCHAR, {item})", ["map", shape]
    if kind.id in ("struct", "tuple") and kind.children:
        names = ('"' + name.replace('"', '""') + '" ' if name else "" for name, _ in kind.children)
        items, shapes = zip(*(_plan(child) for _, child in kind.children), strict=True)
        fields = ", ".join(name + item for name, item in zip(names, items, strict=True))
        return f"{kind.id.upper()}({fields})", [kind.id, shapes] if any(shapes) else None
    return str(kind), None


def main() -> None:
    _, dialect, socket, *sys.path[:] = sys.argv
    import msgspec

    # Nobody reads the pipes, so what an extension prints would fill them.
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    database = _Duckdb() if dialect == "duckdb" else _Sqlite()
    with Connection(int(socket)) as worker:
        while True:  # The worker ends this process.
            request = worker.recv()
            try:
                answer = msgspec.msgpack.encode([getattr(database, request[0])(*request[1:]), None])
            except Exception as error:
                answer = msgspec.msgpack.encode([None, str(error) or type(error).__name__])
            worker.send_bytes(answer)


if __name__ == "__main__":
    main()
