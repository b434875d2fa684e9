"""Finds an Avro schema that holds every value of some rows unchanged."""

from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from itertools import count
from math import isfinite
from typing import Any

from streams.tasks import TaskError
from streams.tasks.families.serdes.avro_values import Schema

MAX_FIELDS = 10_000

_DECIMAL_DIGITS = 38  # the most that Spark, BigQuery and DuckDB read
_KINDS = {str: "string", bool: "boolean", bytes: "bytes", date: "date", list: "array", dict: "record"}
_LOGICAL = {"date": "int", "timestamp-micros": "long", "local-timestamp-micros": "long"}


def infer_schema(rows: Iterable[Any]) -> Schema:
    root = _Column("")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise TaskError(f"row {number} is not a map, so its fields have no names; give a `schema`")
        root.add(row)
    return root.record("root", count(1))


class _Column:
    """What has been seen at one place of the rows."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._kind: str | None = None
        self._parts: dict[str, _Column] = {}  # a record's fields, or an array's items under `[]`
        self._number_types: set[type] = set()
        self._whole_digits = self._scale = self._largest_whole = 0
        self._is_finite = True

    def add(self, value: Any) -> None:
        if value is None:
            return
        if isinstance(value, datetime):
            kind = "timestamp-micros" if value.tzinfo else "local-timestamp-micros"
        else:
            kind = _KINDS.get(type(value), "number")
        if self._kind not in (None, kind):
            raise TaskError(f"the field {self._path!r} is both {self._kind} and {kind}; give a `schema`")
        self._kind = kind
        if kind == "number":
            self._add_number(value)
        elif kind in ("record", "array"):
            for name, each in value.items() if kind == "record" else (("[]", each) for each in value):
                self._part(name).add(each)

    def record(self, name: str, numbers: "count[int]") -> Schema:
        fields = [
            {"name": key, "type": part._schema(numbers), "default": None} for key, part in self._parts.items()
        ]
        return {"type": "record", "name": name, "fields": fields}

    def _part(self, name: str) -> "_Column":
        if name not in self._parts:
            if len(self._parts) >= MAX_FIELDS:
                raise TaskError(
                    f"the rows have over {MAX_FIELDS:,} different fields; give a `schema` with a map"
                )
            self._parts[name] = _Column(f"{self._path}.{name}".removeprefix("."))
        return self._parts[name]

    def _add_number(self, value: float | Decimal) -> None:
        self._number_types.add(type(value))
        if isinstance(value, int):
            self._largest_whole = max(self._largest_whole, value, -1 - value)
        if isinstance(value, float) and not isfinite(value):
            self._is_finite = False
            return
        number = Decimal(str(value))
        self._whole_digits = max(self._whole_digits, number.adjusted() + 1)
        self._scale = max(self._scale, -int(number.as_tuple().exponent))

    def _schema(self, numbers: "count[int]") -> Schema:
        match self._kind:
            case "record":
                kind = self.record(f"record{next(numbers)}", numbers)
            case "array":
                kind = {"type": "array", "items": self._part("[]")._schema(numbers)}
            case "number":
                kind = self._number_schema()
            case name:
                kind = {"type": _LOGICAL[name], "logicalType": name} if name in _LOGICAL else name or "string"
        return ["null", kind]

    def _number_schema(self) -> Schema:
        if self._number_types == {int} and self._largest_whole < 2**63:
            return "long"
        if Decimal not in self._number_types and self._largest_whole < 2**53:
            return "double"
        if self._is_finite and self._whole_digits + self._scale <= _DECIMAL_DIGITS:
            return {
                "type": "bytes",
                "logicalType": "decimal",
                "precision": _DECIMAL_DIGITS,
                "scale": self._scale,
            }
        return "string"
