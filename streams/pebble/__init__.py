"""Pebble, the template language of Kestra flows. `docs/reference/templates.md` is its reference."""

from typing import Any

from streams.pebble.comparing import dialect_names, groups_differently
from streams.pebble.dialects import DIALECTS, Dialect
from streams.pebble.errors import NeedsWorker, TemplateError
from streams.pebble.formats.ion import ion_text, parse_ion
from streams.pebble.functions.general import ERROR_LOGS
from streams.pebble.functions.outside import IN_INPUTS
from streams.pebble.host import Host, SteadyHost, Watch
from streams.pebble.java.strings import trim
from streams.pebble.limits import Budget
from streams.pebble.patterns import finds, full_match, java_pattern
from streams.pebble.printing import json_text, plain, printed, printed_with_nulls
from streams.pebble.references import RenderedTwice, references
from streams.pebble.renderer import Printer
from streams.pebble.templates import check, evaluate, is_template, render, render_or_null, render_value

__all__ = [
    "DIALECTS",
    "ERROR_LOGS",
    "IN_INPUTS",
    "Budget",
    "Dialect",
    "Host",
    "NeedsWorker",
    "Printer",
    "RenderedTwice",
    "SteadyHost",
    "TemplateError",
    "Watch",
    "check",
    "dialect_names",
    "evaluate",
    "finds",
    "from_ion",
    "full_match",
    "groups_differently",
    "is_template",
    "is_true",
    "java_pattern",
    "plain",
    "printed",
    "printed_with_nulls",
    "references",
    "render",
    "render_or_null",
    "render_value",
    "to_ion",
    "to_json",
    "to_text",
]


def is_true(text: str) -> bool:
    """Whether a rendered condition holds."""
    return trim(text) not in ("false", "0", "-0", "")


def to_text(value: object) -> str:
    """The text that `{{ value }}` prints."""
    return printed(Budget(), value)


def to_json(value: object) -> str:
    """Compact JSON, without the null values of maps."""
    return json_text(Budget(), value)


def to_ion(value: object) -> str:
    """One line of ION text."""
    return ion_text(Budget(), value)


def from_ion(text: str) -> Any:
    """The first value in the ION text, or None, as a JSON value. Timestamps become ISO text."""
    try:
        return plain(next(parse_ion(Budget(), text), None))
    except ValueError as error:
        raise TemplateError(str(error)) from None
