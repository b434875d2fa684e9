"""How long an import takes, and its memory: `python -m tests.benchmarks.importing [SHARE [VERSION]]`.

The whole size is 5,000 flows, 100,000 keys and 100,000 executions, each with a task and three log lines. They
go from a stand-in for Kestra, in this process, into `headrace dev` on real Kafka.
"""

import os
import sys
import time

from streams.runtime.kafka.broker import free_port
from tests.benchmarks.measuring import machine, measured, scratch_broker, verdict
from tests.support.api import Caller
from tests.support.command import await_ready
from tests.support.engine import source_of
from tests.support.kestra_server import FakeKestra
from tests.support.processes import HEADRACE, Processes

DATE = "2026-01-01T00:00:00Z"
STATE = {
    "current": "SUCCESS",
    "startDate": DATE,
    "histories": [{"state": each, "date": DATE} for each in ("CREATED", "RUNNING", "SUCCESS")],
}
RUN = {"id": "run", "taskId": "a", "state": STATE, "attempts": [{"state": STATE}], "outputs": {"value": "x"}}
LOG = [{"timestamp": DATE, "level": "INFO", "message": "A line", "taskId": "a", "taskRunId": "run"}] * 3
FLOWS_IN_NAMESPACE, KEYS_IN_NAMESPACE = 100, 2000


def filled(namespaces, version):
    kestra = FakeKestra(version)
    for namespace in (f"team{number}" for number in range(namespaces)):
        for n in range(FLOWS_IN_NAMESPACE):
            kestra.deploy(
                source_of(f"id: f{n}\nnamespace: {namespace}\ntasks: [{{id: a, type: Log, message: x}}]")
            )
        for n in range(KEYS_IN_NAMESPACE):
            kestra.set(namespace, f"key{n}", "NUMBER", n)
            names = {"id": f"{namespace}x{n}", "namespace": namespace, "flowId": f"f{n % FLOWS_IN_NAMESPACE}"}
            kestra.record(names | {"flowRevision": 1, "state": STATE, "taskRunList": [RUN]}, LOG)
    return kestra


def main(share="1", version="1.3.19"):
    namespaces, port = round(50 * float(share)), free_port()
    url, total = f"http://127.0.0.1:{port}", namespaces * KEYS_IN_NAMESPACE
    with (
        scratch_broker() as (broker, home),
        Processes(home) as processes,
        filled(namespaces, version).serving() as kestra,
    ):
        server = processes.start(
            HEADRACE, "dev", "--kafka", broker.address, "--port", port, "--data-dir", home
        )
        await_ready(processes, server, port)
        began, cpu, own_cpu = time.monotonic(), -sum(os.times()[2:4]), -time.process_time()
        _, megabytes, _ = measured(
            [HEADRACE, "import", "--from", kestra.url, "--server", url, "--with-history"]
        )
        cpu += sum(os.times()[2:4])  # No other child has ended meanwhile.
        with Caller(url, "main") as api:
            api.search(total=total)
        seconds = time.monotonic() - began
        server.terminate()
        *_, usage = os.wait4(server.pid, 0)
        own_cpu += time.process_time()
    print(machine())
    print(f"Kestra {version}: {namespaces * FLOWS_IN_NAMESPACE:,} flows, {total:,} keys and executions")
    print(f"Until history has them: {seconds:.0f} s; {verdict(seconds < 300 * float(share))}")
    print(f"The command: {cpu:.0f} s of CPU, and {megabytes:.0f} MB; {verdict(megabytes < 500)}")
    print(f"The server: {usage.ru_utime + usage.ru_stime:.0f} s of CPU, and {usage.ru_maxrss / 1e3:.0f} MB")
    print(f"The stand-in for Kestra: {own_cpu:.0f} s of CPU")


if __name__ == "__main__":
    main(*sys.argv[1:])
