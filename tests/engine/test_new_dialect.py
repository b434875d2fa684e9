"""The triggers, inputs and files of the dialect 2.0."""

import json

import pytest

from streams.pebble.formats.ion import BINARY_ION
from tests.support.engine import DAY, HOUR, MINUTE, MemoryEngine

RETURN = "tasks: [{id: a, type: Return}]"


@pytest.fixture
def engine(tmp_path):
    with MemoryEngine(tmp_path, dialects={"": "2.0"}) as engine:
        yield engine
        assert engine.dead_letters() == []


def listen(engine, properties, more=""):
    engine.deploy(*(f"id: {name}\n{RETURN}" for name in "abc"))
    engine.deploy(f"id: listener\n{RETURN}\n{more}\ntriggers: [{{id: t, type: Flow, {properties}}}]")


def fired_after(engine, names):
    for name in names:
        engine.end(engine.start(name))
    engine.settle()
    return len(engine.ids("listener"))


@pytest.mark.parametrize(
    ("mode", "counts"),
    [
        ("mode: ALL", [0, 0, 0, 1]),
        ("mode: ANY", [1, 2, 3, 4]),
        ("mode: AT_LEAST, minSatisfied: 2", [0, 0, 1, 1]),
    ],
)
def test_the_mode_says_how_many_entries_must_be_met(engine, mode, counts):
    listen(engine, f"dependsOn: [{{flowId: a}}, {{flowId: b}}, {{flowId: c}}], {mode}")
    assert [fired_after(engine, name) for name in "aabc"] == counts


def test_a_window_is_in_its_own_zone(engine):
    listen(
        engine, "dependsOn: [{flowId: a}], window: {from: '08:00', to: '09:00', timezone: America/New_York}"
    )
    counts = []
    for _ in range(3):  # It is noon in UTC, and seven in New York.
        counts.append(fired_after(engine, "a"))
        engine.pass_time(HOUR)
    assert counts == [0, 1, 1]


def test_a_trigger_tells_of_the_first_failed_task_and_the_last(engine):
    listen(engine, "dependsOn: [{flowId: flow}]", "description: It reads lastTaskId")
    engine.run("tasks: [{id: bad, type: Fail}]\nerrors: [{id: tidy, type: Return}]")
    [started] = engine.until(lambda: engine.ids("listener"))
    told = engine.end(started)["trigger"]["variables"]
    assert (told["firstFailedTaskId"], told["lastTaskId"]) == ("bad", "tidy")
    assert told["startDate"] <= told["endDate"]


def test_inputs_that_a_trigger_cannot_render_make_a_failed_execution(engine):
    listen(engine, "dependsOn: [{flowId: a}], inputs: {n: '{{ missing }}'}", "inputs: [{id: n, type: INT}]")
    assert fired_after(engine, "a") == 1
    execution = engine.end(engine.ids("listener")[0])
    assert (execution.state, execution.runs) == ("FAILED", [])
    assert "`missing`" in execution["reason"]


@pytest.mark.parametrize(
    ("when", "days"),
    [("{{ isWeekend(trigger.date) }}", ["19", "20"]), ("{{ 0 }}", []), ("{{ missing }}", [])],
)
def test_a_schedule_fires_when_its_when_holds(engine, when, days):
    engine.deploy(f"{RETURN}\ntriggers: [{{id: t, type: Schedule, cron: '@daily', when: '{when}'}}]")
    engine.pass_time(7 * DAY + MINUTE)
    assert [engine.get(each)["trigger"]["variables"]["date"][8:10] for each in engine.ids("flow")] == days


def test_a_childs_defaults_render_in_its_own_dialect(engine):
    engine.run(
        f"id: child\ndialect: 1.3\ninputs: [{{id: n, type: INT, defaults: '{{{{ 7 ?? 2 * 3 }}}}'}}]\n{RETURN}",
        "tasks: [{id: call, type: Subflow, flowId: child}]",
    )
    assert engine.get(engine.ids("child")[0])["inputs"] == {"n": 21}


def start_with(engine, declaration, value):
    engine.deploy(f"inputs: [{json.dumps({'id': 'x', **declaration})}]\n{RETURN}")
    reply = engine.try_start(inputs={"x": value})
    return engine.get(reply.execution.id)["inputs"]["x"] if reply.verdict == "done" else reply.message


DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}


@pytest.mark.parametrize(
    ("schema", "value", "words"),
    [
        ({"properties": {"n": {"multipleOf": 0.5}}}, '{"n": 1.25}', "at $.n, 1.25 is not a multiple of 0.5"),
        ({"pattern": r"^\p{Lu}"}, '"été"', "does not match"),
        ({"$ref": "elsewhere.json"}, "1", "refers to `elsewhere.json`, which is not in it"),
        ({"$defs": DOUBLING, "$ref": "#/$defs/0"}, "1", "too many references"),
    ],
)
def test_json_that_does_not_fit_its_schema_is_refused(engine, schema, value, words):
    assert words in start_with(engine, {"type": "JSON", "jsonSchema": json.dumps(schema)}, value)


def test_ion_and_labelled_options(engine):
    assert start_with(engine, {"type": "ION"}, "\ufeff{a:[1,b]}\r\n") == {"a": [1, "b"]}
    assert "a second Ion value" in start_with(engine, {"type": "ION"}, "1 2")
    select = {"type": "SELECT", "expression": "{{ [{'label': 'One', 'value': 1}] }}"}
    assert start_with(engine, select, "1") == "1"
    assert "one of 1" in start_with(engine, select, "One")


