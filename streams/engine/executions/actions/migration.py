"""Moves an execution that waits, or has failed, to a newer revision under the same id.

Its past must fit that revision: every task that has begun is in the same place, and none is new before it.
"""

from collections.abc import Iterator, Sequence

from streams.engine.effects import Refused
from streams.engine.executions.actions import replays, restarts
from streams.engine.executions.jobs import ask
from streams.engine.executions.places import FLOWABLES, Places, parent_path, places_of
from streams.engine.executions.step import Step
from streams.engine.executions.tasks.blocks import main_tasks
from streams.engine.executions.work import Work
from streams.engine.questions import about_executions
from streams.engine.questions.asking import Failure
from streams.engine.records.commands import Migrate
from streams.engine.records.rows import Block, Phase, Stage, TaskRun
from streams.engine.records.states import State
from streams.flow.model import Flow, Kind, Task
from streams.flow.problems import FlowError

MIGRATED_FROM = "system.migratedFrom"

_WAITING = (Stage.SCHEDULED, Stage.AWAITING_SLOT, Stage.ACTIVE)
# These go through their tasks once and in order, so what they have not come to may change.
_IN_ORDER = (Kind.SEQUENTIAL, Kind.ALLOW_FAILURE, Kind.IF, Kind.SWITCH, Kind.PAUSE, Kind.WORKING_DIRECTORY)


def on_migrate(step: Step, command: Migrate) -> None:
    latest = step.context.catalog.latest(step.head.flow_key, step.context.as_of)
    if latest is None:
        raise Refused("missing", "The execution's flow has been deleted")
    revision = command.revision or latest.revision
    _check(step, revision)
    step.is_news = not command.dry_run
    step.next(MoveRevision(revision, command.dry_run, command.request))


class MoveRevision(Work, tag="move_revision"):
    """The other revision may have more inputs. A worker may have to find their defaults."""

    is_lasting = True
    revision: int
    is_dry_run: bool
    request: str | None

    def do(self, step: Step, root: TaskRun) -> None:
        try:
            inputs = ask(step, root, about_executions.migrated_inputs, [self.revision, step.head.inputs])
            flow = _check(step, self.revision)
        except Failure as failure:
            step.reply(self.request, Refused("invalid", str(failure)))
        except Refused as refusal:
            step.reply(self.request, refusal)
        else:
            if not self.is_dry_run:
                step.head.inputs = inputs
                _move(step, flow, self.revision)
            step.reply(self.request)


def _check(step: Step, revision: int) -> Flow:
    head, context = step.head, step.context
    if (found := context.catalog.revision(head.flow_key, revision, context.as_of)) is None or found.deleted:
        raise Refused("missing", f"The flow has no revision {revision}")
    if revision <= head.revision:
        raise Refused("conflict", f"The execution is at revision {head.revision} already")
    if _has_failed(step):
        if head.restarted_as:
            raise Refused("conflict", f"The execution has been restarted already, as {head.restarted_as}")
        replays.check_restartable(head)
    elif head.stage not in _WAITING:
        raise Refused("conflict", f"The execution is {head.state}, and neither waits nor has failed")
    if head.open_jobs or head.agenda:
        raise Refused("conflict", "A task of the execution is with a worker. Try again once it waits")
    try:
        flow = context.compile(found)
    except FlowError as error:
        raise Refused("invalid", f"Revision {revision} cannot be loaded: {error}") from None
    if misfit := next(_misfits(step, flow), None):
        raise Refused("conflict", f"Its past does not fit revision {revision}: {misfit}")
    return flow


def _move(step: Step, flow: Flow, revision: int) -> None:
    head, places, has_failed = step.head, places_of(flow), _has_failed(step)
    runs = list(step.runs.under(""))
    for run in [run for run in runs if not replays.fits(step, run, places)]:
        step.remove(run)
        runs.remove(run)
    if has_failed:
        restarts.reopen_execution(step)
        step.next(restarts.ReopenFailed())
    elif head.stage is Stage.AWAITING_SLOT:  # It keeps its place, and so the gates of its old revision.
        head.gate_names = head.gate_names or {}
    for run in (step.runs.root, *runs):
        if run.block and run.block.phase is Phase.MAIN and run.block.size and _is_in_order(step, run):
            run.block.size = len(main_tasks(places[run.task_id].task, run.block))
            step.save(run)
    if isinstance(head.variables, dict):
        added = flow.variables.keys() - step.flow.variables.keys()
        head.variables = {name: flow.variables[name] for name in sorted(added)} | head.variables
    step.log("INFO", f"Migrated from revision {head.revision} to {revision}")
    head.labels[MIGRATED_FROM], head.revision = str(head.revision), revision
    step.flow, step.places = flow, places


def _misfits(step: Step, flow: Flow) -> Iterator[str]:
    places, old = places_of(flow), step.flow
    timed = [[(each.id, each.max_duration) for each in one.sla] for one in (old, flow)]
    if any(step.head.deadlines) and timed[0] != timed[1]:
        yield "its `sla` timers have been set, and that revision has others"
    for run in step.runs.under(""):
        if not replays.fits(step, run, places) and not _is_undone(step, run):
            yield f"`{run.task_id}` has begun, and is not in the same place or not of the same kind"
    for run in (step.runs.root, *step.runs.under("")):
        if run.block and not _is_undone(step, run) and step.task(run).kind in FLOWABLES:
            yield from _reordered(step, run, run.block, places)


def _reordered(step: Step, run: TaskRun, block: Block, places: Places) -> Iterator[str]:
    old, new = step.task(run), places[run.task_id].task
    was, now = main_tasks(old, block), main_tasks(new, block)
    goes_on = _is_reopened(step, run) or (not run.is_final and block.phase is Phase.MAIN)
    begun = None
    if goes_on and _is_in_order(step, run):
        children = (step.runs.find(f"{run.path}/{task.id}") for task in was[: block.next])
        begun = sum(child is not None and not _is_undone(step, child) for child in children)
    yield from _differences(was[:begun], now[:begun])
    if not (goes_on or run.is_final):
        was, now = (each.errors if block.phase is Phase.ERRORS else each.finally_ for each in (old, new))
        yield from _differences(was[: block.handled], now[: block.handled])


def _differences(was: Sequence[Task], now: Sequence[Task]) -> Iterator[str]:
    for old, new in zip(was, now, strict=False):
        if old.id != new.id:
            yield f"it came to `{old.id}` where that revision has `{new.id}`"
        elif old.depends_on != new.depends_on:
            yield f"`{old.id}` depends on other tasks"
    for task in (*was[len(now) :], *now[len(was) :]):
        yield f"`{task.id}` has been added to or removed from a block that has begun"


def _has_failed(step: Step) -> bool:
    return step.head.state is State.FAILED and step.head.is_over


def _is_in_order(step: Step, run: TaskRun) -> bool:
    return step.task(run).kind in _IN_ORDER


def _is_reopened(step: Step, run: TaskRun) -> bool:
    return _has_failed(step) and (not run.path or run.state in (State.FAILED, State.CANCELLED))


def _is_undone(step: Step, run: TaskRun) -> bool:
    """Whether a restart runs it again from nothing, so that it need not fit."""
    if not run.path:
        return False
    place, parent = step.place(run), step.runs.at(parent_path(run.path))
    if place.phase is not Phase.MAIN and _is_reopened(step, parent):
        return True
    return (_is_reopened(step, run) and run.block is None) or _is_undone(step, parent)
