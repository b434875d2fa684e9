"""Fits a flow's value to an Avro schema, for fastavro to write.

A template renders to text, so text stands for every type. A value that would not come back as it was given
is refused: a field that the schema lacks, a fraction for a whole number, or a decimal with too many places.
"""

import base64
import struct
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal, localcontext
from typing import Any
from uuid import UUID

from streams.flow.properties import convert, parse_instant
from streams.tasks.errors import without_value

Named = Mapping[str, Any]  # the records, enums and fixed types of a parsed schema, by full name

_BITS = {"int": 32, "long": 64}
# A union tries first the branches that hold a value as it is, and only then those that must convert it.
_HOLDS: Mapping[str, type | tuple[type, ...]] = {
    "null": type(None),
    "boolean": bool,
    **dict.fromkeys(("int", "long"), int),
    **dict.fromkeys(("float", "double"), (float, Decimal)),
    **dict.fromkeys(("string", "enum", "uuid"), str),
    **dict.fromkeys(("bytes", "fixed"), bytes),
    **dict.fromkeys(("record", "map"), dict),
    "array": list,
    "decimal": (Decimal, float),
}


class Misfit(ValueError):
    def __init__(self, path: str, reason: object) -> None:
        super().__init__(f"`{path}` does not fit its Avro schema: {reason}")


def fitted(value: Any, schema: Any, named: Named, path: str) -> Any:
    """Raises a Misfit, which names the place by a `path` such as `value.items[2]` and shows no value."""
    if isinstance(schema, list):
        return _branch(value, [_described(each, named) for each in schema], named, path)
    schema = _described(schema, named)
    try:
        if schema["type"] == "record":
            return _record(convert(value, dict), schema, named, path)
        if schema["type"] == "map":
            entries = convert(value, dict[str, Any]).items()
            return {key: fitted(each, schema["values"], named, f"{path}.{key}") for key, each in entries}
        if schema["type"] == "array":
            items = enumerate(convert(value, list))
            return [fitted(each, schema["items"], named, f"{path}[{place}]") for place, each in items]
        return _scalar(value, schema)
    except Misfit:
        raise
    except ValueError as error:
        raise Misfit(path, without_value(error)) from None
    except ArithmeticError:
        raise Misfit(path, "it is out of range") from None


def _described(schema: Any, named: Named) -> Any:
    return named.get(schema, {"type": schema}) if isinstance(schema, str) else schema


def _branch(value: Any, branches: list[Any], named: Named, path: str) -> tuple[str, Any]:
    """The name of the union's branch that takes the value, and the value as that branch has it."""

    def rank(branch: Any) -> tuple[bool, bool]:
        holds = _HOLDS.get(branch.get("logicalType") or branch["type"], ())
        return not isinstance(value, holds), branch["type"] in ("null", "float")

    misfits = []
    for branch in sorted(branches, key=rank):
        try:
            return branch.get("name", branch["type"]), fitted(value, branch, named, path)
        except Misfit as misfit:
            misfits.append(misfit)
    raise misfits[0] if misfits else Misfit(path, "its union is empty")


def _record(given: dict[str, Any], schema: Any, named: Named, path: str) -> dict[str, Any]:
    fields = {field["name"]: field for field in schema["fields"]}
    if unknown := [name for name in given if name not in fields]:
        raise ValueError(f"{schema['name']} has no field `{unknown[0]}`")
    record = {}
    for name, field in fields.items():
        value = given[name] if name in given else _default(field, named)
        record[name] = fitted(value, field["type"], named, f"{path}.{name}")
    return record


def _default(field: Any, named: Named) -> Any:
    """A schema writes the default of bytes as text, with a character for each byte."""
    first = _described(field["type"][0] if isinstance(field["type"], list) else field["type"], named)
    default = field.get("default")
    is_bytes = isinstance(default, str) and first["type"] in ("bytes", "fixed")
    return default.encode("latin-1") if is_bytes else default


def _scalar(value: Any, schema: Any) -> Any:
    kind, logical = schema["type"], schema.get("logicalType")
    if kind == "null" and value in (None, ""):  # A template renders null as empty text.
        return None
    if value is None or kind == "null":
        raise ValueError("it is missing or null" if value is None else "expected null")
    if logical == "decimal" and kind in ("bytes", "fixed") and not isinstance(value, bytes):
        return _decimal(convert(value, Decimal), schema["precision"], schema.get("scale", 0))
    if kind in _BITS:
        if logical in _TIMES and not str(value).removeprefix("-").isdigit():
            return _TIMES[logical](value)
        if not -(limit := 2 ** (_BITS[kind] - 1)) <= (number := convert(value, int)) < limit:
            raise OverflowError
        return number
    if kind in ("float", "double"):
        number = value if isinstance(value, float) else convert(value, float)
        struct.pack(">f" if kind == "float" else ">d", number)  # This raises if it is too large.
        return number
    if kind == "boolean":
        return convert(value if isinstance(value, bool) else str(value), bool)
    return _bytes(value, schema.get("size")) if kind in ("bytes", "fixed") else _text(value, schema)


def _text(value: Any, schema: Any) -> str:
    if not isinstance(value, str):  # YAML has read `NO` or `010` as something else, and the text is lost.
        raise ValueError("expected text; put it in quotes")
    if schema["type"] == "enum" and value not in schema["symbols"]:
        raise ValueError(f"expected one of {', '.join(schema['symbols'])}")
    if schema.get("logicalType") == "uuid":
        UUID(value)
    return value


def _bytes(value: Any, size: int | None) -> bytes:
    """Text is Base64, since that is how a template sees the bytes of a record that was read."""
    try:
        data = value if isinstance(value, bytes) else base64.b64decode(value, validate=True)
    except (ValueError, TypeError):
        raise ValueError("expected bytes, or their Base64") from None
    if size not in (None, len(data)):
        raise ValueError(f"expected {size} bytes")
    return data


def _decimal(number: Decimal, precision: int, scale: int) -> Decimal:
    with localcontext(prec=precision):
        scaled = number.quantize(Decimal(1).scaleb(-scale))
    if scaled != number:
        raise ValueError(f"expected at most {scale} decimal places")
    return scaled


def _local(value: Any) -> datetime:
    try:
        if not (moment := datetime.fromisoformat(str(value))).tzinfo:
            return moment
    except ValueError:
        pass
    raise ValueError("expected a date and time without an offset")


def _time(value: Any) -> time:
    if (moment := convert(value, time)).tzinfo:
        raise ValueError("expected a time without an offset")
    return time(moment.hour, moment.minute, moment.second, moment.microsecond)


_TIMES: Mapping[str, Callable[[Any], Any]] = {
    "date": lambda value: convert(value, date),
    **dict.fromkeys(("time-millis", "time-micros"), _time),
    **dict.fromkeys(("timestamp-millis", "timestamp-micros"), lambda value: parse_instant(str(value))),
    **dict.fromkeys(("local-timestamp-millis", "local-timestamp-micros"), _local),
}
