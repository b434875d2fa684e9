import json
from datetime import timedelta

import pytest

from streams.flow.loading.loader import load, load_flow
from streams.flow.model import Check, Concurrency, Input, Kind, Retry, Sla, TimeWindow
from tests.support.sample_flows import CORE, built, condition, flow, log, task, trigger

_BODY = {"tasks": [log()]}


def ids(tasks):
    return [each.id for each in tasks]


@pytest.mark.parametrize(("written", "kind", "properties"), [
    (task("flow.EachSequential", value=[1], **_BODY), Kind.FOR_EACH, {"values": [1], "concurrencyLimit": 1}),
    (task("flow.EachParallel", value="{{ a }}", concurrent=2, **_BODY), Kind.EACH_PARALLEL,
     {"values": "{{ a }}", "concurrencyLimit": 2}),
    (task("flow.ForEach", values=[1], **_BODY), Kind.FOR_EACH, {"values": [1]}),
    (task("flow.WaitFor", condition=True, checkFrequency={"interval": "PT1S"}, **_BODY), Kind.LOOP_UNTIL,
     {"condition": "true", "interval": "PT1S"}),
    (task("flow.Pause", delay="PT1S"), Kind.PAUSE, {"pauseDuration": "PT1S"}),
    (task("debug.Echo", format="a"), Kind.LOG, {"message": "a"}),
    (task("debug.Return", format={"a": 1}), Kind.RETURN, {"format": '{"a":1}'}),
    (task("execution.Exit", state="CANCELED"), Kind.EXIT, {"state": "CANCELLED"}),
    (task("flow.WorkingDirectory", outputFiles=["a"], **_BODY), Kind.WORKING_DIRECTORY,
     {"outputFiles": ["a"]}),
    ({"id": "t", "type": "io.kestra.core.tasks.flows.Flow", "namespace": "a", "flowId": 7, "wait": "false",
      "labels": [{"key": "n", "value": 1}]}, Kind.SUBFLOW,
     {"namespace": "a", "flowId": "7", "wait": False, "labels": {"n": "1"}}),
])  # fmt: skip
def test_the_engine_sees_one_of_each_thing(written, kind, properties):
    loaded = built(written).task("t")
    assert (loaded.type, loaded.kind, loaded.properties) == (written["type"], kind, properties)


def test_branches():
    loaded = built(
        task("flow.If", "if", condition="a", then=[log("a")], else_=[log("b")], finally_=[log("c")]),
        task("flow.Switch", "switch", value="v", cases={"1": [log("d")], "2": None}, defaults=[log("e")]),
    )
    branch, switch = loaded.root.tasks
    assert (ids(branch.tasks), ids(branch.cases["else"]), ids(branch.finally_)) == (["a"], ["b"], ["c"])
    assert (ids(switch.cases["1"]), switch.cases["2"], ids(switch.tasks)) == (["d"], (), ["e"])


def test_disabled_tasks_are_dropped():
    loaded = built(task("flow.Pause", onPause=log("a", disabled=True)), log("b", disabled=True))
    assert list(loaded.lineages) == ["t"]


def test_a_dag_keeps_its_order_across_disabled_tasks():
    items = [
        {"task": log("d"), "dependsOn": ["c", "a"]},
        {"task": log("c", disabled=True), "dependsOn": ["b"]},
        {"task": log("b", disabled=True), "dependsOn": ["a"]},
        {"task": log("a")},
    ]
    children = built(task("flow.Dag", tasks=items)).task("t").tasks
    assert [(each.id, each.depends_on) for each in children] == [("d", ("a",)), ("a", ())]


def test_the_dependencies_that_disabled_tasks_pass_on_are_limited():
    roots = [{"task": log(f"r{n}")} for n in range(800)]
    gate = {"task": log("gate", disabled=True), "dependsOn": [f"r{n}" for n in range(800)]}
    leaves = [{"task": log(f"l{n}"), "dependsOn": ["gate"]} for n in range(800)]
    (error,) = load(json.dumps(flow(task("flow.Dag", tasks=[*roots, gate, *leaves])))).errors
    assert "500,000 dependencies" in error.message


def test_for_each_item_becomes_three_steps():
    call = {"namespace": "a", "flowId": "b", "inputs": {"f": "{{ taskrun.items }}"}}
    written = task(
        "flow.ForEachItem", items="f", batch={"rows": 2}, errors=[log()], allowFailure=True, **call
    )
    outer = built(written).task("t")
    assert (outer.kind, outer.allow_failure, ids(outer.errors), outer.properties) == (
        Kind.SEQUENTIAL,
        True,
        ["say"],
        {},
    )
    assert [(each.id, each.kind, each.plugin, each.properties) for each in outer.tasks] == [
        ("t_split", Kind.WORKER, "headrace.internal.SplitItems", {"items": "f", "batch": {"rows": 2}}),
        ("t_items", Kind.BATCH_SUBFLOWS, "", call),
        ("t_merge", Kind.WORKER, "headrace.internal.MergeOutputs", {}),
    ]


