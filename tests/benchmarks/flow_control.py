"""Flow control on real Kafka, with a process for each role: `python -m tests.benchmarks.flow_control`.

`keys` compares a flow that has a keyed limit with the same flow without it. `queue` queues many runs on a few
keys, and then looks at the memory, and at how soon another key's run starts.
A missed target is only reported.
"""

import shutil
import time
from contextlib import closing
from dataclasses import replace
from statistics import median

import httpx

from streams.engine.ids import digest_of_key
from streams.engine.records.base import MAIN_TENANT, flow_key
from streams.engine.records.gates import DescribeGate, gate_name
from tests.benchmarks.measuring import verdict
from tests.benchmarks.parts import run_part
from tests.benchmarks.speed.deployment import INTAKE_SECONDS, Deployment, is_ready
from tests.benchmarks.speed.endings import Endings
from tests.benchmarks.speed.load import IN_FLIGHT, offer
from tests.benchmarks.speed.report import shares
from tests.benchmarks.speed.rounds import Load, WrongResult, scaled
from tests.benchmarks.speed.senders import TopicSender, start_records
from tests.benchmarks.speed.usage import CpuMeter, megabytes, peak_megabytes
from tests.benchmarks.speed.workloads import NAMESPACE, TWO_TASKS
from tests.support.engine import source_of
from tests.support.waiting import PATIENCE_SECONDS, until

RATIO_MIN, MEGABYTES_MAX, START_SECONDS_MAX = 0.5, 500, 1
KEEPERS = "executor", "coordinator"
LIMIT = {"concurrency": {"limit": 1, "key": "{{ inputs.name }}"}}
BUSY_KEYS = [f"busy {number}" for number in range(8)]
HOLD = {"id": "hold", "type": "Pause", "runIf": "{{ inputs.name | startsWith('busy') }}"}
QUEUED_FLOW = {"id": "queued", "inputs": TWO_TASKS.flow["inputs"], **LIMIT, "tasks": [HOLD]}
CHUNK = 2000
PROBES = 5


