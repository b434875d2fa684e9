"""Waits for events, deduplication keys, and the triggers that give either."""

from base64 import b64encode

import pytest

from streams.engine.records.commands import Describe, Kill, Restart, Start
from streams.engine.records.flows import FindKey
from streams.engine.records.jobs import Job
from streams.engine.records.mailboxes import (
    ClearMailbox,
    DescribeMailbox,
    ListExpired,
    ReturnEvent,
    SendEvent,
)
from streams.runtime.log import Record
from tests.support.engine import DAY, HOUR, MINUTE, NOON

WAIT = "{id: paid, type: WaitForEvent, name: paid, key: '{{ inputs.order }}', timeout: PT1H}"
ORDER = f"inputs: [{{id: order, type: STRING, defaults: a}}]\ntasks: [{WAIT}]\nerrors: [{{id: refund, type: Log, message: x}}]"


def send(engine, key="a", name="paid", namespace="test", **fields):
    return engine.do(SendEvent, namespace=namespace, name=name, event_key=key, **fields).message


def waiting(engine, **inputs):
    started = engine.start(inputs=inputs)
    engine.settle()
    return started


def body(engine, execution_id, task="paid"):
    return engine.end(execution_id).run(task)["outputs"]["body"]


def mailbox_rows(engine):
    return [key for key, row in engine.table("flow").items() if "@" in key or b"@" in row]


def test_an_event_wakes_its_wait_and_leaves_no_row(engine):
    engine.deploy(ORDER)
    started = waiting(engine)
    [wait] = engine.do(Describe, started, why=True).waits
    assert (wait.kind, wait.name, wait.key, wait.until) == ("event", "paid", "a", NOON + HOUR)
    assert send(engine, body={"amount": 12, "note": None}) == "DELIVERED"
    assert body(engine, started) == {"amount": 12, "note": None}
    assert (engine.messages("worker-job", Job), mailbox_rows(engine)) == ([], [])


def test_events_that_come_before_their_execution_go_to_one_wait_each_in_order(engine):
    assert [send(engine, body=number) for number in range(3)] == ["KEPT"] * 3
    engine.deploy(ORDER)
    assert [body(engine, waiting(engine)) for _ in range(3)] == [0, 1, 2]
    assert engine.end(waiting(engine)).state == "FAILED"
    assert mailbox_rows(engine) == []


def test_waits_are_served_in_the_order_in_which_they_began(engine):
    engine.deploy(ORDER)
    started = [waiting(engine) for _ in range(4)]
    engine.do(Kill, started.pop(1))
    engine.settle()
    assert engine.do(DescribeMailbox, namespace="test", name="paid", event_key="a").mailbox.waiters == started
    for number in range(3):
        send(engine, body=number)
    assert [body(engine, each) for each in started] == [0, 1, 2]


@pytest.mark.parametrize(
    "other", [{"key": "A"}, {"key": "a "}, {"name": "paid2"}, {"namespace": "test.sub"}, {"tenant": "b"}]
)
def test_no_other_event_releases_a_wait(engine, other):
    engine.deploy(ORDER)
    started = waiting(engine)
    engine.tenant = other.get("tenant", "main")
    assert send(engine, **{name: each for name, each in other.items() if name != "tenant"}) == "KEPT"
    ended = engine.end(started)
    assert ended.runs == [("paid", "FAILED"), ("refund", "SUCCESS")]
    assert ended.run("paid")["error"] == "No event `paid` with the key `a` came within PT1H"


def test_an_id_that_was_seen_is_dropped_until_its_days_are_over(engine):
    engine.deploy(ORDER)
    started = waiting(engine)
    assert [send(engine, event_id="e", keep_days=2, body=n) for n in (1, 2)] == ["DELIVERED", "REPEATED"]
    assert body(engine, started) == 1
    engine.pass_time(2 * DAY - 1)
    assert send(engine, event_id="e") == "REPEATED"
    engine.pass_time(1)
    assert mailbox_rows(engine) == []
    assert send(engine, event_id="e") == "KEPT"


