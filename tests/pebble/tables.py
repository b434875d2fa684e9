"""Test tables written as text: rows of `template => outcome`, with `␤` for a line break.

A long row goes on to a second line at its arrow. A template without marks is an expression. An outcome
that starts with `!` is part of an error's message.
"""

import re

import pytest

from streams.pebble import TemplateError, is_template, render
from tests.pebble.hosts import WorkerHost

VARIABLES = {
    "count": 3,
    "name": "Ada",
    "nothing": None,
    "numbers": [3, 1, 2],
    "record": {"b": {"c": "deep"}, "a": 1, "gone": None, "my-key": "x"},
    "day": "2024-03-09T14:05:06.123456789+02:00",
}


def table(text):
    rows = [
        line.strip().replace("␤", "\n").rpartition(" =>")
        for line in re.sub(r"\n +=>", " =>", text).strip().split("\n")
    ]
    return pytest.mark.parametrize(("source", "outcome"), [(source, rest[1:]) for source, _, rest in rows])


def verify(source, outcome, variables=VARIABLES, host=None):
    source = source if is_template(source) else "{{ " + source + " }}"
    if outcome.startswith("!"):
        with pytest.raises(TemplateError, match=re.escape(outcome[1:])):
            render(source, variables, host or WorkerHost())
    else:
        assert render(source, variables, host or WorkerHost()) == outcome
