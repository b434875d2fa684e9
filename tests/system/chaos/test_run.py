"""A short chaos run, and the plan of faults that a seed gives."""

from random import Random

import pytest

from tests.system.chaos import gates
from tests.system.chaos.checker import most_in_pool, most_running
from tests.system.chaos.faults import KILL_BROKER, KINDS, plan
from tests.system.chaos.run import Options, Run


@pytest.mark.timeout(900)
def test_nothing_is_lost_doubled_or_stuck_through_every_kind_of_fault(tmp_path):
    run = Run(Options(executions=200, faults=len(KINDS), partitions=2, patience=180), tmp_path)
    run.play()
    print(*run.summary(), sep="\n")
    assert run.breaches == {}, f"The replicas' logs are in {tmp_path}"

    # Each demand had something to judge.
    assert set(run.inflicted) == set(KINDS)
    assert len(run.terms.acknowledged) >= 200
    assert run.evidence.results
    assert len(run.terms.task_runs) >= 100
    assert all(run.terms.effects[flow] for flow in ("insert", "container"))
    assert any(attempt.task in run.terms.at_most_once for attempt in run.terms.task_runs)
    assert any(chain[0].upstream for chain in run.evidence.chains.values())
    assert any(chain[-1].new == "KILLED" for chain in run.evidence.chains.values())
    assert most_running(run.evidence, "limited") > 1
    assert run.evidence.announced
    queued = {
        change.flow for chain in run.evidence.chains.values() for change in chain if change.new == "QUEUED"
    }
    assert queued >= {"keyed", "pooled", "rated"}
    assert most_in_pool(run.evidence, run.terms.pools["shared"]) == gates.POOL_LIMIT
    assert {outcome for _, outcome in run.terms.outcomes} == {"paid", "refunded", "declined"}
    assert run.evidence.events and run.evidence.dues
    assert len(run.terms.history) == len(run.evidence.chains)


@pytest.mark.parametrize("seed", range(5))
def test_a_seed_fixes_the_faults_and_spares_no_replica(seed):
    replicas, brokers = list("abcdefgh"), ["1", "2", "3"]
    rounds = plan(50, replicas, brokers, Random(seed))
    assert (
        rounds == plan(50, replicas, brokers, Random(seed)) != plan(50, replicas, brokers, Random(seed + 1))
    )
    assert sum(map(len, rounds)) == 50
    assert {fault.victim for faults in rounds for fault in faults} >= set(replicas)
    for faults in rounds:
        assert len({fault.victim for fault in faults}) == len(faults)
        assert sum(fault.kind == KILL_BROKER for fault in faults) <= 1
