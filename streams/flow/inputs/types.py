"""Parses a value of each input type from text or JSON, and writes it in Kestra's JSON form."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from typing import Any

from streams import exact_json, pebble
from streams.flow.limits import Budget
from streams.flow.loading.document import read_documents
from streams.flow.problems import FlowError
from streams.flow.properties import PropertyError, convert, expected, parse_duration, parse_instant
from streams.pebble.formats.ion import parse_ion

_URI = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*:(?:[^\s\"<>\\^`{|}%]|%[0-9a-fA-F]{2})+")
_EMAIL = re.compile(r"|[\w!#$%&'\u2019*+/=?`{|}~^.-]+@[a-zA-Z0-9.-]+", re.ASCII)
_INT_RANGE = range(-(2**31), 2**31)


def parse(type_name: str, value: Any, item_type: str | None = None) -> Any:
    """The value as the Python type in which it is compared with its bounds. Raises `PropertyError`."""
    if type_name not in ("ARRAY", "MULTISELECT"):
        return _PARSERS[type_name](value)
    items = convert(value, list[Any])
    return [_PARSERS[item_type](item) for item in items] if item_type else items


def as_json(value: Any) -> Any:
    match value:
        case datetime():
            return value.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
        case date():
            return value.isoformat()
        case time():
            return value.isoformat().rstrip("0") if value.microsecond else value.isoformat()
        case timedelta():
            return exact_json.fraction(repr(value.total_seconds()))
        case Decimal():
            return exact_json.fraction(f"{value:f}" if value.as_tuple().exponent else f"{value}.0")
        case list():
            return [item if isinstance(item, list) else as_json(item) for item in value]
    return value


def _int(value: Any) -> int:
    number: int = convert(value, int)
    if number not in _INT_RANGE:
        raise expected("a whole number of at most 32 bits", value)
    return number


def _float(value: Any) -> Decimal:
    """Keeps all the digits that were given, where Kestra keeps seven."""
    convert(value, float)
    number: Decimal = convert(value, Decimal)
    return number


def _instant(value: Any) -> datetime:
    """Refuses digits alone, which could be a date, seconds or milliseconds."""
    if str(value).strip().replace(".", "").isdigit():
        raise expected("a date and time with an offset, such as 2030-01-31T09:00:00Z", value)
    return parse_instant(value)


def _time(value: Any) -> time:
    parsed: time = convert(value, time)
    if parsed.tzinfo:
        raise expected("a time without an offset", value)
    return parsed


def _json(value: Any) -> Any:
    try:
        return exact_json.decode(value.removeprefix("\ufeff")) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise PropertyError(f"not valid JSON: {error}") from None


def _ion(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        values = list(islice(parse_ion(pebble.Budget(), value.removeprefix("\ufeff")), 2))
    except (ValueError, pebble.TemplateError) as error:
        raise PropertyError(str(error)) from None
    if len(values) > 1:
        raise PropertyError("a second Ion value begins; give only one")
    return pebble.plain(values[0]) if values else None


def _yaml(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        documents = list(read_documents(value, Budget()))
    except FlowError as error:
        raise PropertyError(f"line {error.problems[0].line}: {error.problems[0].message}") from None
    if len(documents) > 1:
        raise PropertyError(f"line {documents[1].place.line}: a second document begins; give only one")
    if repeated := documents and documents[0].repeated_keys:
        key, place = repeated[0]
        raise PropertyError(f"line {place.line}: the key `{key}` is repeated")
    return documents[0].value if documents else None


def _matching(pattern: re.Pattern[str], wanted: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        if not (isinstance(value, str) and pattern.fullmatch(value)):
            raise expected(wanted, value)
        return value

    return check


_PARSERS: Mapping[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("STRING", "SELECT", "SECRET"), lambda value: convert(value, str)),
    **dict.fromkeys(("BOOL", "BOOLEAN"), lambda value: convert(value, bool)),
    "INT": _int,
    "FLOAT": _float,
    "DATETIME": _instant,
    "DATE": lambda value: convert(value, date),
    "TIME": _time,
    "DURATION": lambda value: parse_duration(value, signed=True),
    "JSON": _json,
    "ION": _ion,
    "YAML": _yaml,
    "URI": _matching(_URI, "a URI with a scheme, such as https://example.com/a"),
    "EMAIL": _matching(_EMAIL, "an email address"),
    "FILE": _matching(re.compile(r"(?:kestra|nsfile|file):/.+"), "a kestra://, nsfile:// or file:// URI"),
}
