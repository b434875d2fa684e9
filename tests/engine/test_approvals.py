"""A Pause that names who may resume it."""

import pytest

from streams.engine.records.commands import ChangeTaskState, ForceRun, Replay, Restart, Resume
from streams.engine.records.states import State


def paused(engine, words, kind="Pause"):
    engine.deploy(f"tasks: [{{id: outer, type: Sequential, tasks: [{{id: ask, type: {kind}, {words}}}]}}]")
    started = engine.start(actor="starter")
    engine.reach(started, "PAUSED")
    return started


@pytest.mark.parametrize("kind", ["Pause", "io.kestra.plugin.ee.flow.HumanTask"])
def test_enough_of_those_who_are_named_must_agree(engine, kind):
    started = paused(
        engine,
        "assignment: {users: ['{{ \"ann\" }}', starter], groups: [ops]}, approvals: 2, excludeStarter: true",
        kind,
    )
    tries = [(None, ["ops"]), ("bob", ["dev"]), ("starter", ["ops"]), ("ann", []), ("ann", ["ops"])]
    verdicts = [engine.ask(Resume, started, actor=actor, groups=groups).verdict for actor, groups in tries]
    assert verdicts == ["forbidden", "forbidden", "forbidden", "done", "conflict"]
    assert engine.ask(ForceRun, started, actor="bob").verdict == "forbidden"
    assert (engine.get(started).state, engine.get(started).run("ask")["approval"]["given"]) == (
        "PAUSED",
        ["ann"],
    )
    engine.do(Resume, started, actor="cy", groups=["ops"])
    assert engine.end(started).run("ask")["outputs"]["resumed"]["approvers"] == ["ann", "cy"]


def test_an_approval_that_ran_out_cannot_be_passed_over_and_a_restart_asks_anew(engine):
    started = paused(engine, "approvals: 2, timeout: PT1H")
    engine.do(Resume, started, actor="ann")
    for run in engine.end(started)["taskRunList"]:
        assert (
            engine.ask(ChangeTaskState, started, task_run_id=run["id"], state=State.SUCCESS).verdict
            == "forbidden"
        )
    engine.do(Restart, started)
    engine.reach(started, "PAUSED")
    engine.do(Resume, started, actor="bob")
    assert engine.get(started).state == "PAUSED"


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("assignment: {users: ['{{ null }}']}", "assignment"),
        ("assignment: {users: [ann]}, approvals: 2", "from 1 to 1"),
    ],
)
def test_a_pause_that_nobody_could_resume_fails(engine, words, error):
    assert error in engine.run(f"tasks: [{{id: ask, type: Pause, {words}}}]").run("ask")["error"]


def test_a_replay_cannot_use_an_approval_again(engine):
    engine.deploy("""
        inputs: [{id: amount, type: INT, defaults: 10}]
        tasks: [{id: ask, type: Pause, excludeStarter: true}, {id: pay, type: Fail}]
    """)
    engine.reach(started := engine.start(actor="starter"), "PAUSED")
    engine.do(Resume, started, actor="ann")
    ask, pay = (each["id"] for each in engine.end(started)["taskRunList"])
    for more in ({"task_run_id": pay}, {"from_failures": True, "inputs": {"amount": 999}}):
        assert engine.ask(Replay, started, new_id="again", actor="starter", **more).verdict == "forbidden"
    engine.do(Replay, started, new_id="again", actor="starter", task_run_id=ask)
    assert not engine.reach("again", "PAUSED").run("ask")["approval"].get("given")


def test_approvers_must_agree_on_the_inputs(engine):
    started = paused(engine, "approvals: 2, onResume: [{id: amount, type: FLOAT}, {id: pin, type: SECRET}]")
    for actor, amount, pin in (("ann", "1.10", "a"), ("bob", "999", "a"), ("ann", "999", "b")):
        engine.do(Resume, started, actor=actor, inputs={"amount": amount, "pin": pin})
        run = engine.get(started).run("ask")
        assert (run["approval"]["given"], float(run["outputs"]["onResume"]["amount"])) == (
            [actor],
            float(amount),
        )
    for actor in ("bob", "cy"):
        engine.do(Resume, started, actor=actor, inputs={"amount": "1.10", "pin": "c"})
    assert engine.end(started).run("ask")["outputs"]["resumed"]["approvers"] == ["bob", "cy"]


@pytest.mark.parametrize(("behavior", "state"), [("", "FAILED"), ("behavior: RESUME", "SUCCESS")])
def test_time_approves_nothing_unless_the_flow_says_so(engine, behavior, state):
    assert engine.end(paused(engine, f"approvals: 2, pauseDuration: PT1H, {behavior}")).state == state