class UnstampedSender(TopicSender):
    """Sends as kcat does. A keyed flow's starts then take places among its arrivals, as a trigger's do."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        for record in self._records:
            record.headers = []


def keys(broker, options):
    def guest(serial):
        return serial % options.keys

    plain = replace(
        TWO_TASKS,
        inputs=lambda serial: TWO_TASKS.inputs(guest(serial)),
        runs=lambda serial: TWO_TASKS.runs(guest(serial)),
        lines=lambda serial: TWO_TASKS.lines(guest(serial)),
    )
    keyed = replace(plain, name="keyed", flow=plain.flow | LIMIT)
    load = Load(options.seconds, in_flight=min(IN_FLIGHT, options.keys))
    with Deployment(broker, options.partitions) as deployment:
        deployment.deploy({each.name: each.source for each in (plain, keyed)})
        offer(deployment, keyed, load)  # It warms the broker and the roles.
        for sender, how in ((TopicSender, "as the API sends them"), (UnstampedSender, "that take places")):
            ratios = []
            for number in range(options.rounds):
                turns = (plain, keyed) if number % 2 else (keyed, plain)
                rates = {each.name: offer(deployment, each, load, by=sender).rate for each in turns}
                ratios.append(rates[keyed.name] / rates[plain.name])
                print(f"  {rates[keyed.name]:,.0f}/s with the limit, {rates[plain.name]:,.0f}/s without")
            ratio = median(ratios)
            print(f"Starts {how}: a keyed limit keeps {ratio:.0%} of the rate: {verdict(ratio >= RATIO_MIN)}")


class Queues(Deployment):
    """The flow needs no worker, and without an indexer the queues fill sooner."""

    def __init__(self, broker, partitions):
        super().__init__(broker, partitions, roles=(*KEEPERS, "api"))

    def fill(self, size):
        began, total, meter = time.monotonic(), size + len(BUSY_KEYS), CpuMeter(self.pids)
        for first in range(0, total, CHUNK):
            names = (BUSY_KEYS[each % len(BUSY_KEYS)] for each in range(first, min(total, first + CHUNK)))
            records = start_records(self, (("queued", {"name": name}) for name in names))
            self.await_intake()  # Otherwise they would be parked, which only takes longer.
            self.log.write(records)
            if first and first % (50 * CHUNK) == 0:
                print(f"  {first:,} sent after {time.monotonic() - began:.0f} s")
        self.await_none(lambda: size - self.queued())
        self.await_intake()
        print(f"{size:,} runs are queued on {len(BUSY_KEYS)} keys after {time.monotonic() - began:.0f} s")
        print(f"  ms of CPU each: {shares(scaled(meter.read().processes, 1000 / size))}")

    def queued(self):
        """It asks for idle keys too, so that every partition of the flow agent must answer."""
        flow, texts = flow_key(MAIN_TENANT, NAMESPACE, "queued"), map(str, range(20 * self._partitions))
        names = (gate_name(flow, "concurrency", digest_of_key(text)) for text in (*BUSY_KEYS, *texts))
        replies = self._client.ask_all([DescribeGate(flow=name) for name in names], INTAKE_SECONDS)
        return sum(reply.flow.queued for reply in replies)

    def take_over(self, *, keeps_disks):
        """Kills the executor and the coordinator, and returns once new ones answer for every partition."""
        began, outputs = time.monotonic(), self._processes.outputs
        for role in KEEPERS:
            [old] = (each for each in outputs if each.pid in self.pids[role])
            old.kill()
            old.wait()
            if not keeps_disks:
                shutil.rmtree(old.args[old.args.index("--data-dir") + 1])
            output = outputs.pop(old)
            self._processes.directory = output.with_suffix("")  # so that no log is overwritten
            self._processes.directory.mkdir()
            self.pids[role] = [self._processes.start(*old.args).pid]
        until(lambda: all(is_ready(self.ports[role]) for role in KEEPERS), self.pause, INTAKE_SECONDS)
        self.await_intake()
        queued = self.queued()
        disks = "their disks" if keeps_disks else "empty disks"
        print(
            f"New processes with {disks} answer after {time.monotonic() - began:.1f} s; {queued:,} are queued"
        )

    def time_other_keys(self):
        """From the request until the run's ending has been read, which is later than its start."""
        url, times = f"http://127.0.0.1:{self.ports['api']}/api/v1/main/executions/{NAMESPACE}/queued", []
        with (
            closing(Endings(self)) as endings,
            httpx.Client(timeout=PATIENCE_SECONDS, trust_env=False) as http,
        ):
            for number in range(PROBES):
                began = time.monotonic()
                name = (
                    http.post(url, files={"name": (None, f"other {number}")}).raise_for_status().json()["id"]
                )
                until(lambda name=name: name in endings.seen, lambda: endings.poll(0.05))
                if (state := endings.execution(name).state.current.value) != "SUCCESS":
                    raise WrongResult(f"The run of another key is {state}")
                times.append(endings.seen[name][0] - began)
        listed = ", ".join(f"{each:.2f}" for each in times)
        print(f"  Other keys' runs took {listed} s: {verdict(max(times) <= START_SECONDS_MAX)}")

    def weigh(self):
        now = megabytes(self.pids)
        for role in KEEPERS:
            peak = peak_megabytes(self.pids[role])
            print(
                f"  The {role} has {now[role]:.0f} MB of its own, and had {peak:.0f} MB at most "
                f"with mapped files: {verdict(peak < MEGABYTES_MAX)}"
            )


def queue(broker, options):
    with Queues(broker, options.partitions) as queues:
        queues.deploy({"queued": source_of(QUEUED_FLOW)})
        queues.fill(options.size)
        queues.time_other_keys()
        queues.weigh()
        for keeps_disks in (True, False):
            queues.take_over(keeps_disks=keeps_disks)
            queues.time_other_keys()
            queues.weigh()


PARTS = {"keys": keys, "queue": queue}


if __name__ == "__main__":
    run_part(
        "flow_control",
        __doc__,
        PARTS,
        keys=(100_000, "that the starts of `keys` go round"),
        size=(1_000_000, "the runs that `queue` queues"),
    )
