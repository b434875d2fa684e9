"""Everything in Kestra's core is supported, or is listed here with the reason. `count.py` makes the lists."""

from pathlib import Path

import pytest

from streams.flow.grammar.flow import Grammar
from streams.flow.grammar.shapes import Family
from streams.pebble.predicates import TESTS
from streams.pebble.signatures import FILTERS, FUNCTIONS
from streams.tasks import specs
from streams.tasks.scripts.runners import PROCESS

CORE = "io.kestra.plugin.core."
LISTS = sorted(Path(__file__).parent.glob("*.txt"))
# The members that stand for `*`.
EXAMPLES = {"task": f"{CORE}storage.Size", "trigger": f"{CORE}trigger.Schedule", "input": "BOOL"}
NAMED = {"filter": FILTERS, "function": FUNCTIONS, "test": TESTS, "runner": ("*", PROCESS)}

# A key is a kind and a name, and then a property if the rest of that name is supported.
_TEMPLATES = "Kestra 1.3 runs it only if a deprecated setting is on, and 2.0 has removed it; use a Subflow"
LACKING = {
    "input REUSABLE_INPUTS": "Kestra's open edition refuses it too",
    f"task {CORE}flow.Template": _TEMPLATES,
    "task io.kestra.core.tasks.flows.Template": _TEMPLATES,
}


def lacking(listing):
    grammar = Grammar(specs())
    for kind, name, *properties in map(str.split, listing.read_text().splitlines()):
        if kind in NAMED:
            shape = name in NAMED[kind]
            known = properties
        elif shape := grammar.member(Family(kind), EXAMPLES[kind] if name == "*" else name):
            known = {*shape.fields, *shape.old_spellings, *shape.ignored}
        if shape:
            yield from (f"{kind} {name} {each}" for each in properties if each not in known)
        else:
            yield f"{kind} {name}"


@pytest.mark.parametrize("listing", LISTS, ids=lambda listing: listing.stem)
def test_all_of_the_core_is_supported_or_listed(listing):
    assert [each for each in lacking(listing) if each not in LACKING] == []


def test_nothing_that_is_listed_is_supported():
    assert LACKING.keys() <= {each for listing in LISTS for each in lacking(listing)}
