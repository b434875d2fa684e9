"""Kestra 1.3, through the oracle: an H2 file, and no HTTP.

It runs only up to the reference loads, for 20 s at a time, and never in CI. They are not its ceiling, so no
multiple of them says how much faster anything is. The oracle checks the final state, and no output.
"""

import os
from dataclasses import dataclass
from functools import partial
from statistics import median

from tests.benchmarks.speed.deployment import Deployment
from tests.benchmarks.speed.load import offer
from tests.benchmarks.speed.rounds import Load, Round, WrongResult, scaled
from tests.benchmarks.speed.usage import CpuMeter
from tests.benchmarks.speed.workloads import FIVE_IFS, TWO_TASKS, WIDE_LOOP
from tests.support.oracle import Oracle

ENGINE = "Kestra 1.3"
ROUND_SECONDS = 20
ROUNDS = 10  # by which its JIT compiler has settled
FIRST_SHARE = 1 / 16  # of the reference load: cold, an execution costs it ten times as much
BUSY_MAX = 0.75  # of the cores
WARM_LOOPS, LOOPS = 2, 3
HELD_SHARE = 0.9  # its rate is taken until the last end, so is always a little under the load


@dataclass
class Trial:
    offered: float  # a second
    round: Round

    @property
    def is_sustained(self):
        return self.round.rate >= HELD_SHARE * self.offered


def compare(bench):
    """Shows Kestra's round of each workload, and then ours at the same load."""
    if os.environ.get("CI") or not Oracle().folder.is_dir():
        raise RuntimeError("Kestra needs its oracle, in ../shared/kestra/oracle, and never runs in CI")
    workloads, show = (TWO_TASKS, FIVE_IFS, WIDE_LOOP), bench.report.show

    def show_warming(trial):
        show(f"{ENGINE}, warming up", trial.round)
        return trial

    trials = list(_trials(workloads, show_warming))
    with Deployment(bench.broker, bench.partitions) as deployment:
        deployment.deploy({each.name: each.source for each in workloads})
        bench.warm(deployment)
        for workload, trial in zip(workloads, trials, strict=True):
            rate = workload.reference_rate if workload is WIDE_LOOP else trial.offered
            show(f"{workload.name}, {ENGINE}{'' if trial.is_sustained else ', falling behind'}", trial.round)
            show(f"{workload.name}, Headrace", offer(deployment, workload, Load(bench.seconds, rate)))


def _trials(workloads, show):
    """All in one go, since it polls its database, and so would take CPU from whatever ran beside it.

    Every round is shown. One counts for each workload: the one that cost Kestra least.
    """
    with Oracle() as oracle:
        for workload in workloads:
            oracle.ask(validate=workload.source)  # so that its start is over before any CPU is counted
            if workload is WIDE_LOOP:
                yield _loops(oracle)
            else:
                attempt = partial(_bench, oracle, workload, seconds=ROUND_SECONDS)
                climbed = map(show, climb(attempt, workload.reference_rate, os.cpu_count()))
                yield min(climbed, key=lambda each: (not each.is_sustained, each.round.cpu_ms))


def climb(attempt, reference, cores):
    """Yields trials that warm it up. The load rises toward the reference only while there is CPU to spare."""
    rate = FIRST_SHARE * reference
    for _ in range(ROUNDS):
        yield (last := attempt(rate))
        if not last.is_sustained:
            return
        affordable = BUSY_MAX * cores * 1000 / last.round.cpu_ms
        rate = float(f"{max(rate, min(affordable, 2 * rate, reference)):.2g}")


def _loops(oracle):
    """One a second for a second is one execution, and the oracle waits for its end."""
    each = [_bench(oracle, WIDE_LOOP, 1, 1).round for _ in range(WARM_LOOPS + LOOPS)][WARM_LOOPS:]
    times, cpu = [one.p50_ms for one in each], {"server": median(one.cpu_ms for one in each)}
    rate = 1000 / median(times)
    return Trial(rate, Round(rate, median(times), max(times), cpu))


def _bench(oracle, workload, rate, seconds):
    meter = CpuMeter({"server": [oracle.process.pid]})
    answer = oracle.ask(bench=workload.source, inputs=workload.inputs(0), rate=rate, seconds=seconds)
    if "error" in answer or not 0 < answer["succeeded"] == answer["started"]:
        raise WrongResult(f"Kestra answered {answer} for {workload.name} at {rate:g}/s")
    cpu = scaled(meter.read().processes, 1000 / answer["started"])
    return Trial(rate, Round(answer["per_s"], answer["p50_ms"], answer["p99_ms"], cpu))
