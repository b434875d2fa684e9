"""What must be true of a simulated world after each step, and once it has calmed down."""

import re
from collections import Counter

from msgspec.json import decode

from streams.agents.executor import Executor
from streams.engine.records.commands import SkipApplied
from streams.ops.log_replay.partition import ReplayInstallation
from streams.runtime.store import MemoryStore
from streams.runtime.table import Table
from streams.runtime.transaction import NEVER, Transaction
from tests.support.waiting import read_all
from tests.system.simulation.flows import POOL_LIMIT, RATE_LIMIT, RATE_MS, compiled_revision

LASTING = re.compile(r"[^#]*/slots|.*/name/shared|.*/(event|id|key)/.*|~timer/\d+/\w{22}")
PAYMENTS = b'{"type":"ChildEnded"'
JOBS = b'{"type":"Job",'
DECIDED = (b'{"type":"StateChange"', JOBS)


class Auditor:
    """Reads each record as the log takes it, so a promise is found broken at the step that broke it."""

    def __init__(self, world):
        self.world = world
        self.last = {}  # each execution's latest state change
        self.holders = set()  # of the flow's slots
        self.sharers = set()  # of the installation's
        self.owed = Counter()  # duties that state changes have made due, less those paid
        self.by_key = {}  # the running executions of a flow with controls, and their keys
        self.last_started = {}  # for each key, how far down the accepted starts it has come
        self.start_times = []
        self.pooled_jobs = set()
        self.winners = Counter()  # of each race
        self.booked = set()  # the tasks of committed jobs that have not run, by job and position
        self.announced = set()  # the followers that a result in the log has gone on to
        self.attempts = Counter()  # the runs of task code, by task run and attempt
        self.deliveries = Counter()  # the same by task run, without a WorkingDirectory's own jobs
        self.broken = []  # A job would take an exception for its task's failure.
        self._read = 0

    def hear_task_code(self, who, job):
        """Code runs only for a committed booking, once for each, and a follower only behind a result."""
        try:
            self._read_records()
        except AssertionError as error:
            self.broken.append(str(error))
        task, attempt = (job.execution_id, job.number, job.position), (who.task_run_id, who.attempt)
        if task not in self.booked:
            self.broken.append(f"task code ran more often than it was booked: {who}")
        if job.position and task not in self.announced:
            self.broken.append(f"{who} began before Kafka had the result in front of it")
        if job.at_most_once and self.attempts[attempt]:
            self.broken.append(f"{who} ran twice, though at most once")
        self.booked.discard(task)
        self.attempts[attempt] += 1
        self.deliveries[who.task_run_id] += job.directory != who.task_run_id

    def check_step(self):
        assert not self.broken, self.broken[0]
        self._read_records()
        for loop in self.world.loops:
            committed = self.world.engine.log.committed[loop.agent.topic]
            for number, shard in loop.shards.items():
                assert (shard.position or 0) <= committed.get(number, 0), "a store is ahead of the log"

    def _read_records(self):
        world = self.world
        for record in world.written[self._read :]:
            assert record.topic != "dead-letter", record.value
            if record.topic == "execution-state-change":
                self._hear(decode(record.value))
            elif record.topic == "execution-command" and record.value.startswith(PAYMENTS):
                self._note_payment(decode(record.value))
            elif record.topic == "reply" and record.key == b"racer":
                self._note_race(decode(record.value))
            elif record.topic == "worker-job" and (record.value or b"").startswith(JOBS):
                self._note_job(decode(record.value))
            elif record.topic == "worker-job" and record.value is None:
                self.pooled_jobs.discard(record.key.decode())
            elif record.topic == "execution-command" and b'"goesOnTo"' in record.value:
                result = decode(record.value)
                self.announced.add((result["executionId"], result["job"], result["goesOnTo"]))
        self._read = len(world.written)

    def _note_job(self, job):
        if job.get("taskId") == "pooled":
            self.pooled_jobs.add(f"{job['executionId']}.{job['number']}@default")
            assert len(self.pooled_jobs) <= POOL_LIMIT, "the pool's limit was passed"
        positions = ["", *(f"{each['number']}{each['path']}" for each in job.get("followers", ()))]
        self.booked.update((job["executionId"], job["number"], each) for each in positions)

    def _hear(self, change):
        execution = change["execution"]
        name, state = execution["id"], change["newState"]
        last = self.last.get(name, {"number": 0, "newState": None, "epoch": 0, "over": False})
        assert (change["number"], change["oldState"]) == (last["number"] + 1, last["newState"]), (
            f"a state change is out of order: {last}, {change}"
        )
        assert change["epoch"] == last["epoch"] + last["over"], f"{name} went on after its end"
        assert change["over"] == (state == last["newState"]), (last, change)
        self.last[name] = change
        cause = execution.get("trigger", {}).get("variables", {})
        if change["over"]:
            self.holders.discard(name)
            self.sharers.discard(name)
            self.by_key.pop(name, None)
            self.owed["result", name] += "caller" in change.get("duties", {})
        elif state == "RUNNING":
            if execution["flowId"] == "flow" and self.world.controls and name not in self.by_key:
                self._pass_controls(change)
            self._take_slots(name, execution["flowId"] == "flow", "taskRunId" in cause)
        if execution["flowId"] == "listener" and change["number"] == 1 and "parentId" not in execution:
            self._pay("trigger", cause["executionId"])

    def _pass_controls(self, change):
        world, execution = self.world, change["execution"]
        name, key = (
            execution["id"],
            next(each["value"] for each in execution["labels"] if each["key"] == "key"),
        )
        self.by_key[name] = None if name in world.forced else key
        if name in world.forced:
            return
        keys = [each for each in self.by_key.values() if each]
        if "concurrency" in world.controls:
            assert keys.count(key) == 1, "a key's limit was passed"
            if name in world.accepted and not change["epoch"] and not execution.get("scheduleDate"):
                place = world.accepted.index(name)
                assert place > self.last_started.get(key, -1), "a key's executions started out of order"
                self.last_started[key] = place
        if world.controls.get("pool") == "flow":
            assert len(keys) <= POOL_LIMIT, "the pool's limit was passed"
        if "rate" in world.controls:
            self.start_times = [*(at for at in self.start_times if at > change["at"] - RATE_MS), change["at"]]
            assert len(self.start_times) <= RATE_LIMIT, "the rate was passed"

    def _take_slots(self, name, is_of_the_flow, is_subflow):
        world = self.world
        if is_of_the_flow:
            self.holders.add(name)
            self.owed["trigger", name] += world.is_listened_to
        if not is_subflow:
            self.sharers.add(name)
        if 0 not in world.limits:
            assert len(self.holders - world.forced) <= max(world.limits), "the flow's limit was passed"
        if world.running_limit:
            assert len(self.sharers - world.forced) <= world.running_limit, "the running limit was passed"

    def _note_race(self, reply):
        self.winners[reply["request"]] += reply["verdict"] == "done"
        assert self.winners[reply["request"]] <= 1, "both sides of a race took effect"

    def _note_payment(self, command):
        if command["state"] and not command.get("reminder"):
            self._pay("result", command["child"])

    def _pay(self, *duty):
        self.owed[duty] -= 1
        assert self.owed[duty] >= 0, f"{duty} was delivered twice"


