"""A whole engine for a test to drive: in memory with a clock that jumps, or on real Kafka."""

import time
from contextlib import ExitStack
from textwrap import dedent

import jmespath
import yaml

from streams.client.requests import Client, new_execution_id
from streams.client.watcher import Watcher
from streams.engine.effects import Settings
from streams.engine.records.base import flow_key
from streams.engine.records.commands import Delete, Start
from streams.engine.records.flows import Deploy
from streams.flow.loading.loader import load_flow
from streams.indexer.private_history import PrivateHistory
from streams.installation import Installation
from streams.runtime.kafka.admin import Sizing, TopicAdmin
from streams.runtime.kafka.log import KafkaLog
from streams.runtime.memory import Clock, MemoryLog
from streams.runtime.topics import shipped_topics
from streams.server.local import LocalEngine
from streams.server.replica import ENGINE_ROLES, Replica
from streams.storage import Files, Keyring, KeyValues, Secrets, input_uri
from streams.tasks import Services, specs
from tests.support import plugins  # noqa: F401  (registers its task types)
from tests.support.waiting import PATIENCE_SECONDS, read_all

KEY = "dGhpcnR5LXR3byBieXRlcyBmb3IgdGVzdHMgb25seSE="
NOON = 1_894_622_400_000  # Monday, 2030-01-14T12:00:00Z
SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000

_FAMILIES = {
    "flow": "Sequential Parallel Dag If Switch AllowFailure ForEach ForEachItem EachParallel EachSequential "
    "Loop LoopUntil Pause Sleep Subflow WorkingDirectory",
    "execution": "Fail Exit Assert Labels SetVariables UnsetVariables",
    "log": "Log",
    "debug": "Return",
    "output": "OutputValues",
    "trigger": "Flow Schedule ScheduleOnDates Webhook",
    "kv": "Set Get",
    "storage": "Write LocalFiles",
}
_TYPES = {
    name: f"io.kestra.plugin.core.{family}.{name}"
    for family, names in _FAMILIES.items()
    for name in names.split()
}
_TYPES |= {name: f"headrace.{name}" for name in ("WaitForEvent", "SendEvent", "Emit")}
_TYPES["Shell"] = "io.kestra.plugin.scripts.shell.Commands"


def source_of(text):
    """A flow from shorthand: `type: Log` gets its package, and the id and namespace have defaults."""

    def expand(node, parent=None):
        if isinstance(node, list):
            return [expand(each, parent) for each in node]
        if not isinstance(node, dict):
            return node
        node = {key: expand(value, key) for key, value in node.items()}
        kind = node.get("type")
        if parent == "conditions" and isinstance(kind, str) and "." not in kind:
            node["type"] = f"io.kestra.plugin.core.condition.{kind}"
        elif isinstance(kind, str) and kind in _TYPES:
            node["type"] = _TYPES[kind]
        if kind == "Shell":
            node["taskRunner"] = {"type": "io.kestra.plugin.core.runner.Process"}
        if kind in ("Subflow", "ForEachItem"):
            node.setdefault("namespace", "test")
        return node

    flow = yaml.safe_load(dedent(text)) if isinstance(text, str) else text
    return yaml.safe_dump({"id": "flow", "namespace": "test", **expand(flow)}, sort_keys=False, width=10_000)


def services_in(directory, environ=None):
    files = Files(directory / "storage")
    return Services(files, KeyValues(files), Secrets(environ or {}, None), directory / "work", False)


