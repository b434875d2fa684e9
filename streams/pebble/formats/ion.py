"""Amazon ION text, as Kestra's files and key-value store hold it."""

import binascii
import math
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from streams.pebble.java.numbers import bounded, number_text
from streams.pebble.java.strings import utf8
from streams.pebble.limits import Budget, check_digits, check_nesting, check_text
from streams.pebble.printing import pairs_of
from streams.pebble.values import List, weigh

_KEYWORDS = frozenset({"null", "true", "false", "nan"})
# The backslash is first, so that the others' backslashes are left alone.
_ESCAPES = {
    character: "\\" + letter for character, letter in zip("\\\0\a\b\t\n\v\f\r", "\\0abtnvfr", strict=True)
}
_ESCAPES |= {chr(code): f"\\x{code:02x}" for code in (*range(32), 127) if chr(code) not in _ESCAPES}

_LONG_NUMBER = r"(?<![0-9a-fA-F_])[0-9a-fA-F_]{100,}"
# This matches strings, symbols, comments and blobs, each of which may be unclosed.
_NOT_NUMBERS = (
    r""""(?:[^"\\]|\\.)*+"?|'''(?:[^'\\]|\\.|'(?!''))*+'{0,3}|'(?:[^'\\]|\\.)*+'?"""
    r"|//[^\r\n]*|/\*.*?(?:\*/|\Z)|\{\{[\w+/=\s]*"
)
BINARY_ION = b"\xe0\x01\x00\xea"  # Binary Ion starts with these bytes.
_IN_BASE64 = "4AEA6"  # Its Base64 starts with this, as no Ion text can.
_LEAST_BUFFER_BYTES = 4096
_OPEN_STEPS = 50
_VALUE_STEPS = 4


def ion_text(budget: Budget, value: object) -> str:
    weigh(budget, value)
    text = _write(value)
    budget.spend(len(text) // 8)
    return text


def _write(value: Any) -> str:
    if isinstance(value, str):
        return _quoted(value, '"')
    if value is None or isinstance(value, int):
        return "null" if value is None else str(value).lower()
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
    return text.lower() if "E" in text else text.removesuffix(".0") + "e0"


def _symbol(name: str) -> str:
    if name not in _KEYWORDS and re.fullmatch(r"(?!\$[0-9]+$)[A-Za-z_$][A-Za-z0-9_$]*", name):
        return name
    return _quoted(name, "'")


def _quoted(text: str, quote: str) -> str:
    if "\\" in text or not text.isprintable():
        for character, escape in _ESCAPES.items():
            check_text(len(text))
            text = text.replace(character, escape)
    return quote + text.replace(quote, "\\" + quote) + quote


def parse_ion(budget: Budget, text: str) -> Iterator[Any]:
    """Each top-level value, with timestamps as ISO text and blobs as base64. Raises ValueError.

    The text may also be the Base64 of binary Ion, as `read` gives it.
    """
    from amazon.ion.exceptions import IonException
    from amazon.ion.simpleion import IonPyValueModel, loads

    budget.spend(_OPEN_STEPS + len(text) // 4)
    budget.spend_on_document(text)
    if text.startswith(_IN_BASE64):
        data = binascii.a2b_base64(text)
    else:
        _pay_for_long_numbers(budget, text)
        data = utf8(text)
    try:
        for value in loads(
            data,
            single_value=False,
            parse_eagerly=False,
            text_buffer_size_limit=len(data) + _LEAST_BUFFER_BYTES,
            value_model=IonPyValueModel.MAY_BE_BARE
            | IonPyValueModel.SYMBOL_AS_TEXT
            | IonPyValueModel.STRUCT_AS_STD_DICT,
        ):
            yield _read(budget, value, 0)
    except (IonException, ArithmeticError) as error:
        raise ValueError(f"invalid ION: {str(error).strip()}") from None


def _pay_for_long_numbers(budget: Budget, text: str) -> None:
    """Charges for long numbers, over whose digits the ION reader takes quadratic time."""
    if re.search(_LONG_NUMBER, text):
        for token in re.finditer(f"{_NOT_NUMBERS}|({_LONG_NUMBER})", text, re.DOTALL):
            digits = len(token[1] or "")
            check_digits(digits)
            budget.spend(1 + digits**2 // 200)


def _read(budget: Budget, value: Any, levels: int) -> Any:
    if type(value) is int:
        check_digits(value.bit_length() * 3 // 10)  # Binary Ion has not been searched for long numbers.
    if value is None or type(value) in (str, int, float, bool):
        return value
    check_nesting(levels)
    budget.spend(_VALUE_STEPS)
    if isinstance(value, list):
        return [_read(budget, item, levels + 1) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _read(budget, item, levels + 1) for key, item in value.items()}
    if isinstance(value, datetime):
        return _timestamp(value)
    if isinstance(value, bytes):
        return binascii.b2a_base64(value, newline=False).decode()
    if isinstance(value, Decimal):
        return bounded(Decimal(value))
    # What is left has an annotation, which is dropped, or is a typed null.
    if isinstance(value, int) and value.ion_type.name == "BOOL":  # type: ignore[attr-defined]
        return bool(value)
    return next((kind(value) for kind in (str, int, float) if isinstance(value, kind)), None)


def _timestamp(value: Any) -> str:
    if not value.precision.includes_minute:
        return str(value.date().isoformat())
    fraction = f"{value.fractional_seconds or 0:.9f}"[1:].removesuffix("000").removesuffix("000")
    text = value.isoformat(timespec="seconds")
    return f"{text[:19]}{fraction.removesuffix('.000')}{text[19:] if value.utcoffset() else 'Z'}"
