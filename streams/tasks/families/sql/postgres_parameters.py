"""Gives the parameters of a statement their types in PostgreSQL.

A value has the type that its literal would have. Where the statement does not take that, the server is asked
which type the place needs, and where it cannot tell, as in `:p IS NULL`, the type is text.
"""

import re
from collections.abc import Container
from decimal import Decimal
from math import isfinite
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import Dumper, PyFormat
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from streams.tasks import TaskError
from streams.tasks.families.sql.text import Statement
from streams.tasks.families.sql.values import items_of
from streams.tasks.files.rows import text_of

_TYPES = psycopg.postgres.types
_AS_NEEDED = 0
_WHOLE = {_TYPES[name].oid for name in ("int2", "int4", "int8")}
_UNDETERMINED = b"42P18"
# No such function or operator, several of them, a mismatch, no such cast, and ANY without an array.
_WRONG_TYPE = (b"42883", b"42725", b"42804", b"42846", b"42809")


class Typed(NamedTuple):
    oid: int
    text: bytes | None


class TypedDumper(Dumper):
    def dump(self, obj: Typed) -> bytes | None:
        return obj.text

    def get_key(self, obj: Typed, format: PyFormat) -> Any:
        return self.cls, obj.oid

    def upgrade(self, obj: Typed, format: PyFormat) -> Dumper:
        dumper = TypedDumper(self.cls)
        dumper.oid = obj.oid
        return dumper


def parameter_types(connection: psycopg.Connection[Any], statement: Statement) -> list[int]:
    if (described := describe(connection, statement)) is None:  # Running the statement will raise the error.
        return [_types_to_try(value)[0] for value in statement.values]
    return [described.param_type(at) for at in range(len(statement.values))]


def typed_values(values: list[Any], oids: list[int], arrays: Container[int]) -> list[Typed]:
    pairs = zip(values, oids, strict=True)
    texts = [_text(_whole(value) if oid in _WHOLE else value, oid in arrays) for value, oid in pairs]
    if any("\0" in text for text in texts if text):
        raise TaskError("a parameter holds the character NUL, which PostgreSQL's text cannot")
    return [
        Typed(oid, None if text is None else text.encode()) for oid, text in zip(oids, texts, strict=True)
    ]


def describe(connection: psycopg.Connection[Any], statement: Statement) -> PGresult | None:
    """The parameters and columns of a statement, which is not run. None if it is wrong."""
    choices = [_types_to_try(value) for value in statement.values]
    while True:
        with connection.transaction(force_rollback=True):  # An error must spoil no open transaction.
            answer = connection.pgconn.prepare(b"", statement.text.encode(), [each[0] for each in choices])
            if answer.status == ExecStatus.COMMAND_OK:
                return connection.pgconn.describe_prepared(b"")
        suspects = (choices[at] for at in _suspects(statement.text, answer) if 0 <= at < len(choices))
        if not (remaining := next((each for each in suspects if len(each) > 1), None)):
            return None
        del remaining[0]


def _suspects(text: str, error: PGresult) -> list[int]:
    """The parameters whose types may have caused the error, the nearest to it first."""
    state = error.error_field(DiagnosticField.SQLSTATE)
    message = error.error_field(DiagnosticField.MESSAGE_PRIMARY) or b""
    if state == _UNDETERMINED and (named := re.search(rb"\$(\d+)", message)):
        return [int(named[1]) - 1]
    if state not in _WRONG_TYPE:
        return []
    place = int(error.error_field(DiagnosticField.STATEMENT_POSITION) or 0)
    marks = sorted(re.finditer(r"\$(\d+)", text), key=lambda mark: abs(mark.start() - place))
    return [int(mark[1]) - 1 for mark in marks]


def _types_to_try(value: Any) -> list[int]:
    items = items_of(value) if isinstance(value, list) else None
    if items is not None:
        literal = [_TYPES[_type_of(items)].array_oid]
    elif isinstance(value, list | dict):
        literal = [_TYPES["json"].oid]
    else:
        literal = [] if value is None or isinstance(value, str) else [_TYPES[_type_of([value])].oid]
    return [*literal, _AS_NEEDED, _TYPES["text"].oid]


def _type_of(items: list[Any]) -> str:
    if not items or isinstance(items[0], str):
        return "text"
    if isinstance(items[0], bool):
        return "bool"
    # It is never float8, which a numeric column would round to 15 digits.
    if any(isinstance(each, float | Decimal) or abs(each) >= 2**63 for each in items):
        return "numeric"
    return "int4" if all(abs(each) < 2**31 for each in items) else "int8"


def _whole(value: Any) -> Any:
    """PostgreSQL's integers refuse the text `1.0`."""
    is_whole = isinstance(value, float | Decimal) and isfinite(value) and value == int(value)
    return int(value) if is_whole else value


def _text(value: Any, as_array: bool) -> str | None:
    if as_array and isinstance(value, list):
        return "{" + ",".join(map(_item_text, value)) + "}"
    if isinstance(value, bytes):
        return "\\x" + value.hex()
    return None if value is None else text_of(value)


def _item_text(item: Any) -> str:
    if (text := _text(item, as_array=True)) is None:
        return "NULL"
    return text if isinstance(item, list) else '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'
