"""A task's slot in a pool. Each attempt takes one before it is sent, and keeps it while its code runs."""

from streams.engine.effects import Refused
from streams.engine.executions import claims
from streams.engine.executions.lifecycle.holding import holds_task
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import attempts, task_runs
from streams.engine.executions.upcalls import Begin, Launch
from streams.engine.executions.work import Planned
from streams.engine.records.commands import SlotVerdict
from streams.engine.records.gates import RequestSlot, pool_name
from streams.engine.records.rows import Gate, PoolSlot, TaskRun
from streams.engine.records.states import State


def ask_for_slot(step: Step, run: TaskRun, pool: str) -> None:
    head = step.head
    step.release_slot(run)
    name = pool_name(head.tenant, pool)
    # An attempt asks again after a pause, and the length of the history tells those claims apart.
    task = f"{run.number}-{run.attempt_count}-{len(head.history)}-{head.era}{run.path}"
    run.slot = PoolSlot(pool=name, task=task, epoch=head.epoch)
    step.save(run)
    step.effects.append(
        RequestSlot(
            flow=name,
            gate=Gate.POOL,
            execution_id=head.id,
            epoch=head.epoch,
            task=task,
            priority=head.priority,
            holding=claims.holding(head),
        )
    )


def on_verdict(step: Step, verdict: SlotVerdict) -> None:
    """A slot granted to a task run that has ended is freed by the release that its ending sent."""
    run = step.runs.find("/" + verdict.task.partition("/")[2])
    slot = run and run.slot
    if not (run and slot) or slot.task != verdict.task or slot.is_granted or verdict.state is State.QUEUED:
        raise Refused("conflict", "No task run waits for that")
    if not verdict.task.partition("/")[0].endswith(f"-{step.head.era}"):
        raise Refused("conflict", "Its execution is stopping")
    if verdict.state is State.RUNNING and (step.head.paused_by_hand or holds_task(step)):
        step.release_slot(run)  # Others may have the slot meanwhile.
        step.save(run)
        task_runs.put_off(step, Planned(Begin(), step.head.era, run.path, run.number))
    elif verdict.state is State.RUNNING:
        slot.is_granted = True
        step.save(run)
        step.next(Launch(), run)
    else:
        attempts.fail(step, run, verdict.reason or "")
