"""The checker can fail. Each scene passes on the engine as it is, and is caught with one part broken."""

import signal

import pytest

from tests.system.chaos import sabotage
from tests.system.chaos.checker import Pool, check
from tests.system.chaos.effects import AT_ONCE, WORKER_OPTIONS, Effects
from tests.system.chaos.gates import KEYED_LIMIT
from tests.system.chaos.orders import config_options, serve_orders
from tests.system.chaos.sabotage import BAIT, PASSED, STRUCK, program
from tests.system.chaos.site import Site

SUCCESS, KILLED = {"SUCCESS": None}, {"KILLED": None}
NAP = 'tasks: [{id: nap, type: Sleep, duration: P1D, runIf: "{{ inputs.nap }}"}, {id: a, type: Return}]'
FLOWS = {
    "quick": "tasks: [{id: a, type: Return}]",
    "job": "tasks: [{id: echo, type: test.Echo}]",
    "sentinel": "concurrency: {limit: 100}\ntasks: [{id: call, type: Subflow, flowId: quick}]",
    "single": f"concurrency: {{limit: 1}}\ninputs: [{{id: nap, type: STRING}}]\n{NAP}",
}
GATED = {
    flow: f"{words}\ninputs: [{{id: nap, type: STRING}}, {{id: key, type: STRING, defaults: k}}]\n{NAP}"
    for flow, words in {
        "crowded": KEYED_LIMIT,
        "unfair": KEYED_LIMIT,
        "leaky": KEYED_LIMIT,
        "hasty": "rate: {limit: 1, per: P1D}",
        "pooled": "pool: crowded",
    }.items()
} | {"borrower": "tasks: [{id: in_pool, type: test.Echo, pool: crowded}]"}


@pytest.fixture
def site(cluster, tmp_path):
    with Site(cluster.address, cluster.prefix, tmp_path, partitions=1) as site:
        yield site


def settle(site):
    """With one partition, nothing overtakes. What the first sentinel pushes to the flow agent, the second
    pushes back to the executor, so whatever has not happened by then never will."""
    for _ in range(2):
        site.start(name := f"sentinel-{len(site.terms.acknowledged)}", "sentinel", SUCCESS)
        site.await_end(name)


def breaches(site, *, settles=True):
    if settles:
        settle(site)
    assert not site.crashes
    site.terms.task_runs = site.read_ledger()
    return check(site.read_evidence(), site.terms)


@pytest.mark.parametrize(
    ("broken", "found"),
    [(None, {}), (sabotage.write_the_store_before_the_commit, {"every_start_ends": ["bait is lost"]})],
)
def test_the_commit_order_when_a_transaction_aborts(site, broken, found):
    replica = site.serve("only", "executor", "coordinator", program=program(sabotage.abort_once, broken))
    site.deploy(FLOWS)
    site.start(BAIT, "quick", SUCCESS)
    site.wait("the abort", lambda: PASSED in replica.output)
    assert breaches(site) == found


@pytest.mark.parametrize("broken", [None, sabotage.commit_without_a_fence])
def test_the_fence_when_a_replaced_executor_wakes(site, broken):
    impatient = "--kafka-property", "session.timeout.ms=1500"
    old = site.serve("old", "executor", *impatient, program=program(sabotage.freeze_once, broken))
    site.serve("coordinator", "coordinator")
    site.deploy(FLOWS)
    site.start(BAIT, "quick", SUCCESS)
    site.wait("the freeze", lambda: STRUCK in old.output)
    site.serve("new", "executor")
    site.await_end(BAIT)
    old.thaw()
    site.wait("the late commit", lambda: PASSED in old.output)

    once = "1:None>CREATED, 2:CREATED>RUNNING, 3:RUNNING>SUCCESS, 4:SUCCESS>SUCCESS over"
    doubled = {"chains_are_unbroken_and_single": [f"bait went {once}, {once}"]}
    assert breaches(site) == (doubled if broken else {})


@pytest.mark.parametrize(
    ("broken", "found"),
    [
        (None, {}),
        (sabotage.never_release_slots, {"every_start_ends": ["second of single is stuck in QUEUED"]}),
        (
            sabotage.release_slots_early,
            {"limits_hold": ["2 executions of single ran at once, and its limit is 1"]},
        ),
    ],
)
def test_the_slot_when_its_holder_is_killed(site, broken, found):
    site.serve("only", "executor", "coordinator", program=program(broken))
    site.deploy(FLOWS)
    site.terms.flow_limits = {"single": 1}
    site.start("first", "single", KILLED, nap="true")
    site.start("second", "single", SUCCESS, nap="false")
    settle(site)
    site.kill("first")
    assert breaches(site) == found


def test_task_code_that_runs_twice_or_with_no_booking(site):
    """Each sabotage has an execution of its own. The assignment of `sound` comes twice as well."""
    broken = (
        sabotage.run_the_bait_twice,
        sabotage.run_a_repeated_assignment,
        sabotage.dispatch_an_aborted_booking,
    )
    roles = "executor", "coordinator", "worker"
    replica = site.serve("only", *roles, program=program(sabotage.repeat_assignments, *broken))
    site.await_level()
    site.deploy(FLOWS)
    for execution in (executions := ("sound", BAIT, "repeated", "unbooked")):
        site.start(execution, "job", SUCCESS)
    site.wait("the repeat", lambda: STRUCK in replica.output and all(map(site.seen.is_over, executions)))
    found = {demand: sorted(texts) for demand, texts in breaches(site).items()}
    assert found == {
        "task_code_runs_only_when_booked": ["attempt 0 of echo in unbooked ran with no committed booking"],
        "task_code_runs_again_only_after_a_loss": [
            f"attempt 0 of echo in {each} ran 2 times, and 1 would do" for each in (BAIT, "repeated")
        ],
        "every_repeat_is_shown": [
            f"echo in {each} ran 2 times, and shows 1 deliveries and 0 repeats" for each in (BAIT, "repeated")
        ],
    }


