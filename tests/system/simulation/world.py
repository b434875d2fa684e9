"""A whole installation in one thread, in which a seed decides everything that happens and goes wrong."""

import json
import random
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from queue import Empty

from streams.client.requests import new_execution_id
from streams.engine.records import commands, flows
from streams.engine.records.gates import SetPool
from streams.engine.records.states import State
from streams.installation import Installation
from streams.installation.mirror import stamp
from streams.runtime.errors import Aborted, InDoubt
from streams.runtime.loop import Loop
from streams.runtime.store import MemoryStore
from streams.server.configuring import configure
from streams.worker.agent import Worker
from streams.worker.job import run_task
from tests.support.engine import HOUR, MINUTE, NOON, SECOND, MemoryEngine
from tests.system.simulation.events import Events
from tests.system.simulation.flows import (
    LISTENER,
    POOL_LIMIT,
    cast_of,
    compiled_revision,
    controls_of,
    with_controls,
)
from tests.system.simulation.promises import Auditor

MOVES = {25: 24, 60: 8, 250: 1}  # and how often. A small world finds most faults, and sooner
LEASE = 30 * SECOND
_ACTED_ON = (State.FAILED, State.PAUSED)
SMALL_LIMITS = {
    "streams.engine.executions.agenda.STEP_BUDGET": (3, 10, 2000, 2000),
    "streams.engine.executions.agenda.PAGE_WORK": (2, 500),
    "streams.engine.executions.step.PAGE_ROWS": (1, 3, 200),
    "streams.engine.executions.tasks.blocks.FILL_CHILDREN": (1, 200),
    "streams.engine.executions.chains.FOLLOWERS_MAX": (0, 1, 50, 50),
    "streams.runtime.shard.BATCH_RECORDS_MAX": (1, 3, 2000, 2000),
    "streams.runtime.loop.BATCH_RECORDS_MAX": (2, 2000, 2000),  # at which starts are parked
    "streams.runtime.loop.BATCH_BYTES_MAX": (5000, 4_000_000),
    "streams.engine.executions.lifecycle.parking.PAGE_STARTS": (1, 2, 200),
    "streams.engine.executions.lifecycle.recovery.SWEEP_EXECUTIONS": (1, 200),
}


class Chores:
    """Stands in for a worker's threads: a job runs when the seed says so."""

    def __init__(self):
        self.due = []
        self.start = self.due.append


class Gone(BaseException):
    """The job's worker has died."""


class Answers(list):
    """Stands in for the queue on which a job waits for the executor. The world goes on meanwhile."""

    put = list.append

    def __init__(self, world):
        self.world = world

    def get(self, timeout):
        world, worker = self.world, self.world.at_work[-1]
        for _ in range(1000):
            if self:
                return self.pop(0)
            if worker not in world.workers:
                raise Gone
            moves = {world.turn_agent: 10, partial(world.turn_worker, worker): 10, world.pass_a_moment: 1}
            moves |= {world.lose_worker: 0.3} if world.is_faulty else {}
            world.chance.choices(list(moves), list(moves.values()))[0]()
        raise Empty


