"""An installation as its operator has it: topics, replicas, and JSON records to write and read."""

import json
import signal
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from textwrap import dedent

from confluent_kafka import Producer

from tests.support.engine import source_of
from tests.support.processes import HEADRACE, Processes
from tests.support.shared import CHECKOUT
from tests.system.chaos.checker import Terms, leaked_rows
from tests.system.chaos.evidence import CATALOG, CHANGES, FLOW_ROWS, Attempt, Reader
from tests.system.chaos.replicas import LEDGER, Replica

NAMESPACE = "test"
PLUGINS = "--plugins", "tests.support.plugins"
TURN_SECONDS = 0.03
PATIENCE_SECONDS = 150


class Site:
    """A context manager that leaves no process behind. It has one thread: `chores` run while it waits."""

    def __init__(self, address, prefix, directory, partitions):
        self.partitions = partitions
        self.terms = Terms()
        self.replicas = []
        self.chores = []
        self.kafka_options = "--kafka", address, "--prefix", prefix
        self.address, self.prefix = address, prefix
        self._processes = Processes(directory, quiet=True)
        self._closing = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self._processes).directory.mkdir(exist_ok=True)
            applied = self.headrace("topics", "apply", "--partitions", self.partitions)
            assert applied.returncode == 0, applied.stdout
            self.watcher = stack.enter_context(closing(Reader(self.address, self.prefix, [CHANGES])))
            self._producer = Producer(
                {
                    "bootstrap.servers": self.address,
                    "enable.idempotence": True,
                    "partitioner": "murmur2",
                    "message.timeout.ms": 0,  # a client that goes on trying through any outage
                    "queue.buffering.max.messages": 0,
                    "reconnect.backoff.max.ms": 500,
                    "log_level": 2,
                }
            )
            stack.callback(self._producer.flush, 0)
            stack.callback(self._producer.purge)
            self._closing = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._closing.close()

    @property
    def seen(self):
        """The state changes so far."""
        return self.watcher.evidence

    @property
    def crashes(self):
        return [crash for replica in self.replicas for crash in replica.crashes]

    @property
    def is_ready(self):
        return all(replica.is_ready for replica in self.replicas)

    @property
    def is_sending(self):
        return len(self._producer) > 0

    def headrace(self, *arguments):
        command = [HEADRACE, *map(str, arguments), *self.kafka_options]
        return subprocess.run(
            command,
            cwd=CHECKOUT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
            check=False,
        )

    def serve(self, name, *arguments, **options):
        arguments = (*arguments, *self.kafka_options, *PLUGINS)
        self.replicas.append(replica := Replica(name, self._processes, arguments, **options))
        replica.start()
        return replica

    def deploy(self, flows):
        """`flows` are in the tests' shorthand, by id. Returns once the catalog has them."""
        for flow, text in flows.items():
            source = source_of(f"id: {flow}\n{dedent(text)}")
            deploy = {"type": "Deploy", "namespace": NAMESPACE, "flowId": flow, "source": source}
            self.send("flow-command", f"main:{NAMESPACE}:{flow}", deploy)
        with closing(Reader(self.address, self.prefix, [CATALOG])) as catalog:
            self.wait("the deploys", lambda: catalog.poll(0) or catalog.evidence.flows >= flows.keys())

    def await_level(self):
        """Waits for the feature level that has chains and gates."""
        with closing(Reader(self.address, self.prefix, [CATALOG])) as catalog:
            self.wait("the feature level", lambda: catalog.poll(0) or catalog.evidence.level > 1)

    def set_pools(self):
        """Makes the pools of the terms."""
        self.await_level()
        for name, pool in self.terms.pools.items():
            self.send("flow-command", "main:+:pools", {"type": "SetPool", "name": name, "limit": pool.limit})
        self.await_rows(
            "the pools",
            lambda rows: all(f"main:+:pools/name/{each}" in rows.flow_rows for each in self.terms.pools),
        )

    def await_rest(self, but=None):
        """Waits until no gate has a row that should go, `but` those that have this in their names."""
        self.terms.is_at_rest = True
        self.await_rows(
            "the gates to be freed", lambda rows: all(but and but in key for key in leaked_rows(rows))
        )

    def start(self, execution, flow, endings, **inputs):
        """`endings` are the states that it may end in, each with the outputs that it must then have."""

        def acknowledge(error, _message):
            if not error:
                self.terms.acknowledged[execution] = endings

        start = {"type": "Start", "executionId": execution, "namespace": NAMESPACE, "flowId": flow}
        self.send("execution-command", execution, start | {"inputs": inputs}, acknowledge)

    def kill(self, execution):
        self.send("execution-command", execution, {"type": "Kill", "executionId": execution})

    def wait(self, what, condition, seconds=PATIENCE_SECONDS):
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError("\n".join([*self.crashes[-1:], f"Waited {seconds:.0f} s for {what}"]))
            self._producer.poll(0)
            self.watcher.poll(TURN_SECONDS)
            for chore in [*(replica.supervise for replica in self.replicas), *self.chores]:
                chore()

    def pass_time(self, seconds):
        end = time.monotonic() + seconds
        self.wait("time to pass", lambda: time.monotonic() >= end, seconds + PATIENCE_SECONDS)

    def await_end(self, execution):
        self.wait(f"{execution} to end", lambda: self.seen.is_over(execution))

    def stop(self):
        """Stops every replica as an operator would. One that does not stop cleanly counts as a crash."""
        stopping = {each: each.end(signal.SIGTERM) for each in self.replicas if each.process}
        with suppress(TimeoutError):
            self.wait("the stop", lambda: all(process.poll() is not None for process in stopping.values()))
        for replica, process in stopping.items():
            if process.returncode != 0:
                replica.note_crash(process, "was asked to stop")

    def read_evidence(self):
        """Afresh, in case the brokers have since lost what they once showed."""
        with closing(Reader(self.address, self.prefix)) as reader:
            return reader.read_to_end()

    def read_ledger(self):
        """By attempt, the idempotency key of each time that its code ran."""
        runs, ledger = defaultdict(list), self._processes.directory / LEDGER
        for each in map(json.loads, ledger.read_text().splitlines() if ledger.exists() else ()):
            attempt = Attempt(each["execution_id"], each["task_id"], each["task_run_id"], each["attempt"])
            runs[attempt].append(each["idempotency_key"])
        return dict(runs)

    def await_rows(self, what, condition):
        with closing(Reader(self.address, self.prefix, [FLOW_ROWS])) as table:
            table.read_to_end()
            self.wait(what, lambda: table.poll(0) or condition(table.evidence))

    def send(self, topic, key, record, on_delivery=None):
        self._producer.produce(self.prefix + topic, json.dumps(record), key, on_delivery=on_delivery)
