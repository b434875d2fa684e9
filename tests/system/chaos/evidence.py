"""What the topics say, read as any outsider would: committed records, and their JSON."""

import json
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

CHANGES, COMMANDS, DEAD_LETTERS = "execution-state-change", "execution-command", "dead-letter"
CATALOG, JOBS, INBOX = "catalog", "worker-job", "worker-inbox"
FLOW_COMMANDS, FLOW_ROWS = "flow-command", "flow-changelog"
TOPICS = CHANGES, COMMANDS, CATALOG, JOBS, INBOX, FLOW_COMMANDS, FLOW_ROWS, DEAD_LETTERS
READ_SECONDS = 300


class Change(NamedTuple):
    """A state change. `time` is when the broker appended it, in seconds: no date of the engine's is used."""

    flow: str
    number: int
    old: str | None
    new: str
    over: bool
    time: float
    partition: int = 0
    outputs: dict | None = None
    caller: tuple[str, str] | None = None  # the execution and the task run whose subflow it is
    upstream: str | None = None  # the execution that triggered it


class Attempt(NamedTuple):
    execution: str
    task: str
    task_run: str
    number: int

    def __str__(self):
        return f"attempt {self.number} of {self.task} in {self.execution}"


class Delivery(NamedTuple):
    """A task in a job: the job's own or, with a position, a follower."""

    execution: str
    job: int
    position: str = ""


class Booking(NamedTuple):
    attempt: Attempt
    time: float
    is_echo: bool  # Only the task `test.Echo` keeps a ledger.


class TaskRun(NamedTuple):
    """What users are told of one, once its execution is over."""

    task: str
    deliveries: int
    repeats: int  # those that are listed with a cause
    error: str | None


class Evidence:
    def __init__(self):
        self.chains = defaultdict(list)  # each execution's changes, in the order of its partition
        self.starts = defaultdict(list)  # when each start command for an execution was written
        self.results = defaultdict(list)  # by subflow: the parent that was told, and the state that it heard
        self.decisions = Counter()  # of the flow agent and the dispatcher
        self.assignments = Counter()  # each as a worker, a serial, an execution and a job
        self.bookings = {}  # by delivery
        self.answers = {}  # by delivery, the state of its result and when that was written
        self.announced = set()  # the followers that a result has gone on to
        self.lost_jobs = set()
        self.keys = {}  # by execution, its input `key`
        self.accepted = defaultdict(
            dict
        )  # by topic and partition, the executions in the order of their starts
        self.grants = defaultdict(dict)  # by execution and gate, when it was first given a slot
        self.flow_rows = {}  # the flow agent's table
        self.task_runs = {}  # by execution and id
        self.orders = defaultdict(set)  # by order, its executions
        self.events = {}  # by key, when the first was written
        self.dues = {}  # by execution, when its wait for an event is to end
        self.dead_letters = []
        self.flows = set()
        self.level = 1

    def is_over(self, execution):
        return execution in self.chains and self.chains[execution][-1].over

    def add(self, topic, partition, seconds, value, key=""):
        if topic == FLOW_ROWS:
            self.flow_rows[key] = value
            if value is None:
                del self.flow_rows[key]
        elif topic == CHANGES:
            self.chains[value["execution"]["id"]].append(_change(value, partition, seconds))
            self.task_runs |= _task_runs(value["execution"]) if value["over"] else {}
            if order := _order_of(value["execution"]):
                self.orders[order].add(value["execution"]["id"])
        elif topic == DEAD_LETTERS:
            self.dead_letters.append(f"{value['topic']} offset {value['offset']}: {value['reason']}")
        elif value and topic in (JOBS, INBOX):
            self._add_job(value, seconds)
        elif value and topic == CATALOG:
            self._add_entry(value)
        elif value:
            self._add_command(value, (topic, partition), seconds)

    def _add_job(self, value, seconds):
        """A job's tombstone follows its result, but compaction spares both for at least the first hour."""
        if value["type"] == "Job":
            self.bookings.update(_bookings(value, seconds))
        elif value["type"] == "Assign":
            job = value["job"]
            self.assignments[value["worker"], value["serial"], job["executionId"], job["number"]] += 1

    def _add_entry(self, value):
        if value["type"] == "Revision":
            self.flows.add(value["flow"].rpartition(":")[2])
            self.decisions[f"revision {value['revision']} of {value['flow']}"] += 1
        elif value["type"] == "Configuration":
            self.level = value["level"]

    def _add_command(self, value, source, seconds):
        if value["type"] == "SlotVerdict":
            if not value.get("recovered"):  # each recovery may ask again
                self.decisions[f"the verdict {json.dumps(value)}"] += 1
            if value["state"] == "RUNNING":
                self.grants[value["executionId"]].setdefault(value.get("gate"), seconds)
        elif value["type"] == "JobLost":
            self.lost_jobs.add((value["executionId"], value["job"]))
        elif value["type"] == "JobEnded":
            delivery = Delivery(value["executionId"], value["job"], value.get("position", ""))
            self.answers.setdefault(delivery, (value["state"], seconds))
            if follower := value.get("goesOnTo"):
                self.announced.add(delivery._replace(position=follower))
        elif value["type"] == "Start":
            self.starts[execution := value["executionId"]].append(seconds)
            self.keys.setdefault(execution, (value.get("inputs") or {}).get("key"))
            self.accepted[source].setdefault(execution)
        elif value["type"] == "TakePlace":
            self.accepted[source].setdefault(value["executionId"])
        elif value["type"] == "SendEvent":
            self.events.setdefault(value["key"], seconds)
        elif value["type"] == "AwaitEvent":
            self.dues[value["executionId"]] = value["due"] / 1000
        elif value["type"] == "ChildEnded":
            self.results[value["child"]].append((value["executionId"], value["state"]))


