"""What people ask of an execution, where the rule is short."""

from itertools import islice

from msgspec.structs import replace

from streams.engine.effects import Refused
from streams.engine.executions import chains, claims, jobs, notes
from streams.engine.executions.actions import replays, restarts
from streams.engine.executions.lifecycle import endings, gates, holding
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import pauses, task_runs
from streams.engine.ids import task_run_id
from streams.engine.questions.asking import label_objection
from streams.engine.records import commands
from streams.engine.records.events import Wait, WaitKind
from streams.engine.records.rows import Gate, Link, Stage, TaskRun, link_key
from streams.engine.records.states import FINAL, State

WAITS_MAX = 100


def on_kill(step: Step, kill: commands.Kill) -> None:
    if step.head.is_over and not kill.cascade:
        raise Refused("conflict", f"The execution has already ended {step.head.state}")
    endings.kill(step, cascade=kill.cascade)


def on_pause(step: Step, _pause: commands.Pause) -> None:
    head = step.head
    if head.stage is not Stage.ACTIVE or head.state is State.PAUSED:
        raise Refused("invalid", f"An execution that is {head.state} cannot be paused")
    head.paused_by_hand = True
    if head.chain and (booking := jobs.open_booking(step, head.chain)):
        chains.cut(step, head.chain, booking)
    task_runs.settle_state(step)


def on_replay(step: Step, replay: commands.Replay) -> None:
    if step.head.stage in (Stage.COPYING, Stage.ADMITTING):
        raise Refused("conflict", "The execution has not been admitted yet")
    target = restarts.find_run(step, replay.task_run_id) if replay.task_run_id else None
    replays.replay(step, replay, target)


def on_unqueue(step: Step, unqueue: commands.Unqueue) -> None:
    is_waiting = step.head.stage is Stage.AWAITING_SLOT or step.head.held_at is not None
    if step.head.state is not State.QUEUED or not is_waiting:
        raise Refused("invalid", f"The execution is {step.head.state}, not QUEUED")
    if unqueue.state is State.RUNNING:
        gates.seek_slot(step, force=True)
    elif unqueue.state in (State.CANCELLED, State.FAILED):
        endings.stop(step, unqueue.state)
    else:
        raise Refused(
            "invalid", f"A queued execution can be made RUNNING, CANCELLED or FAILED, not {unqueue.state}"
        )


def on_force_run(step: Step, force: commands.ForceRun) -> None:
    head = step.head
    if head.state in FINAL:
        raise Refused("invalid", f"The execution has already ended {head.state}")
    if head.state is State.PAUSED:
        pauses.on_resume(
            step, commands.Resume(execution_id=head.id, request=force.request, actor=force.actor)
        )
        return
    is_held_back = head.held_at is not None and head.stage is Stage.REOPENING
    if head.stage in (Stage.SCHEDULED, Stage.AWAITING_SLOT) or is_held_back:
        gates.seek_slot(step, force=True)
    elif head.held_at is not None:
        holding.pass_every_hold(step)
        step.later(task_runs.TakeUpPausedWork())
    step.reply(force.request)


def on_change_state(step: Step, change: commands.ChangeState) -> None:
    """Changes only the record. Nothing runs again, and no parent or trigger is told again."""
    head = step.head
    if not head.is_over or head.state is State.KILLED:
        raise Refused("invalid", f"The state of an execution that is {head.state} cannot be changed")
    if change.state not in FINAL:
        raise Refused("invalid", f"{change.state} is not a final state")
    step.change(change.state)


def on_set_labels(step: Step, command: commands.SetLabels) -> None:
    head = step.head
    if head.state not in FINAL:
        raise Refused("conflict", "Labels can be set only once the execution has ended")
    system = {key: value for key, value in head.labels.items() if key.startswith("system.")}
    if command.if_labels is not None and command.if_labels | system != head.labels:
        raise Refused("conflict", "Somebody has changed the labels meanwhile")
    for key, value in command.labels.items():
        if key.startswith("system.") and system.get(key) != value:
            raise Refused("invalid", f"`{key}` is a system label, which only the engine can set")
    if objection := label_objection(command.labels | system):
        raise Refused("invalid", objection)
    head.labels = command.labels | system


def on_describe(step: Step, describe: commands.Describe) -> None:
    step.is_news = False
    if (reply := step.reply(describe.request)) and describe.notes:
        reply.noted = notes.open_keys(step)
    if reply and describe.why and not step.head.is_over:
        reply.waits = _waits(step) or [Wait(kind="worker" if step.head.open_jobs else "executor")]


def _waits(step: Step) -> list[Wait]:
    head = step.head
    held = [Wait(kind="hold", name=head.held_at)] * (head.held_at is not None)
    if held and head.state is State.QUEUED:
        return held
    if head.stage is Stage.SCHEDULED:
        return [Wait(kind="timer", until=head.schedule_date)]
    if head.stage is Stage.AWAITING_SLOT:
        gate = gates.awaited(head)
        return [Wait(kind="slot", name=gate, gate=claims.name_of(gate, head.flow_key, head.gate_names))]
    waits = (wait for run in step.runs.under("") if not run.is_final for wait in _waits_of(step, run))
    return [*held, *[Wait(kind="person")] * head.paused_by_hand, *islice(waits, WAITS_MAX)]


def _waits_of(step: Step, run: TaskRun) -> list[Wait]:
    def wait(kind: WaitKind, name: str | None = None) -> Wait:
        run_id = task_run_id(step.head.id, run.number)
        return Wait(kind=kind, task_id=run.task_id, task_run_id=run_id, until=run.due, name=name)

    if run.state is State.PAUSED and run.block is None:
        return [wait("person")]
    if run.slot and not run.slot.is_granted:
        return [replace(wait("slot", Gate.POOL), gate=run.slot.pool, claimant=run.slot.task)]
    if awaited := run.awaits:
        return [replace(wait("event", awaited.name), key=awaited.key, until=awaited.due)]
    if run.due is not None:
        return [wait("timer")]
    if run.job and (booking := jobs.open_booking(step, run.job)):
        return [wait("worker", booking.group)]
    links = step.runs.every(link_key(step.head.id, f"{run.number}/"), Link)
    return [
        wait("child", link.child) for link in islice((each for each in links if not each.state), WAITS_MAX)
    ]
