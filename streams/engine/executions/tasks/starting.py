"""Begins an attempt, in the way that the task's kind asks for."""

from contextlib import suppress

from streams.engine.executions.jobs import ask, fence_in
from streams.engine.executions.lifecycle.holding import holds_task
from streams.engine.executions.places import FLOWABLES
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import blocks, pools, task_runs
from streams.engine.executions.tasks.attempts import EXECUTION_EDITORS
from streams.engine.executions.tasks.events import Await, Encode, Send
from streams.engine.executions.tasks.flowables import OpenFlowable
from streams.engine.executions.tasks.runnables import Dispatch, Perform, Route
from streams.engine.executions.tasks.subflows import Call, CallBatches
from streams.engine.executions.tasks.timeouts import SetDeadline, lacks_deadline
from streams.engine.executions.upcalls import Begin, Revisit
from streams.engine.executions.work import Work
from streams.engine.questions import about_tasks
from streams.engine.questions.asking import Failure
from streams.engine.records.rows import TaskRun
from streams.engine.records.states import State
from streams.flow.fence import Fenced
from streams.flow.model import Kind

# The executor itself bounds these by their `timeout`.
_FIRST_WORK = dict.fromkeys(FLOWABLES, OpenFlowable) | {Kind.SUBFLOW: Call, Kind.BATCH_SUBFLOWS: CallBatches}
_EVENT_WORK = {Kind.WAIT_FOR_EVENT: Await, Kind.SEND_EVENT: Send, Kind.EMIT: Encode}


def begin(step: Step, run: TaskRun) -> None:
    task = step.task(run)
    try:
        fence_in(step).check_type(task.type)
    except Fenced as error:
        raise Failure(str(error)) from None
    if not step.result and holds_task(step):
        task_runs.put_off(step, step.planned)
    elif task.run_if is not None and not ask(step, run, about_tasks.should_run):
        step.next(Skip(), run)
    elif task.pool:
        pools.ask_for_slot(step, run, task.pool)
    else:
        launch(step, run)


def launch(step: Step, run: TaskRun) -> None:
    task = step.task(run)
    if task.kind is Kind.WORKER:
        task_runs.open_attempt(step, run)
        step.move(run, State.SUBMITTED)
        step.next(Route() if task.worker_group else Dispatch(), run)
    elif task.kind in EXECUTION_EDITORS:
        step.move(run, State.RUNNING)
        step.next(Perform(), run)
    elif first := _FIRST_WORK.get(task.kind):
        task_runs.set_running(step, run)
        step.next(SetDeadline(then=first) if lacks_deadline(step, run) else first(), run)
    else:
        step.move(run, State.SUBMITTED)
        task_runs.set_running(step, run)
        step.pass_slot(run.slot)
        step.next(_EVENT_WORK.get(task.kind, Perform)(), run)


def revisit(step: Step, run: TaskRun) -> None:
    if not run.block or step.task(run).kind is Kind.BATCH_SUBFLOWS:
        step.next(Begin(), run)
    elif lacks_deadline(step, run):
        step.next(SetDeadline(then=Revisit), run)
    else:
        task_runs.set_running(step, run)
        blocks.run_main(step, run, State.FAILED if run.error else State.SUCCESS)


class Skip(Work, tag="skip"):
    """In Kestra a flowable has its outputs from the moment that it is created, so a skipped one does too."""

    def do(self, step: Step, run: TaskRun) -> None:
        kind = step.task(run).kind
        if kind in (Kind.IF, Kind.SWITCH):
            with suppress(Failure):
                step.set_outputs(run, ask(step, run, about_tasks.branch)["outputs"])
        elif kind in FLOWABLES:
            step.set_outputs(run, {"iterationCount": 1} if kind is Kind.LOOP_UNTIL else {})
        task_runs.open_attempt(step, run)
        task_runs.end(step, run, State.SKIPPED)