def test_modifiers():
    retry = {"type": "random", "minInterval": 1, "maxInterval": "PT2S", "maxAttempt": 3}
    loaded = built(
        log("a", runIf=False, logLevel="WARN", retry=retry, workerGroup={"key": "gpu"}),
        log("b"),
        workerGroup={"key": "cpu"},
    )
    first, second = loaded.root.tasks
    assert (first.run_if, first.log_level, first.worker_group, second.worker_group) == (
        "false",
        "WARN",
        "gpu",
        "cpu",
    )
    assert first.retry == Retry(
        type="random", interval=timedelta(seconds=1), max_interval=timedelta(seconds=2), max_attempts=3
    )


def test_the_flows_own_properties():
    loaded = built(
        inputs=[{"name": "a", "type": "BOOLEAN"}, {"id": "b", "type": "MULTISELECT", "options": [1]}],
        concurrency={"limit": "2"},
        checks=[{"condition": "c", "message": "m"}],
        sla=[{"id": "s", "type": "MAX_DURATION", "duration": "PT1M", "behavior": "FAIL"}],
        labels={"system.readOnly": True},
        listeners=[{"conditions": [condition("WeekendCondition")], "tasks": [log("heard")]}],
    )
    assert loaded.inputs == (
        Input(id="a", type="BOOL"),
        Input(id="b", type="MULTISELECT", properties={"values": ["1"]}),
    )
    assert loaded.concurrency == Concurrency(limit=2)
    assert loaded.checks == (Check(condition="c", message="m"),)
    assert loaded.sla == (Sla(id="s", behavior="FAIL", max_duration=timedelta(minutes=1)),)
    assert loaded.labels == {"system.readOnly": "true"}
    assert (loaded.listeners[0].conditions[0].kind, ids(loaded.listeners[0].tasks)) == ("Weekend", ["heard"])


def test_a_multiple_condition_becomes_preconditions():
    requirements = {"a": condition("Weekend"), "b": condition("Expression", expression="x")}
    multiple = condition("MultipleCondition", id="m", window="PT1H", conditions=requirements)
    (loaded,) = built(triggers=[trigger("Flow", conditions=[multiple, condition("Weekend")])]).triggers
    (waits,) = loaded.preconditions
    assert [each.kind for each in loaded.conditions] == ["Weekend"]
    assert (waits.id, list(waits.requirements), waits.window) == (
        "m",
        ["a", "b"],
        TimeWindow(properties={"window": "PT1H"}),
    )
    assert {"SUCCESS", "PAUSED"} <= loaded.states
    assert "RUNNING" not in loaded.states


def _default(type_name, forced=False, **values):
    return {"type": CORE + type_name, "values": values, "forced": forced}


@pytest.mark.parametrize(
    ("own", "in_flow", "on_server", "message"),
    [
        (None, [_default("log", message="flow")], [_default("log", message="server")], "flow"),
        (None, [], [_default("log.Log", message="server")], "server"),
        ("own", [_default("log.Log", message="flow")], [], "own"),
        ("own", [_default("", True, message="first"), _default("", True, message="second")], [], "first"),
        ("own", [], [_default("log", True, message="server")], "server"),
        (["b", "a"], [_default("log", message=["a"])], [], ["a", "b"]),
        (None, [{"type": "io.kestra.core.tasks.log.Log", "values": {"message": "old"}}], [], "old"),
        ("own", [_default("log", url="of another type")], [], "own"),
    ],
)
def test_plugin_defaults(own, in_flow, on_server, message):
    sample = flow(task("flow.Sequential", tasks=[log(message=own)]), pluginDefaults=in_flow)
    loaded = load_flow(json.dumps(sample), specs={}, defaults=on_server)
    assert loaded.task("say").properties == {"message": message}


def test_plugin_defaults_merge_deeply_and_reach_triggers_and_nested_maps():
    sample = flow(
        {"id": "t", "type": "acme.Shell", "env": {"A": "own"}, "runner": {"type": "acme.run.Box"}},
        triggers=[trigger("Schedule")],
        pluginDefaults=[
            {"type": "acme.Shell", "values": {"env": {"A": "default", "B": "default"}}},
            {"type": "acme.run", "values": {"image": "small"}},
            _default("trigger", cron="@daily"),
        ],
    )
    loaded = load_flow(json.dumps(sample))
    assert loaded.task("t").properties == {
        "env": {"A": "own", "B": "default"},
        "runner": {"type": "acme.run.Box", "image": "small"},
    }
    assert loaded.triggers[0].properties == {"cron": "@daily"}


def test_plugin_defaults_count_towards_the_size_limit():
    tasks = [log(f"t{n}") for n in range(100)]
    sample = flow(*tasks, pluginDefaults=[_default("log", message=list(range(10_000)))])
    assert [problem.kind for problem in load(json.dumps(sample)).problems] == ["limit"]


def test_the_old_name_of_plugin_defaults_counts_unless_the_flow_has_both():
    returning = "io.kestra.plugin.core.debug.Return"
    old = {
        "tasks": [{"id": "a", "type": returning}],
        "taskDefaults": [{"type": returning, "values": {"format": "x"}}],
    }
    assert built(**old).task("a").properties == {"format": "x"}
    assert built(**old, pluginDefaults=[]).task("a").properties == {}
