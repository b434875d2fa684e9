"""Whether an iteration costs more in a longer loop: `python -m tests.benchmarks.loops`.

Each case runs in a process of its own, with every agent on real Kafka and RocksDB, through to its purge.
"""

import gc
import json
import sys
import time
from pathlib import Path
from uuid import uuid4

from streams.cli.main import YOUNG_OBJECTS_MAX
from streams.runtime.codec import Codec
from streams.runtime.kafka.cluster import Cluster
from streams.runtime.table import Table
from streams.server.lifetime import settle_memory
from tests.benchmarks.measuring import machine, measured, scratch_broker, verdict
from tests.support.engine import KafkaEngine
from tests.support.waiting import until

SIZES = (10_000, 100_000)
BODIES = {
    "plain": [{"id": "make", "type": "OutputValues", "values": {"n": "{{ taskrun.value }}"}}],
    "reads earlier outputs": [
        {"id": "make", "type": "OutputValues", "values": {"n": "{{ taskrun.value }}"}},
        {
            "id": "read",
            "type": "Assert",
            "conditions": [
                "{{ outputs.make[taskrun.value].values.n == taskrun.value }}",
                "{{ outputs.make['1'].values.n == outputs.first.value }}",
            ],
        },
    ],
}
IN_A_LOOP = {
    "make[taskrun.value]": "make",
    "outputs.make['1'].values.n": "'1'",
    "taskrun.value": "item.value",
}


def run_case(address, directory, kind, body, size, limit):
    largest = [0]
    encode, changes = Codec.encode, Table.changes

    def note(value):
        largest[0] = max(largest[0], len(value or b""))

    Codec.encode = lambda *arguments: [record := encode(*arguments), note(record.value)][0]
    Table.changes = lambda table: [rows := changes(table), *map(note, rows.values())][0]
    text = json.dumps(BODIES[body])
    for each, in_loop in IN_A_LOOP.items() if kind == "Loop" else ():
        text = text.replace(each, in_loop)
    tasks = json.loads(text)
    loop = {
        "id": "loop",
        "type": kind,
        "values": f"{{{{ range(1, {size}) }}}}",
        "concurrencyLimit": limit,
    }
    flow = {"tasks": [{"id": "first", "type": "Return", "format": "1"}, loop | {"tasks": tasks}]}
    with KafkaEngine(Path(directory), Cluster(address, f"{uuid4().hex}."), keep_executions=0) as engine:
        engine.watcher.close()  # its copy of the rows would be measured with the engine's
        engine.deploy(flow)
        gc.set_threshold(YOUNG_OBJECTS_MAX)
        settle_memory()
        began = time.process_time()
        engine.start_many(1)
        executor = next(each for each in engine.replica.loops if each.agent.name == "executor")
        rows = 2 + size * (len(tasks) + (kind == "Loop"))
        until(lambda: executor.counts["tombstones"] >= rows, seconds=900)
        seconds = time.process_time() - began
        assert engine.messages("execution-state-change")[-1].new_state == "SUCCESS"
    print(json.dumps({"seconds": seconds, "largest": largest[0]}))


def measure(address, directory, kind, body, limit):
    """Prints the costs at each size, and returns the last."""
    costs, megabytes, largest = [], 0, 0
    for size in SIZES:
        case = json.dumps([address, str(directory / uuid4().hex), kind, body, size, limit])
        _, peak, output = measured([sys.executable, "-m", "tests.benchmarks.loops", case])
        result = json.loads(output)
        costs.append(result["seconds"] / size * 1e6)
        megabytes, largest = max(megabytes, peak), max(largest, result["largest"])
    ratio = costs[1] / costs[0]
    print(
        f"{kind}, {body}, concurrencyLimit {limit}: {costs[0]:.0f} and {costs[1]:.0f} µs of CPU "
        f"an iteration, ratio {ratio:.2f}; {megabytes:.0f} MB; largest record {largest / 1000:.0f} kB: "
        f"{verdict(ratio <= 1.5 and megabytes < 500 and largest <= 1e6)}",
        flush=True,
    )
    return costs[1]


def main():
    print(machine())
    with scratch_broker() as (broker, directory):
        for body in BODIES:
            for limit in (1, 0):
                each, loop = (
                    measure(broker.address, directory, kind, body, limit) for kind in ("ForEach", "Loop")
                )
                print(
                    f"The Loop costs {loop / each:.2f} of the ForEach: {verdict(loop <= 2 * each)}",
                    flush=True,
                )


if __name__ == "__main__":
    run_case(*json.loads(sys.argv[1])) if sys.argv[1:] else main()
