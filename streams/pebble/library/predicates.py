"""The tests that follow `is`."""

from collections.abc import Mapping
from typing import Any

from streams.pebble.context import Context
from streams.pebble.library.registry import TESTS, anything, text, whole
from streams.pebble.printing import JSON_SPACE, parse_json
from streams.pebble.strings import trim
from streams.pebble.values import List

TESTS.add("null", anything, takes_null=True)(lambda _, value: value is None)
TESTS.add("defined", anything, takes_null=True)(lambda _, value: value is not None)
TESTS.add("iterable", anything, takes_null=True)(lambda _, value: isinstance(value, List))
TESTS.add("map", anything, takes_null=True)(lambda _, value: isinstance(value, Mapping))
TESTS.add("even", whole, takes_null=True)(lambda _, value: value % 2 == 0)
TESTS.add("odd", whole, takes_null=True)(lambda _, value: value % 2 == 1)


@TESTS.add("empty", anything, takes_null=True)
def is_empty(context: Context, value: Any) -> bool:
    if isinstance(value, str):
        return not trim(text(context, value))
    if isinstance(value, List | Mapping):
        return size_of(context, value) == 0
    return value is None


def size_of(context: Context, value: Any) -> int:
    size = len(value)
    if not isinstance(value, List | dict):
        context.spend(size)  # A lazy map counts its keys one by one.
    return size


@TESTS.add("json", text, takes_null=True)
def _is_json(context: Context, value: str) -> bool:
    try:
        parse_json(context, value)
    except ValueError:
        return not value.strip(JSON_SPACE)
    return True
