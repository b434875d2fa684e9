from datetime import UTC, datetime
from decimal import Decimal

import pytest

from streams.flow.inputs.resolving import InputError, resolve_inputs, type_output
from streams.flow.model import Output
from streams.pebble import Host, NeedsWorker, render_value
from tests.support.sample_flows import built

HOST = Host(datetime(2030, 1, 1, tzinfo=UTC), "seed")


def resolve(declared, given, **options):
    return resolve_inputs(
        built(inputs=declared).inputs,
        given,
        render=lambda template, inputs: render_value(template, {"inputs": inputs}, HOST),
        host=HOST,
        **options,
    )


def one(type_name, value, **properties):
    return resolve([{"id": "i", "type": type_name, **properties}], {"i": value})["i"]


@pytest.mark.parametrize(("type_name", "properties", "given", "value"), [
    ("STRING", {}, 5, "5"),
    ("STRING", {"defaults": "d"}, "", ""),
    ("STRING", {"validator": "[a-z]+"}, "abc", "abc"),
    ("INT", {"min": 5, "max": 5}, "+5", 5),
    ("INT", {"defaults": "{{ 1 + 1 }}"}, "", 2),
    ("INT", {"required": False}, None, None),
    ("FLOAT", {"max": 0.1}, "0.1", 0.1),
    ("FLOAT", {}, 16777217, Decimal("16777217.0")),
    ("FLOAT", {"min": 1234567.89}, "1234567.89", 1234567.89),
    ("FLOAT", {}, "12500000.50", Decimal("12500000.50")),
    ("FLOAT", {}, "3", 3.0),
    ("MULTISELECT", {"values": [1.5], "itemType": "FLOAT"}, '["1.50"]', [Decimal("1.50")]),
    ("BOOL", {}, "TRUE", True),
    ("BOOL", {}, "yes", True),
    ("BOOL", {}, "true\n", True),
    ("BOOL", {}, "0", False),
    ("BOOL", {"defaults": True}, "", True),
    ("DATETIME", {}, "20300131T0900Z", "2030-01-31T09:00:00.000000Z"),
    ("DATE", {}, 20300131, "2030-01-31"),
    ("BOOLEAN", {"defaults": False}, None, False),
    ("DATETIME", {}, "2030-01-01T02:00:00+02:00", "2030-01-01T00:00:00.000000Z"),
    ("DATE", {"after": "2030-01-01"}, "2030-01-01", "2030-01-01"),
    ("TIME", {}, "18:27", "18:27:00"),
    ("TIME", {}, "18:27:40.100", "18:27:40.1"),
    ("DURATION", {"max": "PT1H"}, "PT5M6S", 306.0),
    ("SELECT", {"values": [1, 2]}, 2, "2"),
    ("SELECT", {"values": ["a"], "allowCustomValue": True}, "z", "z"),
    ("SELECT", {"expression": "{{ ['x', 'y'] }}", "autoSelectFirst": True}, None, "x"),
    ("MULTISELECT", {"values": [1, 2], "itemType": "INT"}, '["2"]', [2]),
    ("MULTISELECT", {"values": ["a", "b"], "autoSelectFirst": True}, None, ["a"]),
    ("ARRAY", {"itemType": "DURATION"}, '["PT1S"]', [1.0]),
    ("JSON", {}, '{"a": null}', {"a": None}),
    ("JSON", {"defaults": {"a": "{{ 1 }}"}}, None, {"a": "1"}),
    ("JSON", {}, "\ufeff[1]\r\n", [1]),
    ("ARRAY", {"itemType": "INT"}, "\ufeff[1]\r\n", [1]),
    ("YAML", {}, "on: [yes, 12:30]", {"on": [True, "12:30"]}),
    ("URI", {}, "s3://bucket/a%20b", "s3://bucket/a%20b"),
    ("EMAIL", {}, "a.b+c@example.com", "a.b+c@example.com"),
    ("FILE", {"allowedFileExtensions": [".csv"]}, "kestra:///a/b.CSV", "kestra:///a/b.CSV"),
    ("SECRET", {"defaults": "abc"}, None, "abc"),
])  # fmt: skip
def test_each_type(type_name, properties, given, value):
    resolved = one(type_name, given, **properties)
    assert (resolved, type(resolved)) == (value, type(value))


