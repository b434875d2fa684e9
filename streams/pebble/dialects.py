"""The two dialects, which are Kestra's languages 1.3 and 2.0, and the names that only one of them has."""

from collections.abc import Iterator
from typing import Literal

from streams.pebble.syntax.nodes import Call

Dialect = Literal["1.3", "2.0"]
DIALECTS: tuple[Dialect, ...] = ("1.3", "2.0")

# `name()` is a function, `name(key=)` one of its arguments, and `| name` a filter.
_OWN_NAMES: dict[Dialect, tuple[str, ...]] = {
    "1.3": ("json()", "| json", "currentEachOutput()", "read(version=)", "fileURI(version=)"),
    "2.0": (
        "dayOfMonth()", "dayOfWeek()", "env()", "hourOfDay()", "isDayWeekInMonth()", "isLastWorkingDay()",
        "isPublicHoliday()", "isWeekend()", "loopOutputs()", "monthOfYear()", "subflow()",
        "read(revision=)", "fileURI(revision=)", "secret(full=)",
        "| format", "| regexExtract", "| regexMatch", "| regexReplace",
    ),
}  # fmt: skip
_OWNERS = {name: dialect for dialect, names in _OWN_NAMES.items() for name in names}


def own_names(kind: str, call: Call) -> Iterator[tuple[Dialect, str]]:
    """Yields what only one dialect has in a node of the kind `call` or `filter`."""
    names = [f"{call.name}()", *(f"{call.name}({each}=)" for each in call.keywords)]
    for name in names if kind == "call" else [f"| {call.name}"]:
        if name in _OWNERS:
            yield _OWNERS[name], name