def test_gates_that_let_too_many_pass_or_the_wrong_one_or_stay_shut(site):
    """Each sabotage has a gate of its own. The chaos run shows that the engine as it is passes."""
    site.serve("only", "executor", "coordinator", "worker", program=program(sabotage.break_gates_by_name))
    terms = site.terms
    terms.key_limits, terms.rates = {"crowded": 1, "unfair": 1, "leaky": 1}, {"hasty": (1, 86_400)}
    terms.pools = {"crowded": Pool(1, flows={"pooled"}, tasks={"in_pool"})}
    site.set_pools()
    site.deploy(FLOWS | GATED)

    def start(executions, endings, state, nap):
        for execution in executions:
            site.start(execution, execution[:-1], endings, nap=nap, key="k")
        chains = site.seen.chains
        site.wait(state, lambda: all(each in chains and chains[each][-1].new == state for each in executions))

    start(holders := ["crowded1", "unfair1", "pooled1"], KILLED, "RUNNING", "true")
    start(["crowded2", "hasty1", "hasty2", "leaky1", "borrower1"], SUCCESS, "SUCCESS", "false")
    start(["unfair2", "unfair3"], SUCCESS, "QUEUED", "false")
    for execution in holders:
        site.kill(execution)
    site.wait("the endings", lambda: all(map(site.seen.is_over, site.seen.chains)))
    site.await_rest(but="leaky")

    found = breaches(site, settles=False)
    assert {text.split("/")[1] for text in found.pop("no_gate_leaks")} == {"claim", "holder", "slots is left"}
    assert found == {
        "keyed_limits_hold": ["2 executions of crowded ran at once with the key k, and its limit is 1"],
        "pools_hold": ["the pool crowded had 2 holders at once, and its limit is 1"],
        "rates_hold": ["2 executions of hasty started within 86400 s, and its rate is 1"],
        "each_key_keeps_its_order": ["unfair3 started before unfair2, which has its key and came first"],
    }


def test_orders_whose_payment_is_lost_or_doubled_or_that_run_twice(site, tmp_path):
    """Each sabotage has an order of its own. The chaos run shows that the engine as it is passes."""
    broken = program(sabotage.forget_keys_and_event_ids, sabotage.drop_an_early_event)
    roles = "executor", "coordinator", "worker", "trigger"
    replica = site.serve("only", *roles, *config_options(site, tmp_path), program=broken)
    with serve_orders(site) as orders:
        site.await_level()
        site.deploy(orders.flows())
        for name in ("early", "paid-twice", "paid-twice", "sound"):
            orders.pay(name)
        orders.await_kept(["sound"])
        assert STRUCK in replica.output
        for name in ("repeated", "repeated", "early", "paid-twice", "sound"):
            orders.place(name, {"refunded" if name == "repeated" else "paid"}, payWithin="PT0.1S")
        site.wait("the endings", lambda: sum(map(site.seen.is_over, site.seen.chains)) == 5)
        orders.read_ledgers()
    assert breaches(site, settles=False) == {
        "each_order_runs_once": ["the order repeated had 2 executions"],
        "each_order_has_one_outcome": [
            "the order early had the outcomes ['refunded']",
            "the order repeated had the outcomes ['refunded', 'refunded']",
        ],
        "the_gateway_agrees": [f"the order repeated has 2 in {each}" for each in ("/charges", "/refunds")],
        "no_timely_payment_is_refunded": ["the order early was paid in time, and refunded"],
        "each_payment_counts_once": [
            "the payment of early counted 0 times",
            "the payment of paid-twice counted 2 times",
        ],
    }


@pytest.mark.parametrize(
    ("in_executor", "in_worker", "found"),
    [
        (None, None, {}),
        (None, sabotage.forget_notes, {"effects_happen_once": ["insert0", "container1"]}),
        (
            sabotage.take_lost_jobs_for_unbegun,
            None,
            {
                "every_repeat_is_shown": ["bait", "payment2"],
                "at_most_once_holds": ["payment2"],
                "effects_happen_once": ["insert0", "container1"],
            },
        ),
    ],
)
def test_effects_when_a_worker_stops_between_its_work_and_its_results(
    site, postgres, podman, in_executor, in_worker, found
):
    effects = Effects(site, postgres.new_database(), podman, seconds=0)
    site.serve("engine", "executor", "coordinator", program=program(in_executor))
    worker = "worker", *WORKER_OPTIONS, "--drain", "PT0.1S"
    first = site.serve("first", *worker, program=program(sabotage.withhold_results))
    site.deploy(FLOWS | effects.flows())
    site.start(BAIT, "job", SUCCESS)
    started = [BAIT, *map(effects.start, AT_ONCE)]
    site.wait("the work", lambda: all(f"{STRUCK} {each}" in first.output for each in started))
    first.end(signal.SIGTERM)
    site.serve("second", *worker, program=program(in_worker))
    for execution in started:
        site.await_end(execution)
    site.terms.effects = effects.read_ledgers()
    named = {
        demand: {each for each in started if each in " ".join(texts).split()}
        for demand, texts in breaches(site).items()
    }
    assert named == {demand: set(executions) for demand, executions in found.items()}
