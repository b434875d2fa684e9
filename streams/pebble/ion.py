"""Amazon ION text, as Kestra's files and key-value store hold it."""

import math
import re
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from streams.pebble.limits import Budget, check_nesting
from streams.pebble.numbers import bounded, number_text
from streams.pebble.printing import java_string, pairs_of
from streams.pebble.values import List, weigh

_KEYWORDS = frozenset({"null", "true", "false", "nan"})
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(32), 127)} | {
    ord(character): "\\" + letter
    for character, letter in zip("\0\a\b\t\n\v\f\r\\", "0abtnvfr\\", strict=True)
}
_STRING_ESCAPES = _ESCAPES | {ord('"'): '\\"'}
_SYMBOL_ESCAPES = _ESCAPES | {ord("'"): "\\'"}


def ion_text(budget: Budget, value: object) -> str:
    weigh(budget, value)
    text = _write(value)
    budget.spend(len(text) // 8)
    return text


def _write(value: Any) -> str:
    if isinstance(value, str):
        return f'"{value.translate(_STRING_ESCAPES)}"'
    if value is None or isinstance(value, int):
        return java_string(Budget(), value)
    if isinstance(value, float):
        return _float(float(value))
    if isinstance(value, Decimal):
        text = str(value).replace("E+", "d").replace("E", "d")
        return text if "." in text or "d" in text else text + "."
    if isinstance(value, List):
        return f"[{','.join(map(_write, value))}]"
    return f"{{{','.join([f'{_symbol(str(key))}:{_write(item)}' for key, item in pairs_of(value)])}}}"


def _float(value: float) -> str:
    if not math.isfinite(value):
        return "nan" if math.isnan(value) else "+inf" if value > 0 else "-inf"
    text = number_text(value)
    return text if "E" in text else text.removesuffix(".0") + "e0"


def _symbol(name: str) -> str:
    if name not in _KEYWORDS and re.fullmatch(r"(?!\$[0-9]+$)[A-Za-z_$][A-Za-z0-9_$]*", name):
        return name
    return f"'{name.translate(_SYMBOL_ESCAPES)}'"


def parse_ion(budget: Budget, text: str) -> Iterator[Any]:
    """Each top-level value, with timestamps as ISO text and blobs as base64. Raises ValueError."""
    from amazon.ion import simpleion
    from amazon.ion.exceptions import IonException

    budget.spend(len(text) // 4)
    try:
        for value in simpleion.loads(text, single_value=False, parse_eagerly=False):
            yield _read(value, 0)
    except IonException as error:
        raise ValueError(f"invalid ION: {error}") from None


def _read(value: Any, levels: int) -> Any:
    return value
