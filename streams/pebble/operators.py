"""The operators that evaluate both of their operands."""

import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from streams.pebble.errors import TemplateError
from streams.pebble.java.numbers import Long, bounded, calculate, comparable, exact, is_number, is_whole
from streams.pebble.java.strings import trim
from streams.pebble.limits import COMPARED_PER_STEP, MAX_DIGITS, Budget
from streams.pebble.printing import java_string
from streams.pebble.renderer import Renderer
from streams.pebble.values import List, equals, fingerprints, kind_of

Operator = Callable[[Budget, Any, Any], Any]
_INEXACT_STEPS = 10
_WHOLE = re.compile(r"[-+]?[0-9]+")
_FRACTION = re.compile(r"(?=.*[.eE])([-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][-+]?[0-9]{1,9})?)[fFdD]?")


def _mismatch(symbol: str, left: object, right: object) -> TemplateError:
    return TemplateError(f"`{symbol}` needs two numbers, not {kind_of(left)} and {kind_of(right)}")


def _from_text(budget: Budget, value: Any) -> Any:
    """The number that text spells, or else the value as it is."""
    if not isinstance(value, str) or len(value) > MAX_DIGITS:
        return value
    budget.spend(len(value) // 8)
    if _WHOLE.fullmatch(value):
        return Long(value)
    if not (fraction := _FRACTION.fullmatch(trim(value))):
        return value
    written = Decimal(fraction[1])
    return float(written) if exact(float(written)) == written else bounded(written)


def _arithmetic(symbol: str) -> Operator:
    def apply(budget: Budget, left: Any, right: Any) -> Any:
        if not (is_whole(left) and is_whole(right)):
            if isinstance(budget, Renderer) and budget.host.dialect == "2.0":
                left, right = _from_text(budget, left), _from_text(budget, right)
            if not (is_number(left) and is_number(right)):
                raise _mismatch(symbol, left, right)
            budget.spend(_INEXACT_STEPS)
        try:
            return calculate(symbol, left, right)
        except ArithmeticError:
            problem = "Division by zero" if right == 0 else f"The result of `{symbol}` is out of range"
            raise TemplateError(problem) from None

    return apply


def _comparison(symbol: str, compare: Callable[[Any, Any], bool]) -> Operator:
    def apply(_: Budget, left: Any, right: Any) -> bool:
        if is_whole(left) and is_whole(right):
            return compare(left, right)
        if left is None or right is None:
            return False
        if not (is_number(left) and is_number(right)):
            raise _mismatch(symbol, left, right)
        return compare(*comparable(left, right))

    return apply


_sum = _arithmetic("+")
_difference = _arithmetic("-")


def _add(budget: Budget, left: Any, right: Any) -> Any:
    if isinstance(left, str) or isinstance(right, str):
        return budget.join([java_string(budget, left), java_string(budget, right)])
    if isinstance(left, List):
        return joined(budget, left, right if isinstance(right, List) else [right])
    return _sum(budget, left, right)


def joined(budget: Budget, first: Any, second: Any) -> list[Any]:
    budget.spend_on_references(len(first) + len(second))
    return [*first, *second]


def _subtract(budget: Budget, left: Any, right: Any) -> Any:
    if not isinstance(left, List):
        return _difference(budget, left, right)
    marks = fingerprints(budget, left)
    if isinstance(right, List):
        unwanted = set(fingerprints(budget, right))
        return [item for item, mark in zip(left, marks, strict=True) if mark not in unwanted]
    rest = list(left)
    [mark] = fingerprints(budget, [right])
    if mark in marks:
        del rest[marks.index(mark)]
    return rest


def contains(budget: Budget, whole: Any, part: Any) -> bool:
    if whole is None:
        return False
    if isinstance(whole, str):
        budget.spend_on_text(len(whole))
        return java_string(budget, part) in whole
    if isinstance(whole, Mapping):
        budget.spend_on_key(part if isinstance(part, str) else "")
        return (isinstance(part, str) or (is_whole(part) and type(whole) is dict)) and part in whole
    if not isinstance(whole, List):
        raise TemplateError(f"`contains` needs text, a list or a map, not {kind_of(whole)}")
    if isinstance(part, str):
        budget.spend_on_references(len(whole))
        budget.spend(len(whole) * (len(part) // COMPARED_PER_STEP))
        return part in whole
    wanted = fingerprints(budget, part if isinstance(part, List) else [part])
    return set(fingerprints(budget, whole)).issuperset(wanted)


def _is_in(budget: Budget, part: Any, whole: Any) -> bool:
    if part is None or not isinstance(whole, List | Mapping):
        return False
    candidates = [*whole, *whole.values()] if isinstance(whole, Mapping) else whole
    budget.spend(len(candidates))
    return contains(budget, [java_string(budget, item) for item in candidates], java_string(budget, part))


ORDERINGS = {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}
OPERATORS: dict[str, Operator] = {
    "+": _add,
    "-": _subtract,
    **{symbol: _arithmetic(symbol) for symbol in "*/%"},
    "==": equals,
    "equals": equals,
    "!=": lambda budget, left, right: not equals(budget, left, right),
    **{symbol: _comparison(symbol, compare) for symbol, compare in ORDERINGS.items()},
    "contains": contains,
    "isIn": _is_in,
}
