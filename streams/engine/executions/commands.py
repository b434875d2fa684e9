"""The executor's one entry: a command in, effects out."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from msgspec import DecodeError

from streams.engine.context import RuleContext
from streams.engine.effects import Effect, Journaled, Refused
from streams.engine.executions import agenda, jobs
from streams.engine.executions.actions import basic, migration, restarts
from streams.engine.executions.cleanup import purge, revival
from streams.engine.executions.lifecycle import admission, endings, gates, listening, parking, recovery, slas
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import (
    attempts,
    deliveries,
    events,
    pauses,
    results,
    runnables,
    subflows,
    timeouts,
)
from streams.engine.journal import deletion
from streams.engine.records import commands
from streams.engine.records.base import flow_key
from streams.engine.records.commands import Action, Command, Start
from streams.engine.records.events import Reply, Wait
from streams.engine.records.gates import FillPlace
from streams.engine.records.mailboxes import EventVerdict, KeyVerdict, ReturnEvent
from streams.engine.records.rows import UNSTARTED, Execution, Marker, PlaceState, Stage
from streams.engine.records.states import State
from streams.engine.records.unstarted import HEAD, Parked
from streams.engine.views import execution_view

_TIMED = (Stage.ACTIVE, Stage.AFTER, Stage.OVER)


def _on_wake(step: Step, wake: commands.Wake) -> None:
    head, run = step.head, step.runs.find(wake.path)
    if not wake.path and head.stage is Stage.SCHEDULED:
        step.now = max(step.now, wake.due)
        gates.seek_slot(step)
        return
    if run is None or wake.due not in (run.due, run.deadline) or head.stage not in _TIMED:
        raise Refused("conflict", "That timer has been cancelled")
    step.now = max(step.now, wake.due)  # The replica that fired it may be ahead of the broker.
    if wake.due == run.deadline:
        run.deadline = None
        timeouts.on_deadline(step, run)
        return
    run.due = None
    if run.state is State.RETRYING:
        attempts.begin_retry(step, run)
    elif run.state is State.PAUSED:
        pauses.release(step, run, run.wakes_as or State.SUCCESS)
    else:
        runnables.end_sleep(step, run)


def _on_repeated_start(step: Step, start: Start) -> None:
    step.is_news = False
    step.reply(start.request)


_HANDLERS: Mapping[type, Callable[[Step, Any], None]] = {
    commands.Start: _on_repeated_start,
    commands.Describe: basic.on_describe,
    commands.Kill: basic.on_kill,
    commands.Pause: basic.on_pause,
    commands.Resume: pauses.on_resume,
    commands.Restart: restarts.on_restart,
    commands.Replay: basic.on_replay,
    commands.Migrate: migration.on_migrate,
    commands.ChangeTaskState: restarts.on_change_task_state,
    commands.ChangeState: basic.on_change_state,
    commands.Unqueue: basic.on_unqueue,
    commands.ForceRun: basic.on_force_run,
    commands.SetLabels: basic.on_set_labels,
    commands.Continue: agenda.on_continue,
    commands.Wake: _on_wake,
    commands.Overdue: slas.on_overdue,
    commands.SlotVerdict: gates.on_slot_verdict,
    commands.Recover: recovery.on_recover,
    commands.JobStarted: results.on_job_started,
    commands.JobPage: results.on_job_page,
    commands.JobEnded: results.on_job_ended,
    commands.JobNote: deliveries.on_job_note,
    commands.JobLost: deliveries.on_job_lost,
    commands.FetchPage: results.on_fetch_page,
    commands.ChildEnded: subflows.on_child_ended,
    commands.Adopt: subflows.on_adopt,
    commands.EvaluateTrigger: listening.on_evaluate_trigger,
    commands.Copy: admission.on_copy,
    commands.Purge: purge.on_purge,
    commands.Delete: purge.on_delete,
    EventVerdict: events.on_verdict,
    KeyVerdict: admission.on_key_verdict,
}
# The rules of these reply when they are ready. Every other action is answered as soon as it is taken.
_REPLY_THEMSELVES = (
    Start,
    commands.Describe,
    commands.Resume,
    commands.ForceRun,
    commands.Replay,
    commands.Migrate,
)
_WITHOUT_ROWS = (Stage.PURGING, Stage.REVIVING)
_CLEAN_UP = (commands.Continue, commands.Purge)
_MISSING = "its row is missing"
_READ_ONLY = (Start, commands.Describe, commands.FetchPage)


def apply(context: RuleContext, command: Command) -> list[Effect]:
    """A late or repeated command is ordinary: it changes nothing, and is told why if it asked."""
    if isinstance(command, commands.SkipApplied):
        return []
    if isinstance(command, commands.Unpark):
        return parking.unpark(context.rows, command)
    if isinstance(command, commands.Sweep):
        return recovery.sweep(context.rows, command)
    try:
        head = context.rows.get(command.execution_id, HEAD)
    except DecodeError as error:
        if effects := _without_head(context, command, f"its row is corrupt: {error}"):
            return effects
        raise
    if head is None and isinstance(command, Start):
        return (
            parking.park(context, command)
            if parking.should_park(context, command)
            else _start(context, command)
        )
    if isinstance(command, commands.CheckPlace):
        return _spare_place(command.flow, command, head)
    if isinstance(head, Parked):
        return _to_parked(context, command, head)
    if isinstance(command, Start) and command.has_place:
        flow = flow_key(command.tenant, command.namespace, command.flow_id)
        return [*_spare_place(flow, command, head), *_to_admitted(context, command, head)]
    return _to_admitted(context, command, head)


def _spare_place(flow: str, command: Command, head: Execution | Marker | Parked | None) -> list[Effect]:
    """Gives up a place that was taken for a repeated start, or for one that never came."""
    is_owed = isinstance(head, Execution) and head.place is PlaceState.TAKEN and head.flow_key == flow
    return [] if is_owed or isinstance(head, Parked) else [FillPlace(flow=flow, execution_id=command.key)]


def take_over(context: RuleContext) -> list[Effect]:
    """Runs when this replica has started, or has been given the partition."""
    return [*parking.take_over(context), *recovery.sweep(context.rows, None)]


def _start(context: RuleContext, start: Start) -> list[Effect]:
    step = Step(context, admission.new_execution(context, start))
    step.was_indexed = False
    admission.on_start(step, start)
    return _complete(step)


def _to_parked(context: RuleContext, command: Command, parked: Parked) -> list[Effect]:
    start, then = parked.start, replace(context, now=parked.at, as_of=parked.catalog)
    if isinstance(command, Action) and command.tenant != start.tenant:
        return _without_execution(context, command, None)
    if isinstance(command, commands.Describe) and command.request:
        view = execution_view(admission.new_execution(then, start))
        waits = [Wait(kind="executor")] * command.why
        return [Reply(request=command.request, verdict="done", execution=view, waits=waits)]
    effects = _start(then, start)
    if not isinstance(command, commands.Recover):
        context.as_of = max(context.as_of, parked.catalog)
        return [*effects, *apply(context, command)]
    context.as_of = parked.catalog
    head = context.rows.get(start.key, HEAD)
    if isinstance(head, Execution) and head.run_count and parking.was_taken_over(context.rows, parked):
        effects += gates.boot_up_event(head, context.now)
    return effects


def _without_head(context: RuleContext, command: Command, cause: str) -> list[Effect]:
    """Fails an unstarted execution whose head is lost. If the index lacks it too, nothing can be done."""
    head = recovery.indexed_head(context.rows, command.execution_id)
    if isinstance(command, commands.Recover) and command.parked_flow and cause != _MISSING:
        tenant, namespace, flow_id = command.parked_flow.split(":", 2)
        start = Start(execution_id=command.key, tenant=tenant, namespace=namespace, flow_id=flow_id)
        head = head or admission.new_execution(context, start)
    if head is None:
        return []
    step = _step(context, head)
    recovery.fail_to_start(step, cause)
    return [*_complete(step), *apply(context, command)]


def _to_admitted(context: RuleContext, command: Command, head: Execution | Marker | None) -> list[Effect]:
    if head is None and (effects := _without_head(context, command, _MISSING)):
        return effects
    if isinstance(command, commands.Revive):
        return revival.revive(context, command, head)
    if not isinstance(head, Execution) or (
        head.stage in _WITHOUT_ROWS and not isinstance(command, _CLEAN_UP)
    ):
        return _without_execution(context, command, head)
    step = _step(context, head)
    try:
        _check_meant(command, head)
        if not head.is_over and admission.is_skipped(step, context.offset):
            _drop_result(step, command)
            step.effects += _returned(command)
            endings.give_up(step, State.CANCELLED, "It is on the skip list")
            is_met = isinstance(command, (*_READ_ONLY, commands.Kill))
            _reply(step, command, None if is_met else Refused("conflict", "It is on the skip list"))
            head.continuing = head.continuing and type(command) is not commands.Continue
            return _complete(step)
        _HANDLERS.get(type(command), _ignore)(step, command)
    except Refused as refusal:
        return _refusal(command, refusal, head)
    if isinstance(command, _READ_ONLY):
        return step.effects
    if not isinstance(command, _REPLY_THEMSELVES):
        _reply(step, command)
    return _complete(step)


def apply_fault(context: RuleContext, command: Command, reason: str) -> list[Effect]:
    """The rules raised on this command, so its execution fails as it would for any other cause."""
    if isinstance(command, commands.Unpark | commands.Sweep | commands.CheckPlace):
        return []
    head = context.rows.get(command.execution_id, HEAD)
    if isinstance(head, Parked):
        context.now, context.as_of, command, head = head.at, head.catalog, head.start, None
    if head is None and isinstance(command, Start):
        command.labels, command.trigger, command.seed = {}, None, None
        head = admission.new_execution(context, command)
    refusal = _refusal(command, Refused("invalid", reason), None)
    is_request = isinstance(command, Action) and not isinstance(command, commands.Kill)
    if not isinstance(head, Execution) or (is_request and head.sequence):
        return refusal  # A request that cannot be met is no reason to end a healthy execution.
    step = _step(context, head)
    head.continuing, head.agenda = False, None
    _drop_result(step, command)
    if head.stage in UNSTARTED:
        recovery.fail_to_start(step, f"the engine could not go on: {reason}")
    elif not head.is_over:
        endings.give_up(step, State.FAILED, f"The engine could not go on: {reason}")
    step.spent = agenda.STEP_BUDGET  # Tidying up reads rows, so it gets a step of its own to fail in.
    return [*refusal, *_complete(step)]


def _drop_result(step: Step, command: Command) -> None:
    """A job's result that is not used must still close its booking, or the purge would wait for ever."""
    if isinstance(command, commands.JobEnded | commands.JobLost) and (
        booking := jobs.open_booking(step, command.job)
    ):
        (jobs.revoke if booking.last_run else jobs.settle)(step, command.job, booking)


