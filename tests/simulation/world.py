"""A whole installation in one thread, in which a seed decides everything that happens and goes wrong."""

import random
from contextlib import ExitStack
from unittest.mock import patch

from streams.agents.worker import Worker
from streams.engine.records import commands, flows
from streams.engine.records.states import State
from streams.runtime.errors import Aborted, InDoubt
from streams.runtime.loop import Loop
from streams.runtime.store import MemoryStore
from tests.comparison.random_flows import random_flows
from tests.support.engine import HOUR, MINUTE, NOON, SECOND, MemoryEngine

MOVES = 250
LEASE = 30 * SECOND
SMALL_LIMITS = {
    "streams.engine.execution.agenda.STEP_BUDGET": (3, 10, 2000),
    "streams.engine.execution.agenda.PAGE_WORK": (2, 500),
    "streams.engine.execution.step.SWEEP_ROWS": (1, 3, 200),
    "streams.engine.execution.purge.SWEEP_ROWS": (2, 200),
    "streams.engine.execution.blocks.FILL_CHILDREN": (1, 200),
    "streams.runtime.shard.BATCH_RECORDS_MAX": (1, 3, 2000),
}
LISTENER = {
    "id": "listener",
    "tasks": [{"id": "a", "type": "Return"}],
    "triggers": [
        {
            "id": "t",
            "type": "Flow",
            "states": ["RUNNING"],
            "conditions": [{"type": "ExecutionFlow", "namespace": "test", "flowId": "flow"}],
            "inputs": {"seen": "{{ outputs | length }}"},
        }
    ],
}


class Chores:
    """Stands in for a worker's threads: a job runs when the seed says so."""

    def __init__(self):
        self.due = []
        self.start = self.due.append


class World:
    def __init__(self, seed, directory):
        self.chance = random.Random(seed)
        self.directory = directory
        self.engine = None
        self.written = []  # every record, in the order in which the log took them
        self.started = []
        self.forced = set()
        self.limits = set()

    def __enter__(self):
        chance, self._exits = self.chance, ExitStack()
        self.limits_in_force = {name: chance.choice(values) for name, values in SMALL_LIMITS.items()}
        patches = self.limits_in_force | {
            "secrets.token_hex": lambda size: chance.randbytes(size).hex(),
            "time.monotonic": lambda: (self.engine.log.now() - NOON) / 1000 if self.engine else 0,
            "time.thread_time": lambda: 0,
            "streams.agents.worker._Threads": Chores,
        }
        for name, value in patches.items():
            self._exits.enter_context(patch(name, value))
        keep = chance.choice([0, MINUTE])
        self.engine = engine = MemoryEngine(
            self.directory, slots=chance.choice([1, 4]), lease=LEASE, keep_executions=keep, keep_markers=HOUR
        )
        write = engine.log.write
        engine.log.write = lambda records: self.written.extend(records) or write(records)
        self.loops, self.workers = engine.local.loops, [engine.local.worker]
        return self

    def __exit__(self, *_):
        self._exits.close()

    def play(self):
        *children, self.flow = map(self._with_worker_tasks, random_flows(self.chance, "flow", racy=True))
        self.engine.deploy(LISTENER, *children)
        self.deploy()
        moves = {
            self.turn_agent: 50,
            self.turn_worker: 20,
            self.pass_a_moment: 6,
            self.start: 2,
            self.act: 4,
            self.crash_agent: 1,
            self.add_replica: 0.5,
            self.fail_a_commit: 2,
            self.lose_worker: 0.7,
            self.repeat_a_result: 1,
            self.deploy: 0.3,
        }
        self.start()
        for move in self.chance.choices(list(moves), list(moves.values()), k=MOVES):
            move()
        self.calm_down()

    def deploy(self):
        limit = self.chance.choice([0, 1, 2])
        behavior = self.chance.choice(["QUEUE", "QUEUE", "CANCEL", "FAIL"])
        flow = self.flow | ({"concurrency": {"limit": limit, "behavior": behavior}} if limit else {})
        if self.chance.random() < 0.2:
            flow["sla"] = [{"id": "s", "type": "MAX_DURATION", "duration": "PT2S", "behavior": "CANCEL"}]
        self.limits.add(limit)
        self.engine.deploy(flow)

    def start(self):
        self.started += self.engine.start_many(1)

    def act(self):
        heads, chance = list(self.engine.watcher.heads), self.chance
        if not heads:
            return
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
        self.chance.choice(self.loops).turn(0)
        self.engine.watcher.poll(0)

    def turn_worker(self, worker=None):
        worker = worker or self.chance.choice(self.workers)
        worker.read(0)
        worked = worker.turn(0)
        if due := worker._threads.due:
            due.pop(self.chance.randrange(len(due)))()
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
        engine, agent = self.engine, (like or self.chance.choice(self.loops)).agent
        self.loops.append(
            Loop(type(agent)(engine.installation), engine.log, engine.installation.codec, MemoryStore)
        )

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
        for _ in range(20_000):
            writes = engine.log.writes
            busy = [loop.turn(0) for loop in self.loops] + [self.turn_worker(each) for each in self.workers]
            engine.watcher.poll(0)
            if any(busy) or engine.log.writes != writes:
                continue
            if paused := [head.id for head in engine.watcher.heads.values() if head.paused_by_hand]:
                engine.client.send([commands.Resume(execution_id=each) for each in paused])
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

    def _with_worker_tasks(self, node):
        """Sends some tasks to a worker, and makes some templates need one."""
        if isinstance(node, list):
            return [self._with_worker_tasks(each) for each in node]
        if not isinstance(node, dict):
            return node
        node = {key: self._with_worker_tasks(value) for key, value in node.items()}
        if str(node.get("type")).endswith("debug.Return") and self.chance.random() < 0.5:
            node["type"], node["value"] = "test.Echo", node.pop("format", None)
        for key in ("condition", "runIf", "format", "message"):
            if isinstance(node.get(key), str) and self.chance.random() < 0.25:
                node[key] += "{{ kv('absent', errorOnMissing=false) }}"
        return node