def test_an_event_that_expires_is_counted_and_listed_page_by_page(engine):
    for number in range(12):
        send(engine, f"k{number}", body="x" * 100_000, keep_days=1)
        engine.pass_time(1)
    engine.pass_time(DAY)
    pages, after = [], ""
    while after is not None:
        page = engine.do(ListExpired, namespace="test", after=after).mailbox
        pages, after = [*pages, [event.key for event in page.events]], page.after
    assert (len(pages), [key for page in pages for key in page]) == (3, [f"k{n}" for n in range(12)])
    assert engine.do(ListExpired, namespace="other").mailbox.events == []
    engine.pass_time(30 * DAY)
    assert mailbox_rows(engine) == []


def test_a_cleared_mailbox_keeps_only_what_came_after_the_request(engine, monkeypatch):
    monkeypatch.setattr("streams.engine.flows.mailboxes.LISTED_MAX", 2)
    address = {"namespace": "test", "name": "paid", "event_key": "a"}
    for number in range(7):
        send(engine, body=number)
    engine.client.send([ClearMailbox(**address), SendEvent(**address, body="later")])
    engine.settle()
    monkeypatch.undo()
    expired = engine.do(ListExpired, namespace="test").mailbox.events
    assert [each.body for each in expired] == [*range(7)]
    engine.deploy(ORDER)
    assert body(engine, waiting(engine)) == "later"
    assert engine.do(ClearMailbox, **address).mailbox.kept == 0
    engine.pass_time(30 * DAY + MINUTE)
    assert mailbox_rows(engine) == []


def test_an_event_that_the_log_took_in_time_wins_however_late_the_agents_are(engine):
    engine.deploy(ORDER)
    started = waiting(engine)
    engine.client.send([SendEvent(namespace="test", name="paid", event_key="a", body=1)])
    engine.log.clock.move_to(NOON + DAY)
    assert body(engine, started) == 1


def test_events_that_meet_a_kill_go_back_in_their_order(engine):
    waits = ", ".join(WAIT.replace("id: paid", f"id: w{n}") for n in range(2))
    engine.deploy(
        f"id: both\ninputs: [{{id: order, type: STRING, defaults: a}}]\ntasks: [{{id: p, type: Parallel, tasks: [{waits}]}}]",
        ORDER,
    )
    killed = engine.start("both")
    engine.settle()
    events = [SendEvent(namespace="test", name="paid", event_key="a", body=n) for n in range(3)]
    engine.client.send([Kill(execution_id=killed), *events])
    [flow_agent] = (loop for loop in engine.local.loops if loop.agent.name == "flow")
    flow_agent.turn(0)
    engine.settle()
    assert len(engine.messages("flow-command", ReturnEvent)) == 2
    assert [body(engine, waiting(engine)) for _ in range(3)] == [0, 1, 2]


def test_waits_in_a_loop_are_independent_and_stop_nothing_else(engine):
    wait = "{id: paid, type: WaitForEvent, name: paid, key: '{{ taskrun.value }}'}"
    echo = "{id: echo, type: Return, format: '{{ outputs.paid[taskrun.value].body }}'}"
    engine.deploy(
        f"tasks: [{{id: each, type: ForEach, values: [1, 2], concurrencyLimit: 0, tasks: [{wait}, {echo}]}}]"
    )
    started = waiting(engine)
    send(engine, 2, body="two")
    engine.settle()
    assert (engine.get(started).state, engine.get(started).values("echo")) == ("RUNNING", ["two"])
    send(engine, "1", body="one")
    assert engine.end(started).values("echo") == ["two", "one"]


def test_a_restart_takes_the_event_that_came_late(engine):
    failed = engine.run(ORDER)["id"]
    send(engine, body="late")
    engine.do(Restart, failed)
    assert body(engine, failed) == "late"


def test_a_task_sends_an_event_whose_secrets_stay_sealed(make_engine):
    engine = make_engine(environ={"SECRET_K": b64encode(b"hunter2hunter2").decode()})
    engine.deploy("tasks: [{id: paid, type: WaitForEvent, name: paid, key: \"{{ secret('K') }}\"}]")
    started = waiting(engine)
    properties = "name: paid, key: \"{{ secret('K') }}\", eventId: \"{{ secret('K') }}\", body: {n: '{{ 1 + 1 }}', k: \"{{ secret('K') }}\"}"
    assert engine.run(f"id: sender\ntasks: [{{id: tell, type: SendEvent, {properties}}}]").state == "SUCCESS"
    engine.end(started)
    [run] = engine.watcher.runs(started)
    assert engine.installation.vault("main").reveal(run.outputs["body"]) == {"n": 2, "k": "hunter2hunter2"}
    for topic in ("flow-command", "execution-command", "execution-state-change"):
        assert "hunter2" not in repr(engine.messages(topic))
    assert send(engine, "hunter2hunter2", event_id="hunter2hunter2") == "REPEATED"


