"""Kestra 1.3, through the oracle: an H2 file, and no HTTP.

It runs only up to the reference loads, for 20 s at most, and never in CI. They are not its ceiling, so no
multiple of them says how much faster anything is. The oracle checks the final state, and no output.
"""

import os
from statistics import median

from tests.benchmarks.speed.rounds import Round, WrongResult, each_ms
from tests.benchmarks.speed.usage import CpuMeter
from tests.benchmarks.speed.workloads import WIDE_LOOP
from tests.oracle import ORACLE, Oracle

ENGINE = "Kestra 1.3"
WARM_UP = (0.25, 8)  # a share of the reference load, and seconds
STAGES = ((0.5, 12), (1, 15))
LOOPS = 3
HELD_SHARE = 0.9  # its rate is taken until the last end, so is always a little under the load


def absence():
    """Why it cannot be measured, if it cannot."""
    if os.environ.get("CI"):
        return "it never runs in CI"
    return None if ORACLE.exists() else "its oracle is not in ../shared/kestra/oracle"


def rounds(workloads):
    """All in one go, since it polls its database, and so would take CPU from whatever ran beside it."""
    with Oracle() as oracle:
        for workload in workloads:
            oracle.ask(validate=workload.source)  # so that its start is over before any CPU is counted
            yield from _loops(oracle) if workload is WIDE_LOOP else _stages(oracle, workload)


def _stages(oracle, workload):
    share, seconds = WARM_UP
    _bench(oracle, workload, share * workload.reference_rate, seconds)
    for share, seconds in STAGES:
        yield (last := _bench(oracle, workload, share * workload.reference_rate, seconds))
        if not last.is_sustained:  # more would saturate it
            return


def _loops(oracle):
    """One a second for a second is one execution, and the oracle waits for its end. The first warms up."""
    _, *each = [_bench(oracle, WIDE_LOOP, 1, 1) for _ in range(1 + LOOPS)]
    times, cpu = [one.p50_ms for one in each], {"server": median(one.total_cpu_ms for one in each)}
    rate = 1000 / median(times)
    yield Round(ENGINE, WIDE_LOOP.name, rate, LOOPS, rate, median(times), max(times), True, cpu)


def _bench(oracle, workload, rate, seconds):
    meter = CpuMeter({"server": [oracle.process.pid]})
    answer = oracle.ask(bench=workload.source, inputs=workload.inputs(0), rate=rate, seconds=seconds)
    if "error" in answer or not 0 < answer["succeeded"] == answer["started"]:
        raise WrongResult(f"Kestra answered {answer} for {workload.name} at {rate:g}/s")
    return Round(
        ENGINE,
        workload.name,
        offered=rate,
        count=answer["started"],
        achieved=answer["per_s"],
        p50_ms=answer["p50_ms"],
        p99_ms=answer["p99_ms"],
        is_sustained=answer["per_s"] >= HELD_SHARE * rate,
        cpu_ms=each_ms(meter.seconds(), answer["started"]),
    )
