"""The life of a task run, whatever its type: created, tried, ended."""

from streams.engine.executions import jobs
from streams.engine.executions.places import parent_path
from streams.engine.executions.step import MOVE_WEIGHT, Step
from streams.engine.executions.upcalls import Begin, CheckSla, Ended, RemoveDirectory
from streams.engine.executions.work import Planned, Work, restored
from streams.engine.records.rows import Agenda, Attempt, Stage, TaskRun
from streams.engine.records.states import FINAL, HISTORY_MAX, State, Transition, record
from streams.flow.model import Kind, Task

ERROR_CHARACTERS_MAX = 170_000  # This leaves room for the longest log line, sealed.
LINGERING_MAX = 100


def create(
    step: Step,
    parent: TaskRun,
    task: Task,
    digest: str = "",
    value: str | None = None,
    iteration: int | None = None,
) -> TaskRun:
    run = add(step, parent, task, digest, value, iteration, State.CREATED)
    step.later(Begin(), run)
    return run


def add(
    step: Step,
    parent: TaskRun,
    task: Task,
    digest: str,
    value: str | None,
    iteration: int | None,
    state: State,
) -> TaskRun:
    step.head.run_count += 1
    run = TaskRun(
        path=f"{parent.path}/{digest}{task.id}",
        number=step.head.run_count,
        task_id=task.id,
        parent_number=parent.number,
        history=[Transition(state=state, at=step.now)],
        value=value,
        iteration=iteration,
    )
    step.add(run)
    return run


def is_trying(run: TaskRun) -> bool:
    return bool(run.attempts) and run.attempts[-1].history[-1].state not in FINAL


def open_attempt(step: Step, run: TaskRun, state: State = State.CREATED) -> None:
    if not is_trying(run):
        if len(run.attempts) == HISTORY_MAX:
            del run.attempts[HISTORY_MAX // 2]
        run.attempts.append(Attempt(history=[Transition(state=state, at=step.now)]))
        run.attempt_count += 1
        run.error = None
        step.head.weight += 2 * MOVE_WEIGHT


def move_attempt(step: Step, run: TaskRun, state: State, at: int | None = None) -> None:
    if run.attempts and run.attempts[-1].history[-1].state is not state:
        record(run.attempts[-1].history, state, at or step.now)


def set_running(step: Step, run: TaskRun, at: int | None = None) -> None:
    open_attempt(step, run)
    move_attempt(step, run, State.RUNNING, at)
    step.move(run, State.RUNNING, at)


def set_error(step: Step, run: TaskRun, error: str) -> None:
    run.error = error[:ERROR_CHARACTERS_MAX]
    step.head.weight += len(run.error)
    step.log("ERROR", run.error, run)
    step.save(run)


def allowed(task: Task, state: State) -> State:
    if state is State.FAILED and task.allow_failure:
        state = State.WARNING
    return State.SUCCESS if state is State.WARNING and task.allow_warning else state


def end(step: Step, run: TaskRun, state: State) -> None:
    """Gives the run its final state, and has its parent told."""
    if is_trying(run):
        move_attempt(step, run, state)
    step.move(run, state)
    if step.head.stage is Stage.ACTIVE and step.flow.sla and any(each.assertion for each in step.flow.sla):
        step.later(CheckSla())
    step.later(Ended(), run)


def end_flowable(step: Step, run: TaskRun, state: State, *, has_open_children: bool) -> None:
    if not has_open_children:
        end(step, run, state)
        return
    move_attempt(step, run, state)
    step.move(run, state)
    step.later(Abandon(), run)


class Abandon(Work, tag="abandon"):
    """Gives an ended flowable's state to what is unfinished inside it. Work on a worker goes on."""

    is_for_ended_runs = True

    def do(self, step: Step, run: TaskRun) -> None:
        descendants, is_last = step.scan_descendants(run)
        for each in descendants:
            if _lingers(step, each):
                step.head.lingering.append(each.path)
                move_attempt(step, each, run.state)
                step.move(each, run.state)
            close(step, each, run.state, stop_job=False)
        if is_last:
            settle_state(step)
            end(step, run, run.state)


def _lingers(step: Step, run: TaskRun) -> bool:
    """In Kestra a Sleep is with a worker, so it goes on too, and later tasks see how it really ends."""
    is_asleep = run.state is State.RUNNING and run.due is not None and step.task(run).kind is Kind.SLEEP
    return is_asleep and not step.is_first_level and len(step.head.lingering) < LINGERING_MAX


def close(step: Step, run: TaskRun, state: State, *, stop_job: bool) -> None:
    """Ends a run from outside, without a word to its parent."""
    jobs.cancel(step, run, only_pinned=not stop_job)
    if not run.is_final:
        step.cancel_timer(run)
        if is_trying(run):
            move_attempt(step, run, state)
        step.move(run, state)
        if run.worker:
            step.later(RemoveDirectory(run.path))


def parent_of(step: Step, run: TaskRun) -> TaskRun:
    return step.runs.at(parent_path(run.path))


def settle_state(step: Step) -> None:
    """An active execution is PAUSED or RETRYING as long as any of its task runs is."""
    head = step.head
    if head.stage is Stage.ACTIVE:
        if head.paused_runs or head.paused_by_hand:
            step.change(State.PAUSED)
            return
        step.change(State.RETRYING if head.retrying_runs else State.RUNNING)
        if head.paused_work:
            step.later(TakeUpPausedWork())


class DropChildren(Work, tag="drop_children"):
    """Removes a task run's descendants."""

    then: type[Work]

    def do(self, step: Step, run: TaskRun) -> None:
        descendants, is_last = step.scan_descendants(run)
        for each in descendants:
            step.remove(each)
        if is_last:
            step.next(self.then(), run)


def put_off(step: Step, planned: Planned) -> None:
    step.head.paused_work += 1
    step.rows.put(f"{step.head.id}/h/{step.head.paused_work:012d}", Agenda(work=[planned.saved()]))


class TakeUpPausedWork(Work, tag="release"):
    def do(self, step: Step, _root: TaskRun) -> None:
        # Otherwise the next resume, or the release, takes up the rest.
        if step.head.state is not State.PAUSED and step.head.held_at is None:
            pages, is_last = step.scan(f"{step.head.id}/h/", Agenda)
            for key, agenda in pages:
                step.rows.delete(key)
                step.agenda += map(restored, agenda.work)
            if is_last and not step.planned.cursor:
                step.head.paused_work = 0
