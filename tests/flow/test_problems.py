import json

import pytest

from streams.flow.loading.loader import load
from streams.flow.spec import Property, TaskSpec
from tests.support.sample_flows import CORE, condition, flow, log, problems, task, trigger

SHELL = TaskSpec(
    type="acme.Shell",
    aliases=("old.Shell",),
    properties={"script": Property(str, required=True), "nice": Property(int)},
    ignored={"docker": "it runs as a process"},
)
SPECS = {"acme.Shell": SHELL, "old.Shell": SHELL}


def test_every_error_comes_in_one_pass_with_its_place_and_a_way_out():
    source = """\
id: demo
namespace: Acme
tasks:
  - id: a
    type: io.kestra.plugin.core.log.Log
    mesage: hi
  - id: a
    type: io.kestra.plugin.core.flow.Paralel
concurrency: {limit: 1, behavior: queue}
"""
    found = load(source, specs={}).problems
    assert [(each.line, each.column, each.kind, each.path) for each in found] == [
        (2, 1, "bad-value", "namespace"),
        (4, 5, "missing", "tasks[a]"),
        (6, 5, "unknown-property", "tasks[a].mesage"),
        (7, 5, "duplicate", "tasks[a].id"),
        (8, 5, "unknown-type", "tasks[a].type"),
        (9, 25, "bad-value", "concurrency.behavior"),
    ]
    assert [found[n].way_out for n in (2, 4, 5)] == [
        "did you mean `message`?",
        f"did you mean `{CORE}flow.Parallel`?",
        "did you mean `QUEUE`?",
    ]
    assert found[4].type == f"{CORE}flow.Paralel"


def _dag(*items):
    return task("flow.Dag", tasks=[{"task": each, "dependsOn": needs} for each, needs in items])


def _input(type_name="STRING", **properties):
    return flow(inputs=[{"id": "i", "type": type_name, **properties}])


def _triggered(type_name, **properties):
    return flow(triggers=[trigger(type_name, **properties)])


def _windowed(**window):
    return _triggered("Flow", preconditions={"id": "p", "timeWindow": window})


def _filtered(**entry):
    return _triggered("Flow", preconditions={"id": "p", "where": [{"id": "w", "filters": [entry]}]})


_MULTIPLE = condition("MultipleCondition", id="m", conditions={"a": condition("Weekend")})
_ITEMS = task("flow.ForEachItem", items="f", namespace="acme.data", flowId="child")
_SAME_WINDOW = [trigger("Flow", preconditions={"id": "p"}) | {"id": name} for name in "ab"]

