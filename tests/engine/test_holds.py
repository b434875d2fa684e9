"""Holds: what waits for one, and how it goes on after the release."""

import pytest

from streams.engine.records.commands import Describe, ForceRun, Kill, Restart, Start
from streams.engine.records.flows import SteerTrigger
from streams.engine.records.gates import RequestSlot
from streams.engine.records.holds import IMPORT_REASON, AddHold, DescribeHold, RemoveHold
from streams.installation.mirror import stamp
from tests.support.cluster import crash
from tests.support.engine import HOUR, MINUTE, NOON, SECOND

QUICK = "tasks: [{id: a, type: Log, message: x}]"
TWO_NAPS = "tasks: [{id: a, type: Sleep, duration: PT1M}, {id: b, type: Sleep, duration: PT1M}]"


def hold(engine, **fields):
    engine.do(AddHold, reason="maintenance", **fields)


def state(engine, execution_id):
    engine.settle()
    return engine.get(execution_id).state


def from_kcat(engine, count):
    starts = [Start(execution_id=f"e{n:03d}", namespace="test", flow_id="flow") for n in range(count)]
    records = [engine.installation.codec.encode(each, []) for each in starts]
    for record in records:
        record.partition = 0
    engine.log.write(records)
    return [each.key for each in starts]


@pytest.mark.parametrize(
    ("scope", "is_held"),
    [
        ({"everything": True}, True),
        ({}, True),
        ({"namespace": "a"}, True),
        ({"namespace": "a.b"}, True),
        ({"namespace": "a.b", "flow_id": "flow"}, True),
        ({"namespace": "a", "flow_id": "flow"}, False),
        ({"namespace": "a.b.c"}, False),
        ({"namespace": "a.b", "flow_id": "flow2"}, False),
    ],
)
def test_a_start_is_accepted_and_waits_for_a_hold_that_covers_it(engine, scope, is_held):
    engine.deploy(f"namespace: a.b\n{QUICK}")
    hold(engine, **scope)
    started = engine.start(namespace="a.b")
    assert state(engine, started) == ("QUEUED" if is_held else "SUCCESS")
    assert [each.kind for each in engine.do(Describe, started, why=True).waits] == ["hold"] * is_held
    assert engine.do(DescribeHold, **scope).flow.queued == is_held
    engine.do(RemoveHold, **scope)
    assert "system.heldBy" not in engine.end(started).labels
    assert engine.installation.catalog.holds(None, engine.installation.mirror.current()) == []
    assert [key for key in engine.table("flow") if "hold" in key or "arriv" in key] == []


def test_a_release_keeps_the_order_at_its_pace_through_crashes_and_new_starts_wait_their_turn(engine):
    engine.deploy(f"{QUICK}\nconcurrency: {{limit: 1}}")
    hold(engine)
    held = from_kcat(engine, 40)
    engine.pass_time(HOUR)
    engine.do(Kill, held.pop(5))
    crash(engine, "executor")
    crash(engine, "flow")
    engine.do(RemoveHold, per_second=20)
    held.append(engine.start())
    engine.end(held[-1])
    began = [engine.head(each).history[-2].at - NOON - HOUR for each in held]
    assert began == sorted(began)
    assert 1.8 * SECOND <= began[-1] <= 2 * SECOND
    asked = [
        each.execution_id for each in engine.messages("flow-command", RequestSlot) if each.gate == "FLOW"
    ]
    assert asked == held


@pytest.mark.parametrize(
    ("drains", "runs"), [(False, ["SUCCESS", "CREATED"]), (True, ["SUCCESS", "SUCCESS"])]
)
def test_a_running_execution_finishes_its_task_or_all_of_them_and_a_queued_one_begins_none(
    engine, drains, runs
):
    engine.deploy(f"{TWO_NAPS}\nconcurrency: {{limit: 1}}")
    running, queued = engine.start(), engine.start()
    engine.settle()
    hold(engine, drains=drains)
    engine.pass_time(HOUR)
    assert [each for _, each in engine.get(running).runs] == runs
    assert engine.get(queued).runs == [("a", "CREATED")] * drains
    engine.do(RemoveHold)
    assert [engine.end(each).state for each in (running, queued)] == ["SUCCESS"] * 2


