"""A replay is a new execution, often on another partition, so its source sends it its task runs."""

from copy import deepcopy
from typing import Any

from msgspec import field

from streams.engine.effects import Refused
from streams.engine.executions.places import FLOWABLES, Places, parent_path, places_of
from streams.engine.executions.step import Step
from streams.engine.executions.work import Work
from streams.engine.records.commands import ChildEnded, Copy, Replay, Seed, Start
from streams.engine.records.rows import HELD_BY, Caller, Execution, Phase, TaskRun, Values
from streams.engine.records.states import FINAL, State, Transition, record
from streams.flow.model import Kind
from streams.flow.vault import size_of

COPY_BYTES = 400_000
_PHASES = list(Phase)


def replay_start(step: Step, new_id: str) -> Start:
    """The start of a new execution with this one's inputs, as the next of its line."""
    head = step.head
    labels = {
        key: value
        for key, value in head.labels.items()
        if key not in ("system.replayed", "system.restarted", HELD_BY)
    }
    return Start(
        execution_id=new_id,
        tenant=head.tenant,
        actor=head.actor,
        namespace=head.namespace,
        flow_id=head.flow_id,
        revision=head.revision,
        inputs=head.inputs,
        inputs_are="checked",
        labels=labels | {"system.replay": "true"},
        trigger=head.trigger,
        depth=head.depth,
        descent=head.descent,
        priority=head.given_priority,
        parent_id=head.id,
        original_id=head.original_id or head.id,
        original_created=head.original_created or head.history[0].at,
        attempt_number=head.attempt_number + 1,
    )


def passed_on(caller: Caller, child: str, successor: str) -> ChildEnded:
    """Tells the caller that another execution has taken its child's place."""
    news = ChildEnded(execution_id=caller.execution_id, link=caller.link, child=child, state=State.RETRIED)
    news.successor, news.reminder = successor, True
    return news


def check_restartable(head: Execution) -> None:
    """A FAILED execution with no failed task run, as when its child was mended, goes on where it was."""
    has_begun = head.run_count or any(each.state is State.RUNNING for each in head.history)
    if not head.failed_runs and not (head.state is State.FAILED and has_begun):
        raise Refused("invalid", "No task run has failed, so there is nothing to restart")


def replay(step: Step, command: Replay, target: TaskRun | None) -> None:
    """The new execution gives the reply."""
    head, context = step.head, step.context
    start = replay_start(step, command.new_id)
    start.request, start.actor, start.revision = (
        command.request,
        command.actor,
        command.revision or head.revision,
    )
    start.repeatable, start.descent = command.repeatable, None
    if context.catalog.revision(head.flow_key, start.revision, context.as_of) is None:
        raise Refused("missing", f"The flow has no revision {start.revision}")
    if command.inputs is not None:
        kept = head.inputs if isinstance(head.inputs, dict) and isinstance(command.inputs, dict) else {}
        start.inputs, start.inputs_are = kept | command.inputs if kept else command.inputs, "raw"
    elif start.revision != head.revision:
        start.inputs_are = "untyped"  # The other revision may have more defaults.
    if target or command.from_failures:
        if head.state not in FINAL:
            fault = "can be replayed only from its start" if target else "cannot be restarted"
            raise Refused("conflict", f"An execution that is {head.state} {fault}")
        if not target:
            check_restartable(head)
        if target or command.inputs is not None:
            _check_no_approval_is_kept(step, target)
        if not target and not step.is_first_level:
            head.restarted_as, start.caller = command.new_id, head.caller
        path = target.path if target else None
        start.seed = _seed(step, path)
        step.later(CopyRuns(command.new_id, start.revision, path))
    head.labels["system.replayed"] = "true"
    step.effects.append(start)


def _check_no_approval_is_kept(step: Step, target: TaskRun | None) -> None:
    """An approval is for one execution, with its inputs."""
    path = target.path if target else None
    for run in step.runs.under(""):
        if run.approval and run.approval.given and run.path != path and not _comes_after(step, run, path):
            raise Refused(
                "forbidden", f"That would use the approval `{run.task_id}` again. Replay from there"
            )


