"""Properties of the loader as a whole, on samples that use every property of every type."""

import json
import random

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from streams.flow.grammar.json_schema import flow_schema
from streams.flow.loading.loader import load
from streams.tasks import specs
from tests.support.sample_flows import FLOWS, SPOILERS, flow, log, places, spoiled, task, value_at
from tests.support.shared import CHECKOUT, KESTRA, needs_kestra_data

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def assert_flows_or_problems(source):
    loaded = load(source, specs={})
    assert loaded.flows or loaded.errors
    assert all(problem.line >= 1 and problem.column >= 1 and problem.message for problem in loaded.problems)
    for each in loaded.flows:  # the executor, which has no specs, must take whatever was deployed
        assert load(each.source).flows[0].lineages.keys() == each.lineages.keys()


def test_every_sample_loads():
    assert [error for sample in FLOWS for error in load(json.dumps(sample), specs={}).errors] == []


def test_any_value_anywhere_gives_flows_or_problems():
    choose = random.Random(1).sample
    for _, sample, path in places():
        for value in choose(SPOILERS, 5):
            assert_flows_or_problems(json.dumps(spoiled(sample, path, value)))


@SEEDED
@given(st.binary() | st.text(alphabet="ab:-[]{},&*!|>'\"#%?<\\ \t\r\n\x85\ufeff"))
def test_any_bytes_give_flows_or_problems(source):
    assert_flows_or_problems(source)


@SEEDED
@given(st.sampled_from(FLOWS), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=3))
def test_any_damage_to_a_file_gives_flows_or_problems(sample, share, length, junk):
    source = yaml.safe_dump(sample).encode()
    cut = int(share * len(source))
    assert_flows_or_problems(source[:cut] + junk + source[cut + length :])


@pytest.fixture(scope="module")
def schema():
    made = json.loads(json.dumps(flow_schema(specs())))
    jsonschema.Draft7Validator.check_schema(made)
    return jsonschema.Draft7Validator(made)


def test_the_schema_takes_every_sample(schema):
    worker = task("kv.Set", key="k", value="{{ a }}")
    for sample in [*FLOWS, flow(worker, task("flow.Parallel", "p", concurrent="{{ n }}", tasks=[log()]))]:
        schema.validate(sample)


@pytest.mark.parametrize(
    "sample",
    [
        flow(log(mesage="a")),
        flow(log(level="LOUD")),
        flow(task("flow.Nope")),
        flow(task("kv.Set", kye="k")),
        flow(task("http.Request", options={"auth": {"type": "NTLM"}})),
        flow(task("flow.Sequential", tasks=[{"type": log()["type"]}])),
        flow(tasks=[]),
        flow(namespace="Acme"),
        flow(concurrency={"limit": 0}),
        flow(inputs=[{"id": "a", "type": "ARRAY"}]),
    ],
)
def test_the_schema_refuses(schema, sample):
    assert not schema.is_valid(sample)


def test_the_reference_names_every_property_and_type():
    reference = (CHECKOUT / "docs/reference/flows.md").read_text()
    names = {path[-1] for _, _, path in places() if isinstance(path[-1], str)} - {"a", "team"}
    types = (value_at(sample, path) for _, sample, path in places() if path[-1] == "type")
    names |= {each.rpartition(".")[2] for each in types}
    assert sorted(name for name in names if f"`{name}`" not in reference) == []


@needs_kestra_data
def test_kestras_invalid_flows_are_refused_with_their_words():
    for case in json.loads((KESTRA / "invalid.json").read_text()):
        loaded = load((KESTRA / "flows" / case["flow"]).read_bytes(), specs=specs())
        said = "\n".join(map(str, loaded.errors))
        assert not loaded.flows, case["flow"]
        assert [words for words in case["mentions"] if words not in said] == [], said


@needs_kestra_data
def test_kestras_valid_flows_load():
    needs_history = "io.kestra.plugin.core.log.Fetch"
    files = [each for each in (KESTRA / "flows").rglob("*.y*ml") if each.parent.name != "invalids"]
    errors = [error for each in files for error in load(each.read_bytes(), specs=specs()).errors]
    assert files
    assert [error for error in errors if error.type != needs_history] == []
