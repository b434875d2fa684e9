"""Each of the checker's demands, on a few records that meet it and a few that do not."""

import subprocess
import sys

import pytest

from tests.support.shared import CHECKOUT
from tests.system.chaos.checker import Pool, Terms, check, most_running, standstills
from tests.system.chaos.evidence import (
    CATALOG,
    CHANGES,
    COMMANDS,
    DEAD_LETTERS,
    FLOW_COMMANDS,
    FLOW_ROWS,
    INBOX,
    JOBS,
    Attempt,
    Evidence,
)

SUCCESS = {"SUCCESS": None}


def run(name, states="CREATED RUNNING SUCCESS SUCCESS", times=(0, 0, 1, 1), flow="f", partition=0, **more):
    """An execution's records. A state that repeats the one before is the record that says `over`."""
    new = states.split()
    execution = {"id": name, "flowId": flow, **more}
    return [
        (
            CHANGES,
            partition,
            at,
            {"execution": execution, "number": n, "oldState": a, "newState": b, "over": a == b},
        )
        for n, (a, b, at) in enumerate(zip([None, *new], new, times, strict=False), 1)
    ]


def during(name, began, ended, **more):
    return run(name, times=(began, began, ended, ended), **more)


def start(name, at=0, partition=0, **inputs):
    return [(COMMANDS, partition, at, {"type": "Start", "executionId": name, "inputs": inputs})]


def result(child, parent="a", state="SUCCESS"):
    return [(COMMANDS, 0, 1, {"type": "ChildEnded", "executionId": parent, "child": child, "state": state})]


def called_by(parent, task_run="t1"):
    variables = {"executionId": parent, "taskRunId": task_run}
    return {"type": "io.kestra.plugin.core.flow.Subflow", "variables": variables}


def triggered(name, upstream="a"):
    trigger = {"type": "io.kestra.plugin.core.trigger.Flow", "variables": {"executionId": upstream}}
    return start(name) + run(name, flow="listener", trigger=trigger)


def evidence_of(records):
    evidence = Evidence()
    for record in records:
        evidence.add(*record)
    return evidence


def breaches(records, acknowledged="a", endings=SUCCESS, **terms):
    return check(evidence_of(records), Terms(dict.fromkeys(acknowledged, endings), **terms))


def test_it_imports_nothing_of_the_engine():
    listing = "import sys, tests.system.chaos.checker, tests.system.chaos.evidence; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], cwd=CHECKOUT, text=True).split()
    assert "confluent_kafka" in loaded
    assert [name for name in loaded if name.partition(".")[0] == "streams"] == []


@pytest.mark.parametrize(
    ("records", "found"),
    [
        ([], "a is lost"),
        (run("a") + start("b"), "b is lost"),
        (run("a", "CREATED QUEUED"), "a of f is stuck in QUEUED"),
        (run("a", "CREATED RUNNING SUCCESS"), "a of f is stuck in SUCCESS"),
        (run("a") + run("b", "CREATED RUNNING", trigger=called_by("a")), "b of f is stuck in RUNNING"),
    ],
)
def test_every_start_must_end(records, found):
    assert breaches(records) == {"every_start_ends": [found]}


def test_nothing_may_run_that_nobody_started():
    assert breaches(run("a") + run("b"), "ab") == {}
    assert list(breaches(run("a") + run("b"))) == ["nothing_else_runs"]


def test_an_execution_must_end_as_its_flow_says():
    endings = {"SUCCESS": {"token": "right"}, "KILLED": None}
    letter = DEAD_LETTERS, 0, 0, {"topic": COMMANDS, "offset": 3, "reason": "KeyError"}
    good, killed = run("a", outputs={"token": "right"}), run("a", "CREATED KILLING KILLED KILLED")
    assert breaches(good, endings=endings) == breaches(killed, endings=endings) == {}
    for records in run("a", outputs={"token": "wrong"}), run("a", "CREATED FAILED FAILED"), [*good, letter]:
        assert list(breaches(records, endings=endings)) == ["endings_are_right"]


def altered(place, **fields):
    records = run("a")
    records[place][-1].update(fields)
    return records


