"""Java's `String.format`, for text, numbers and booleans."""

import re
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, localcontext
from itertools import count
from typing import Any

from streams.pebble.java.numbers import exact, is_number, is_whole
from streams.pebble.limits import Budget, check_digits
from streams.pebble.printing import java_string
from streams.pebble.values import kind_of

_SPECIFIER = re.compile(
    r"%(?:([1-9][0-9]{0,8})\$)?([-+ 0,(<]*+)([0-9]{0,9})(?:\.([0-9]{1,9}))?(.?)", re.DOTALL
)
_SPECIFIER_STEPS = 10


def format_string(budget: Budget, pattern: str, arguments: Sequence[Any]) -> str:
    """Raises ValueError where Java throws."""
    places, place = count(), -1

    def written(specifier: re.Match[str]) -> str:
        nonlocal place
        index, flags, width, precision, letter = specifier.groups("")
        budget.spend(_SPECIFIER_STEPS)
        budget.spend_on_text(int(width or 0))
        if letter in ("%", "n"):
            text = "%" if letter == "%" else "\n"
        else:
            place = place if "<" in flags else int(index) - 1 if index else next(places)
            if not 0 <= place < len(arguments):
                raise ValueError(f"there is no argument for `{specifier[0]}`")
            digits = int(precision) if precision else None
            text = _converted(budget, arguments[place], letter.lower(), flags, int(width or 0), digits)
            budget.spend_on_text(len(text))
        text = text.upper() if letter.isupper() else text
        return text.ljust(int(width or 0)) if "-" in flags else text.rjust(int(width or 0))

    return _SPECIFIER.sub(written, pattern)


def _converted(budget: Budget, value: Any, letter: str, flags: str, width: int, precision: int | None) -> str:
    if letter == "b":
        return str(value is not None and value is not False).lower()[:precision]
    if letter not in ("s", "d", "x", "o", "f", "e"):
        raise ValueError(f"`%{letter}` is not one of %s, %b, %d, %x, %o, %f, %e, %n and %%")
    if letter == "s" or value is None:
        return java_string(budget, value)[:precision]
    if not is_number(value) or (letter in "dxo" and not (is_whole(value) and precision is None)):
        raise ValueError(f"`%{letter}` cannot write {kind_of(value)} in that way")
    grouping = "," * ("," in flags)
    if letter in "xo":
        return format(int(value) % 2**64, letter).zfill(width * ("0" in flags))
    if letter == "d":
        text = format(abs(value), f"{grouping}d")
    else:
        check_digits(precision := 6 if precision is None else precision)
        with localcontext(rounding=ROUND_HALF_UP):
            text = format(exact(value).copy_abs(), f"{grouping}.{precision}{letter}")
        text = re.sub(
            r"e([-+])([0-9]+)", lambda power: f"e{power[1]}{int(power[2] if value else 0):02}", text
        )
    before, after = next((each for each in "+ " if each in flags), ""), ""
    if exact(value).is_signed():
        before, after = ("(", ")") if "(" in flags else ("-", "")
    return before + text.rjust((width - len(before + after)) * ("0" in flags), "0") + after