# fmt: off
ERRORS = {
    "`tasks` must not be empty": flow(tasks=[]),
    "is reserved": flow(id="kill"),
    "at most 100 characters": flow(id="a" * 101),
    "letters, digits": flow(log("a b")),
    "needs a `type`": flow({"id": "a"}),
    "start each item with `- `": flow(errors=log("e")),
    "duplicate id `say`": flow(log(), afterExecution=[log(disabled=True)]),
    "duplicate id `t_split`": flow(_ITEMS, log("t_split")),
    "duplicate id `i`": flow(inputs=[{"id": "i", "type": "INT"}] * 2),
    "duplicate preconditions id `p`": flow(triggers=_SAME_WINDOW),
    "a -> b -> a": flow(_dag((log("a"), ["b"]), (log("b"), ["a"]))),
    "did you mean `fetch`?": flow(_dag((log("fetch"), []), (log("b"), ["fetc"]))),
    "a Switch has no tasks": flow(task("flow.Switch", value="a")),
    "only runnable tasks": flow(task("flow.WorkingDirectory", tasks=[task("execution.Exit", "x")])),
    "own `workerGroup`": flow(task("flow.WorkingDirectory", tasks=[log(workerGroup={"key": "a"})])),
    "recursive call": flow(_ITEMS | {"flowId": "demo"}),
    "is not rendered": flow(task("flow.ForEach", values=[1], tasks=[log()], concurrencyLimit="{{ n }}")),
    "expected text": flow(log(runIf=["a"])),
    "outputs['a-b']": flow(log("a-b"), log(message=["{{ outputs.a-b.value }}"])),
    "inputs['a-b']": flow(log(message="{{ inputs.a-b }}"), inputs=[{"id": "a-b", "type": "INT"}]),
    "less than `maxDuration`": flow(retry={"type": "constant", "interval": "PT2S", "maxDuration": "PT1S"}),
    "less than `maxInterval`": flow(retry={"type": "random", "minInterval": "PT1S", "maxInterval": "PT1S"}),
    "no weeks, months or years": flow(retry={"type": "constant", "interval": "P1M"}),
    "did you mean `constant`?": flow(retry={"type": "Constant"}),
    "at least 1": flow(concurrency={"limit": 0}),
    "reserved for the system": flow(labels={"system.from": "me"}),
    "not a valid label key": flow(labels={"Team": "a"}),
    "the label `team` is empty": flow(labels={"team": ""}),
    "text as a label's value": flow(labels={"team": ["a"]}),
    "`required: false`": _input(defaults="a", required=False),
    "both `defaults` and `prefill`": _input(defaults="a", prefill="b"),
    "validator": _input(validator="("),
    "nsfile://": _input("FILE", defaults="/data/a.csv"),
    "itemType": _input("ARRAY", itemType="SECRET"),
    "no input here": _input(dependsOn={"inputs": ["other"]}),
    "i -> i": _input(dependsOn={"inputs": ["i"]}),
    "bad hour": _triggered("Schedule", cron="0 24 * * *"),
    "six with `withSeconds`": _triggered("Schedule", cron="0 0 0 * * *"),
    "time zone": _triggered("Schedule", cron="@daily", timezone="../Paris"),
    "cannot have a MultipleCondition": _triggered("Webhook", key="k", conditions=[_MULTIPLE]),
    "unknown trigger type": _triggered("Polling"),
    "unknown condition type": _triggered("Flow", conditions=[condition("FullMoon")]),
    "needs `deadline`": _windowed(type="DAILY_TIME_DEADLINE"),
    "cannot have `windowAdvance`": _windowed(type="SLIDING_WINDOW", windowAdvance="PT1H"),
    "a window cannot be empty": _windowed(window="PT0S"),
    "needs `values`": _filtered(field="STATE", type="IN"),
    "Log has no property `levl`": flow(pluginDefaults=[{"type": CORE + "log.Log", "values": {"levl": 1}}]),
    "expected a duration such as PT30S": flow(task("flow.Sleep", duration="5 minutes")),
    "did you mean `INFO`?": flow(log(level="info")),
}
WARNINGS = {
    "template cannot be parsed": flow(log(message=["fine", "{{ a + }}"])),
    "`taskCache` has no effect": flow(log(taskCache={"enabled": True})),
    "`fallback` has no effect": flow(workerGroup={"key": "a", "fallback": "WAIT"}),
    "`taskDefaults` has no effect": flow(taskDefaults=[], pluginDefaults=[]),
    "`backfill` has no effect": _triggered("Schedule", cron="@daily", backfill={}),
    "never fires": _triggered("Schedule", cron="0 0 31 2 *"),
    "never holds here": _triggered("Schedule", cron="@daily", conditions=[_MULTIPLE]),
    "has no bound": _triggered("Flow", conditions=[condition("TimeBetween")]),
    "without `country`": _triggered("Flow", conditions=[condition("PublicHoliday")]),
    "the filter never holds": _filtered(field="STATE", type="REGEX", value="("),
    "the label `Team` is empty": _triggered("Flow", labels={"Team": ""}),
    "nothing to choose": _input("SELECT"),
    "`a` is disabled": flow(_dag((log("a", disabled=True), []), (log("b"), ["a"]))),
}
# fmt: on


