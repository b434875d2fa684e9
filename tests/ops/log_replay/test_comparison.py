"""Edited flows on recorded executions."""

from dataclasses import replace

import pytest

from streams.storage import Keyring
from tests.ops.log_replay.flows import ORDERS, PAUSED, SECRET, edit
from tests.support.engine import DAY

UNKNOWN = "the rest is unknown: the task `{}` has no recorded result"


@pytest.fixture
def orders(engine):
    engine.deploy(ORDERS)
    return {amount: engine.end(engine.start("flow", {"amount": amount}))["id"] for amount in (5, 60, 70, 250)}


def counts(result):
    return {kind.what: group.count for kind, group in result.groups.items()}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (">= 100", "> 99", {}),
        (
            ">= 100",
            ">= 50",
            {"task check outputs evaluationResult: false → true": 2, "task flag would have run": 2},
        ),
        (
            ">= 100",
            ">= 500",
            {"task check outputs evaluationResult: true → false": 1, "task flag would not have run": 1},
        ),
        ("SET due", "SET paid", {"task charge properties value": 4}),
        ("outputs.charge.value", "inputs.amount", {"outputs charged": 4}),
        (
            "then: [",
            "then: [{id: audit, type: test.Echo}, ",
            {"task audit would have run": 1, UNKNOWN.format("audit"): 1},
        ),
    ],
)
def test_equal_differences_are_grouped(old, new, expected, orders, compared):
    result = compared(edit(ORDERS, old, new))
    assert counts(result) == expected
    assert (result.compared, result.different) == (4, max(expected.values(), default=0))


def test_a_group_has_an_example_with_both_values(orders, compared):
    capped = edit(ORDERS, "= {{ inputs.amount }}", "= {{ min(inputs.amount, 100) }}")
    [group] = compared(capped).groups.values()
    assert group.example == orders[250]
    assert group.difference[1:] == ("UPDATE accounts SET due = 250", "UPDATE accounts SET due = 100")


def test_another_final_state_is_reported(orders, compared):
    found = counts(compared(edit(ORDERS, "type: Log, message", "type: Fail, errorMessage")))
    assert found["state: SUCCESS → FAILED"] == 1


def test_a_further_attempt_has_no_recorded_result(engine, compared):
    flow = """
    tasks: [{id: a, type: test.Echo, fails: true, retry: {type: constant, interval: PT1S, maxAttempts: 2}}]
    """
    engine.run(flow)
    assert counts(compared(edit(flow, "maxAttempts: 2", "maxAttempts: 3"))) == {UNKNOWN.format("a"): 1}
    assert counts(compared(edit(flow, "maxAttempts: 2", "maxAttempts: 1"))) == {"task a attempts: 2 → 1": 1}


def test_a_loops_values_do_not_split_a_group(engine, compared):
    flow = """
    inputs: [{id: n, type: INT}]
    tasks:
      - id: each
        type: ForEach
        values: "{{ range(inputs.n, inputs.n + 2) }}"
        tasks: [{id: a, type: test.Echo, value: "row {{ taskrun.value }}"}]
    """
    for n in (1, 10):
        engine.run(flow, inputs={"n": n})
    assert counts(compared(edit(flow, "row", "line"))) == {"task a properties value": 2}


def test_only_ended_executions_of_edited_flows_in_the_period_count(engine, orders, compared):
    engine.pass_time(DAY)
    since = engine.log.now()
    engine.end(engine.start("flow", {"amount": 1}))
    engine.start(engine.deploy(PAUSED))
    edited = edit(ORDERS, "due", "paid"), edit(PAUSED, "done", "over")
    result = compared(*edited, since=since)
    assert (result.compared, result.unfinished, result.unedited) == (1, 1, 0)
    assert compared(ORDERS).unedited == 6
    assert compared(*edited, tenant="other").compared == 0


def test_secrets_stay_sealed_and_a_wrong_key_is_no_difference(engine, past, compared):
    flow = """
    tasks:
      - {id: a, type: test.Echo, value: "Bearer {{ secret('TOKEN') }}"}
      - {id: b, type: test.Echo, value: "use {{ outputs.a.value }}"}
      - {id: c, type: Assert, conditions: ["{{ outputs.a.value | startsWith('B') }}"]}
    """
    engine.run(flow)
    edited = edit(edit(flow, "Bearer", "Basic"), "use", "take")
    result = compared(edited)
    assert counts(result) == {"task a properties value": 1, "task b properties value": 1}
    assert SECRET not in repr(result)

    past.settings = replace(past.settings, cipher=Keyring([Keyring.generate_key()]))
    result = compared(edited)
    assert (result.different, result.unknown) == (0, 1)
