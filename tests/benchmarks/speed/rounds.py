"""A round is one load, offered to one engine. What is made of it, and which round to try next."""

from bisect import bisect_right
from dataclasses import dataclass, field
from math import ceil, sqrt
from statistics import fmean

GROWTH_MAX = 0.03  # of the load: a round of seconds cannot tell less than that from noise
DRAIN_SECONDS_MAX = 3
BURST_RATE = 1e6
BURST_SECONDS = 3
STEPS_USUAL = 4
STEPS_MAX = 7
CLOSE_ENOUGH = 1.12


class WrongResult(Exception):
    """An execution did not end, or did not give what it should."""


@dataclass
class Round:
    engine: str
    workload: str
    offered: float  # a second
    count: int
    achieved: float  # a second, until the last was done
    p50_ms: float
    p99_ms: float
    is_sustained: bool
    cpu_ms: dict[str, float]  # for an execution, by process
    load_cpu_ms: float | None = None  # the load generator's, where it is a process apart
    growth: dict[str, float] = field(default_factory=dict)  # of each backlog, as a share of the load

    @property
    def total_cpu_ms(self):
        return sum(self.cpu_ms.values())


def round_of(engine, workload, rate, ends, seconds, cpu, *, indexed=(), load_cpu=None):
    """Execution `n` was due at `n / rate` and seen to end at `ends[n]`; all was done after `seconds`.

    `indexed` are pairs of a time and how many of them history had then.
    """
    count, length = len(ends), len(ends) / rate
    latencies, in_order = sorted(end - serial / rate for serial, end in enumerate(ends)), sorted(ends)
    times = [length * each / 1000 for each in range(1000)]
    growth = {"executions": _growth([(at, bisect_right(in_order, at)) for at in times], rate, length)}
    if indexed:
        growth["history"] = _growth(indexed, rate, length)
    return Round(
        engine,
        workload,
        offered=rate,
        count=count,
        achieved=count / max(seconds, length),
        p50_ms=1000 * latencies[ceil(0.5 * count) - 1],
        p99_ms=1000 * latencies[ceil(0.99 * count) - 1],
        is_sustained=max(growth.values()) <= GROWTH_MAX and seconds - length <= DRAIN_SECONDS_MAX,
        cpu_ms=each_ms(cpu, count),
        load_cpu_ms=None if load_cpu is None else 1000 * load_cpu / count,
        growth=growth,
    )


def each_ms(cpu_seconds, count):
    return {name: 1000 * seconds / count for name, seconds in cpu_seconds.items()}


def _growth(progress, rate, length):
    """From the second quarter of the load to the last. The first only fills the pipeline."""
    early, late = (
        [at * rate - done for at, done in progress if start <= at / length < start + 0.25]
        for start in (0.25, 0.75)
    )
    if not early or not late:  # too short to say
        return 0
    return max(0, fmean(late) - fmean(early) - 1) / (rate * length / 2)  # one more under way is no trend


def capacity(offer, guess):
    """How many a second the engine works off of a burst. `offer` takes a rate and a count."""
    cold = offer(BURST_RATE, ceil(guess / 2))
    return offer(BURST_RATE, ceil(cold.achieved * BURST_SECONDS)).achieved


def search(offer, first, seconds, target=None):
    """Yields rounds that close in on the highest sustained rate. `target` is tried if it is in doubt."""
    rate, held, missed = first, 0, None
    for step in range(1, STEPS_MAX + 1):
        rate = float(f"{rate:.3g}")
        yield (last := offer(rate, ceil(rate * seconds)))
        held, missed = (rate, missed) if last.is_sustained else (held, rate)
        if not missed:
            rate *= 1.25
        elif not held:
            rate = 0.85 * min(rate, last.achieved)
        elif target and held < target < missed:
            rate = target
        elif step >= STEPS_USUAL or missed / held <= CLOSE_ENOUGH:
            return
        else:
            rate = sqrt(held * missed)
