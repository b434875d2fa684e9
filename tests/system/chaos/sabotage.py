"""`headrace` with a part broken, or an accident in store. Its first argument names them, with commas.

A broken commit order or fence does no harm until something goes wrong at the wrong moment. An accident makes
that moment certain. An executor's comes once, just before it would commit news of the execution `bait`.
"""

import signal
import sys
from threading import Event
from unittest.mock import patch

from confluent_kafka import Producer

from streams.cli.main import main
from streams.engine import duties, queues
from streams.engine.executions.tasks import deliveries
from streams.engine.flows import mailboxes, remembering
from streams.engine.flows.slots import Keeper
from streams.engine.records.gates import ReleaseSlot
from streams.engine.records.jobs import Assign
from streams.runtime.errors import Aborted
from streams.runtime.kafka import cluster
from streams.runtime.kafka.member import KafkaMember
from streams.runtime.shard import Shard
from streams.runtime.transaction import Transaction
from streams.worker.agent import Worker
from streams.worker.job import RunningJob

BAIT = "bait"
STRUCK, PASSED = "The accident has struck", "The accident has passed"


def abort_once():
    def abort():
        raise Aborted("the broker has refused it")

    _before_the_baits_commit(abort)


def freeze_once():
    _before_the_baits_commit(lambda: signal.raise_signal(signal.SIGSTOP))


def withhold_results():
    """Each task does all of its work, and then stands still until its worker gives it up."""
    run = RunningJob._run

    def stalling(job):
        result = run(job)
        if (job.job.flow_id, job.job.task_id) == ("insert", "echo"):  # It only leads up to the effect.
            return result
        print(f"{STRUCK} {job.job.execution_id}", flush=True)
        return job._context.wait_for(Event().wait)

    patch.object(RunningJob, "_run", stalling).start()


def repeat_assignments():
    """As a dispatcher does whose transaction aborts."""
    send = Transaction.send_ahead

    def twice(transaction, message):
        for _ in range(1 + isinstance(message, Assign)):
            send(transaction, message)

    patch.object(Transaction, "send_ahead", twice).start()


def write_the_store_before_the_commit():
    prepare = Shard.prepare

    def hasty(shard, *arguments):
        batch = prepare(shard, *arguments)
        shard.store.write(batch.changes)
        return batch

    patch.object(Shard, "prepare", hasty).start()


def commit_without_a_fence():
    patch.object(KafkaMember, "_send_offsets", lambda *_: None).start()


def never_release_slots():
    pay = duties.of_ending
    patch.object(
        duties, "of_ending", lambda *given: [each for each in pay(*given) if type(each) is not ReleaseSlot]
    ).start()


def release_slots_early():
    apply = duties.apply

    def eager(context, change):
        execution = change.execution
        flow = f"{execution.tenant_id}:{execution.namespace}:{execution.flow_id}"
        release = ReleaseSlot(flow=flow, execution_id=execution.id, epoch=change.epoch)
        return apply(context, change) + [release] * (change.new_state == "RUNNING")

    patch.object(duties, "apply", eager).start()
    patch.object(duties, "urgency", lambda *_: duties.Urgency.NOW).start()


def run_the_bait_twice():
    run = RunningJob._run

    def twice(running):
        if running.job.execution_id == BAIT:
            run(running)
        return run(running)

    patch.object(RunningJob, "_run", twice).start()


def run_a_repeated_assignment():
    """That of the execution `repeated`."""
    accept, seen = Worker._accept, set()

    def forgetful(worker, assign):
        if assign.job.execution_id == "repeated" and assign.serial in seen:
            RunningJob(worker._installation, worker.id, assign.job, lambda _: None).run()
            print(STRUCK, flush=True)
        seen.add(assign.serial)
        accept(worker, assign)

    patch.object(Worker, "_accept", forgetful).start()


def dispatch_an_aborted_booking():
    """The job of the execution `unbooked` is in a transaction that aborts, and the dispatcher reads those."""
    commit = KafkaMember.commit

    def careless(member, records, *arguments):
        jobs = [each for each in records if each.value and (each.key or b"").startswith(b"unbooked.")]
        ends = commit(member, [each for each in records if each not in jobs], *arguments)
        for job in jobs:
            producer = Producer(member._producer_config | {"transactional.id": f"{member._prefix}aborting"})
            producer.init_transactions()
            producer.begin_transaction()
            producer.produce(
                member._prefix + job.topic, job.value, job.key, job.partition, headers=job.headers
            )
            producer.flush()
            producer.abort_transaction()
        return ends

    start = KafkaMember.__init__

    def gullible(member, own_cluster, group, topic, *arguments):
        level = "read_uncommitted" if topic == "worker-job" else "read_committed"
        config = own_cluster.consumer_config
        with patch.object(
            cluster.Cluster,
            "consumer_config",
            lambda _, *given, **more: config(*given, **more) | {"isolation.level": level},
        ):
            start(member, own_cluster, group, topic, *arguments)

    patch.object(KafkaMember, "commit", careless).start()
    patch.object(KafkaMember, "__init__", gullible).start()


def break_gates_by_name():
    """A `crowded` gate is never full, a `hasty` one never cools, a `leaky` one frees no slot, and an
    `unfair` one serves the last in its queue."""
    has_room, drop, pop = Keeper._has_room.fget, Keeper.drop, queues.pop

    def careless_drop(keeper, claim):
        if "leaky" not in keeper._name:
            drop(keeper, claim)
        if "hasty" in keeper._name:
            keeper.slots.cooling.clear()

    def pop_last(rows, prefix, queue, kind):
        if "unfair#" not in prefix:
            return pop(rows, prefix, queue, kind)
        place, row = queues.peek(rows, prefix, queue, queue.size, kind)[-1]
        queues.remove(rows, prefix, queue, place)
        return row

    patch.object(Keeper, "_has_room", property(lambda it: "crowded" in it._name or has_room(it))).start()
    patch.object(Keeper, "drop", careless_drop).start()
    patch.object(queues, "pop", pop_last).start()


def forget_keys_and_event_ids():
    for module in (remembering, mailboxes):
        patch.object(module, "recall", lambda *_: None).start()


def drop_an_early_event():
    """That of the key `early`."""
    offer = mailboxes._Box.offer

    def careless(box, event):
        if event.key != "early" or box.row.waiters.size:
            return offer(box, event)
        return print(STRUCK, flush=True)

    patch.object(mailboxes._Box, "offer", careless).start()


def forget_notes():
    patch.object(RunningJob, "note", None).start()


def take_lost_jobs_for_unbegun():
    patch.object(deliveries, "_may_have_begun", lambda *_: False).start()


def _before_the_baits_commit(accident):
    commit, accidents = KafkaMember.commit, [accident]

    def unlucky(member, records, *arguments):
        announced = (each.key for each in records if each.topic == "execution-state-change")
        if not accidents or BAIT.encode() not in announced:
            return commit(member, records, *arguments)
        print(STRUCK, flush=True)
        try:
            accidents.pop()()
            return commit(member, records, *arguments)
        finally:
            print(PASSED, flush=True)

    patch.object(KafkaMember, "commit", unlucky).start()


def program(*changes):
    """What to run in place of `headrace`. A change that is None is left out."""
    return sys.executable, "-m", __name__, ",".join(change.__name__ for change in changes if change)


if __name__ == "__main__":
    for name in filter(None, sys.argv.pop(1).split(",")):
        globals()[name]()
    main()