def test_a_draining_hold_lets_only_its_own_runs_call_subflows(engine):
    caller = "tasks: [{id: a, type: Sleep, duration: PT1M}, {id: call, type: Subflow, flowId: child}]"
    engine.deploy(f"id: child\n{QUICK}", caller, f"namespace: other\n{caller}")
    inside, outside = engine.start(), engine.start(namespace="other")
    hold(engine, namespace="test", drains=True)
    engine.pass_time(HOUR)
    assert (state(engine, inside), state(engine, outside)) == ("SUCCESS", "RUNNING")
    engine.do(RemoveHold, namespace="test")
    assert engine.end(outside).state == "SUCCESS"


def test_it_waits_for_each_hold_and_a_restart_waits_too_unless_forced(engine):
    failed = engine.run("tasks: [{id: a, type: Fail}]")["id"]
    hold(engine)
    hold(engine, namespace="test")
    assert engine.ask(AddHold, reason="again").verdict == "conflict"
    engine.do(Restart, failed)
    waiting = engine.start()
    engine.do(RemoveHold)
    assert (state(engine, failed), state(engine, waiting)) == ("QUEUED", "QUEUED")
    engine.do(ForceRun, failed)
    assert (state(engine, failed), state(engine, waiting)) == ("FAILED", "QUEUED")


@pytest.mark.parametrize(
    ("recover", "minutes"), [("ALL", ["10", "20", "30", "40"]), ("LAST", ["30", "40"]), ("NONE", ["40"])]
)
def test_ticks_that_a_hold_made_miss_follow_the_schedules_policy(engine, recover, minutes):
    engine.deploy(
        f"{QUICK}\ntriggers: [{{id: t, type: Schedule, cron: '*/10 * * * *', recoverMissedSchedules: {recover}}}]"
    )
    hold(engine)
    engine.pass_time(35 * MINUTE)
    assert engine.ids("flow") == []
    engine.do(RemoveHold)
    engine.pass_time(6 * MINUTE)
    assert (
        sorted(engine.get(each)["trigger"]["variables"]["date"][14:16] for each in engine.ids("flow"))
        == minutes
    )


def test_a_held_schedule_goes_on_after_the_last_date_that_another_engine_ran(engine):
    hold(engine)
    engine.deploy(f"{QUICK}\ntriggers: [{{id: t, type: Schedule, cron: '*/10 * * * *'}}]")
    engine.pass_time(35 * MINUTE)
    engine.do(SteerTrigger, namespace="test", flow_id="flow", trigger_id="t", last_date=NOON + 20 * MINUTE)
    engine.do(RemoveHold)
    engine.pass_time(MINUTE)
    assert [engine.get(each)["trigger"]["variables"]["date"][14:16] for each in engine.ids("flow")] == ["30"]


@pytest.mark.parametrize("trigger", ["Schedule, cron: '*/10 * * * *'", "Flow"])
def test_a_copy_that_was_stamped_under_the_hold_does_not_undo_a_cut_over(engine, trigger):
    names = {"namespace": "test", "flow_id": "flow", "trigger_id": "t"}

    def row():
        status = engine.do(SteerTrigger, **names).flow
        return (status.schedules | status.cursors)["t"]

    engine.do(AddHold, reason=IMPORT_REASON)
    engine.deploy(f"{QUICK}\ntriggers: [{{id: t, type: {trigger}}}]")
    engine.do(SteerTrigger, **names, imported="cut-over", last_date=NOON)
    under_the_hold, before = stamp(engine.installation.mirror.current()), row()
    engine.do(RemoveHold)
    for change in ({"disabled": True}, {"last_date": NOON + HOUR}):
        late = SteerTrigger(tenant=engine.tenant, **names, imported="copy", **change)
        engine.log.write([engine.installation.codec.encode(late, under_the_hold)])
    assert row() == before

    hold(engine, namespace="test")
    assert engine.ask(SteerTrigger, **names, imported="cut-over", disabled=True).verdict == "conflict"
    engine.do(AddHold, reason=IMPORT_REASON)  # This is the way back.
    engine.do(SteerTrigger, **names, imported="copy", disabled=True)
    assert row().disabled