def test_a_line_from_kcat_is_plain_and_one_too_large_is_a_dead_letter(make_engine):
    engine = make_engine()
    engine.deploy(ORDER)
    started = waiting(engine, order="42")
    for text in ("x" * 200_000, "⟦sealed⟧x"):
        line = f'{{"type":"SendEvent","namespace":"test","name":"paid","key":42,"body":"{text}"}}'
        engine.log.write([Record("flow-command", 0, None, line.encode(), [])])
    engine.end(started)
    [run] = engine.watcher.runs(started)
    assert engine.installation.vault("main").reveal(run.outputs["body"]) == "⟦sealed⟧x"
    assert engine.dead_letters() == [
        "ValueError: An event's body may take 128,000 bytes, and this has 200,002"
    ]


def test_an_empty_key_fails_the_wait(engine):
    ended = engine.run("tasks: [{id: paid, type: WaitForEvent, name: paid, key: '{{ null }}'}]")
    assert ended.run("paid")["error"] == "`key` must have 1 to 10,000 characters, and has 0"


def test_a_schedule_sends_an_event_and_starts_nothing(engine):
    engine.deploy(
        ORDER
        + "\ntriggers: [{id: t, type: Schedule, cron: '*/10 * * * *', event: {name: paid, key: a, body: '{{ trigger.date }}'}}]"
    )
    first, second = waiting(engine), waiting(engine)
    assert [body(engine, each)[11:16] for each in (first, second)] == ["12:10", "12:20"]
    assert sorted(engine.ids("flow")) == sorted([first, second])


QUICK = "inputs: [{id: n, type: INT, defaults: 0}]\ntasks: [{id: a, type: Log, message: x}]"


def test_a_second_start_with_a_key_starts_nothing_until_its_days_are_over(engine):
    engine.deploy(QUICK)
    assert engine.try_start(inputs={"n": "x"}, deduplication_key="k").verdict == "invalid"
    first = engine.start(deduplication_key="k", deduplication_days=2)
    assert engine.end(first).labels["system.deduplicationKey"] == "k"
    engine.pass_time(2 * DAY - 1)
    again = engine.try_start(deduplication_key="k")
    assert (again.verdict, again.execution_id, engine.ids("flow")) == ("conflict", first, [first])
    assert engine.do(FindKey, namespace="test", flow_id="flow", deduplication_key="k").execution_id == first
    engine.pass_time(1)
    assert engine.ask(FindKey, namespace="test", flow_id="flow", deduplication_key="k").verdict == "missing"
    assert engine.start(deduplication_key="k") != first


def test_of_lines_from_kcat_the_first_of_each_key_runs(engine):
    engine.deploy(QUICK)
    starts = [
        Start(namespace="test", flow_id="flow", inputs={"n": n}, deduplication_key=n % 10) for n in range(60)
    ]
    engine.log.write(
        [
            Record("execution-command", 0, None, engine.installation.codec.encode(each, []).value, [])
            for each in starts
        ]
    )
    engine.settle()
    assert sorted(engine.get(each)["inputs"]["n"] for each in engine.ids("flow")) == list(range(10))
    assert sum(loop.counts["starts_deduplicated"] for loop in engine.local.loops) == 50


def test_a_schedule_whose_key_repeats_goes_on_ticking(engine):
    engine.deploy(
        QUICK
        + "\ntriggers: [{id: t, type: Schedule, cron: '*/20 * * * *', deduplicationKey: \"{{ trigger.date | date('HH') }}\"}]"
    )
    engine.pass_time(2 * HOUR + MINUTE)
    assert [engine.get(each).labels["system.deduplicationKey"] for each in engine.ids("flow")] == [
        "12",
        "13",
        "14",
    ]
