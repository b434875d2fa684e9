"""The `timeout` of a flowable or a Subflow. A worker's task, a Pause and a Sleep see to their own.

`onChildFailure` stops a flowable's tasks in the same way.
"""

from streams.engine.effects import SetTimer
from streams.engine.executions import jobs
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import attempts, blocks, task_runs
from streams.engine.executions.work import Work
from streams.engine.questions import about_tasks
from streams.engine.records.commands import Kill, Wake
from streams.engine.records.rows import Link, Phase, TaskRun, link_key
from streams.engine.records.states import State
from streams.engine.times import iso_duration
from streams.flow.model import Kind

_CALLERS = (Kind.SUBFLOW, Kind.BATCH_SUBFLOWS)


def lacks_deadline(step: Step, run: TaskRun) -> bool:
    task = step.task(run)
    if task.timeout is None or task.kind is Kind.PAUSE or step.is_first_level:
        return False
    return not (run.deadline or run.error)


class SetDeadline(Work, tag="set_deadline"):
    then: type[Work]

    def do(self, step: Step, run: TaskRun) -> None:
        run.timeout = jobs.ask(step, run, about_tasks.timeout)
        run.deadline = step.now + run.timeout
        wake = Wake(execution_id=step.head.id, path=run.path, due=run.deadline)
        step.effects.append(SetTimer(run.deadline, step.deadline_name(run), wake))
        step.save(run)
        step.next(self.then(), run)


def on_deadline(step: Step, run: TaskRun) -> None:
    """The timeout bounds a flowable's own tasks. Its `errors` and `finally` then run as after any failure."""
    block, error = run.block, f"Timeout after {iso_duration(run.timeout)}"
    if step.task(run).kind is Kind.SUBFLOW:
        step.next(KillChildren(error), run)
        jobs.cancel(step, run)
        attempts.end_attempt(step, run, State.FAILED, error=error)
    elif block is None:
        jobs.cancel(step, run)
        attempts.fail(step, run, error)
    elif block.phase is Phase.MAIN:
        task_runs.set_error(step, run, error)
        block.worst = State.FAILED
        if run.state is State.PAUSED or not block.handling:  # Otherwise its tasks have just ended.
            block.handling = True
            step.cancel_timer(run)
            step.move(run, State.RUNNING)
            step.next(TimeOut(), run)
    step.save(run)


class TimeOut(Work, tag="time_out"):
    def do(self, step: Step, run: TaskRun) -> None:
        if _stop_descendants(step, run, State.FAILED, run.error):
            blocks.end_main(step, run)


def interrupt(step: Step, run: TaskRun) -> None:
    block = blocks.block_of(run)
    if _stop_descendants(step, run, block.interrupts or State.FAILED, "Another task of its block has failed"):
        task_runs.end(step, run, task_runs.allowed(step.task(run), block.worst))


def _stop_descendants(step: Step, run: TaskRun, state: State, error: str | None) -> bool:
    """Stops a page of them, and returns whether that was the last."""
    descendants, is_last = step.scan_descendants(run)
    for each in descendants:
        if not each.is_final and step.task(each).kind in _CALLERS:
            step.later(KillChildren(error), each)
        task_runs.close(step, each, state, stop_job=True)
    if is_last:
        task_runs.settle_state(step)
    return is_last


class KillChildren(Work, tag="kill_children"):
    """The error makes a retry or a restart call anew, and not wait for the child that was killed."""

    is_lasting = is_for_ended_runs = True
    error: str | None = None

    def do(self, step: Step, run: TaskRun) -> None:
        links, _ = step.scan(link_key(step.head.id, f"{run.number}/"), Link)
        for key, link in links:
            if link.call and link.state is None:
                link.call, link.error = None, self.error
                step.keep(key, link)
                step.effects.append(Kill(execution_id=link.child, tenant=step.head.tenant))
