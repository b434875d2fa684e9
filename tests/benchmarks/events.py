"""Events in and out on real Kafka, with a process for each role: `python -m tests.benchmarks.events`.

`wake` compares an event with a start. `waits` has many runs wait, each for a key of its own, and looks at the
memory. `topics` compares a flow that reads one topic and writes another with the two-task flow.
A missed target is only reported.
"""

import json
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from confluent_kafka import Producer

from streams.engine.records.mailboxes import DescribeMailbox, SendEvent
from tests.benchmarks.flow_control import CHUNK, Queues
from tests.benchmarks.measuring import verdict
from tests.benchmarks.parts import run_part
from tests.benchmarks.speed.deployment import INTAKE_SECONDS, ROLES, Deployment
from tests.benchmarks.speed.endings import Endings
from tests.benchmarks.speed.load import IN_FLIGHT, offer
from tests.benchmarks.speed.report import shares
from tests.benchmarks.speed.rounds import Load, WrongResult, scaled
from tests.benchmarks.speed.senders import TopicSender, start_records
from tests.benchmarks.speed.usage import CpuMeter
from tests.benchmarks.speed.workloads import NAMESPACE, TWO_TASKS
from tests.support.engine import source_of
from tests.support.user_topics import committed, create_topics
from tests.support.waiting import until

WAKE_RATIO_MAX, RATE_RATIO_MIN = 2, 0.5
WAIT = {"id": "wait", "type": "WaitForEvent", "name": "go", "key": "{{ inputs.name }}", "timeout": "P1D"}
WAITING = TWO_TASKS.flow | {"id": "waiting", "tasks": [WAIT, *TWO_TASKS.flow["tasks"]]}
WARM_UP_SECONDS = 3
REST_SECONDS = 0.1  # So that no probe meets the work that the last one left.
WEIGHED_EVERY = 50 * CHUNK


class Waits(Queues):
    def __enter__(self):
        super().__enter__().deploy({"waiting": source_of(WAITING), TWO_TASKS.name: TWO_TASKS.source})
        return self

    def begin(self, numbers):
        """Returns once the last of them waits in each partition, and so all do."""
        self.log.write(start_records(self, (("waiting", TWO_TASKS.inputs(each)) for each in numbers)))
        self.await_intake()
        last = [DescribeMailbox(**_address(each)) for each in numbers[-10 * self._partitions :]]
        until(lambda: all(each.mailbox.waiting for each in self._client.ask_all(last, INTAKE_SECONDS)))

    def wake(self, endings, number):
        return self._time_ending(endings, number, lambda: self.send([SendEvent(**_address(number))]))

    def start(self, endings, number):
        def send():
            self.log.write(start_records(self, [(TWO_TASKS.name, TWO_TASKS.inputs(number))]))

        return self._time_ending(endings, number, send)

    def _time_ending(self, endings, number, send):
        """Returns the milliseconds from the sending until the run's ending has been read."""
        time.sleep(REST_SECONDS)
        endings.seen.clear()
        began = time.monotonic()
        send()
        until(lambda: endings.seen, lambda: endings.poll(0.05))
        [(execution_id, (at, _))] = endings.seen.items()
        ended = endings.execution(execution_id)
        if (ended.state.current.value, ended.inputs) != ("SUCCESS", TWO_TASKS.inputs(number)):
            raise WrongResult(f"Number {number} gave {ended}")
        return 1000 * (at - began)


def _address(number):
    return {"namespace": NAMESPACE, "name": WAIT["name"], "event_key": TWO_TASKS.inputs(number)["name"]}


def compare_wakes(waits, numbers):
    with closing(Endings(waits)) as endings:
        pairs = [(waits.wake(endings, each), waits.start(endings, each)) for each in numbers]
    woken, started = map(median, zip(*pairs, strict=True))
    print(
        f"An event ends its run in {woken:.1f} ms, and a start in {started:.1f} ms, "
        f"which is {woken / started:.2f} times: {verdict(woken <= WAKE_RATIO_MAX * started)}"
    )


def wake(broker, options):
    with Waits(broker, options.partitions) as waits:
        waits.begin(range(CHUNK))  # It warms the broker and the roles.
        compare_wakes(waits, range(min(CHUNK, options.probes)))