@pytest.mark.parametrize(("words", "sample"), [*ERRORS.items(), *WARNINGS.items()], ids=[*ERRORS, *WARNINGS])
def test_one_fault_gives_one_problem(words, sample):
    loaded = load(json.dumps(sample), specs={})
    (problem,) = loaded.problems
    assert words in problem.text
    assert (problem.severity, len(loaded.flows)) == (("error", 0) if words in ERRORS else ("warning", 1))


def test_a_wrong_value_is_not_also_reported_as_missing():
    assert len(problems(task("flow.Switch", value="a", cases=5))) == 1


def test_an_empty_key_is_an_absent_one():
    assert problems(log(retry="", logLevel=None), errors="", triggers=None) == ()


def test_a_workers_task_is_checked_against_its_spec():
    tasks = [
        {"id": "a", "type": "old.Shell", "scrip": "x", "docker": {}, "nice": "very"},
        {"id": "b", "type": "acme.Missing", "anything": 1},
    ]
    found = load(json.dumps(flow(*tasks)), specs=SPECS).problems
    assert {(each.severity, each.kind, each.path) for each in found} == {
        ("error", "missing", "tasks[a]"),
        ("error", "unknown-property", "tasks[a].scrip"),
        ("warning", "ignored", "tasks[a].docker"),
        ("error", "bad-value", "tasks[a].nice"),
        ("error", "unknown-type", "tasks[b].type"),
    }


@pytest.mark.parametrize(("specs", "plugin"), [(SPECS, "acme.Shell"), (None, "old.Shell")])
def test_a_workers_task_loads_with_or_without_specs(specs, plugin):
    written = {"id": "a", "type": "old.Shell", "script": "{{ x }}", "timeout": 5, "assets": {}}
    loaded = load(json.dumps(flow(written)), specs=specs).flows[0].task("a")
    assert (loaded.plugin, loaded.properties, loaded.timeout) == (plugin, {"script": "{{ x }}"}, "5")


POLL = {"id": "on", "type": "acme.Poll"}


@pytest.mark.parametrize(("sample", "severity"), [
    (flow(log(workerGroup={"key": "a", "fallback": "FAIL"})), "error"),
    (flow(log(workerGroup={"key": "a", "fallback": "WAIT"})), "warning"),
    (flow(task("debug.Return", taskCache={"enabled": True})), "error"),
    (flow(task("debug.Return", taskCache={"enabled": False})), "warning"),
    (flow(triggers=[POLL | {"failOnTriggerError": True}]), "error"),
    (flow(triggers=[POLL | {"failOnTriggerError": False}]), "warning"),
    (flow(triggers=[POLL | {"workerGroup": {"key": "a"}}]), "error"),
    (flow(triggers=[{"id": "on", "type": "io.kestra.plugin.core.trigger.Flow", "stopAfter": ["FAILED"]}]),
     "warning"),
])  # fmt: skip
def test_what_could_change_a_result_is_refused_unless_it_is_deployed_already(sample, severity):
    specs = {"acme.Poll": TaskSpec(type="acme.Poll", properties={}, kind="polling trigger")}
    (problem,) = load(json.dumps(sample), specs=specs).problems
    assert problem.severity == severity
    assert load(json.dumps(sample)).flows


def test_a_bound_that_an_older_release_took_for_seconds_still_loads():
    sample = json.dumps(flow(inputs=[{"id": "at", "type": "DATETIME", "after": 20300131}]))
    assert load(sample, specs={}).errors
    assert load(sample).flows


def test_a_default_under_a_plugins_old_name_warns():
    sample = flow(pluginDefaults=[{"type": "old.Shell", "values": {"nice": 1}}])
    (problem,) = load(json.dumps(sample), specs=SPECS).problems
    assert (problem.severity, problem.way_out) == ("warning", "write `acme.Shell` in both")
