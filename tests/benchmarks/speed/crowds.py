"""The parts about a large installation: many flows, many executions at rest, and a long backlog."""

import time
from contextlib import closing
from itertools import count as counter

from streams.engine.records.commands import Kill
from tests.benchmarks.speed.deployment import Deployment
from tests.benchmarks.speed.endings import Endings
from tests.benchmarks.speed.report import figure, shares
from tests.benchmarks.speed.rounds import WrongResult, each_ms
from tests.benchmarks.speed.senders import start_records
from tests.benchmarks.speed.usage import CpuMeter, megabytes
from tests.benchmarks.speed.workloads import THREE_STEPS
from tests.support.engine import source_of
from tests.support.waiting import until

EXECUTIONS_A_FLOW = 100
CHUNK = 10_000
SMALL_BACKLOG = 30_000
RATE_LOSS_MAX = 0.3
EXECUTOR_MB_MAX = 1000
REACTION_SECONDS_MAX = 5

AT_REST = ({"id": "wait", "type": "Pause"}, {"id": "wait", "type": "Sleep", "duration": "P1D"})
BYSTANDER = {"id": "bystander", "tasks": [{"id": "only", "type": "bench.Step", "number": 1}]}


def crowd(bench, parts):
    """`size`, `parked` or both, on one installation."""
    with Deployment(bench.broker, bench.partitions) as deployment:
        filled = _Filled(deployment, bench.report)
        if "size" in parts:
            filled.add_resting(bench.size)
        filled.add_backlog(bench.size)
        if "size" in parts:
            large = filled.work_off(bench.seconds)
        if "parked" in parts:
            with bench.surviving():
                _interrupt(bench, filled)
    if "size" in parts:
        _judge_size(bench, large, filled.executor_mb)


def _judge_size(bench, large, executor_mb):
    """The small installation comes second, so that the machine has had little time to change."""
    report = bench.report
    report.judge(
        "an executor stays under 1 GB", f"{executor_mb:.0f} MB at most", executor_mb < EXECUTOR_MB_MAX
    )
    with Deployment(bench.broker, bench.partitions) as deployment:
        filled = _Filled(deployment, report)
        filled.add_backlog(min(bench.size, SMALL_BACKLOG))
        small = filled.work_off(bench.seconds)
    report.figures["size"] = {"large": large, "small": small, "executor_mb": executor_mb}
    report.judge(
        f"at a size of {bench.size:,} the rate stays within {RATE_LOSS_MAX:.0%}",
        f"{large / small:.0%}: {figure(large)}/s against {figure(small)}/s",
        large >= (1 - RATE_LOSS_MAX) * small,
    )


def _interrupt(bench, filled):
    """Kills an execution that has started and the last of the backlog, and runs another flow."""
    deployment, report = filled.deployment, bench.report
    waiting = len(filled.backlog) - deployment.indexed("SUCCESS")
    (newcomer,) = start_records(deployment, [(BYSTANDER["id"], {})])
    victims = {
        "a kill of a paused execution": filled.paused,
        "a kill of the last start": next(reversed(filled.backlog)),
    }
    wanted = {what: (name, "KILLED") for what, name in victims.items()}
    wanted["another flow's job"] = newcomer.key.decode(), "SUCCESS"
    with closing(Endings(deployment)) as endings:
        began = time.monotonic()
        deployment.log.write([newcomer])
        deployment.send([Kill(execution_id=name) for name in victims.values()])
        while time.monotonic() < began + 6 * REACTION_SECONDS_MAX:
            endings.poll(0.05)
            if all(name in endings.seen for name, _ in wanted.values()):
                break
        for what, (name, state) in wanted.items():
            target = f"{what} ends within {REACTION_SECONDS_MAX} s"
            if name not in endings.seen:
                report.judge(target, f"not in {time.monotonic() - began:.0f} s", False)
            elif (found := endings.execution(name).state.current.value) != state:
                raise WrongResult(f"After {what} the state is {found}, not {state}")
            else:
                seconds = endings.seen[name][0] - began
                report.judge(
                    target, f"{seconds:.2f} s, with {waiting:,} waiting", seconds <= REACTION_SECONDS_MAX
                )


class _Filled:
    def __init__(self, deployment, report):
        self.deployment = deployment
        self.backlog = {}  # serial numbers by execution id
        self.executor_mb = 0
        self._report = report
        flows = [BYSTANDER, {"id": "pausing", "tasks": [AT_REST[0]]}]
        deployment.deploy(
            {THREE_STEPS.name: THREE_STEPS.source} | {each["id"]: source_of(each) for each in flows}
        )
        (self.paused,) = self._start(1, lambda _: ("pausing", {}))
        until(lambda: deployment.indexed("PAUSED"), deployment.pause)

    def add_resting(self, size):
        """Half are paused and half asleep, over all the flows, so that the executor has to compile each."""
        began, deployment = time.monotonic(), self.deployment
        templates = [source_of({"id": "FLOW_ID", "tasks": [task]}) for task in AT_REST]
        names = [f"resting-{place}" for place in range(max(2, size // EXECUTIONS_A_FLOW))]
        deployment.deploy(
            {name: templates[place % 2].replace("FLOW_ID", name) for place, name in enumerate(names)}
        )
        self._report.say(f"{len(names):,} flows deployed in {time.monotonic() - began:.0f} s")
        self._start(size, lambda serial: (names[serial % len(names)], {}))
        deployment.await_none(lambda: size + 1 - deployment.indexed("PAUSED", "RUNNING"))
        self._say_done(f"{size:,} executions at rest", began)

    def add_backlog(self, size):
        began = time.monotonic()
        names = self._start(size, lambda serial: (THREE_STEPS.name, THREE_STEPS.inputs(serial)))
        self.backlog = dict(zip(names, counter()))
        self.deployment.await_history()
        self._say_done(f"{size:,} starts of three steps taken in", began)

    def work_off(self, seconds):
        """How many of the backlog end in a second."""
        deployment = self.deployment
        with closing(Endings(deployment)) as endings:
            meter, began = CpuMeter(deployment.pids), time.monotonic()
            while time.monotonic() < began + seconds:
                deployment.pause()
                endings.poll(0)
            seconds, cpu = time.monotonic() - began, meter.seconds()
            endings.check(THREE_STEPS, {name: self.backlog[name] for name in endings.seen})
        if deployment.indexed("SUCCESS") > 0.9 * len(self.backlog):
            raise RuntimeError("The backlog ran out during the measurement. Give a larger --size.")
        if not (count := len(endings.seen)):
            raise WrongResult(f"None of the backlog ended in {seconds:.0f} s")
        self._weigh()
        self._report.say(f"{figure(count / seconds)}/s end; ms of CPU each: {shares(each_ms(cpu, count))}")
        return count / seconds

    def _start(self, size, start_of):
        names = []
        for first in range(0, size, CHUNK):
            records = start_records(self.deployment, map(start_of, range(first, min(size, first + CHUNK))))
            self.deployment.log.write(records)
            self.deployment.await_intake()
            self._weigh()
            names += (record.key.decode() for record in records)
            if len(names) % (10 * CHUNK) == 0:
                self._report.say(f"{len(names):,} sent; the executor has had {self.executor_mb:.0f} MB")
        return names

    def _say_done(self, what, began):
        self._weigh()
        self._report.say(f"{what} after {time.monotonic() - began:.0f} s")

    def _weigh(self):
        (now,) = megabytes({"executor": self.deployment.pids["executor"]}).values()
        self.executor_mb = max(self.executor_mb, now)