class Reader:
    """Gathers evidence from the beginning of the topics."""

    def __init__(self, address, prefix, topics=TOPICS):
        self.evidence = Evidence()
        self.last_endings = {}  # by partition, when an execution was last seen to end
        self._prefix = prefix
        self._consumer = Consumer(
            {
                "bootstrap.servers": address,
                "group.id": f"{prefix}checker",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 100,
                "fetch.queue.backoff.ms": 10,
                "reconnect.backoff.max.ms": 500,
                "log_level": 2,
            }
        )
        known = self._consumer.list_topics(timeout=READ_SECONDS).topics
        self._unread = {(prefix + name, each) for name in topics for each in known[prefix + name].partitions}
        self._consumer.assign([TopicPartition(*each, OFFSET_BEGINNING) for each in self._unread])

    def poll(self, timeout):
        for message in self._consumer.consume(10_000, timeout):
            if not message.error():
                topic, value = (
                    message.topic().removeprefix(self._prefix),
                    json.loads(message.value() or "null"),
                )
                seconds, key = message.timestamp()[1] / 1000, (message.key() or b"").decode()
                self.evidence.add(topic, message.partition(), seconds, value, key)
                if topic == CHANGES and value["over"]:
                    self.last_endings[message.partition()] = seconds
            elif message.error().code() == KafkaError._PARTITION_EOF:
                self._unread.discard((message.topic(), message.partition()))

    def read_to_end(self):
        deadline = time.monotonic() + READ_SECONDS
        while self._unread:
            if time.monotonic() > deadline:
                raise TimeoutError(f"Cannot read to the end of {sorted(self._unread)}")
            self.poll(0.05)
        return self.evidence

    def close(self):
        self._consumer.close()


def _bookings(job, seconds):
    """A follower's type is only in its flow, so the flows' ids tell which of them are echoes."""
    execution, number = job["executionId"], job["number"]
    if job.get("plugin"):
        own = Attempt(execution, job["taskId"], job["taskRunId"], job.get("attempt", 0))
        yield Delivery(execution, number), Booking(own, seconds, job["plugin"] == "test.Echo")
    for each in job.get("followers", ()):
        attempt = Attempt(execution, each["path"].rpartition("/")[2], f"{execution}r{each['number']}", 0)
        delivery = Delivery(execution, number, f"{each['number']}{each['path']}")
        yield delivery, Booking(attempt, seconds, attempt.task.startswith("echo"))


def _task_runs(execution):
    return {
        (execution["id"], each["id"]): TaskRun(
            each["taskId"], each.get("deliveries", 0), len(each.get("redeliveries", ())), each.get("error")
        )
        for each in execution.get("taskRunList") or ()
    }


def _order_of(execution):
    return execution["trigger"]["variables"]["value"]["orderId"] if execution["flowId"] == "order" else None


def _change(value, partition, seconds):
    execution = value["execution"]
    trigger = execution.get("trigger", {})
    kind, cause = trigger.get("type", ""), trigger.get("variables")
    return Change(
        flow=execution["flowId"],
        number=value["number"],
        old=value["oldState"],
        new=value["newState"],
        over=value["over"],
        time=seconds,
        partition=partition,
        outputs=execution.get("outputs"),
        caller=(cause["executionId"], cause["taskRunId"]) if kind.endswith(".Subflow") else None,
        upstream=cause["executionId"] if kind.endswith(".Flow") else None,
    )
