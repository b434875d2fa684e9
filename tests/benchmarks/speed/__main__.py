"""Headrace's speed on real Kafka, beside its peers': `python -m tests.benchmarks.speed [PART...]`.

Without a part it runs the four workloads and the webhook. The exit status is 1 if a part could not be run
or a result was wrong; a missed target is only reported.
"""

import argparse
import signal
import sys
import time
import traceback
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from tests.benchmarks.measuring import scratch_broker
from tests.benchmarks.speed import comparisons, crowds, footprint, kestra
from tests.benchmarks.speed.plot import plot
from tests.benchmarks.speed.report import Report
from tests.benchmarks.speed.usage import calibrate
from tests.benchmarks.speed.workloads import FIVE_IFS, TWO_TASKS, WIDE_LOOP

USUAL = {
    "two-tasks": comparisons.two_tasks,
    "webhook": comparisons.webhook,
    "five-ifs": comparisons.five_ifs,
    "three-steps": comparisons.three_steps,
    "wide-loop": comparisons.wide_loop,
}
ALONE = USUAL | {
    "purges": comparisons.purges,
    "scale": footprint.scale,
    "idle": footprint.idle,
    "overload": footprint.overload,
}
CROWDED = ("size", "parked")
PARTS = (*ALONE, *CROWDED)


@dataclass
class Bench:
    """What a part is given."""

    report: Report
    seconds: float
    rate: float | None
    size: int
    partitions: int
    warm_up: float
    without: list[str]
    broker: Any = None
    broker_directory: Path | None = None

    @contextmanager
    def surviving(self):
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.report.fail(error)

    def run(self, name, part):
        began = time.monotonic()
        self.report.begin(name)
        with self.surviving():
            part(self)
        self.report.say(f"({time.monotonic() - began:.0f} s)")
        self.report.save()


def main():
    options = _options()
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    report = Report(options.output, vars(options) | {"output": str(options.output)})
    bench = Bench(
        report,
        options.seconds,
        options.rate,
        options.size,
        options.partitions,
        options.warm_up,
        options.without,
    )
    print(report.figures["machine"])
    _calibrate(report, "before")
    try:
        _run_kestra(bench, options.parts)
        given = options.kafka and nullcontext((SimpleNamespace(address=options.kafka), None))
        with given or scratch_broker() as (bench.broker, bench.broker_directory):
            _run_headrace(bench, options.parts)
        _calibrate(report, "after")
    finally:
        report.save()
        print(f"\n{report.table()}\n\nThe figures are in {options.output}")
        if report.rounds:
            plot(report.rounds, options.output / "latency.svg")
    return any(each.outcome == "FAILED" for each in report.verdicts)


def _run_kestra(bench, parts):
    workloads = [each for each in (TWO_TASKS, FIVE_IFS, WIDE_LOOP) if each.name in parts]
    if workloads and "kestra" not in bench.without:
        if reason := kestra.absence():
            print(f"\nKestra is skipped: {reason}.")
        else:
            bench.run(
                "Kestra 1.3, on an H2 file, without HTTP", partial(comparisons.on_kestra, workloads=workloads)
            )


def _run_headrace(bench, parts):
    if bench.warm_up:
        bench.run("warm-up", comparisons.warm_up)
    for name, part in ALONE.items():
        if name in parts:
            bench.run(name, part)
    if crowded := [name for name in CROWDED if name in parts]:
        bench.run(", ".join(crowded), partial(crowds.crowd, parts=crowded))


def _calibrate(report, when):
    speeds = report.figures[f"calibration_{when}"] = calibrate()
    print(f"\nMillion loops a second, {when}: {speeds['alone']} alone, {speeds['together']} two at once")


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("parts", metavar="PART", nargs="*", default=list(USUAL), help=", ".join(PARTS))
    add("--seconds", type=_positive(float), default=10, help="of a round (%(default)s)")
    add(
        "--rate", type=_positive(float), help="offer Headrace this load, instead of searching for its highest"
    )
    add(
        "--size",
        type=_positive(int),
        default=1_000_000,
        help="executions for size and parked; caps scale and overload",
    )
    add("--partitions", type=_positive(int), default=2, help="of each topic (%(default)s)")
    add("--warm-up", type=float, default=60, metavar="SECONDS", help="for the broker's JIT (%(default)s)")
    add("--without", action="append", default=[], choices=["kestra", "dbos", "temporal"], help="repeatable")
    add("--kafka", metavar="ADDRESS", help="use a running broker, whose CPU is then not counted")
    add("--output", type=Path, default=Path("build/speed"), help="for the plot and the figures (%(default)s)")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    return options


def _positive(kind):
    def positive(text):
        if not 0 < (number := kind(text)) < float("inf"):
            raise ValueError(text)
        return number

    return positive


if __name__ == "__main__":
    sys.exit(main())