@pytest.mark.parametrize(
    "records",
    [
        pytest.param(run("a")[1:], id="no beginning"),
        pytest.param(run("a")[:1] + run("a")[2:], id="a gap"),
        pytest.param(run("a")[:2] + run("a")[1:], id="a change twice"),
        pytest.param(run("a") + run("a"), id="all of it twice"),
        pytest.param(altered(2, oldState="QUEUED"), id="a fork"),
        pytest.param(altered(1, number=7), id="a wrong number"),
        pytest.param(run("a")[:2] + run("a", partition=1)[2:], id="on two partitions"),
        pytest.param(run("a", "CREATED FAILED SUCCESS SUCCESS"), id="two final states"),
        pytest.param(run("a", "CREATED SUCCESS SUCCESS SUCCESS"), id="over twice"),
    ],
)
def test_a_chain_must_be_unbroken_and_single(records):
    assert list(breaches(records)) == ["chains_are_unbroken_and_single"]


@pytest.mark.parametrize("limit", [{"flow_limits": {"f": 1}}, {"running_limit": 1}])
def test_a_limit_may_be_reached_and_not_passed(limit):
    assert breaches(during("a", 0, 5) + during("b", 5, 6), "ab", **limit) == {}
    assert list(breaches(during("a", 0, 5) + during("b", 4.999, 6), "ab", **limit)) == ["limits_hold"]
    assert list(breaches(during("a", 0, 5) + during("b", 2, 2), "ab", **limit)) == ["limits_hold"]


def test_each_key_has_its_own_limit():
    overlapping = during("a", 0, 5) + during("b", 4, 6) + start("a", key="k")
    assert breaches(overlapping + start("b", key="l"), "ab", key_limits={"f": 1}) == {}
    assert list(breaches(overlapping + start("b", key="k"), "ab", key_limits={"f": 1})) == [
        "keyed_limits_hold"
    ]


@pytest.mark.parametrize(
    ("accepted", "holds"),
    [
        (start("a", key="k") + start("b", key="k") + start("a", key="k"), True),
        (start("b", key="l") + start("a", key="k"), True),
        (start("b", key="k") + start("a", partition=1, key="k"), True),
        (start("b", key="k") + start("a", key="k"), False),
        (
            start("a", key="k")
            + start("b", partition=1, key="k")
            + [(FLOW_COMMANDS, 0, 0, {"type": "TakePlace", "executionId": each}) for each in "ba"],
            False,
        ),
    ],
)
def test_one_keys_executions_start_in_the_order_of_their_acceptance(accepted, holds):
    found = breaches(accepted + during("a", 0, 1) + during("b", 1, 2), "ab", key_limits={"f": 1})
    assert list(found) == ([] if holds else ["each_key_keeps_its_order"])


def test_flows_and_tasks_count_together_in_a_pool():
    pools = {"p": Pool(1, flows={"f"}, tasks={"echo"})}
    assert breaches(during("a", 0, 5) + job(1, "JobEnded", at=(5, 6)), pools=pools) == {}
    assert list(breaches(during("a", 0, 5) + job(1, "JobEnded", at=(4, 6)), pools=pools)) == ["pools_hold"]


def test_a_rate_holds_over_any_span_and_a_late_record_is_no_early_start():
    rates, two = {"f": (2, 10)}, during("a", 9, 9) + during("b", 11, 11)
    assert breaches(two + during("c", 19, 19), "abc", rates=rates) == {}
    assert list(breaches(two + during("c", 18.999, 19), "abc", rates=rates)) == ["rates_hold"]
    grant = COMMANDS, 0, 8, {"type": "SlotVerdict", "executionId": "a", "state": "RUNNING"}
    assert breaches([grant, *two, *during("c", 18, 19)], "abc", rates=rates) == {}


@pytest.mark.parametrize(
    ("key", "row"),
    [
        ("m:t:f#rate#1/slots", {}),
        ("m:t:f/claim/a", {}),
        ("m:t:f/arrived/a", {}),
        ("m:t:f/slots", {"held": 1}),
        ("m:t:@paid#1/turn/0", {}),
    ],
)
def test_no_row_of_a_key_a_claim_or_an_arrival_may_be_left(key, row):
    lasting = {"m:t:g/slots": {"limit": 1}, "m:t:@paid#2": {}, "m:t:g/position/a": {"held": {"orders": {}}}}
    records = [*run("a"), *((FLOW_ROWS, 0, 0, each, name) for name, each in (lasting | {key: row}).items())]
    assert breaches(records, is_at_rest=True) == {"no_gate_leaks": [f"the row {key} is left"]}
    assert breaches([*records, (FLOW_ROWS, 0, 0, None, key)], is_at_rest=True) == {}


