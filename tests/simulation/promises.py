"""What must be true once a simulated world has calmed down."""

import json
from collections import Counter

from streams.agents.executor import Executor
from streams.runtime.store import MemoryStore
from streams.runtime.table import Table
from streams.runtime.transaction import NEVER, Transaction
from tests.support.chains import check_chain, read_chains
from tests.support.waiting import read_all


def check_promises(world):
    engine = world.engine
    assert engine.dead_letters() == []
    chains = read_chains(engine.log)
    assert chains.keys() >= set(world.started), "an accepted start was lost"
    for chain in chains.values():
        check_chain(chain)
        assert chain[-1]["over"], f"an execution never ended: {engine.summary()}"
    _check_task_runs(engine)
    _check_triggers(chains)
    _check_limit(world)
    _check_nothing_is_left(engine)
    _check_replay(engine)


def _check_task_runs(engine):
    for name in engine.watcher.heads:
        unfinished = [(run.path, run.state) for run in engine.watcher.runs(name) if not run.is_final]
        assert not unfinished, f"{name} is over, with {unfinished}"


def _check_triggers(chains):
    def of(flow_id):
        return [chain for chain in chains.values() if chain[0]["execution"]["flowId"] == flow_id]

    causes = Counter(
        each["execution"]["id"] for chain in of("flow") for each in chain if each["newState"] == "RUNNING"
    )
    firsts = [chain[0]["execution"] for chain in of("listener") if "parentId" not in chain[0]["execution"]]
    assert Counter(each["trigger"]["variables"]["executionId"] for each in firsts) == causes


def _check_limit(world):
    if 0 in world.limits:
        return
    running = set()
    for record in world.written:
        if record.topic == "execution-state-change":
            change = json.loads(record.value)
            name = change["execution"]["id"]
            if change["over"]:
                running.discard(name)
            elif change["newState"] == "RUNNING" and change["execution"]["flowId"] == "flow":
                running.add(name)
            assert len(running - world.forced) <= max(world.limits), "the limit was passed"


def _check_nothing_is_left(engine):
    assert engine.table("executor") == {}
    assert not [key for key in engine.table("flow") if key.partition("/")[2] not in ("", "slots")]
    assert all(json.loads(row).get("held", 0) == 0 for row in engine.table("flow").values())
    jobs = {record.key: record.value for record in read_all(engine.log, "worker-job") if b"@" in record.key}
    assert not any(jobs.values()), "a job has no tombstone"
    assert not [key for key in engine.table("dispatcher") if "/job" in key]


def _check_replay(engine):
    """The same commands, one to a transaction, give the same state changes."""
    codec, store, replayed = engine.installation.codec, MemoryStore(), []
    executor = Executor(engine.installation)
    for record in read_all(engine.log, "execution-command"):
        transaction = Transaction(codec, Table(store), record.partition, NEVER)
        executor.handle(codec.decode(record), record, transaction)
        store.write(transaction.table.changes())
        replayed += (each.value for each in transaction.records if each.topic == "execution-state-change")
    assert replayed == [record.value for record in read_all(engine.log, "execution-state-change")]
