"""Turns a rendered property into its Python type, as Kestra does.

A template always renders to text, so text stands for every type: `"5"` is a number where one is
wanted, and JSON text is a list or a map.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, is_typeddict

import msgspec

from streams import exact_json
from streams.pebble import to_json, to_text
from streams.pebble.formats.yaml_scalars import BOOLEANS, meaning

MAX_LOOP_VALUES = 1_000_000
MAX_DURATION = timedelta(days=500_000)  # The present, plus or minus this, is still a valid date.
LABELS = dict[str, str] | list[dict[str, str]]

_DURATION_PART = re.compile(r"(?<=[A-Z])([-+]?)([0-9.]+)")
_ZONE_NAME = re.compile(r"\[[^][]+\]$")
_SINCE_1970 = re.compile(r"[0-9]{10}(?:\.[0-9]*)?")  # Ten digits keep 20300131 from being a day in 1970.
_TRUTHS = BOOLEANS | {"1": True, "0": False}
_NUMBER = re.compile(r"[-+]?(?:\d{1,400}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?", re.ASCII)


class PropertyError(ValueError):
    """A property's value does not fit its type."""


def convert(value: Any, annotation: Any) -> Any:
    """The rendered `value` as an instance of `annotation`."""
    if annotation is Any or (type(value) is annotation and annotation in (str, int, bool)):
        return value
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Any, object):
        return value
    if origin in (Union, UnionType):
        return _to_union(value, arguments)
    if origin is Annotated:
        return _checked(convert(value, arguments[0]), annotation)
    if origin is Literal:
        return _to_choice(value, {to_text(choice): choice for choice in arguments})
    if origin in _SCALARS:
        return _SCALARS[origin](value)
    if origin in (list, tuple, set, frozenset, Sequence):
        items = _to_list(value, arguments[0] if arguments else Any)
        return items if origin is Sequence else origin(items)
    if origin in (dict, Mapping) or is_typeddict(origin):
        return _to_map(value, *(arguments or (Any, Any)))
    if isinstance(origin, type) and issubclass(origin, Enum):
        return _to_choice(value, origin.__members__)
    if isinstance(origin, type) and issubclass(origin, msgspec.Struct):
        return _to_struct(value, origin)
    return _checked(value, annotation)


def parse_duration(text: Any, *, signed: bool = False) -> timedelta:
    """An ISO 8601 duration in days at most, since months have no fixed length; a number is seconds."""
    if isinstance(text, timedelta):
        return text
    written = to_text(text).strip()
    try:
        if _NUMBER.fullmatch(written):
            duration = timedelta(seconds=float(written))
        else:
            duration = _parts_of(written, negative=False) - _parts_of(written, negative=True)
    except msgspec.ValidationError:
        raise expected("a duration such as PT30S, PT1H30M or P7D (no weeks, months or years)", text) from None
    except OverflowError:
        duration = timedelta.max
    if abs(duration) > MAX_DURATION:
        raise expected(f"a duration within the limit of {MAX_DURATION.days:,} days", text)
    if duration < timedelta(0) and not signed:
        raise expected("a duration that is not negative", text)
    return duration


def _parts_of(duration: str, *, negative: bool) -> timedelta:
    """Java gives each part a sign of its own, as in PT1H-30M, where ISO 8601 has one for the whole."""
    parts = _DURATION_PART.sub(
        lambda part: part[2] if (part[1] == "-") == negative else "0",
        duration.upper().replace(",", ".").replace(".S", "S"),
    )
    return msgspec.convert(parts, timedelta)


def parse_instant(text: Any) -> datetime:
    """An ISO 8601 date and time with its offset, which is kept; or seconds since 1970."""
    if isinstance(text, datetime):
        return text
    written = to_text(text).strip()
    try:
        if _SINCE_1970.fullmatch(written):
            return datetime.fromtimestamp(0, UTC) + timedelta(seconds=float(written))
        if (instant := datetime.fromisoformat(_ZONE_NAME.sub("", written).upper())).tzinfo:
            instant.astimezone(UTC)  # This overflows at either end of the calendar.
            return instant
    except (ValueError, OverflowError):
        pass
    raise expected("a date and time with an offset, such as 2030-01-31T09:00:00Z", text)


def loop_values(rendered: Any) -> list[str]:
    """A loop's distinct values, as text, from a list or a JSON array."""
    return list(dict.fromkeys(as_texts(_from_json(rendered, list, "a list or a JSON array"))))


def list_or_map(rendered: Any) -> Any:
    return _from_json(rendered, (list, dict), "a list, a map, the JSON of either, or a file's URI")


def as_texts(values: list[Any]) -> list[str]:
    if len(values) > MAX_LOOP_VALUES:
        raise PropertyError(f"the loop has {len(values):,} values, over the limit of {MAX_LOOP_VALUES:,}")
    if nulls := values.count(None):
        raise PropertyError(f"found {nulls} null values in the loop's values; remove them")
    return [value if isinstance(value, str) else to_json(value) for value in values]


