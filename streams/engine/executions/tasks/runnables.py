"""Tasks that do something: in the executor's own step, or on a worker."""

import re

from msgspec.structs import replace

from streams.engine.executions import chains, jobs, notes
from streams.engine.executions.lifecycle import endings
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import subflows, task_runs
from streams.engine.executions.tasks.attempts import EXECUTION_EDITORS, end_attempt
from streams.engine.executions.tasks.directories import OpenDirectory, directory_of
from streams.engine.executions.tasks.loops import LeavePass
from streams.engine.executions.variables import changed_variables, passes_around
from streams.engine.executions.work import Work
from streams.engine.questions import about_tasks
from streams.engine.questions.asking import Failure, label_objection
from streams.engine.records.commands import JobEnded
from streams.engine.records.jobs import NAME_PATTERN, position_of
from streams.engine.records.rows import TaskRun
from streams.engine.records.states import State
from streams.flow.loading.task_builder import MERGE_OUTPUTS
from streams.flow.model import Kind


class Perform(Work, tag="perform"):
    """Runs a task that has no outside effect, in the executor."""

    def do(self, step: Step, run: TaskRun) -> None:
        head, kind = step.head, step.task(run).kind
        variables, own_pass = None, None
        if kind in EXECUTION_EDITORS:
            own_pass = next(passes_around(step.places, step.runs, run), None)
        if kind is Kind.SET_VARIABLES or kind is Kind.UNSET_VARIABLES:
            variables = changed_variables(head, step.places, step.runs, run)
            variables = step.flow.variables if variables is None else variables
        answer = jobs.ask(step, run, about_tasks.perform, variables)
        for level, message in answer.get("lines", ()):
            step.log(level, message, run)
        if "logFile" in answer:
            run.attempts[-1].log_file = answer["logFile"]
        if "sleep" in answer:
            run.error = answer.get("error")
            step.set_timer(run, answer["sleep"])
            return
        if kind in EXECUTION_EDITORS:
            if objection := label_objection(labels := head.labels | answer.get("labels", {})):
                raise Failure(objection)
            task_runs.set_running(step, run)
            head.labels = labels
        if "variables" in answer:
            (own_pass or head).variables = answer["variables"]
            step.save(own_pass or run)
        if own_pass and answer.get("state", State.KILLED) != State.KILLED:
            _leave_pass(step, run, own_pass, State(answer["state"]))
        elif "state" in answer:
            endings.stop_at(step, run, State(answer["state"]))
        else:
            state = State.FAILED if "error" in answer else State.SUCCESS
            end_attempt(step, run, state, answer.get("outputs"), answer.get("error"))


def _leave_pass(step: Step, run: TaskRun, own_pass: TaskRun, state: State) -> None:
    for each in (run, *step.runs.ancestors(run)):
        if each.path == own_pass.path:
            break
        task_runs.close(step, each, state, stop_job=False)
    step.next(LeavePass(state), own_pass)


def end_sleep(step: Step, run: TaskRun) -> None:
    state = State.FAILED if run.error else State.SUCCESS
    if run.is_final:
        task_runs.move_attempt(step, run, state)
        step.move(run, task_runs.allowed(step.task(run), state))
    else:
        end_attempt(step, run, state, error=run.error)


class Route(Work, tag="route"):
    """Chooses the worker group."""

    def do(self, step: Step, run: TaskRun) -> None:
        group = jobs.ask(step, run, about_tasks.worker_group)
        if group and not re.match(NAME_PATTERN, group):
            raise Failure(
                "A worker group's key may have letters, digits, '.', '_' and '-', up to 150 of them"
            )
        run.worker_group = group or None
        step.save(run)
        step.next(Dispatch() if step.task(run).kind is Kind.WORKER else OpenDirectory(), run)


class Dispatch(Work, tag="dispatch"):
    """Sends a task to a worker and, the second time, takes its result."""

    def do(self, step: Step, run: TaskRun) -> None:
        task = step.task(run)
        if result := step.result:
            _note_result(step, run, result)
            end_attempt(step, run, result.state, result.value, result.error)
            return
        directory = directory_of(step, run)
        run.deliveries += not step.is_first_level
        if (chained := step.chained) and chained.goes_on_to == position_of(run.number, run.path):
            jobs.follow(step, run, chained)
            if step.context.shows_followers:
                step.effects.append(replace(jobs.task_job(step, run, task.plugin, None), number=chained.job))
            return
        job = jobs.task_job(step, run, task.plugin, directory)
        job.followers = chains.foresee(step, run)
        if task.plugin == MERGE_OUTPUTS:
            job.argument = {"outputs": subflows.batch_outputs(step, run)}
        may_have_note = directory or run.redeliveries
        jobs.book(step, run, job, notes.left_for(step, run.path, directory or run) if may_have_note else None)


def note_started(step: Step, run: TaskRun, worker: str, at: int | None = None) -> None:
    if run.state is State.SUBMITTED:
        task_runs.set_running(step, run, at)
    if run.attempts:
        run.attempts[-1].worker = worker


def land_late(step: Step, run: TaskRun, result: JobEnded) -> None:
    """Records the real result of a job whose task run was ended from outside meanwhile."""
    state = task_runs.allowed(step.task(run), result.state)
    _note_result(step, run, result)
    task_runs.move_attempt(step, run, result.state)
    step.move(run, state)
    step.set_outputs(run, result.value or {})
    if result.error:
        task_runs.set_error(step, run, result.error)


def _note_result(step: Step, run: TaskRun, result: JobEnded) -> None:
    # A quick job sends no JobStarted, so its start is worked out from how long it took.
    note_started(step, run, result.worker, max(run.history[-1].at, step.now - max(0, result.took)))
    run.attempts[-1].log_file = result.log_file
