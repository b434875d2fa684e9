"""The flow agent's side, with the test in the place of the trigger role."""

import pytest

from streams.engine.records.commands import Replay, Restart, Resume
from streams.engine.records.cursors import Advance, Firing
from streams.engine.records.flows import Backfill, DeleteFlow, SetSkip, SkipEntry, SteerTrigger
from streams.flow.grammar.json_schema import flow_schema
from streams.flow.loading.loader import load
from streams.tasks import specs
from tests.support.cluster import crash
from tests.support.engine import source_of
from tests.support.watching import flow_with

ITEMS = {"type": "test.NewItems", "source": "none"}
WATCH = {"namespace": "test", "flow_id": "flow", "trigger_id": "watch"}


def advance(engine, version, *names, revision=1, **fields):
    firings = [Firing(execution_id=name, variables={"item": name}) for name in names]
    reply = engine.ask(Advance, **WATCH, revision=revision, version=version, firings=firings, **fields)
    engine.settle()
    return reply.verdict


def test_of_two_advances_from_one_version_only_the_first_counts(engine):
    engine.deploy(flow_with(ITEMS))
    assert advance(engine, 0, "a", "b", value=2) == "done"
    crash(engine, "flow")
    assert advance(engine, 0, "c", value=9) == "conflict"
    assert advance(engine, 1) == "done"
    assert (sorted(engine.ids("flow")), engine.cursor().value) == (["a", "b"], 2)


def test_a_cursor_outlives_a_deploy_but_not_its_trigger(engine):
    engine.deploy(flow_with(ITEMS))
    advance(engine, 0, value=2)
    engine.deploy(flow_with(ITEMS | {"interval": "PT5S"}))
    assert engine.cursor().value == 2
    engine.deploy(flow_with({"type": "Webhook", "key": "k"}), flow_with(ITEMS))
    assert engine.cursor().value is None
    assert advance(engine, 0, "from-the-first-revision") == "conflict"
    assert advance(engine, 0, value=1, revision=4) == "done"
    engine.do(DeleteFlow, namespace="test", flow_id="flow")
    assert advance(engine, 1, "late", revision=4) == "missing"
    assert (list(engine.table("flow")), engine.ids("flow")) == (["main:test:flow"], [])


@pytest.mark.parametrize("how", ["trigger", "flow", "steered", "skipped"])
def test_a_trigger_that_is_off_neither_moves_nor_starts(engine, how):
    engine.deploy(flow_with(ITEMS | {"disabled": how == "trigger"}, disabled=how == "flow"))
    engine.do(SteerTrigger, **WATCH, disabled=how == "steered")
    engine.client.ask(SetSkip(entry=SkipEntry(kind="flow", name="main:test:flow"), skipped=how == "skipped"))
    assert advance(engine, 0, "a", value=1) == "conflict"
    assert (engine.ids("flow"), engine.cursor().value) == ([], None)


def test_the_lock_goes_with_the_last_holder_and_stop_after_disables(engine):
    engine.deploy(flow_with(ITEMS | {"stopAfter": ["SUCCESS"]}, tasks=[{"id": "wait", "type": "Pause"}]))
    advance(engine, 0, "a", "b", exclusive=True)
    assert (engine.cursor().holders, engine.cursor().disabled) == (["a", "b"], False)
    engine.do(Resume, "a")
    engine.settle()
    assert (engine.cursor().holders, engine.cursor().disabled) == (["b"], True)
    engine.do(SteerTrigger, **WATCH, unlock=True, disabled=False)
    assert (engine.cursor().holders, engine.cursor().disabled) == ([], False)
    assert engine.ask(SteerTrigger, **WATCH, unlock=True).verdict == "conflict"
    assert engine.ask(SteerTrigger, **WATCH, backfill=Backfill(start=0)).verdict == "invalid"


@pytest.mark.parametrize(
    ("flow", "words"),
    [
        (flow_with({"type": "test.NewItems"}), "`source` is required"),
        (flow_with(ITEMS | {"sorce": "a"}), "did you mean `source`?"),
        (flow_with(ITEMS | {"interval": "soon"}), "duration"),
        (flow_with({"type": "test.Echo"}), "unknown trigger type"),
        (flow_with(ITEMS, tasks=[{"id": "a", **ITEMS}]), "unknown task type"),
    ],
)
def test_a_trigger_is_checked_against_its_plugin(flow, words):
    [problem] = load(source_of(flow), specs=specs()).problems
    assert words in problem.text