def as_labels(rendered: Any) -> dict[str, str]:
    """Labels from a map, a list of `{key, value}`, or JSON text of either. A null value is empty."""
    if rendered is None:
        return {}
    wanted = "labels as a map or a list of {key, value}"
    labels = _from_json(rendered, (dict, list), wanted)
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(labels, dict):
        pairs = labels.items()
    elif all(isinstance(label, dict) and label.get("key") is not None for label in labels):
        pairs = ((label["key"], label.get("value")) for label in labels)
    else:
        raise expected(wanted, rendered)
    return {to_text(key): "" if value is None else to_text(value) for key, value in pairs}


def expected(wanted: str, value: Any) -> PropertyError:
    shown = to_json(value)
    return PropertyError(f"expected {wanted}, got {shown if len(shown) <= 80 else shown[:77] + '...'}")


def _checked(value: Any, annotation: Any) -> Any:
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        raise PropertyError(str(error)) from None


def _from_json(value: Any, shape: type | tuple[type, ...], wanted: str) -> Any:
    try:
        parsed = exact_json.decode(value.removeprefix("\ufeff")) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise expected(wanted, value) from None
    if not isinstance(parsed, shape):
        raise expected(wanted, value)
    return parsed


def _inside(place: str | int, value: Any, annotation: Any) -> Any:
    try:
        return convert(value, annotation)
    except PropertyError as error:
        where = f"[{place}]" if isinstance(place, int) else place
        raise PropertyError(f"{where}: {error}") from None


def _to_text(value: Any) -> str:
    if value is None:
        raise expected("text", value)
    return to_json(value) if isinstance(value, list | dict) else to_text(value)


def _to_decimal(value: Any, wanted: str = "a number") -> Decimal:
    written = str(meaning(value.strip()) if isinstance(value, str) else value)
    if not _NUMBER.fullmatch(written):
        raise expected(wanted, value)
    return Decimal(written)


def _to_int(value: Any) -> int:
    if type(value) is str and len(value) < 19 and value.isascii() and value.isdigit():
        return int(value)
    number = _to_decimal(value, "a whole number")
    if number != int(number):
        raise expected("a whole number", value)
    return int(number)


def _to_float(value: Any) -> float:
    number = float(_to_decimal(value))
    if math.isinf(number):
        raise expected("a number of at most 64 bits", value)
    return number


def _to_bool(value: Any) -> bool:
    if isinstance(value, int):
        return bool(value)
    if (truth := _TRUTHS.get(value.strip().lower() if isinstance(value, str) else "")) is None:
        raise expected("true or false", value)
    return truth


def _to_date(value: Any) -> date:
    with suppress(ValueError):
        return date.fromisoformat(str(value).strip())
    raise expected("a date such as 2030-01-31", value)


def _to_time(value: Any) -> time:
    with suppress(ValueError):
        if (written := str(value).strip())[2:3] == ":":  # Otherwise 12.5 would be half a second past noon.
            return time.fromisoformat(written)
    raise expected("a time such as 09:30:00", value)


_SCALARS: Mapping[Any, Callable[[Any], Any]] = {
    str: _to_text,
    int: _to_int,
    float: _to_float,
    Decimal: _to_decimal,
    bool: _to_bool,
    timedelta: parse_duration,
    datetime: parse_instant,
    date: _to_date,
    time: _to_time,
}


def _to_choice(value: Any, choices: Mapping[str, Any]) -> Any:
    written = value.name if isinstance(value, Enum) else to_text(value).strip()
    if written not in choices:
        raise expected(f"one of {', '.join(choices)}", value)
    return choices[written]


def _to_list(value: Any, item: Any) -> list[Any]:
    items = _from_json(value, (list, tuple), "a list")
    return [_inside(index, each, item) for index, each in enumerate(items)]


def _to_map(value: Any, key_type: Any, value_type: Any) -> dict[Any, Any]:
    entries = _from_json(value, dict, "a map")
    return {convert(key, key_type): _inside(str(key), each, value_type) for key, each in entries.items()}


@cache
def struct_fields(struct: type[msgspec.Struct]) -> Mapping[str, msgspec.structs.FieldInfo]:
    """A Struct's fields, by the names that a flow writes."""
    return {field.encode_name: field for field in msgspec.structs.fields(struct)}


def _to_struct(value: Any, struct: type[msgspec.Struct]) -> Any:
    if isinstance(value, struct):
        return value
    fields = struct_fields(struct)
    converted = {
        name: _inside(name, each, fields[name].type) if name in fields else each
        for name, each in _from_json(value, dict, "a map").items()
        if each is not None
    }
    return _checked(converted, struct)


def _to_union(value: Any, members: tuple[Any, ...]) -> Any:
    """Text stays text if it may, unless it is the JSON of a list or a map that the union takes."""
    if NoneType in members and (value is None or (value == "" and str not in members)):
        return None
    is_json = isinstance(value, str) and value.lstrip().startswith(("[", "{"))

    def rank(member: Any) -> int:
        if member is type(value):
            return 2 if is_json else 0
        return 3 if member is str else 1

    reasons = []
    for member in sorted((member for member in members if member is not NoneType), key=rank):
        try:
            return convert(value, member)
        except PropertyError as error:
            reasons.append(str(error))
    raise PropertyError("; or ".join(dict.fromkeys(reasons)))
