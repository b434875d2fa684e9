"""Everything that a template can call. Importing a module registers what it defines."""

from streams.pebble.library import collections, formats, functions, numeric, outside, predicates, text, times  # noqa: F401
from streams.pebble.library.registry import FILTERS, FUNCTIONS, TESTS

__all__ = ["FILTERS", "FUNCTIONS", "TESTS"]