def many_waits(broker, options):
    with Waits(broker, options.partitions) as waits:
        began, meter = time.monotonic(), CpuMeter(waits.pids)
        for first in range(0, options.size, CHUNK):
            waits.begin(range(first, count := min(options.size, first + CHUNK)))
            if count % WEIGHED_EVERY == 0 or count == options.size:
                print(f"{count:,} runs wait after {time.monotonic() - began:.0f} s")
                waits.weigh()
        print(f"  ms of CPU each: {shares(scaled(meter.read().processes, 1000 / options.size))}")
        compare_wakes(waits, range(0, options.size, max(1, options.size // options.probes)))


class RecordSender:
    """Writes to the flow's topic. Each record that comes out names its execution."""

    def __init__(self, deployment, workload, count):
        self._address, self._prefix = deployment.cluster.address, deployment.cluster.prefix
        self._values = [json.dumps(workload.inputs(each) | {"serial": each}) for each in range(count)]
        self._earlier = {each.value() for each in committed(self._address, f"out.{self._prefix}")}
        self._producer = Producer({"bootstrap.servers": self._address, "enable.idempotence": True})
        self._sent = 0

    def send(self, due):
        for serial in range(self._sent, due):
            self._producer.produce(f"in.{self._prefix}", self._values[serial], str(serial))
        self._sent = due

    def ids(self):
        values = (each.value() for each in committed(self._address, f"out.{self._prefix}"))
        written = sorted(json.loads(each) for each in values if each not in self._earlier)
        if [serial for serial, _ in written] != list(range(self._sent)):
            raise WrongResult(
                f"The {len(written)} records that came out are not one for each of {self._sent}"
            )
        return [execution_id for _, execution_id in written]

    def close(self):
        self._producer.flush()


def relay(cluster):
    """The two-task flow, with a topic in place of its input, and an Emit in place of its Log."""
    out = f"out.{cluster.prefix}"
    greeting = {
        "id": "greeting",
        "type": "OutputValues",
        "values": {"text": "Hello, {{ trigger.value.name }}!"},
    }
    emit = {"id": "say", "type": "Emit", "topic": out, "value": "{{ [trigger.value.serial, execution.id] }}"}
    trigger = {
        "id": "in",
        "type": "io.kestra.plugin.kafka.RealtimeTrigger",
        "topic": f"in.{cluster.prefix}",
        "groupId": f"in.{cluster.prefix}",
        "valueDeserializer": "JSON",
        "properties": {"bootstrap.servers": cluster.address, "auto.offset.reset": "earliest"},
    }
    return replace(
        TWO_TASKS,
        name="relay",
        flow={"tasks": [greeting, emit], "triggers": [trigger]},
        runs=lambda serial: [TWO_TASKS.runs(serial)[0], ("say", {"topic": out})],
        lines=lambda _: [],
    )


def topics(broker, options):
    with TemporaryDirectory() as folder:
        (config := Path(folder, "config.yaml")).write_text("writableTopics: {main: [out.*]}")
        with Deployment(broker, options.partitions, (*ROLES, "trigger"), ("--config", config)) as deployment:
            cluster = deployment.cluster
            create_topics(
                cluster.address, [each + cluster.prefix for each in ("in.", "out.")], options.partitions
            )
            turns = [(relay(cluster), RecordSender), (TWO_TASKS, TopicSender)]
            deployment.deploy({each.name: each.source for each, _ in turns})
            offer(deployment, turns[0][0], Load(WARM_UP_SECONDS, in_flight=IN_FLIGHT), by=RecordSender)
            load, ratios = Load(options.seconds, in_flight=IN_FLIGHT), []
            for _ in range(options.rounds):
                rounds = {each.name: offer(deployment, each, load, by=sender) for each, sender in turns}
                for name, each in rounds.items():
                    print(f"  {name}: {each.rate:,.0f}/s; ms of CPU each: {shares(each.process_ms)}")
                ratios.append(rounds["relay"].rate / rounds[TWO_TASKS.name].rate)
                turns.reverse()
    ratio = median(ratios)
    print(f"Topic to flow to topic keeps {ratio:.0%} of the rate: {verdict(ratio >= RATE_RATIO_MIN)}")


PARTS = {"wake": wake, "waits": many_waits, "topics": topics}


if __name__ == "__main__":
    run_part(
        "events",
        __doc__,
        PARTS,
        probes=(200, "the events and starts that are timed"),
        size=(1_000_000, "the runs that `waits` has wait"),
    )
