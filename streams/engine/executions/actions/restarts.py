"""Reopening an ended execution under the same id: a restart, or a changed task state."""

from msgspec.structs import replace

from streams.engine.effects import Refused
from streams.engine.executions.actions.replays import check_restartable, passed_on
from streams.engine.executions.lifecycle import endings, gates
from streams.engine.executions.places import FLOWABLES, parent_path
from streams.engine.executions.stages import enter
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import pauses, task_runs
from streams.engine.executions.upcalls import Begin
from streams.engine.executions.work import Work
from streams.engine.ids import task_run_number
from streams.engine.records.commands import Action, ChangeTaskState, Replay, Restart
from streams.engine.records.rows import Phase, Stage, TaskRun
from streams.engine.records.states import FINAL, State
from streams.flow.model import Kind

# If one of these failed of itself, it starts over. Any other keeps the children that succeeded.
_BEGUN_AFRESH = (Kind.PAUSE, Kind.LOOP_UNTIL)


def would_repeat(action: Action, restarted_as: str) -> bool:
    """Whether the action would run again what that other execution has gone on with."""
    if isinstance(action, Replay):
        return action.from_failures and action.new_id != restarted_as
    return isinstance(action, Restart | ChangeTaskState)


def on_restart(step: Step, restart: Restart) -> None:
    head = step.head
    if restart.caller and head.restarted_as:
        news = passed_on(restart.caller, head.id, head.restarted_as)
        step.effects += news, replace(restart, execution_id=head.restarted_as)
        return
    if head.state is State.PAUSED and head.paused_runs:
        _restart_pauses(step)
        return
    if head.state not in FINAL or head.state is State.KILLED:
        raise Refused("conflict", f"An execution that is {head.state} cannot be restarted")
    if restart.caller and head.state in (State.SUCCESS, State.WARNING):
        raise Refused("conflict", "It has been mended since its caller heard of it")
    check_restartable(head)
    reopen_execution(step)
    head.inherited = restart.holding
    step.next(ReopenFailed())


def on_change_task_state(step: Step, change: ChangeTaskState) -> None:
    head = step.head
    if head.state not in FINAL or head.state is State.KILLED:
        raise Refused("invalid", f"A task's state cannot be changed while the execution is {head.state}")
    if change.state not in FINAL or change.state is State.KILLED:
        raise Refused("invalid", f"A task run cannot be made {change.state}")
    run = find_run(step, change.task_run_id)
    if run.approval or (run.block and any(each.approval for each in step.runs.under(run.path))):
        raise Refused(
            "forbidden", "That would pass over an approval. Restart the execution to ask for it again"
        )
    reopen_execution(step)
    task_runs.close(step, run, change.state, stop_job=True)
    task_runs.move_attempt(step, run, change.state)
    step.move(run, change.state)
    if not step.place(run).in_handler:
        _reopen_ancestors(step, run)
    step.next(DropHandlers())


def find_run(step: Step, run_id: str) -> TaskRun:
    number = task_run_number(step.head.id, run_id)
    if (run := next((each for each in step.runs.under("") if each.number == number), None)) is None:
        raise Refused("missing", f"The execution has no task run {run_id}")
    return run


class ReopenFailed(Work, tag="reopen_failed"):
    def do(self, step: Step, root: TaskRun) -> None:
        runs, is_last = step.scan_descendants(root)
        for run in runs:
            if run.state in (State.FAILED, State.CANCELLED) and not _is_settled(step, run):
                reopen(step, run, afresh=run.error is not None and step.task(run).kind in _BEGUN_AFRESH)
                _reopen_ancestors(step, run)
        if is_last:
            step.next(DropHandlers())


def _is_settled(step: Step, run: TaskRun) -> bool:
    """Whether its failure stands: it is a handler's, or in a pass whose Loop has let it go."""
    place = step.place(run)
    loops = (each for each in step.runs.ancestors(run) if step.task(each).kind is Kind.LOOP)
    return place.in_handler or (place.in_pass and any(each.is_final for each in loops))


class DropHandlers(Work, tag="drop_handlers"):
    """Removes what will run again from nothing: handlers, and the children of a flowable begun afresh."""

    def do(self, step: Step, root: TaskRun) -> None:
        runs, is_last = step.scan_descendants(root)
        for run in runs:
            parent = step.runs.find(parent_path(run.path))
            if parent is None or (
                not parent.is_final and (step.place(run).phase is not Phase.MAIN or not parent.block)
            ):
                task_runs.close(step, run, State.CANCELLED, stop_job=not run.is_final)
                step.remove(run)
        if is_last:
            gates.seek_slot(step)


def reopen(step: Step, run: TaskRun, *, afresh: bool) -> None:
    """A flowable keeps what it had worked out about its children, unless it begins `afresh`."""
    kind = step.task(run).kind
    run.job = None  # The result of a job that is still out no longer counts.
    if kind in FLOWABLES and kind is not Kind.WORKING_DIRECTORY:
        run.block = None if afresh else run.block
        task_runs.move_attempt(step, run, State.RUNNING)
        step.move(run, State.RUNNING)
    else:
        run.block, run.losses = None, 0
        step.move(run, State.RESTARTED)
    run.error = None


def _reopen_ancestors(step: Step, run: TaskRun) -> None:
    for ancestor in step.runs.ancestors(run):
        if not ancestor.is_final:
            return
        reopen(step, ancestor, afresh=False)


def reopen_execution(step: Step) -> None:
    """The last ending is announced in full first. The new epoch keeps it from touching what follows."""
    head = step.head
    if not head.is_over:
        endings.finish(step)
    head.epoch += 1
    head.era += 1
    head.attempt_number += 1
    enter(head, Stage.REOPENING)
    head.labels["system.restarted"] = "true"
    head.outputs = head.handover = head.reason = head.successor = head.restarted_as = head.cascaded = None
    head.superseded_by = None
    head.purge_waits, head.distrusts_runs = False, head.distrusts_runs and step.is_first_level
    step.change(State.RESTARTED)


def _restart_pauses(step: Step) -> None:
    step.head.attempt_number += 1
    step.head.labels["system.restarted"] = "true"
    step.head.paused_by_hand = False
    while run := pauses.first_paused(step):
        step.cancel_timer(run)
        step.move(run, State.RESTARTED)
        step.later(task_runs.DropChildren(then=Begin), run)
    step.change(State.RESTARTED)
    task_runs.settle_state(step)