class CopyRuns(Work, tag="copy_runs"):
    is_lasting = True
    to: str
    revision: int
    target: str | None = field(name="from")  # The path of the task run at which the replay begins.

    def do(self, step: Step, root: TaskRun) -> None:
        context = step.context
        revision = context.catalog.revision(step.head.flow_key, self.revision, context.as_of)
        places = places_of(context.compile(revision)) if revision else {}
        runs, is_last = step.scan_descendants(root)
        kept = [run for run in runs if fits(step, run, places) and not _comes_after(step, run, self.target)]
        for batch in _batches([_copy(step, run, self.target) for run in kept]):
            step.effects.append(Copy(execution_id=self.to, runs=step.charge(batch)))
        if is_last:
            step.later(CopyValues(self.to))


class CopyValues(Work, tag="copy_values"):
    is_lasting = True
    to: str

    def do(self, step: Step, _root: TaskRun) -> None:
        pages, is_last = step.scan(f"{step.head.id}/v/", Values)
        for batch in _batches([(key.removeprefix(step.head.id), page) for key, page in pages]):
            step.effects.append(Copy(execution_id=self.to, values=step.charge(dict(batch))))
        if is_last:
            step.effects.append(Copy(execution_id=self.to, last=True))


def _seed(step: Step, path: str | None) -> Seed:
    """The replay's states are dated now, but its templates keep the start date that the copied runs saw."""
    head = step.head
    seed = Seed(history=deepcopy(head.history), run_count=head.run_count, variables=head.variables, path=path)
    if not step.is_first_level:
        seed.start_date = head.start_date or head.history[0].at
        seed.history = [Transition(state=each.state, at=step.now) for each in head.history]
    record(seed.history, State.RESTARTED, step.now)
    return seed


def fits(step: Step, run: TaskRun, places: Places) -> bool:
    """Whether the other revision has the same task in the same place."""
    old, new = step.place(run), places.get(run.task_id)
    return new is not None and [(each.task.id, each.task.kind, each.phase) for each in (*old.above, old)] == [
        (each.task.id, each.task.kind, each.phase) for each in (*new.above, new)
    ]


def _comes_after(step: Step, run: TaskRun, target: str | None) -> bool:
    """Whether the run would not have existed when the target began."""
    if step.place(run).phase is Phase.AFTER or any(
        each.phase is Phase.AFTER for each in step.place(run).above
    ):
        return True
    if target is None or f"{target}/".startswith(f"{run.path}/"):
        return False
    own, other = run.path.split("/"), target.split("/")
    depth = next((at for at, pair in enumerate(zip(own, other, strict=False)) if pair[0] != pair[1]), None)
    if depth is None:
        return True  # The run is inside the target.
    return _follows(
        step, step.runs.at("/".join(own[: depth + 1])), step.runs.at("/".join(other[: depth + 1]))
    )


def _follows(step: Step, run: TaskRun, sibling: TaskRun) -> bool:
    own, other = step.place(run), step.place(sibling)
    if own.parent is None or other.parent is None:
        return run.number > sibling.number
    if own.phase is not other.phase:
        return _PHASES.index(own.phase) > _PHASES.index(other.phase)
    kind = own.parent.kind if own.phase is Phase.MAIN else Kind.SEQUENTIAL
    if kind is Kind.DAG:
        needs, seen = list(own.task.depends_on), set()
        while needs:
            if (need := needs.pop()) not in seen:
                seen.add(need)
                needs += step.places[need].task.depends_on
        return sibling.task_id in seen
    if run.iteration != sibling.iteration:
        block = step.runs.at(parent_path(run.path)).block
        return bool(block and block.limit == 1) and (run.iteration or 0) > (sibling.iteration or 0)
    return kind not in (Kind.PARALLEL, Kind.EACH_PARALLEL) and own.index > other.index


def _copy(step: Step, run: TaskRun, target: str | None) -> TaskRun:
    copy = deepcopy(run)
    copy.job = copy.due = copy.worker = copy.aside_for = copy.slot = copy.awaits = None
    kind = step.task(run).kind
    if target is not None and f"{target}/".startswith(f"{run.path}/"):
        is_flowable = kind in FLOWABLES and kind is not Kind.WORKING_DIRECTORY
        record(copy.history, State.RUNNING if is_flowable else State.RESTARTED, step.now)
        copy.error = None
        if run.path == target or not is_flowable:
            copy.block = copy.outputs = None
    return copy


def _batches(rows: list[Any]) -> list[list[Any]]:
    batches: list[list[Any]] = []
    room = 0
    for row in rows:
        if (size := size_of(row)) > room:
            batches.append([])
            room = COPY_BYTES
        batches[-1].append(row)
        room -= size
    return batches