class Engine:
    """What the two kinds share. Executions are read as the API would show them."""

    def __init__(self, log, directory, environ=None, **settings):
        self.log = log
        self.tenant = "main"
        self.directory = directory
        self.settings = Settings(**{"cipher": Keyring([KEY]), **settings})
        self.installation = Installation(log, self.settings, services_in(directory, environ))
        self.client = Client(self.installation)
        self.watcher = Watcher(self.installation)
        self.installation.history = PrivateHistory(log)
        self.seen_lines = []
        self._closing = ExitStack()
        for each in (self.installation, self.client, self.watcher, self.installation.history):
            self._closing.callback(each.close)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.close()

    def step(self):
        raise NotImplementedError

    def until(self, condition, seconds=PATIENCE_SECONDS):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"still waiting; the executions are {self.summary()}"
            self.step()
        return result

    def summary(self):
        return [(head.flow_id, head.state.value, head.stage.value) for head in self.watcher.heads.values()][
            -20:
        ]

    def ask(self, kind, execution_id=None, **fields):
        """Returns once the reply has come and its effect can be read."""
        if execution_id:
            fields["execution_id"] = execution_id
        reply = self.client.ask(kind(tenant=self.tenant, **fields))
        if reply.execution and kind is not Delete:
            self.until(lambda: (head := self.head(reply.execution.id)) and head.sequence >= reply.sequence)
        return reply

    def do(self, kind, execution_id=None, **fields):
        reply = self.ask(kind, execution_id, **fields)
        assert reply.verdict == "done", reply.message
        return reply

    def deploy_source(self, source):
        flow = load_flow(source, specs=specs(), defaults=self.installation.plugin_defaults)
        self.do(Deploy, namespace=flow.namespace, flow_id=flow.id, source=flow.source)
        return flow

    def deploy(self, *texts):
        """Returns the last flow's id."""
        return [self.deploy_source(source_of(text)) for text in texts][-1].id

    def flow(self, flow_id, namespace="test"):
        catalog = self.installation.catalog
        revision = catalog.latest(
            flow_key(self.tenant, namespace, flow_id), self.installation.mirror.current()
        )
        return revision and catalog.compile(revision)

    def pack(self, execution, declared, inputs):
        """Stores an input given as {"$file": {"name", "content"}}, as an upload would be."""
        given = dict(inputs or {})
        for name, value in given.items():
            if isinstance(value, dict) and "$file" in value:
                given[name] = input_uri(*execution, name, value["$file"]["name"])
                with self.installation.services.files.create(self.tenant, given[name]) as file:
                    file.write(value["$file"]["content"].encode())
        return self.installation.pack_inputs(self.tenant, execution, declared, given)

    def try_start(
        self, flow_id="flow", inputs=None, namespace="test", execution_id=None, labels=None, **fields
    ):
        execution_id, flow = execution_id or new_execution_id(), self.flow(flow_id, namespace)
        inputs = self.pack((namespace, flow_id, execution_id), flow.inputs if flow else (), inputs)
        labels = (labels or {}) | {"system.from": "api"}
        return self.ask(
            Start, execution_id, namespace=namespace, flow_id=flow_id, inputs=inputs, labels=labels, **fields
        )

    def start(self, *arguments, **fields):
        reply = self.try_start(*arguments, **fields)
        assert reply.verdict == "done", reply.message
        return reply.execution.id

    def start_many(self, count, flow_id="flow", **fields):
        """Without waiting for any reply."""
        ids = [new_execution_id() for _ in range(count)]
        self.client.send(
            [
                Start(execution_id=each, tenant=self.tenant, namespace="test", flow_id=flow_id, **fields)
                for each in ids
            ]
        )
        return ids

    def run(self, *texts, inputs=None):
        """Deploys the flows, and runs the last to its end."""
        return self.end(self.start(self.deploy(*texts), inputs))

    def head(self, execution_id):
        return self.watcher.heads.get(execution_id)

    def get(self, execution_id):
        return Execution(self.watcher.json(execution_id))

    def end(self, execution_id):
        self.until(lambda: (head := self.head(execution_id)) and head.is_over)
        return self.get(execution_id)

    def reach(self, execution_id, state, task=None):
        def is_there():
            if task is None:
                return (head := self.head(execution_id)) and head.state == state
            return any(run.task_id == task and run.state == state for run in self.watcher.runs(execution_id))

        self.until(is_there)
        return self.get(execution_id)

    def ids(self, flow_id):
        """Of the flow's executions, oldest first."""
        heads = [
            head
            for head in self.watcher.heads.values()
            if (head.tenant, head.flow_id) == (self.tenant, flow_id)
        ]
        return [head.id for head in sorted(heads, key=lambda head: head.history[0].at)]

    def lines(self, execution_id):
        self.seen_lines += self.watcher.lines()
        return [(line.level, line.message) for line in self.seen_lines if line.execution_id == execution_id]

    def messages(self, topic, kind=object):
        records = sorted(read_all(self.log, topic), key=lambda record: record.time)
        decoded = (self.installation.codec.decode(record) for record in records if record.value)
        return [message for message in decoded if isinstance(message, kind)]

    def table(self, agent):
        """The live rows of an agent's changelog, but for its position."""
        rows = {record.key.decode(): record.value for record in read_all(self.log, f"{agent}-changelog")}
        return {key: value for key, value in rows.items() if value and key != "~position"}