def test_the_json_schema_has_it_among_the_triggers_alone():
    families = flow_schema(specs())["definitions"]
    assert "test.NewItems" in families["trigger"]["properties"]["type"]["enum"]
    assert "test.NewItems" not in families["task"]["properties"]["type"]["enum"]


ORDER = "{{ trigger.value.id }}"
UNFIT = {
    "labels": {"labels": {"order": ORDER, "shop": "north"}},
    "inputs": {"inputs": {"order": ORDER}, "labels": {"shop": "north"}},
    "conditions": {"conditions": [{"type": "Expression", "expression": ORDER}], "labels": {"shop": "north"}},
}


@pytest.mark.parametrize("part", UNFIT)
@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"value": "{oops", "error": "it is not JSON"}, "cannot be read: it is not JSON"),
        ({"value": {"total": 7}}, "does not fit the flow: "),
    ],
)
def test_an_event_that_does_not_fit_is_handled_blamed_and_can_be_restarted(engine, part, event, cause):
    handler = {"id": "park", "type": "Log", "message": "{{ labels.shop }}: {{ errorLogs()[0].message }}"}
    inputs = [{"id": "order", "type": "STRING", "required": False}]
    engine.deploy(flow_with(ITEMS | UNFIT[part], inputs=inputs, errors=[handler], concurrency={"limit": 1}))
    firing = Firing(execution_id="bad", variables=event, gated=part == "conditions")
    engine.do(Advance, **WATCH, revision=1, version=0, firings=[firing])
    ended, reason = engine.end("bad"), f"What the trigger `watch` has received {cause}"
    assert (ended.state, ended.runs) == ("FAILED", [("park", "SUCCESS")])
    assert engine.head("bad").reason.startswith(reason)
    assert engine.lines("bad")[-1][1].startswith(f"north: {reason}")
    engine.do(Restart, "bad")
    assert engine.end("bad").runs == [("note", "SUCCESS")]


@pytest.mark.parametrize("key", [ORDER, "{{ secret('TOKEN') }}" + ORDER])
def test_so_is_one_that_does_not_fit_a_key_of_the_flow(engine, key):
    handler = {"id": "park", "type": "Log", "message": "parked"}
    engine.deploy(flow_with(ITEMS, errors=[handler], concurrency={"limit": 1, "key": key}))
    firing = Firing(execution_id="bad", variables={"value": "{oops", "error": "it is not JSON"})
    engine.do(Advance, **WATCH, revision=1, version=0, firings=[firing])
    assert engine.end("bad").runs == [("park", "SUCCESS")]
    assert engine.installation.vault("main").reveal(engine.head("bad").reason).endswith("it is not JSON")
    engine.do(Restart, "bad")
    assert (engine.end("bad").state, engine.get("bad").runs) == ("FAILED", [("park", "SUCCESS")])


@pytest.mark.parametrize("how", ["restart", "replay", "retry"])
def test_what_was_meant_for_a_wait_never_runs_the_tasks(engine, how):
    handler = {"id": "park", "type": "Log", "message": "parked"}
    retry = {"type": "constant", "interval": "PT1S", "maxAttempts": 2, "behavior": "CREATE_NEW_EXECUTION"}
    more = {"retry": retry} if how == "retry" else {}
    engine.deploy(flow_with(ITEMS | {"event": {"name": "paid", "key": ORDER}}, errors=[handler], **more))
    engine.do(Advance, **WATCH, revision=1, version=0, firings=[Firing(execution_id="bad", variables={})])
    engine.end("bad")
    if how != "retry":
        engine.do(Restart, "bad") if how == "restart" else engine.do(Replay, "bad", new_id="again")
    engine.pass_time(5000)
    ended = [engine.end(each) for each in engine.ids("flow")]
    assert {(each.state, *each.runs) for each in ended} == {("FAILED", ("park", "SUCCESS"))}


def test_such_an_execution_can_be_restarted_though_its_flow_has_no_handler(engine):
    engine.deploy(flow_with(ITEMS | UNFIT["labels"]))
    advance(engine, 0, "bad")
    assert (engine.end("bad").state, engine.get("bad").runs) == ("FAILED", [])
    engine.do(Restart, "bad")
    assert engine.end("bad").runs == [("note", "SUCCESS")]
