"""The two-task flow under open-loop load on real Kafka: `python -m tests.benchmarks.two_tasks`.

Kestra 1.3 first runs its reference load, through the oracle (an H2 file, no HTTP), if that is at hand.
That load is not its ceiling. Never drive it harder, and never from CI.
"""

import argparse
import time
from contextlib import closing
from pathlib import Path

import msgspec
import psutil

from streams.agents.client import new_execution_id
from streams.agents.mirror import stamp
from streams.engine.records.commands import Start
from streams.runtime.kafka.cluster import Cluster
from tests.benchmarks.measuring import machine, scratch_broker, verdict
from tests.oracle import ORACLE, Oracle
from tests.support.engine import KafkaEngine, source_of
from tests.support.processes import HEADRACE, Processes

REFERENCE_RATE = 40
KESTRA_SECONDS = 20
FLOW = """
    inputs: [{id: name, type: STRING}]
    tasks:
      - {id: greeting, type: OutputValues, values: {text: "Hello, {{ inputs.name }}!"}}
      - {id: say, type: Log, message: "{{ outputs.greeting.values.text }}"}
"""


def kestra():
    with Oracle() as oracle:
        request = {"bench": source_of(FLOW), "inputs": {"name": "world"}}
        oracle.ask(**request, rate=REFERENCE_RATE / 4, seconds=KESTRA_SECONDS)  # to warm it up
        oracle.ask(**request, rate=REFERENCE_RATE / 2, seconds=KESTRA_SECONDS)
        before = cpu_seconds(oracle.process.pid)
        result = oracle.ask(**request, rate=REFERENCE_RATE, seconds=KESTRA_SECONDS)
        cpu = (cpu_seconds(oracle.process.pid) - before) / result["started"] * 1000
    print(
        f"Kestra 1.3 at {REFERENCE_RATE}/s: {result['succeeded']} of {result['started']} succeeded, "
        f"{result['per_s']}/s, p50 {result['p50_ms']} ms, p99 {result['p99_ms']} ms, {cpu:.1f} ms of CPU each"
    )


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def offer(engine, rate, seconds):
    """Gives each execution's latency, from when it was due to be sent until its end was read."""
    log, codec = engine.log, engine.installation.codec
    headers = stamp(engine.installation.mirror.end())
    topic, total = "execution-state-change", int(rate * seconds)
    due, latencies = {}, []
    with closing(log.reader(topic, log.ends(topic, range(log.partitions(topic))))) as reader:
        reader.poll(1)
        began = time.monotonic()
        while len(latencies) < total and time.monotonic() < began + 3 * seconds + 30:
            starts = []
            while len(due) < min(total, (time.monotonic() - began) * rate):
                name = new_execution_id()
                due[name] = began + len(due) / rate
                start = Start(execution_id=name, namespace="test", flow_id="flow", inputs={"name": name})
                starts.append(codec.encode(start, headers))
            if starts:
                log.write(starts)
            for record in reader.poll(0.002 if rate < 200 else 0):
                if b'"over":true' in record.value:
                    execution = msgspec.json.decode(record.value)["execution"]
                    assert execution["state"]["current"] == "SUCCESS"
                    assert (
                        execution["taskRunList"][0]["outputs"]["values"]["text"]
                        == f"Hello, {execution['id']}!"
                    )
                    latencies.append((due[execution["id"]], time.monotonic() - due[execution["id"]]))
            time.sleep(0 if rate < 200 else 0.01)
    assert len(latencies) == total, f"only {len(latencies)} of {total} ended"
    return [latency for _, latency in sorted(latencies)]


def quantile_ms(latencies, share):
    return sorted(latencies)[int(share * (len(latencies) - 1))] * 1000


def headrace(rates, seconds, partitions, broker, directory):
    cluster = Cluster(broker.address, f"bench{int(time.time())}.")
    with (
        KafkaEngine(directory, cluster, partitions, roles=()) as engine,
        Processes(directory, quiet=True) as processes,
    ):
        engine.watcher.close()
        # Purges and their tombstones fall within the run, so that their cost is counted.
        common = (
            "--kafka",
            broker.address,
            "--prefix",
            cluster.prefix,
            "--keep-executions",
            "PT0S",
            "--keep-markers",
            "PT5S",
        )
        pids = {
            role: processes.start(HEADRACE, "serve", role, *common, "--data-dir", directory / role).pid
            for role in ("executor", "coordinator")
        } | {"broker": broker.process.pid}
        engine.deploy(FLOW)
        offer(engine, 500, seconds)  # to warm the broker up
        for rate in rates:
            time.sleep(6)  # for the last round's markers
            before = {name: cpu_seconds(pid) for name, pid in pids.items()}
            latencies = offer(engine, rate, seconds)
            cpu = {
                name: (cpu_seconds(pid) - before[name]) / len(latencies) * 1000 for name, pid in pids.items()
            }
            quarter = len(latencies) // 4
            growth = quantile_ms(latencies[-quarter:], 0.5) - quantile_ms(
                latencies[2 * quarter : -quarter], 0.5
            )
            # A backlog that grew by 2% of the load would add 5 ms between those quarters for each second run.
            is_sustained = growth < 5 * seconds and quantile_ms(latencies, 0.5) < 1000
            print(
                f"Headrace at {rate}/s: {'sustained' if is_sustained else 'NOT sustained'}, "
                f"p50 {quantile_ms(latencies, 0.5):.0f} ms, p99 {quantile_ms(latencies, 0.99):.0f} ms, "
                f"{sum(cpu.values()):.2f} ms of CPU each:",
                ", ".join(f"{name} {each:.2f}" for name, each in cpu.items()),
                flush=True,
            )
            if rate == 30 * REFERENCE_RATE:
                print(f"Sustains 30 times the reference load: {verdict(is_sustained)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rates", type=int, nargs="+", default=[30 * REFERENCE_RATE, REFERENCE_RATE])
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--partitions", type=int, default=2)
    parser.add_argument("--without-kestra", action="store_true")
    options = parser.parse_args()
    print(machine())
    if ORACLE.exists() and not options.without_kestra:
        kestra()
    with scratch_broker() as (broker, directory):
        headrace(options.rates, options.seconds, options.partitions, broker, Path(directory))
