"""The benchmark checks what it measures, and draws the right conclusions. Nothing here is timed."""

import pytest

from tests.benchmarks.speed.deployment import ROLES, Deployment
from tests.benchmarks.speed.kestra import climb
from tests.benchmarks.speed.load import offer
from tests.benchmarks.speed.rounds import Round, WrongResult, round_of, search
from tests.benchmarks.speed.senders import TopicSender, WebhookSender
from tests.benchmarks.speed.workloads import FIVE_IFS, THREE_STEPS, TWO_TASKS, WIDE_LOOP


@pytest.fixture(scope="module")
def deployment(broker):
    with Deployment(broker, roles=[" ".join(ROLES)]) as running:
        yield running


@pytest.mark.parametrize(
    ("workload", "by"),
    [(each, TopicSender) for each in (TWO_TASKS, FIVE_IFS, WIDE_LOOP, THREE_STEPS)]
    + [(TWO_TASKS, WebhookSender)],
    ids=lambda each: getattr(each, "name", None),
)
def test_a_round_accounts_for_every_execution(deployment, workload, by):
    deployment.deploy({workload.name: by.source(workload)})
    before = deployment.indexed("SUCCESS")
    measured = offer(deployment, workload, 200, 6, by=by)
    assert (measured.engine, measured.count) == (by.engine, 6)
    assert deployment.indexed("SUCCESS") == before + 6


@pytest.mark.parametrize(
    ("workload", "right", "wrong", "complaint"),
    [
        (TWO_TASKS, "Hello", "Goodbye", "has the task runs .*Goodbye"),
        (TWO_TASKS, "outputs.greeting.values.text", "inputs.name", r"has the log \['guest 0'\]"),
        (THREE_STEPS, "outputs.second", "outputs.absent", "has the state FAILED"),
        (WIDE_LOOP, "'99'", "'100'", "has the task runs .*v100"),
    ],
)
def test_a_wrong_result_is_caught(deployment, workload, right, wrong, complaint):
    deployment.deploy({workload.name: workload.source.replace(right, wrong)})
    with pytest.raises(WrongResult, match=complaint):
        offer(deployment, workload, 200, 2)


def on_a_queue(able, rate, count, **more):
    ends = [serial / min(able, rate) + 0.05 for serial in range(count)]
    return round_of("queue", "model", rate, ends, ends[-1], {"all": 2}, **more)


def test_a_rate_is_sustained_only_if_no_backlog_grows():
    steady = on_a_queue(1000, 1000, 8000)
    assert steady.is_sustained
    assert (steady.p50_ms, steady.p99_ms, steady.total_cpu_ms) == pytest.approx((50, 50, 0.25))
    assert not on_a_queue(950, 1000, 8000).is_sustained
    assert not on_a_queue(1000, 1000, 8000, indexed=[(at / 5, at * 180) for at in range(40)]).is_sustained
    all_at_the_end = round_of("queue", "model", 1000, [8.1] * 8000, 8.1, {})  # so that latency even falls
    assert not all_at_the_end.is_sustained


@pytest.mark.parametrize("first", [500, 900, 1100, 5000])
def test_the_search_ends_near_what_an_engine_can_do(first):
    rounds = list(search(lambda rate, count: on_a_queue(1000, rate, count), first, 8))
    assert 830 <= max(each.offered for each in rounds if each.is_sustained) <= 1035


def warming(warm_ms):
    """An engine on two cores whose cost for an execution halves each round, down to `warm_ms`."""
    costs = (max(warm_ms, 700 / 2**step) for step in range(100))

    def offer(rate):
        cost = next(costs)
        return Round("model", "model", rate, 1, rate, 1, 1, rate * cost <= 2000, {"server": cost})

    return offer


@pytest.mark.parametrize(("warm_ms", "reached"), [(20, 40), (100, 15), (500, 3)])
def test_kestra_is_led_to_the_reference_load_but_never_into_saturation(warm_ms, reached):
    rounds = list(climb(warming(warm_ms), 40, cores=2))
    assert all(each.is_sustained for each in rounds)
    assert max(each.offered for each in rounds) == reached


def test_kestra_is_offered_no_more_once_it_falls_behind():
    assert [each.is_sustained for each in climb(warming(900), 40, cores=2)] == [False]