def test_a_forms_condition_is_that_of_its_inputs(engine):
    form = "{id: f, type: FORM, dependsOn: {condition: '{{ false }}'}, inputs: [{id: n, type: INT}]}"
    assert "inputs" not in engine.run(f"inputs: [{form}]\n{RETURN}")


def test_a_flow_that_an_input_calls_must_succeed_and_not_call_for_ever(engine):
    engine.deploy("id: bad\ntasks: [{id: a, type: Fail}]")
    for name, words in ("bad", "ended as FAILED"), ("none", "no flow test.none"), ("flow", "3 deep"):
        declaration = {"type": "STRING", "defaults": f"{{{{ subflow('test', '{name}').state }}}}"}
        assert words in start_with(engine, declaration, None)


ION_TASKS = """
tasks:
  - {id: json, type: Write, content: "{\\"n\\": 1.50}\\n{\\"n\\": 2, \\"s\\": \\"a\\\\nb\\"}\\n"}
  - {id: ion, type: io.kestra.plugin.serdes.json.JsonToIon, from: "{{ outputs.json.uri }}"}
  - {id: twice, type: io.kestra.plugin.core.storage.Concat, files: ["{{ outputs.ion.uri }}", "{{ outputs.ion.uri }}"]}
  - {id: kept, type: io.kestra.plugin.core.storage.FilterItems, from: "{{ outputs.twice.uri }}", filterCondition: "{{ n < 2 }}"}
  - {id: split, type: io.kestra.plugin.core.storage.Split, from: "{{ outputs.twice.uri }}", rows: 3}
  - {id: back, type: io.kestra.plugin.serdes.json.IonToJson, from: "{{ outputs.twice.uri }}"}
  - id: seen
    type: OutputValues
    values:
      kept: "{{ fromIon(read(outputs.kept.uri), allRows=true) }}"
      last: "{{ fromIon(read(outputs.split.uris[1])).s }}"
      lines: "{{ read(outputs.back.uri) | split('\\\\n') | length }}"
"""


@pytest.mark.parametrize("dialect", ["1.3", "2.0"])
def test_tasks_write_the_ion_of_their_dialect_and_read_it_back(engine, dialect):
    execution = engine.run(f"dialect: {dialect}\n{ION_TASKS}")
    assert execution.run("seen")["outputs"]["values"] == {
        "kept": '[{"n":1.50},{"n":1.50}]',
        "last": "a\nb",
        "lines": "4",
    }
    for name in ("ion", "twice", "kept"):
        with engine.installation.services.files.open("main", execution.run(name)["outputs"]["uri"]) as file:
            assert file.read().startswith(BINARY_ION) == (dialect == "2.0")


def test_an_old_flow_reads_binary_ion_as_text(engine):
    uri = engine.run(ION_TASKS).run("kept")["outputs"]["uri"]
    execution = engine.run(
        f"dialect: 1.3\ntasks: [{{id: a, type: Return, format: \"{{{{ read('{uri}') }}}}\"}}]"
    )
    assert execution.values("a") == ["{n:1.50}\n{n:1.50}\n"]


def test_parents_name_their_tasks_and_an_ended_execution_has_its_date(engine):
    execution = engine.run("""
        tasks: [{id: outer, type: Sequential, tasks: [{id: a, type: Return, format: "{{ parents }}"}]}]
        afterExecution: [{id: b, type: Return, format: "{{ execution.endDate }}"}]
    """)
    assert execution.values("a") == ['[{"task":{"id":"outer"}}]']
    assert execution.values("b") == [execution["state"]["endDate"]]


@pytest.mark.parametrize(("dialect", "shown"), [("1.3", "none none none"), ("2.0", "{} {} none")])
def test_a_run_without_outputs_has_an_empty_map(engine, dialect, shown):
    reads = " ".join(f"{{{{ outputs.{name} ?? 'none' }}}}" for name in ("skipped", "labels", "later"))
    ended = engine.run(f"""
        dialect: "{dialect}"
        tasks:
          - {{id: skipped, type: Return, runIf: "false"}}
          - {{id: labels, type: Labels, labels: {{a: b}}}}
          - {{id: read, type: Return, format: "{reads}"}}
          - {{id: later, type: Return}}
    """)
    assert ended.values("read") == [shown]


def test_a_schedule_whose_when_cannot_be_rendered_says_so_on_each_date(engine):
    engine.deploy(
        f"""{RETURN}\ntriggers: [{{id: t, type: Schedule, cron: "0 * * * *", when: "{{{{ trigger.dat }}}}"}}]"""
    )
    engine.pass_time(2 * HOUR + MINUTE)
    lines = [
        (each.level, "`when` fails" in each.message, "dat" in each.message)
        for each in engine.messages("task-log")
    ]
    assert (engine.ids("flow"), lines) == ([], [("WARN", True, True)] * 2)


@pytest.mark.parametrize(
    "properties",
    ["when: '{{ absent }}', dependsOn: [{flowId: a}]", "dependsOn: [{flowId: a, when: '{{ absent }}'}]"],
)
def test_a_flow_trigger_whose_when_cannot_be_rendered_says_so_in_its_own_flows_logs(engine, properties):
    listen(engine, f"states: [SUCCESS], {properties}")
    assert fired_after(engine, "ab") == 0
    [line] = (each for each in engine.messages("task-log") if each.level == "WARN")
    assert (line.flow_id, "`when` fails" in line.message, "absent" in line.message) == (
        "listener",
        True,
        True,
    )