def check_promises(world):
    """What must also hold at the end."""
    engine, auditor = world.engine, world.auditor
    auditor.check_step()
    assert auditor.last.keys() >= set(world.started), "an accepted start was lost"
    assert all(each["over"] for each in auditor.last.values()), f"one never ended: {engine.summary()}"
    unpaid = [duty for duty in +auditor.owed if duty[0] != "trigger" or duty[1] not in world.skipped]
    assert not unpaid, f"never delivered: {unpaid}"
    _check_repeats_are_seen(world)
    _check_task_runs(engine)
    _check_nothing_is_left(engine)
    world.events.check()
    if world.seed % 4 == 0:  # it doubles the executor's work
        _check_replay(world)


def _check_task_runs(engine):
    for name in engine.watcher.heads:
        unfinished = [(run.path, run.state) for run in engine.watcher.runs(name) if not run.is_final]
        assert not unfinished, f"{name} is over, with {unfinished}"


def _check_repeats_are_seen(world):
    watcher, ran = world.engine.watcher, world.auditor.deliveries
    for name in watcher.heads:
        for run in watcher.runs(name):
            times = ran[f"{name}r{run.number}"]
            assert times <= run.deliveries, f"{name}{run.path} ran {times} times, and shows {run.deliveries}"


def _check_nothing_is_left(engine):
    rows = engine.table("executor")
    assert [key for key, row in rows.items() if decode(row).get("expires") != 0] == []
    claims = [key for key in engine.table("flow") if "/" in key and not LASTING.fullmatch(key)]
    assert not claims, f"a slot is still held: {claims}"
    assert all(decode(row).get("held", 0) == 0 for row in engine.table("flow").values())
    jobs = {record.key: record.value for record in read_all(engine.log, "worker-job") if b"@" in record.key}
    assert not any(jobs.values()), "a job has no tombstone"
    assert not [key for key in engine.table("dispatcher") if "/job" in key]


def _check_replay(world):
    """The same commands, one to a transaction and none parked, give the same state changes and jobs."""
    engine, store, replayed = world.engine, MemoryStore(), []
    past = ReplayInstallation(world.process())
    past.catalog.compile = compiled_revision
    said = engine.messages("execution-command", SkipApplied)
    past.catalog.stopped = {(each.execution_id, each.offset) for each in said}
    executor = Executor(past)
    for record in read_all(engine.log, "execution-command"):
        transaction = Transaction(past.codec, Table(store), record.partition, NEVER)
        executor.handle(past.codec.decode(record), record, transaction)
        store.write(transaction.table.changes())
        replayed += transaction.records
    assert _decided(replayed) == _decided(world.written), "a replay differs"


def _decided(records):
    return sorted(each.value for each in records if (each.value or b"").startswith(DECIDED))