@pytest.mark.parametrize(("type_name", "properties", "given", "words"), [
    ("STRING", {}, None, "missing required input"),
    ("STRING", {"validator": "[a-z]+"}, "abc1", "match the pattern"),
    ("STRING", {"defaults": "{{ nope }}"}, None, "nope"),
    ("INT", {}, "2147483648", "32 bits"),
    ("INT", {"min": 5}, "4", "at least `5`"),
    ("FLOAT", {}, "1e309", "64 bits"),
    ("FLOAT", {"max": 1234567.89}, "1234567.9", "at most"),
    ("BOOL", {}, "ture", "true or false"),
    ("DATETIME", {}, "20300131", "offset"),
    ("DATETIME", {}, 2030013109, "offset"),
    ("TIME", {}, "12.5", "a time such as"),
    ("FLOAT", {"max": 1}, "1.1", "at most"),
    ("DATETIME", {}, "2030-01-01", "offset"),
    ("DATETIME", {"before": "2030-01-01T00:00:00Z"}, "2030-01-01T00:00:01Z", "no later than"),
    ("DATE", {}, "01/02/2030", "a date such as"),
    ("TIME", {"after": "09:00:00"}, "08:00", "no earlier than"),
    ("TIME", {}, "08:00Z", "without an offset"),
    ("DURATION", {"min": "PT1M"}, "PT1S", "at least `PT1M`"),
    ("ENUM", {"values": ["a", "b"]}, "c", "one of a, b"),
    ("MULTISELECT", {"values": ["a"]}, ["a", "c"], '"c"'),
    ("ARRAY", {"itemType": "INT"}, "1, 2", "a list"),
    ("ARRAY", {"itemType": "INT"}, '["x"]', "a whole number"),
    ("JSON", {}, "{a}", "not valid JSON"),
    ("YAML", {}, "a: 1\n---\nb: 2", "line 3: a second document"),
    ("YAML", {}, "a: 1\na: 2", "line 2: the key `a` is repeated"),
    ("YAML", {}, "a: b: c", "not valid YAML"),
    ("URI", {}, "example.com/a", "scheme"),
    ("EMAIL", {}, "nobody", "email"),
    ("FILE", {}, "/data/a.csv", "kestra://"),
    ("FILE", {"allowedFileExtensions": [".csv"]}, "kestra:///a.txt", "extension"),
])  # fmt: skip
def test_each_refusal(type_name, properties, given, words):
    with pytest.raises(InputError, match=f"`i`.*{words}"):
        one(type_name, given, **properties)


def test_every_bad_input_is_listed_and_no_secret_is_quoted():
    declared = [
        {"id": "a", "type": "INT"},
        {"id": "b", "type": "SECRET", "validator": "[0-9]+"},
        {"id": "c", "type": "INT", "dependsOn": {"inputs": ["a"]}},
    ]
    with pytest.raises(InputError) as raised:
        resolve(declared, {"b": "swordfish"})
    assert list(raised.value.faults) == ["a", "b"]
    assert "swordfish" not in str(raised.value)


@pytest.mark.parametrize("given", [{"a.b.c": "1", "extra": 1}, {"a": {"b": {"c": 1}}}, {"a.b": {"c": 1}}])
def test_dots_nest_and_undeclared_inputs_are_dropped(given):
    declared = [
        {"id": "a.b.c", "type": "INT"},
        {"id": "a.d", "type": "INT", "defaults": "{{ inputs.a.b.c }}"},
    ]
    assert resolve(declared, given) == {"a": {"b": {"c": 1}, "d": 1}}


@pytest.mark.parametrize(("cloud", "rest"), [("aws", {"region": "aws-1", "zone": "a"}), ("none", {})])
def test_an_input_exists_only_if_what_it_depends_on_allows(cloud, rest):
    only_on_aws = {"inputs": ["cloud"], "condition": "{{ inputs.cloud == 'aws' }}"}
    declared = [
        {"id": "zone", "type": "STRING", "dependsOn": {"inputs": ["region"]}},
        {"id": "region", "type": "STRING", "defaults": "{{ inputs.cloud }}-1", "dependsOn": only_on_aws},
        {"id": "cloud", "type": "STRING"},
    ]
    assert resolve(declared, {"cloud": cloud, "zone": "a"}) == {"cloud": cloud, **rest}


def test_untyped_inputs_are_kept_and_only_defaults_are_added():
    declared = [
        {"id": "n", "type": "INT"},
        {"id": "missing", "type": "INT"},
        {"id": "deep.d", "type": "INT", "defaults": "2"},
        {"id": "key", "type": "SECRET"},
    ]
    given = {"n": "x", "deep": {"other": 1}, "key": "abc"}
    resolved = resolve(declared, given, typed=False)
    assert resolved == {"n": "x", "deep": {"other": 1, "d": 2}, "key": "abc"}
    assert given["deep"] == {"other": 1}


def test_a_default_that_needs_a_worker_says_so():
    with pytest.raises(NeedsWorker):
        one("STRING", None, defaults="{{ secret('KEY') }}")


def test_outputs_take_their_types():
    assert type_output(Output(id="o", type="ARRAY", value=""), '[1, "a"]') == [1, "a"]
    assert type_output(Output(id="o", type="INT", value="", required=False), None) is None
    with pytest.raises(InputError, match="Invalid output `o`: expected a whole number"):
        type_output(Output(id="o", type="INT", value=""), "many")
    with pytest.raises(InputError, match="no value"):
        type_output(Output(id="o", type="JSON", value=""), None)


def test_an_input_is_not_asked_for_while_one_that_it_depends_on_has_no_value():
    after = {"type": "STRING", "dependsOn": {"inputs": ["a"]}}
    declared = [{"id": "a", "type": "INT", "required": False}, {"id": "b", **after}]
    assert resolve([*declared, {"id": "c", "defaults": "d", **after}], {}) == {"a": None, "c": "d"}
    assert resolve(declared, {"b": "given"}) == {"a": None, "b": "given"}
    with pytest.raises(InputError, match="`b`: missing"):
        resolve(declared, {"a": 0})
