"""Replay, export and comparison of runs that wait for events, emit records, have keys or were migrated."""

import pytest

from streams.engine.records.commands import Kill, Migrate
from streams.engine.records.mailboxes import SendEvent
from streams.ops.log_replay.export import Unexportable, export
from streams.ops.log_replay.reading import StartPoint
from streams.ops.log_replay.verification import CHANGES, verify
from tests.ops.log_replay.flows import SECRET, edit

ORDER = """
inputs: [{id: order, type: STRING}, {id: topic, type: STRING, defaults: out}]
tasks:
  - {id: paid, type: WaitForEvent, name: paid, key: "{{ inputs.order }}", timeout: PT1H}
  - {id: tell, type: Emit, topic: "{{ inputs.topic }}", value: {sum: "{{ outputs.paid.body.sum }}"}}
errors: [{id: refund, type: test.Echo}]
"""
PAID = ("early", "woken", "refused")


def start(engine, order, **inputs):
    engine.start(execution_id=order, inputs={"order": order} | inputs, deduplication_key=order)
    engine.settle()


def pay(engine, order):
    engine.do(SendEvent, namespace="test", name="paid", event_key=order, event_id="e", body={"sum": 12})


@pytest.fixture
def written(engine):
    """The records of a user's topic, after an execution of each kind. Each has its order's name as its id."""
    records = engine.log.outside["out"] = []
    engine.deploy(ORDER)
    pay(engine, "early")
    for order in ("early", "woken", "unpaid", "killed"):
        start(engine, order)
    start(engine, "refused", topic="out-missing")
    assert engine.try_start(inputs={"order": "early"}, deduplication_key="early").verdict == "conflict"
    engine.do(Kill, "killed")
    for order in PAID:
        pay(engine, order)
    states = [engine.end(each).state for each in (*PAID, "killed", "unpaid")]
    assert (states, len(records)) == (["SUCCESS", "SUCCESS", "FAILED", "KILLED", "FAILED"], 2)
    return records


def test_a_replay_agrees_and_writes_nothing_whatever_topics_exist_now(engine, past, written):
    start(engine, "migrated")
    engine.deploy(edit(ORDER, "{sum:", "{total:"))
    engine.do(Migrate, "migrated")
    pay(engine, "migrated")
    engine.end("migrated")
    assert written[-1].value == b'{"total":12}'
    for topics in ({"out": []}, {"out-missing": []}):
        engine.log.outside, writes = topics, engine.log.writes
        result = verify(past, StartPoint())
        assert (result.mismatch, result.changes) == (None, len(engine.messages(CHANGES)))
        assert (engine.log.writes, *topics.values()) == (writes, [])
    with pytest.raises(Unexportable, match="it has been migrated"):
        export(engine.installation, "migrated")


@pytest.mark.parametrize("order", [*PAID, "unpaid", "killed"])
def test_an_export_passes(order, written, exported):
    exported(order, ORDER)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("body.sum", "body.sum + 1", "tasks.tell.properties.value.sum"),
        ('"{{ inputs.topic }}"', "out-other", "tasks.tell.properties.topic"),
        ("name: paid", "name: settled", "tasks.paid.properties.name"),
        ("{{ inputs.order }}", "{{ inputs.topic }}", "tasks.paid.properties.key"),
    ],
)
def test_an_export_fails_on_an_edit_of_the_wait_or_the_record(old, new, cause, written, exported, run_test):
    ended = run_test(exported("woken", ORDER), edit(ORDER, old, new))
    assert (ended.status, cause in ended.out) == (1, True), ended.out


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("body.sum", "body['sum']", {}),
        ("body.sum", "body.sum + 1", {"task tell properties value": 3}),
        ("name: paid", "name: settled", {"task paid properties name": 5, "task paid error": 1}),
        ("PT1H", "PT2H", {"task paid properties timeout": 5, "task paid error": 1}),
    ],
)
def test_a_comparison_finds_the_runs_that_an_edit_changes(old, new, found, written, compared):
    result = compared(edit(ORDER, old, new))
    assert {kind.what: group.count for kind, group in result.groups.items()} == found
    assert (result.compared, len(written)) == (5, 2)


def test_a_secret_in_a_key_or_a_record_is_neither_exported_nor_a_difference(engine, exported, compared):
    secret = "secret('TOKEN')"
    flow = edit(edit(ORDER, "inputs.order", secret), "outputs.paid.body.sum", secret)
    engine.log.outside["out"] = []
    engine.deploy(flow)
    start(engine, "a")
    pay(engine, SECRET)
    assert engine.end("a").state == "SUCCESS"
    assert SECRET not in exported("a", flow)
    assert compared(edit(flow, "test.Echo", "test.Echo, value: x")).different == 0
