"""Kestra 2.0's Loop and `onChildFailure`, beyond the cases that were recorded from it."""

from base64 import b64encode

import pytest

from streams.engine.records.commands import Kill, Replay, Restart
from streams.engine.records.jobs import Job
from streams.engine.records.mailboxes import SendEvent
from tests.support.engine import MINUTE
from tests.support.plugins import CALLS

ECHO = "{id: echo, type: test.Echo, value: '{{ item.value }}'}"
GIVES = "outputs: [{id: v, type: STRING, value: '{{ outputs.echo.value }}'}]"


def loop(values, *tasks, more="", after=""):
    return (
        f"tasks: [{{id: loop, type: Loop, values: {values}, tasks: [{', '.join(tasks)}], {more}}}, {after}]"
    )


def counts(ended):
    return ended.run("loop")["outputs"]["terminatedIterations"]


def given(ended):
    return [each["outputs"]["v"] for each in ended.run("loop")["outputs"]["outputs"]]


def test_one_booking_covers_the_passes_in_a_row(engine):
    again = "{id: again, type: test.Echo, value: '{{ item.index }}{{ item.key }}{{ outputs.echo.value }}'}"
    ended = engine.run(loop("{x: a, y: b, z: c}", ECHO, again))
    assert (ended.values("again"), counts(ended)) == (["0xa", "1yb", "2zc"], {"SUCCESS": 3})
    assert len(engine.messages("worker-job", Job)) < 6
    assert all(CALLS[run["id"]] == 1 for run in ended["taskRunList"] if run["taskId"] in ("echo", "again"))


@pytest.mark.parametrize(("limit", "ran"), [(1, ["1", "2"]), (0, ["1", "2", "3", "4"])])
def test_no_pass_starts_once_break_when_holds(engine, limit, ran):
    more = f"concurrencyLimit: {limit}, {GIVES}, breakWhen: \"{{{{ outputs.echo.value == '2' }}}}\""
    ended = engine.run(loop("[1, 2, 3, 4]", ECHO, more=more))
    assert (ended.state, sorted(given(ended))) == ("SUCCESS", ran)


def test_a_failing_loop_lets_its_open_passes_finish(engine):
    nap = "{id: nap, type: Sleep, duration: 'PT{{ item.value }}M'}"
    fail = "{id: bad, type: Fail, condition: '{{ item.index == 0 }}'}"
    ended = engine.run(
        loop(
            "[1, 2, 3]",
            nap,
            fail,
            more="concurrencyLimit: 2, finally: [{id: tidy, type: Return, format: '{{ item.value }}'}]",
        )
    )
    assert (ended.state, ended.values("tidy"), counts(ended)) == (
        "FAILED",
        ["1", "2"],
        {"FAILED": 1, "SUCCESS": 1},
    )


WAIT = "{id: wait, type: WaitForEvent, name: n, key: '{{ item.value }}', timeout: PT1M}"


@pytest.mark.parametrize("is_replay", [False, True])
def test_a_restart_goes_on_with_the_pass_that_failed(engine, is_replay):
    engine.do(SendEvent, namespace="test", name="n", event_key="a")
    failed = engine.run(loop("[a, b, c]", ECHO, WAIT, more=GIVES))
    assert (given(failed), counts(failed)) == (["a", "b"], {"SUCCESS": 1, "FAILED": 1})
    for key in "bc":
        engine.do(SendEvent, namespace="test", name="n", event_key=key)
    reply = (
        engine.do(Replay, failed["id"], new_id="new", from_failures=True)
        if is_replay
        else engine.do(Restart, failed["id"])
    )
    ended = engine.end(reply.execution.id)
    assert (ended.state, given(ended), counts(ended)) == ("SUCCESS", ["a", "b", "c"], {"SUCCESS": 3})
    assert [len(run["attempts"]) for run in ended["taskRunList"] if run["taskId"] == "echo"] == [1, 1, 1]


def test_a_restart_leaves_the_failures_that_a_loop_let_go(engine):
    failed = engine.run(
        loop("[a]", "{id: bad, type: Fail}", more="transmitFailed: false", after="{id: last, type: Fail}")
    )
    engine.do(Restart, failed["id"])
    ended = engine.end(failed["id"])
    assert [len(ended.run(name)["attempts"]) for name in ("bad", "last")] == [1, 2]


