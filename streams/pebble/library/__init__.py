"""Everything that a template can call. Importing a module registers what it defines."""

from streams.pebble.library import collections, formats, functions, outside, predicates, text
from streams.pebble.library.registry import FILTERS, FUNCTIONS, TESTS

__all__ = [
    "FILTERS",
    "FUNCTIONS",
    "TESTS",
    "collections",
    "formats",
    "functions",
    "outside",
    "predicates",
    "text",
]