class Execution(dict):
    """The API's JSON, with short ways to what tests ask about."""

    def search(self, path):
        return jmespath.search(path, self)

    @property
    def state(self):
        return self["state"]["current"]

    @property
    def history(self):
        return self.search("state.histories[].state")

    @property
    def runs(self):
        return [(run["taskId"], run["state"]["current"]) for run in self.get("taskRunList", [])]

    @property
    def labels(self):
        return {label["key"]: label["value"] for label in self["labels"]}

    def run(self, task_id):
        return next(run for run in self["taskRunList"] if run["taskId"] == task_id)

    def values(self, task_id):
        return [run["outputs"]["value"] for run in self["taskRunList"] if run["taskId"] == task_id]


class MemoryEngine(Engine):
    """Time stands still, and jumps to the next timer only when a test waits and nothing else can happen."""

    def __init__(self, directory, partitions=2, start=NOON, slots=64, retain=True, **settings):
        log = MemoryLog(shipped_topics(), partitions, Clock(start), retain=retain)
        super().__init__(log, directory, **{"lease": None, "keep_executions": 3650 * DAY, **settings})
        self.local = LocalEngine(self.installation, log, slots)
        self._closing.callback(self.local.close)
        self.client.pump = lambda _: self.turn()

    def turn(self):
        worked = self.local.turn(0.01 if self.local.worker.running else 0)
        self.client.poll(0)
        self.watcher.poll(0)
        return worked

    def step(self):
        if not self.turn() and not self.local.worker.running:
            assert self.local.next_due < self.log.now() + 400 * DAY, (
                f"nothing more will happen: {self.summary()}"
            )
            self.log.clock.move_to(self.local.next_due)

    def settle(self):
        """Until nothing can happen without time passing."""
        while self.turn() or self.local.worker.running:
            pass

    def pass_time(self, millis):
        """With the engine running all along."""
        end = self.log.now() + millis
        self.settle()
        while self.local.next_due <= end:
            self.log.clock.move_to(self.local.next_due)
            self.settle()
        self.log.clock.move_to(end)

    def dead_letters(self):
        return [letter.reason for letter in self.messages("dead-letter")]


class KafkaEngine(Engine):
    """`roles` run in this process; a test can start others beside it."""

    def __init__(self, directory, cluster, partitions=2, roles=ENGINE_ROLES, **settings):
        log = KafkaLog(cluster, "test")
        TopicAdmin(log, shipped_topics()).apply(Sizing(partitions))
        super().__init__(log, directory, **settings)
        if roles:
            self.replica = self._closing.enter_context(
                Replica(self.installation, roles, directory, drain_seconds=0)
            )

    def add_replica(self, name, roles=ENGINE_ROLES):
        log = KafkaLog(self.log.cluster, name)
        services = self.installation.services._replace(work_root=self.directory / name / "work")
        installation = Installation(log, self.settings, services)
        installation.history = self.installation.history
        self._closing.callback(installation.close)
        return self._closing.enter_context(
            Replica(installation, roles, self.directory / name, drain_seconds=0)
        )

    def step(self):
        self.watcher.poll(0.02)

    def pass_time(self, millis):
        end = time.monotonic() + millis / 1000
        self.until(lambda: time.monotonic() > end)