def _returned(command: Command) -> list[Effect]:
    """An event that its wait cannot take any more goes back, for the next wait."""
    if isinstance(command, EventVerdict) and command.event:
        return [ReturnEvent(flow=command.mailbox, event=command.event)]
    return []


def _step(context: RuleContext, head: Execution) -> Step:
    context.as_of = max(context.as_of, head.catalog)
    return Step(context, head)


def _complete(step: Step) -> list[Effect]:
    head = step.head
    step.is_news = step.is_news and head.stage is not Stage.PURGING
    agenda.work_through(step)
    head.clock, head.catalog = step.now, step.context.as_of
    if step.is_news and head.changes:
        head.sequence += 1
        step.changed[head.id] = head
    if not step.is_gone:
        step.rows.put(head.id, head)
    recovery.keep_index(step)
    if step.changed:
        step.effects.append(Journaled(step.changed))
    return step.effects


def _check_meant(command: Command, head: Execution) -> None:
    if not isinstance(command, Action):
        return
    if command.tenant != head.tenant:
        raise Refused("missing", f"There is no execution {command.execution_id}")
    if command.if_attempt and head.restarted_as and restarts.would_repeat(command, head.restarted_as):
        raise Refused("conflict", f"The execution has been restarted already, as {head.restarted_as}")
    if command.if_attempt not in (None, head.attempt_number):
        raise Refused(
            "conflict", f"The execution has been restarted or resumed since, and is {head.state} now"
        )


