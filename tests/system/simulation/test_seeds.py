"""A few seeds on every run, and proof that the checks can fail."""

import re
from dataclasses import replace

import pytest

from streams.engine import duties
from streams.engine.context import RuleContext
from streams.engine.executions import commands as rules
from streams.engine.executions.lifecycle import admission
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import deliveries
from streams.engine.flows import arrivals
from streams.engine.flows.slots import Keeper
from streams.engine.records.gates import ReleaseSlot
from streams.runtime.errors import Aborted
from streams.runtime.log import CAN_WAIT
from streams.runtime.loop import Loop
from streams.runtime.memory import MemoryMember
from streams.runtime.restore import Checkpoint
from streams.worker.job import RunningJob
from streams.worker.leases import Leases
from streams.worker.outbox import Outbox
from tests.system.comparison.random_flows import CORE
from tests.system.simulation.flows import CI_SEEDS
from tests.system.simulation.promises import check_promises
from tests.system.simulation.world import World


def simulate(seed, directory):
    with World(seed, directory) as world:
        world.play()
        check_promises(world)


# The last two put an execution on the skip list just before a job's result, and just before a timer.
@pytest.mark.parametrize("seed", [*range(CI_SEEDS), 2001117, 2002509])
def test_the_promises_hold(seed, tmp_path):
    simulate(seed, tmp_path)


def forget_to_release_slots(monkeypatch):
    pay = duties.of_ending
    monkeypatch.setattr(
        duties, "of_ending", lambda change: [each for each in pay(change) if type(each) is not ReleaseSlot]
    )


def write_the_store_before_the_commit(monkeypatch):
    commit = Loop._commit

    def hasty(loop, batches):
        try:
            commit(loop, batches)
        except Aborted:
            for shard, batch in batches.items():
                shard.committed(batch, Checkpoint("", 0, 0))
            raise

    monkeypatch.setattr(Loop, "_commit", hasty)


def let_a_fenced_replica_commit(monkeypatch):
    def unfenced(member, records, rows, offsets):
        if not offsets.keys() <= member._granted - member._lost:
            member._log.write(records)  # on top of what the new owner makes of the same input
            raise Aborted("too late")
        return commit(member, records, rows, offsets)

    commit = MemoryMember.commit
    monkeypatch.setattr(MemoryMember, "commit", unfenced)


def go_by_each_replicas_own_settings(monkeypatch):
    def own(context):
        return replace(context.own_settings, running_limit=context.catalog.settings().running_limit)

    monkeypatch.setattr(RuleContext, "settings", property(own))


def skip_without_a_word(monkeypatch):
    monkeypatch.setattr(
        admission, "is_skipped", lambda step, at=None: step.context.catalog.stops(step.head, at)
    )


def ignore_what_an_action_was_meant_for(monkeypatch):
    monkeypatch.setattr(rules, "_check_meant", lambda *_: None)
    failing = {"id": "flow", "namespace": "test", "tasks": [{"id": "a", "type": f"{CORE}execution.Fail"}]}
    monkeypatch.setattr("tests.system.simulation.world.cast_of", lambda _: [failing])  # Few others show it.


def run_each_job_twice(monkeypatch):
    def twice(running):
        run(running)
        return run(running)

    run = RunningJob._run
    monkeypatch.setattr(RunningJob, "_run", twice)


def run_a_repeated_assignment(monkeypatch):
    is_new = Leases.is_new
    monkeypatch.setattr(Leases, "is_new", lambda *given: is_new(*given) or given[1].job.key not in given[2])


def go_on_before_kafka_has_the_result(monkeypatch):
    def later(outbox):
        waiting = [each for each in outbox._records if CAN_WAIT in each.headers]
        return set() if waiting and outbox._records[-1] is waiting[-1] else flush(outbox)

    flush = Outbox.flush
    monkeypatch.setattr(Outbox, "flush", later)


def hide_a_repeat(monkeypatch):
    monkeypatch.setattr(deliveries, "_may_have_begun", lambda *_: False)


def let_starts_scatter(monkeypatch):
    monkeypatch.setattr(arrivals, "place_for", lambda *_: None)


def give_a_slot_too_many(monkeypatch):
    def has_room(keeper):
        return not keeper.slots.limit or keeper.slots.taken + keeper._cooling < keeper.slots.limit + (
            "#c" in keeper._name
        )

    monkeypatch.setattr(Keeper, "_has_room", property(has_room))


def let_no_slot_cool(monkeypatch):
    monkeypatch.setattr(Keeper, "_cooling", 0)


def keep_a_tasks_slot(monkeypatch):
    monkeypatch.setattr(Step, "pass_slot", lambda *_, **__: None)


def drop_an_event_that_nobody_takes(monkeypatch):
    monkeypatch.setattr(rules, "_returned", lambda _: [])


SABOTAGES = {
    drop_an_event_that_nobody_takes: "an event reached no task",
    let_starts_scatter: "out of order",
    give_a_slot_too_many: "a key's limit was passed",
    let_no_slot_cool: "the rate was passed",
    keep_a_tasks_slot: "a slot is still held",
    run_a_repeated_assignment: "ran more often than it was booked",
    go_on_before_kafka_has_the_result: "began before Kafka had the result",
    hide_a_repeat: "times, and shows|though at most once",
    forget_to_release_slots: "never calms down|one never ended|a slot is still held",
    write_the_store_before_the_commit: "a store is ahead of the log",
    let_a_fenced_replica_commit: "out of order|delivered twice",
    go_by_each_replicas_own_settings: "a replay differs",
    skip_without_a_word: "a replay differs",
    ignore_what_an_action_was_meant_for: "both sides of a race",
    run_each_job_twice: "ran more often than it was booked",
}


@pytest.mark.parametrize("sabotage", SABOTAGES)
def test_a_broken_promise_is_caught(sabotage, monkeypatch, tmp_path):
    sabotage(monkeypatch)
    for seed in range(0, 4000, 4):  # those that are replayed
        try:
            simulate(seed, tmp_path / str(seed))
        except AssertionError as error:  # One sabotage can break several promises.
            if re.search(SABOTAGES[sabotage], str(error)):
                return
    pytest.fail("no seed showed it")
