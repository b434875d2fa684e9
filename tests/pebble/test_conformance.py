import json

from streams.pebble import TemplateError, render
from tests.pebble.hosts import WorkerHost
from tests.support.shared import KESTRA, KESTRA_2, needs_kestra_2_data, needs_kestra_data

DIFFERENT_ON_PURPOSE = {
    "probe/18": "Kestra finds no literal 1 in a variable's [1, 2], as one is a Long and the other an Integer",
}


def outcome(case, dialect="1.3"):
    try:
        return render(case["template"], case["vars"], WorkerHost(dialect=dialect))
    except TemplateError:
        return None


@needs_kestra_data
def test_every_expression_gives_what_kestra_gives():
    cases = json.loads((KESTRA / "expressions.json").read_text())
    different = {case["id"]: (outcome(case), case.get("expect")) for case in cases}
    different = {name: pair for name, pair in different.items() if pair[0] != pair[1]}
    assert different.keys() == DIFFERENT_ON_PURPOSE.keys(), different


@needs_kestra_2_data
def test_every_expression_of_the_new_dialect_gives_what_kestra_gives():
    cases = json.loads((KESTRA_2 / "expressions.json").read_text())
    found = {case["id"]: outcome(case, "2.0") for case in cases}
    assert found == {case["id"]: case.get("expect") for case in cases}