def _ignore(_step: Step, command: Command) -> None:
    raise Refused("conflict", f"{type(command).__name__} does not apply to a live execution")


def _reply(step: Step, command: Command, refusal: Refused | None = None) -> None:
    if isinstance(command, Action):
        step.reply(command.request, refusal)


def _without_execution(
    context: RuleContext, command: Command, remains: Execution | Marker | None
) -> list[Effect]:
    if (
        isinstance(command, commands.Forget)
        and isinstance(remains, Marker)
        and command.expires in (None, remains.expires)
    ):
        context.rows.delete(command.execution_id)
    if isinstance(command, commands.Delete) and (remains is None or command.tenant == remains.tenant):
        if remains:
            remains.sequence = 0
            context.rows.put(command.execution_id, remains)
        done = [Reply(request=command.request, verdict="done")] if command.request else []
        return [Journaled({**deletion(command)}), *done]
    if remains is None or (isinstance(command, Action) and command.tenant != remains.tenant):
        if not isinstance(command, Action) or not command.request:
            return _refusal(command, Refused("missing", ""), None)
        missing = Reply(
            request=command.request,
            verdict="missing",
            message=f"There is no execution {command.key}",
            forgotten_before=context.now - context.settings.keep_markers,
            has_parked=parking.has_parked(context.rows),
        )
        return [missing]
    return _refusal(command, Refused("purged", "The execution has ended and been purged"), remains)


def _refusal(command: Command, refusal: Refused, head: Execution | Marker | None) -> list[Effect]:
    if isinstance(command, commands.Restart) and (caller := command.caller):
        if isinstance(head, Execution) and not head.is_over:
            return []  # Somebody restarted it first, and its ending will report.
        ended = commands.ChildEnded(
            execution_id=caller.execution_id, link=caller.link, child=command.key, state=None
        )
        # The child has been mended.
        if isinstance(head, Execution) and head.state in (State.SUCCESS, State.WARNING):
            ended.state, ended.outputs, ended.handover = head.state, head.outputs, head.handover
            ended.reminder = True
        return [ended]
    if isinstance(command, Action) and command.request:
        sequence = head.sequence if head and refusal.verdict == "purged" else 0
        return [
            Reply(request=command.request, verdict=refusal.verdict, message=str(refusal), sequence=sequence)
        ]
    return _returned(command)
