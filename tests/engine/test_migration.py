"""Mending runs in flight: a retry's `when`, and moving an execution to a newer revision."""

import pytest

from streams.engine.records.commands import Migrate, Resume
from streams.engine.records.mailboxes import SendEvent
from streams.tasks import Context, TaskError, task
from tests.support.plugins import CALLS


@task("test.Refuse")
def refuse(context: Context, *, codes: list[int | None]):
    code = codes[context.identity.attempt]
    raise TaskError(f"status {code}", code and {"code": code})


@pytest.mark.parametrize(
    ("when", "codes", "attempts"),
    [
        ("{{ error.code != 402 }}", [402], 1),
        ("{{ error.code != 402 }}", [503, "null", 402], 3),
        ("{{ error.code == 503 }}", [503, "null"], 2),
        ("{{ error.message contains 'status 5' }}", [500] * 4, 4),
        ("{{ error.outputs.code > 499 and secret('NONE') }}", [500], 1),
    ],
)
def test_a_retry_happens_only_when_its_condition_holds(engine, when, codes, attempts):
    retry = f'{{type: constant, interval: PT1S, maxAttempts: 4, when: "{when}"}}'
    ended = engine.run(
        f"tasks: [{{id: a, type: test.Refuse, codes: [{', '.join(map(str, codes))}], retry: {retry}}}]"
    )
    assert (ended.state, len(ended.run("a")["attempts"])) == ("FAILED", attempts)


def echo(name, more=""):
    return f"{{id: {name}, type: test.Echo, value: {name}{more}}}"


WAIT = "{id: wait, type: WaitForEvent, name: n, key: k}"
A, B, C, BROKEN = echo("a"), echo("b"), echo("c"), echo("b", ", fails: true")


def flow(*tasks, more=""):
    return f"tasks: [{', '.join(tasks)}]\n{more}"


def block(kind, *tasks, more=""):
    return f"{{id: block, type: {kind}, tasks: [{', '.join(tasks)}]{more}}}"


def begun(engine, old, new):
    started = engine.start(engine.deploy(old))
    engine.settle()
    engine.deploy(new)
    return started


def finish(engine, execution_id):
    engine.do(SendEvent, namespace="test", name="n", event_key="k")
    ended = engine.end(execution_id)
    assert (ended.state, ended["flowRevision"], ended.labels["system.migratedFrom"]) == ("SUCCESS", 2, "1")
    assert CALLS[ended.run("a")["id"]] == 1
    return " ".join(name for name, _ in ended.runs)


@pytest.mark.parametrize(
    ("old", "new", "ran"),
    [
        (flow(A, WAIT), flow(A, WAIT, B), "a wait b"),
        (flow(A, WAIT, B, C), flow(A, WAIT), "a wait"),
        (flow(A, block("Sequential", WAIT)), flow(A, block("Sequential", WAIT, B), C), "a block wait b c"),
        (flow(block("Parallel", A, WAIT)), flow(block("Parallel", A, WAIT), C), "block a wait c"),
        (flow(A, BROKEN), flow(A, B, C), "a b c"),
        (flow(A, BROKEN, more=f"errors: [{echo('e')}]"), flow(A, C), "a c"),
        (flow(A, BROKEN), flow(A, C, B), "a b c"),
        (flow(block("Sequential", A, BROKEN)), flow(block("Sequential", A, C)), "block a c"),
        (
            flow(A, block("ForEach", BROKEN, more=", values: [1, 2]")),
            flow(A, block("ForEach", B, more=", values: [1, 2]")),
            "a block b b",
        ),
    ],
)
def test_it_goes_on_in_the_new_revision_and_repeats_nothing(engine, old, new, ran):
    started = begun(engine, old, new)
    engine.do(Migrate, started, dry_run=True)
    assert engine.get(started)["flowRevision"] == 1
    engine.do(Migrate, started)
    assert finish(engine, started) == ran
    assert engine.dead_letters() == []


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (flow(A, WAIT), flow(WAIT), "`a` has begun"),
        (flow(A, WAIT), flow(A, B, WAIT), "it came to `wait` where that revision has `b`"),
        (flow(A, WAIT), flow(A, block("Sequential", WAIT)), "`wait` has begun"),
        (flow(A, BROKEN), flow(C, A, B), "it came to `a` where that revision has `c`"),
        (flow(block("Sequential", A), WAIT), flow(block("Sequential", A, B), WAIT), "`b` has been added"),
        (flow(block("Parallel", A, WAIT)), flow(block("Parallel", A, WAIT, B)), "`b` has been added"),
        (flow(BROKEN, more=f"errors: [{WAIT}]"), flow(B, more=f"errors: [{A}, {WAIT}]"), "it came to `wait`"),
        (flow(A, WAIT), flow(A, WAIT, more="inputs: [{id: x, type: INT}]"), "`x`"),
        (flow(A), flow(A, B), "is SUCCESS, and neither waits nor has failed"),
        (flow(A, WAIT), flow(A, WAIT), "at revision 1 already"),
    ],
)
@pytest.mark.parametrize("dry_run", [True, False])
def test_a_past_that_does_not_fit_is_named_and_nothing_changes(engine, old, new, reason, dry_run):
    started = begun(engine, old, new)
    before = engine.get(started)
    reply = engine.ask(Migrate, started, dry_run=dry_run)
    assert reply.verdict != "done"
    assert reason in reply.message
    engine.settle()
    assert engine.get(started) == before


def test_a_paused_run_gains_the_new_inputs_and_variables(engine):
    tasks = "{id: set, type: SetVariables, variables: {v: changed}}", "{id: p, type: Pause}"
    old = flow(*tasks, more="inputs: [{id: i, type: INT, defaults: 1}]\nvariables: {v: old}")
    show = "{id: show, type: Return, format: '{{ inputs.i }} {{ inputs.j }} {{ vars.v }} {{ vars.w }}'}"
    inputs = "inputs: [{id: i, type: INT, defaults: 5}, {id: j, type: STRING, defaults: \"{{ kv('k', errorOnMissing=false) ?? 2 }}\"}]"
    started = begun(engine, old, flow(*tasks, show, more=f"{inputs}\nvariables: {{v: new, w: added}}"))
    engine.do(Migrate, started)
    engine.do(Resume, started)
    assert engine.end(started).values("show") == ["1 2 changed added"]


def test_a_queued_run_keeps_its_place(engine):
    limit = "concurrency: {limit: 1}"
    holder = engine.start(engine.deploy(flow(A, WAIT, more=limit)))
    queued = begun(engine, flow(A, WAIT, more=limit), flow(A, B, more=f"{limit}\npriority: 3"))
    assert engine.do(Migrate, queued).execution.state.current == "QUEUED"
    assert finish(engine, queued) == "a b"
    assert engine.get(holder)["flowRevision"] == 1
