"""What follows when an attempt ends: the final state, or a retry."""

from hashlib import blake2b
from typing import Any

from streams.engine.executions.jobs import ask
from streams.engine.executions.lifecycle import endings
from streams.engine.executions.places import FLOWABLES
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import task_runs
from streams.engine.executions.upcalls import Begin
from streams.engine.executions.work import Work
from streams.engine.ids import successor_id
from streams.engine.questions import about_tasks
from streams.engine.questions.asking import Failure
from streams.engine.records.rows import Phase, Stage, TaskRun, link_key, link_name
from streams.engine.records.states import State
from streams.engine.times import to_millis
from streams.flow.model import Kind, Retry

# These change the execution itself, so in Kestra they never visit a worker and are never retried.
EXECUTION_EDITORS = (Kind.LABELS, Kind.SET_VARIABLES, Kind.UNSET_VARIABLES, Kind.EXIT)


def fail(step: Step, run: TaskRun, error: str) -> None:
    """Fails a task run because something that it needed could not be had."""
    if step.task(run).kind in FLOWABLES:  # As in Kestra, neither its handlers nor `allowFailure` apply.
        task_runs.open_attempt(step, run)
        task_runs.set_error(step, run, error)
        task_runs.end_flowable(step, run, State.FAILED, has_open_children=run.block is not None)
    else:
        end_attempt(step, run, State.FAILED, error=error)


def end_attempt(
    step: Step, run: TaskRun, state: State, outputs: Any = None, error: str | None = None
) -> None:
    task, head = step.task(run), step.head
    task_runs.open_attempt(step, run, state)
    task_runs.move_attempt(step, run, state)
    if error:
        task_runs.set_error(step, run, error)
    if outputs is not None or (
        run.outputs is None and task.kind not in (*EXECUTION_EDITORS, Kind.BATCH_SUBFLOWS)
    ):
        step.set_outputs(run, {} if outputs is None else outputs)
    if run.attempt_count > 1:
        states = {attempt.history[-1].state for attempt in run.attempts}
        head.attempt_states = sorted({*head.attempt_states, *states})
    if state is State.KILLED:
        endings.stop_at(step, run, state)
    elif state is State.FAILED and (policy := step.place(run).retry) and policy.when is not None:
        step.next(JudgeError(policy.when, outputs), run)
    elif state is not State.FAILED or not _retry(step, run):
        if state is State.SUCCESS and run.attempt_count > 1 and task.retry and task.retry.warning_on_retry:
            state = State.WARNING
        task_runs.end(step, run, task_runs.allowed(task, state))


class JudgeError(Work, tag="judge_error"):
    """Retries a failed attempt only if its policy's `when` holds."""

    when: str
    outputs: Any  # The attempt's own. Its task run may still have an earlier one's.

    def do(self, step: Step, run: TaskRun) -> None:
        argument = {"when": self.when, "message": run.error, "outputs": self.outputs}
        try:
            is_wanted = ask(step, run, about_tasks.should_retry, argument)
        except Failure as failure:
            step.log("ERROR", "It is not retried, since the retry's `when` cannot be rendered:", run)
            step.log("ERROR", str(failure), run)
            is_wanted = False
        if not (is_wanted and _retry(step, run)):
            task_runs.end(step, run, task_runs.allowed(step.task(run), State.FAILED))


def begin_retry(step: Step, run: TaskRun) -> None:
    parent = task_runs.parent_of(step, run)
    if parent.path and parent.block and parent.block.phase is Phase.MAIN:
        for handler in step.task(parent).errors[:1]:
            if (aside := step.runs.find(f"{parent.path}/{handler.id}")) and aside.is_final:
                for each in (aside, *step.runs.under(aside.path)):
                    step.remove(each)
    step.rows.delete(link_key(step.head.id, link_name(run.number)))  # A retry starts a new child.
    step.move(run, State.CREATED)
    task_runs.settle_state(step)
    step.next(Begin(), run)


def end_aside(step: Step, aside: TaskRun) -> None:
    run = step.runs.find(aside.aside_for or "")
    aside.aside_for = None
    step.save(aside)
    if run and run.state is State.RETRYING and (policy := step.place(run).retry):
        ended = run.attempts[-1].history[-1].at
        step.set_timer(run, max(0, ended + _delay(step, run, policy, run.attempt_count) - step.now))


def _retry(step: Step, run: TaskRun) -> bool:
    place, head = step.place(run), step.head
    policy = place.retry
    if policy is None or place.task.kind in (*EXECUTION_EDITORS, Kind.BATCH_SUBFLOWS) or head.is_over:
        return False
    if place.task.allow_failure and not place.task.retry:  # Only its own policy overrides that.
        return False
    if policy.new_execution:
        tries, since = head.attempt_number, head.original_created or head.history[0].at
    else:
        tries, since = run.attempt_count, run.attempts[0].history[0].at
    delay = _delay(step, run, policy, tries)
    if policy.max_attempts is not None and tries >= policy.max_attempts:
        return False
    if policy.max_duration is not None and step.now + delay >= since + to_millis(policy.max_duration):
        return False
    if policy.new_execution:
        return head.stage is Stage.ACTIVE and _retry_execution(step, run, delay)
    step.move(run, State.FAILED)
    step.move(run, State.RETRYING)
    if not _start_aside(step, run):
        step.set_timer(run, delay)
    task_runs.settle_state(step)
    return True


def _retry_execution(step: Step, run: TaskRun, delay: int) -> bool:
    """Starting the next execution is a duty of this one's ending. It waits out the delay as CREATED."""
    head = step.head
    head.successor, head.successor_date = successor_id(head.id, head.epoch), step.now + delay
    step.move(run, State.FAILED)
    step.move(run, State.RETRIED)
    endings.stop_at(step, run, State.RETRIED)
    return True


def _start_aside(step: Step, run: TaskRun) -> bool:
    """Kestra's quirk: under an inherited policy, the parent's first `errors` task runs between attempts."""
    place, parent = step.place(run), task_runs.parent_of(step, run)
    if (
        place.task.retry
        or place.phase is not Phase.MAIN
        or not (parent.path and place.parent and place.parent.errors)
    ):
        return False
    if step.runs.find(f"{parent.path}/{place.parent.errors[0].id}"):
        return False
    task_runs.create(step, parent, place.parent.errors[0]).aside_for = run.path
    return True


def _delay(step: Step, run: TaskRun, policy: Retry, tries: int) -> int:
    interval = to_millis(policy.interval)
    longest = None if policy.max_interval is None else to_millis(policy.max_interval)
    if policy.type == "exponential":  # In Kestra this is linear, and starts at zero.
        delay = interval * int(policy.delay_factor) * (tries - 1)
        return delay if longest is None else min(delay, longest)
    if policy.type == "random" and longest is not None and longest > interval:
        chance = blake2b(f"{step.head.id}/{run.number}/{tries}".encode(), digest_size=8).digest()
        return interval + int.from_bytes(chance) % (longest - interval)
    return interval