class World:
    def __init__(self, seed, directory):
        self.seed = seed
        self.chance = random.Random(seed)
        self.directory = directory
        self.engine = None
        self.written = []  # every record, in the order in which the log took them
        self.started = []
        self.forced = set()
        self.limits = set()
        self.running_limit = self.chance.choice([0, 0, 1, 2])
        self.controls = controls_of(self.chance)  # the flow's own words
        self.accepted = []  # the starts that came one after another, as from a trigger
        self.is_listened_to = self.chance.random() < 0.2
        self.skipped = set()  # the executions that have ever been on the skip list
        self.open_from = None  # the catalog offset at which a transaction is open
        self.at_work = []  # the workers whose jobs are on the stack
        self.is_faulty = True
        self.auditor = Auditor(self)
        self.events = Events(self)

    def __enter__(self):
        chance, self._exits = self.chance, ExitStack()
        self.limits_in_force = {name: chance.choice(values) for name, values in SMALL_LIMITS.items()}
        patches = self.limits_in_force | {
            "secrets.token_hex": lambda size: chance.randbytes(size).hex(),
            "time.monotonic": lambda: (self.engine.log.now() - NOON) / 1000 if self.engine else 0,
            "time.thread_time": lambda: 0,
            "streams.worker.agent.Threads": Chores,
            "streams.worker.job.SimpleQueue": lambda: Answers(self),
            "streams.worker.job.run_task": self._run_task,
        }
        for name, value in patches.items():
            module, _, attribute = name.rpartition(".")
            self._exits.callback(
                setattr, import_module(module), attribute, getattr(import_module(module), attribute)
            )
            setattr(import_module(module), attribute, value)
        keep = chance.choice([0, MINUTE])
        self.engine = engine = MemoryEngine(
            self.directory,
            slots=chance.choice([1, 4]),
            lease=LEASE,
            keep_executions=keep,
            keep_markers=HOUR,
            running_limit=self.running_limit,
            writable_topics={"main": ["*"]},
        )
        self._exits.callback(engine.installation.history.close)
        engine.installation.catalog.compile = compiled_revision
        self._hide_open_transactions(engine.log)
        write = engine.log.write
        engine.log.write = lambda records: self.written.extend(records) or write(records)
        self.loops, self.workers = engine.local.loops, [engine.local.worker]
        configure(engine.installation)
        return self

    def __exit__(self, *_):
        self._exits.close()

    def play(self):
        *children, self.flow = cast_of(self.seed)
        self.flow = self.events.into(with_controls(self.chance, self.flow, self.controls))
        if "pool" in self.controls:
            self.engine.client.ask(SetPool(name="shared", limit=POOL_LIMIT))
        self._send_flows(*children, *[LISTENER] * self.is_listened_to)
        self.deploy()
        moves = {
            self.turn_agent: 36,
            self.turn_worker: 14,
            self.pass_a_moment: 6,
            self.start: 1,
            self.act: 4,
            self.crash_agent: 2,
            self.add_replica: 0.5,
            self.fail_a_commit: 2,
            self.lose_worker: 0.7,
            self.repeat_a_result: 1,
            self.deploy: 0.3,
            self.reconfigure: 0.3,
            self.skip: 0.3,
            self.open_or_end_a_transaction: 0.6,
            self.race: 1.5,
            **self.events.moves(),
        }
        self.start()
        [count] = self.chance.choices(list(MOVES), list(MOVES.values()))
        for move in self.chance.choices(list(moves), list(moves.values()), k=count):
            move()
            self.auditor.check_step()
        self.events.release()
        self.calm_down()

    def deploy(self):
        limit = self.chance.choice([0, 1, 2])
        behavior = self.chance.choice(["QUEUE", "QUEUE", "QUEUE", "CANCEL", "FAIL", "REPLACE", "LATEST"])
        limit = 0 if "concurrency" in self.controls else limit
        flow = self.flow | ({"concurrency": {"limit": limit, "behavior": behavior}} if limit else {})
        if self.chance.random() < 0.2:
            flow["sla"] = [{"id": "s", "type": "MAX_DURATION", "duration": "PT2S", "behavior": "CANCEL"}]
        self.limits.add(limit)
        self._send_flows(flow)

    def process(self):
        """Each has a mirror of its own, and settings of its own that must decide nothing."""
        engine, chance = self.engine, self.chance
        own = replace(
            engine.settings,
            deliveries=chance.choice([1, 3]),
            keep_executions=chance.choice([0, MINUTE]),
            running_limit=chance.choice([0, 1]),
        )
        installation = Installation(engine.log, own, engine.installation.services)
        installation.catalog.compile = compiled_revision
        return installation

    def reconfigure(self):
        self.open_from = None
        installation = self.process()
        installation.settings = replace(
            self.engine.settings, keep_executions=installation.settings.keep_executions
        )
        configure(installation)

    def skip(self):
        name = self.chance.choice(self.started)
        self.skipped.add(name)
        entry = flows.SkipEntry(kind="execution", name=name)
        self.engine.client.send([flows.SetSkip(entry=entry, skipped=self.chance.random() < 0.8)])

    def open_or_end_a_transaction(self):
        """A coordinator dies in a deploy, and a client of the first release stamps a command past that."""
        log, codec = self.engine.log, self.engine.installation.codec
        if self.open_from is not None:
            self.open_from = None
            return
        self.open_from = log.ends("catalog", [0])[0]
        blank = flows.Skipped(entry=flows.SkipEntry(kind="execution", name=""), skipped=False)
        log.write([codec.encode(blank, [])])
        if self.chance.random() < 0.5:
            log.write(
                [codec.encode(commands.Describe(execution_id=self.started[-1]), stamp(self.open_from + 1))]
            )

    def race(self):
        """Two people do the same to what both of them saw. The auditor sees that one at most succeeds."""
        self.engine.watcher.poll(0)
        if heads := [head for head in self.engine.watcher.heads.values() if head.state in _ACTED_ON]:
            head = self.chance.choice(heads)
            kind = commands.Restart if head.state is State.FAILED else commands.Resume
            if kind is commands.Restart or not head.paused_by_hand:
                request = f"racer/{head.id}/{head.attempt_number}/{head.state}"
                self.engine.client.send(
                    [kind(execution_id=head.id, if_attempt=head.attempt_number, request=request)] * 2
                )

    def start(self):
        if not self.controls:
            self.started += self.engine.start_many(self.chance.choice([1, 1, 1, 1, 3]))
            return
        for _ in range(self.chance.choice([1, 3, 6])):  # Like lines from kcat, they have no stamp.
            name, labels = (
                new_execution_id(),
                {"key": self.chance.choice("ab"), "rank": self.chance.choice("012")},
            )
            start = commands.Start(execution_id=name, namespace="test", flow_id="flow", labels=labels)
            record = self.engine.installation.codec.encode(start, [])
            record.partition = 0
            self.engine.log.write([record])
            self.started.append(name)
            self.accepted.append(name)

    def act(self):
        self.engine.watcher.poll(0)
        heads, chance = [*self.engine.watcher.heads, *self.started], self.chance  # parked ones too
        target = chance.choice(heads)
        run_id = f"{target}r{chance.randint(1, 6)}"
        new_id = f"replay{chance.getrandbits(64)}"
        action = chance.choice(
            [
                commands.Kill(execution_id=target, cascade=chance.random() < 0.7),
                commands.Pause(execution_id=target),
                commands.Resume(execution_id=target),
                commands.Restart(execution_id=target),
                commands.Restart(execution_id=target),
                commands.Replay(
                    execution_id=target, new_id=new_id, task_run_id=chance.choice([None, run_id])
                ),
                commands.Replay(execution_id=target, new_id=new_id, from_failures=True),
                commands.ChangeTaskState(
                    execution_id=target,
                    task_run_id=run_id,
                    state=chance.choice([State.SUCCESS, State.FAILED]),
                ),
                commands.Unqueue(execution_id=target, state=chance.choice([State.RUNNING, State.CANCELLED])),
                commands.ForceRun(execution_id=target),
                commands.Describe(execution_id=target, why=True, request="nobody/1"),
                flows.DescribeFlow(namespace="test", flow_id="flow", execution_id=target, request="nobody/2"),
            ]
        )
        if isinstance(action, commands.Unqueue | commands.ForceRun):
            self.forced.add(target)
        self.engine.client.send([action])

    def turn_agent(self):
        """Now and then an idle one, which may have a rebalance to hear of."""
        busy = [loop for loop in self.loops if self._has_work(loop)]
        self.chance.choice(busy if busy and self.chance.random() < 0.8 else self.loops).turn(0)

    def turn_worker(self, worker=None):
        worker = worker or self.chance.choice(self.workers)
        worker.read(0)
        worked = worker.turn(0)
        if due := worker._threads.due:
            self.at_work.append(worker)
            with suppress(Gone):
                due.pop(self.chance.randrange(len(due)))()
            self.at_work.pop()
        return worked or bool(due) or bool(worker.running)

    def pass_a_moment(self):
        self.engine.log.clock.move_to(
            self.engine.log.now() + self.chance.choice([1, 20, 20, 3 * SECOND, LEASE])
        )

    def crash_agent(self):
        crashed = self.loops.pop(self.chance.randrange(len(self.loops)))
        crashed.close()
        self.add_replica(crashed)

    def add_replica(self, like=None):
        installation, agent = self.process(), (like or self.chance.choice(self.loops)).agent
        log, linger = installation.log, self.chance.choice([0, 0, 10, 400])
        self.loops.append(Loop(type(agent)(installation), log, installation.codec, MemoryStore, linger))

    def fail_a_commit(self):
        member = self.chance.choice(self.loops)._member
        fault = self.chance.choice(["aborted", "in doubt", "in doubt but committed", "evicted"])

        def commit(*arguments):
            del member.commit
            if fault == "evicted":
                member.evict()
            if fault in ("evicted", "in doubt but committed"):
                member.commit(*arguments)
            raise Aborted(fault) if fault == "aborted" else InDoubt(fault)

        member.commit = commit

    def lose_worker(self):
        self.workers.pop(self.chance.randrange(len(self.workers))).close()
        self.workers += (Worker(self.engine.installation, slots=2) for _ in range(self.chance.randint(1, 2)))

    def repeat_a_result(self):
        if results := [
            each
            for each in self.written
            if b'"type":"Job' in (each.value or b"")[:12] and b'"group"' not in each.value
        ]:
            self.engine.log.write([self.chance.choice(results)])

    def calm_down(self):
        """Nothing more goes wrong, and a person resumes whatever waits for one."""
        engine, end = self.engine, self.engine.log.now() + 3 * HOUR
        self.open_from, self.is_faulty = None, False
        for loop in self.loops:  # A batch that outwaited the next heartbeat would never be the last.
            loop._linger = min(loop._linger, 400)
        for _ in range(20_000):
            writes = engine.log.writes
            busy = [loop.turn(0) for loop in self.loops if self._has_work(loop)] + [
                self.turn_worker(each) for each in self.workers
            ]
            self.auditor.check_step()
            if any(busy) or engine.log.writes != writes:
                continue
            if waiting := [
                loop.next_due for loop in self.loops if any(s.backlog for s in loop.shards.values())
            ]:
                engine.log.clock.move_to(max(min(waiting), engine.log.now() + 1))
                continue
            if held := max(shard.blocked_until for loop in self.loops for shard in loop.shards.values()):
                engine.log.clock.move_to(held)
                continue
            engine.watcher.poll(0)
            if paused := [head.id for head in engine.watcher.heads.values() if head.paused_by_hand]:
                engine.client.send([commands.Resume(execution_id=each, task_run_id=each) for each in paused])
                continue
            due = min(loop.next_due for loop in self.loops if loop.agent.name != "dispatcher")
            if not all(head.is_over for head in engine.watcher.heads.values()) or self._has_leases():
                due = min(due, engine.log.now() + LEASE // 2)
            if due > end:
                return
            engine.log.clock.move_to(due)
            for worker in self.workers:
                worker.turn(0)
        raise AssertionError(f"it never calms down: {engine.summary()}")

    def _has_work(self, loop):
        """Whether a turn could do anything. Most could not, and asking is much quicker than taking one."""
        member, log = loop._member, self.engine.log
        if member._lost or member._granted != loop.shards.keys() or member not in member._group:
            return True
        ends = log.ends(loop.agent.topic, loop.shards)
        return any(
            ((shard.position or 0) < ends[number] and shard.blocked_until <= log.now())
            or shard.next_due <= log.now()
            for number, shard in loop.shards.items()
        )

    def _hide_open_transactions(self, log):
        take = log._take

        def stable_end(topic, partition):
            is_open = topic == "catalog" and self.open_from is not None
            return self.open_from if is_open else log.ends(topic, [partition])[partition]

        def take_stable(topic, number, position, limit):
            if topic == "catalog":
                limit = min(limit, max(0, stable_end(topic, number) - position))
            return take(topic, number, position, limit)

        log.stable_end, log._take = stable_end, take_stable

    def _run_task(self, plugin, properties, context):
        self.auditor.hear_task_code(context.identity, context._engine.job)
        return run_task(plugin, properties, context)

    def _send_flows(self, *trees):
        self.open_from = None
        deploys = [
            flows.Deploy(namespace="test", flow_id=each["id"], source=json.dumps(each)) for each in trees
        ]
        self.engine.client.ask_all(deploys)

    def _has_leases(self):
        living = {worker.id.encode() for worker in self.workers}
        stores = [
            shard.store
            for loop in self.loops
            if loop.agent.name == "dispatcher"
            for shard in loop.shards.values()
        ]
        seats = (key for store in stores for key, _ in store.scan(b"default/seat/", b"default/seat0"))
        return any(key.rpartition(b"/")[2] not in living for key in seats)