@pytest.mark.parametrize(
    ("state", "outcome", "ran"),
    [("SUCCESS", "SUCCESS", ["a", "c"]), ("FAILED", "FAILED", ["a"]), ("KILLED", "KILLED", ["a"])],
)
def test_an_exit_ends_its_pass(engine, state, outcome, ran):
    leave = f"{{id: if, type: If, condition: \"{{{{ item.value == 'b' }}}}\", then: [{{id: leave, type: Exit, state: {state}}}]}}"
    ended = engine.run(loop("[a, b, c]", leave, ECHO))
    assert (ended.state, ended.values("echo")) == (outcome, ran)
    assert not [run for run in ended.runs if run[1] == "RUNNING"]


def test_a_pass_that_exits_hands_back_its_outputs(engine):
    ended = engine.run(loop("[a]", ECHO, "{id: leave, type: Exit}", more=GIVES))
    assert [each["outputs"] for each in ended.run("loop")["outputs"]["outputs"]] == [{"v": "a"}]


def test_a_kill_and_a_timeout_end_every_pass(engine):
    timed = engine.run(loop("[a, b]", WAIT, more="concurrencyLimit: 0, timeout: PT1S"))
    assert {state for _, state in timed.runs} == {"FAILED"}
    killed = engine.start()
    engine.settle()
    engine.do(Kill, killed)
    assert {state for _, state in engine.end(killed).runs} == {"KILLED"}


def test_large_and_secret_outputs_reach_later_tasks_and_no_topic(make_engine):
    engine = make_engine(environ={"SECRET_K": b64encode(b"hunter2hunter2").decode()})
    outputs = "outputs: [{id: v, type: STRING, value: \"{{ item.index == 7 ? secret('K') : range(1, 300) | join }}\"}]"
    check = "{id: check, type: Assert, conditions: [\"{{ outputs.loop.outputs[7].outputs.v == secret('K') }}\", '{{ outputs.loop.outputs | length == 400 }}']}"
    assert (
        engine.run(
            loop("'{{ range(1, 400) }}'", "{id: a, type: OutputValues}", more=outputs, after=check)
        ).state
        == "SUCCESS"
    )
    assert "hunter2" not in repr(
        [engine.messages(each) for each in ("execution-command", "worker-job", "execution-journal")]
    )


def test_the_flow_may_read_what_a_pass_has_stored(engine):
    show = "{id: show, type: Return, format: '{{ fromIon(read(outputs.loop.outputs[1].outputs.uri)).v }}'}"
    assert engine.run(loop("[a, b]", ECHO, more=f"{GIVES}, fetchType: STORE", after=show)).values("show") == [
        "b"
    ]


def test_stored_outputs_do_not_pass_for_nulls(engine):
    show = "{id: show, type: Return, format: \"{{ loopOutputs(outputs.loop.outputs, 'v') }}\"}"
    ended = engine.run(loop("[a, b]", ECHO, more=f"{GIVES}, fetchType: STORE", after=show))
    assert "fetchType: FETCH" in ended.run("show")["error"]


def test_a_loop_obeys_run_if_and_runs_under_a_limit_of_one(engine):
    assert engine.run(loop("[a]", ECHO, more="runIf: 'false'")).runs == [("loop", "SKIPPED")]
    pause = "{id: pause, type: Pause, pauseDuration: PT1M}"
    assert engine.run(loop("[true, [1]]", pause, ECHO) + "\nconcurrency: {limit: 1}").values("echo") == [
        "true",
        "[1]",
    ]


def test_a_failure_stops_its_siblings_jobs_and_subflows(engine):
    engine.deploy("id: child\ntasks: [{id: nap, type: Sleep, duration: PT1H}]")
    fail = "{id: later, type: Sequential, tasks: [{id: nap, type: Sleep, duration: PT1M}, {id: bad, type: Fail}]}"
    tasks = f"{{id: job, type: test.Wait}}, {{id: call, type: Subflow, flowId: child}}, {fail}"
    started = engine.start(
        engine.deploy(f"tasks: [{{id: both, type: Parallel, onChildFailure: CANCEL, tasks: [{tasks}]}}]")
    )
    engine.reach(started, "RUNNING", "job")
    engine.log.clock.move_to(engine.log.now() + MINUTE)
    engine.end(started)
    engine.settle()
    assert engine.get(started).runs[:3] == [("both", "FAILED"), ("job", "CANCELLED"), ("call", "CANCELLED")]
    assert (engine.head(started).open_jobs, engine.get(*engine.ids("child")).state) == (0, "KILLED")