def test_who_counts_against_a_limit():
    queued = run("queued", "CREATED QUEUED")
    never_ended = run("stuck", "CREATED RUNNING")
    others = during("other", 7, 9, flow="g") + during("child", 7, 9, trigger=called_by("other"))
    evidence = evidence_of(queued + never_ended + others + during("a", 8, 9))
    assert most_running(evidence, "f") == 3  # a subflow is held to its own flow's limit
    assert most_running(evidence, "g") == 1
    assert most_running(evidence) == 3  # and is exempt from the installation's


@pytest.mark.parametrize(
    "wrong",
    [
        pytest.param([], id="never"),
        pytest.param(result("b") + result("b"), id="twice"),
        pytest.param(result("b", parent="z"), id="to another"),
        pytest.param(result("b", state="FAILED"), id="untrue"),
        pytest.param(result("b") + result("ghost"), id="of nobody"),
        pytest.param(result("b") + run("c", trigger=called_by("a")) + result("c"), id="called twice"),
    ],
)
def test_a_subflow_must_report_once(wrong):
    family = run("a") + run("b", trigger=called_by("a"))
    assert breaches(family + result("b")) == {}
    assert list(breaches(family + wrong)) == ["subflows_report_once"]


@pytest.mark.parametrize(
    ("wrong", "found"),
    [
        ([], "a triggered listener 0 times, not 1"),
        (triggered("b") + triggered("c"), "a triggered listener 2 times, not 1"),
        (triggered("b") + start("b"), "a triggered listener 2 times, not 1"),
        (triggered("b") + triggered("c", upstream="b"), "b triggered listener 1 times, not 0"),
    ],
)
def test_a_trigger_must_fire_once(wrong, found):
    assert breaches(run("a") + triggered("b"), listeners={"f": "listener"}) == {}
    assert breaches(run("a") + wrong, listeners={"f": "listener"}) == {"triggers_fire_once": [found]}


@pytest.mark.parametrize(
    ("topic", "decision", "difference"),
    [
        (CATALOG, {"type": "Revision", "flow": "main:test:f", "revision": 1}, {"revision": 2}),
        (COMMANDS, {"type": "SlotVerdict", "executionId": "a", "state": "QUEUED"}, {"state": "RUNNING"}),
    ],
)
def test_nothing_may_be_decided_twice(topic, decision, difference):
    once = [*run("a"), (topic, 0, 0, decision)]
    assert breaches([*once, (topic, 0, 1, decision | difference)]) == {}
    assert list(breaches([*once, (topic, 0, 1, decision)])) == ["nothing_is_decided_twice"]


def assign(number, worker="w", serial=None):
    own = {"executionId": "a", "number": number}
    return [(INBOX, 0, 0, {"type": "Assign", "worker": worker, "serial": serial or number, "job": own})]


def test_an_assignment_may_come_again_only_as_it_was():
    assert breaches(run("a") + assign(1) + assign(1) + assign(2)) == {}
    for other in assign(1, worker="v"), assign(1, serial=2), assign(2, serial=1):
        assert list(breaches(run("a") + assign(1) + other)) == ["nothing_is_decided_twice"]


def job(number, ending=None, at=(0, 0), followers=(), **more):
    """Of the one attempt of a task."""
    own = {"executionId": "a", "number": number, "plugin": "test.Echo", "taskId": "echo", "taskRunId": "t1"}
    news = {"type": ending, "executionId": "a", "job": number, "state": "SUCCESS"}
    booking = JOBS, 0, at[0], {"type": "Job", "followers": followers, **own}
    return [booking, *assign(number), (COMMANDS, 0, at[1], news | more)]