def test_a_flow_trigger_is_switched_off_by_itself_until_it_is_removed(engine):
    listening = f"id: listener\n{QUICK}\ntriggers: [{{id: one, type: Flow}}, {{id: two, type: Flow}}]"
    engine.deploy(listening, QUICK)
    engine.do(SteerTrigger, namespace="test", flow_id="listener", trigger_id="one", disabled=True)

    def fired():
        before = set(engine.ids("listener"))
        engine.end(engine.start())
        engine.settle()
        return sorted(engine.get(each)["trigger"]["id"] for each in set(engine.ids("listener")) - before)

    assert fired() == ["two"]
    engine.deploy(f"id: listener\n{QUICK}", listening)
    assert fired() == ["one", "two"]


def test_one_that_was_failed_while_it_waited_waits_again_after_a_restart(engine):
    started = engine.start(
        engine.deploy(f"tasks: [{{id: both, type: Sequential, timeout: PT1H, {TWO_NAPS}}}]")
    )
    hold(engine)
    assert engine.end(started).state == "FAILED"
    engine.do(Restart, started)
    assert state(engine, started) == "QUEUED"
    engine.do(RemoveHold)
    assert engine.end(started).state == "SUCCESS"


@pytest.mark.parametrize("has_begun", [False, True])
def test_one_that_is_killed_while_it_waits_runs_no_task_until_every_hold_is_released(engine, has_begun):
    engine.deploy(f"{TWO_NAPS}\nafterExecution: [{{id: after, type: test.Echo}}]")
    begun = engine.start()
    hold(engine)
    hold(engine, namespace="test")
    killed = begun if has_begun else engine.start()
    engine.pass_time(HOUR)
    engine.do(Kill, killed)
    for scope in ({}, {"namespace": "test"}):
        engine.pass_time(MINUTE)
        assert engine.get(killed).runs[-1] == ("after", "CREATED")
        engine.do(RemoveHold, **scope)
    assert engine.end(killed).runs[-1] == ("after", "SUCCESS")


@pytest.mark.parametrize("has_begun", [False, True])
@pytest.mark.parametrize(("allowed", "ending"), [("PT121S", "SUCCESS"), ("PT119S", "FAILED")])
def test_an_sla_does_not_count_the_wait_at_a_hold(engine, has_begun, allowed, ending):
    engine.deploy(f"{TWO_NAPS}\nsla: [{{id: late, type: MAX_DURATION, duration: {allowed}, behavior: FAIL}}]")
    if has_begun:
        started = engine.start()
        engine.settle()
    hold(engine)
    if not has_begun:
        started = engine.start()
    engine.pass_time(HOUR)
    assert state(engine, started) == ("RUNNING" if has_begun else "QUEUED")
    engine.do(RemoveHold)
    assert engine.end(started).state == ending


def test_an_imported_position_moves_only_forward_unless_the_timing_changes(engine):
    def deploy(cron):
        engine.deploy(f"{QUICK}\ntriggers: [{{id: t, type: Schedule, cron: '{cron}'}}]")

    def bring(minutes):
        last_date = NOON + minutes * MINUTE
        engine.do(SteerTrigger, namespace="test", flow_id="flow", trigger_id="t", last_date=last_date)

    hold(engine)
    deploy("0 0 * * *")
    bring(719)
    deploy("*/10 * * * *")
    engine.pass_time(35 * MINUTE)
    bring(19)
    bring(9)
    engine.do(RemoveHold)
    engine.pass_time(MINUTE)
    bring(19)
    engine.pass_time(MINUTE)
    ran = [engine.get(each)["trigger"]["variables"]["date"][14:16] for each in engine.ids("flow")]
    assert sorted(ran) == ["20", "30"]