@pytest.mark.parametrize(
    ("jobs", "keys", "found"),
    [
        (job(1, "JobEnded"), "k", None),
        (job(1), "", None),
        (job(1, "JobLost") + job(2, "JobEnded"), "k", None),
        (job(1, "JobLost") + job(2, "JobEnded"), "kk", None),
        (job(1, "JobLost") + job(2, "JobEnded"), "kl", "ran under 2 idempotency keys"),
        (job(1, "JobLost"), "kk", "ran 2 times, and 1 would do"),
        (job(1) + job(2, "JobEnded"), "kk", "ran 2 times, and 1 would do"),
        (job(1, "JobEnded") + assign(1), "kk", "ran 2 times, and 1 would do"),
        (job(1)[:1], "k", "ran 1 times, and 0 would do"),
        (job(1, "JobEnded"), "", "succeeded more often than it ran"),
    ],
)
def test_task_code_may_run_again_only_after_a_loss(jobs, keys, found):
    expected = (
        {"task_code_runs_again_only_after_a_loss": [f"attempt 0 of echo in a {found}"]} if found else {}
    )
    assert breaches(showing(2, 1) + jobs, task_runs={Attempt("a", "echo", "t1", 0): list(keys)}) == expected


@pytest.mark.parametrize(
    ("jobs", "is_booked"),
    [
        (job(1, "JobEnded", followers=[{"number": 2, "path": "/echo2"}], goesOnTo="2/echo2"), True),
        (job(1, "JobEnded", followers=[{"number": 2, "path": "/echo2"}]), False),
        (job(1, "JobEnded", goesOnTo="2/echo2"), False),
    ],
)
def test_a_follower_may_run_only_if_it_is_booked_and_a_result_goes_on_to_it(jobs, is_booked):
    found = breaches(run("a") + jobs, task_runs={Attempt("a", "echo2", "ar2", 0): ["k"]})
    assert ("task_code_runs_only_when_booked" not in found) == is_booked


def showing(deliveries, repeats, **more):
    shown = {"id": "t1", "taskId": "echo", "deliveries": deliveries, "redeliveries": [{}] * repeats}
    return run("a", taskRunList=[shown | more])


@pytest.mark.parametrize(
    ("records", "runs", "is_shown"),
    [
        (showing(2, 1), ["kk"], True),
        (showing(2, 0), ["k", "l"], True),
        (showing(12, 10), ["k" * 12], True),
        (showing(1, 1), ["kk"], False),
        (showing(2, 0), ["kk"], False),
        (showing(2, 1), ["kk", "l"], False),
        (run("a"), ["k"], False),
    ],
)
def test_each_run_of_task_code_must_be_counted_and_each_repeat_listed(records, runs, is_shown):
    ledger = {Attempt("a", "echo", "t1", number): list(keys) for number, keys in enumerate(runs)}
    assert ("every_repeat_is_shown" not in breaches(records, task_runs=ledger)) == is_shown


@pytest.mark.parametrize(
    ("keys", "error", "holds"),
    [("k", None, True), ("", "it is AT_MOST_ONCE", True), ("kk", None, False), ("k", "a crash", False)],
)
def test_a_task_that_runs_at_most_once_may_fail_only_for_that(keys, error, holds):
    ledger = {Attempt("a", "echo", "t1", 0): list(keys)}
    found = breaches(showing(2, 1, error=error), task_runs=ledger, at_most_once={"echo"})
    assert ("at_most_once_holds" not in found) == holds


@pytest.mark.parametrize("ledger", ["", "aa", "ab"])
def test_each_success_has_its_effect_once_and_nothing_else_has_one(ledger):
    assert breaches(run("a"), effects={"f": ["a"]}) == {}
    assert list(breaches(run("a"), effects={"f": list(ledger)})) == ["effects_happen_once"]


def test_a_partition_stands_still_only_while_it_has_work():
    idle_between = during("a", 0, 2) + during("b", 100, 103)
    accepted_long_before = start("c", 10) + during("c", 40, 41, partition=1)
    passed_by_others = during("d", 0, 30, partition=2) + during("e", 1, 18, partition=2)
    records = idle_between + accepted_long_before + passed_by_others
    assert standstills(evidence_of(records)) == {0: 3, 1: 31, 2: 18}
    assert breaches(records, "abcde", standstill_max=31) == {}
    assert breaches(records, "abcde", standstill_max=30) == {
        "progress_is_steady": ["partition 1 had work and ended none of it for 31 s"]
    }


@pytest.mark.parametrize("history", [{}, {"a": "RUNNING"}, {"a": "SUCCESS", "aborted": "CREATED"}])
def test_history_must_agree_with_the_topic(history):
    assert breaches(run("a"), history={"a": "SUCCESS"}) == {}
    assert list(breaches(run("a"), history=history)) == ["history_agrees"]
