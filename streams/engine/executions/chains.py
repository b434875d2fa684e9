"""Chains: one booking covers the tasks that follow from plain success, and its worker runs them in a row.

The executor only foresees those tasks here. It still applies its ordinary rules to each result, and where
they would send the next task's job, it finds that the worker already has it.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from streams.engine.executions.places import digest_in, digest_of, parent_path
from streams.engine.executions.runs import Runs
from streams.engine.executions.step import Step
from streams.engine.executions.variables import SERVERS, Awaited, Variables, project
from streams.engine.questions.asking import core_host
from streams.engine.records.jobs import CutChain, Follower, Gap, job_id
from streams.engine.records.rows import Attempt, Block, Booking, Stage, TaskRun
from streams.engine.records.states import State, Transition
from streams.flow.model import Kind, Task
from streams.flow.named_files import parts_with_uris
from streams.flow.vault import Opened, Vault, size_of
from streams.pebble import ERROR_LOGS, NeedsWorker, TemplateError, is_template, references

CHAIN_MS = 100  # A worker hands back the rest of a chain once its tasks have taken this long.
FOLLOWERS_MAX = 50
FOLLOWER_BYTES_MAX = 30_000  # for all of a job's followers together

# The executor runs these itself. A worker only tries them out, to see that they will let the chain go on.
_TRIED_OUT = (Kind.LOG, Kind.RETURN, Kind.OUTPUT_VALUES, Kind.FAIL, Kind.ASSERT, Kind.IF)
# These paths, and all that is inside them, are not known before the tasks in front have ended.
_UNFORESEEABLE = (("tasks",), (ERROR_LOGS,), ("taskrun", "startDate"))


def foresee(step: Step, run: TaskRun) -> list[Follower]:
    """Returns the tasks that will follow this worker's task, up to the last that needs a worker too."""
    if step.is_first_level or step.last_took >= CHAIN_MS or not _is_alone(step, run):
        return []
    forecast, followers, length, size = _Forecast(step, run), list[Follower](), 0, 0
    while len(followers) < FOLLOWERS_MAX and (follower := forecast.advance()):
        if (size := size + size_of(follower)) > FOLLOWER_BYTES_MAX:
            break
        followers.append(follower)
        if step.task(forecast.run).kind is Kind.WORKER:
            length = len(followers)
    return followers[:length]


def cut(step: Step, number: int, booking: Booking) -> None:
    """Has the job's worker hand back whatever it has not begun."""
    step.effects.append(CutChain(job_id=job_id(step.head.id, number, booking.group), group=booking.group))


def _is_alone(step: Step, run: TaskRun) -> bool:
    """Whether nothing else in the execution can start a task, or end one, while this one runs."""
    head, place = step.head, step.place(run)
    if head.stage is not Stage.ACTIVE or head.state is not State.RUNNING or run.attempt_count != 1:
        return False
    if not place.is_serial or place.task.pool or is_template(place.task.worker_group or ""):
        return False
    return all(each.block and each.block.limit == 1 for each in step.runs.ancestors(run))


class _Forecast:
    """The execution as it will be if each task succeeds. `run` is the task run that it has come to."""

    def __init__(self, step: Step, run: TaskRun) -> None:
        self.run = replace(run)
        self._step = step
        self._group = step.task(run).worker_group
        self._head = replace(step.head, looped=list(step.head.looped))
        self._foreseen = {step.runs.prefix + run.path: self.run}
        self._runs = Runs(step.rows, self._head, self._foreseen)

    def advance(self) -> Follower | None:
        step, ended = self._step, self.run
        if (run := self._successor(ended)) is None or not self._can_follow(task := step.task(run)):
            return None
        if step.runs.find(run.path):  # It is left from before a restart.
            return None
        ended.outputs = Awaited(ended.number)
        if step.place(ended).in_loop:
            self._head.looped.append(ended.task_id)
        self.run = self._foreseen[step.runs.prefix + run.path] = run
        try:
            variables = self._variables(task)
        except (NeedsWorker, TemplateError):
            return None
        if variables is None:
            return None
        gaps = list(_take_gaps(variables.get("outputs"), []))
        return Follower(number=run.number, path=run.path, variables=variables, gaps=gaps)

    def _successor(self, run: TaskRun) -> TaskRun | None:
        """Does in advance what `blocks.child_ended` will do."""
        place, parent = self._step.place(run), self._runs.at(parent_path(run.path))
        flowable, block = self._step.task(parent), parent.block
        if block is None or block.halt:
            return None
        siblings = flowable.tasks if block.case is None else flowable.cases[block.case]
        for task in siblings[place.index + 1 : place.index + 2]:
            return self._create(parent, task, digest_in(run.path), run.value, run.iteration)
        if run.iteration is not None and (iteration := run.iteration + 1) < block.size:
            value = self._runs.value(parent.path, block, iteration)
            if flowable.kind is Kind.LOOP:
                return self._begin_pass(self._create(parent, siblings[0], f"{iteration}:", value, iteration))
            return (
                None
                if block.hidden
                else self._create(parent, siblings[0], digest_of(value), value, iteration)
            )
        is_plain = not (flowable.finally_ or self._step.place(parent).is_judged)
        return self._successor(parent) if parent.path and is_plain else None

    def _begin_pass(self, run: TaskRun) -> TaskRun:
        run.block = Block()
        self._foreseen[self._runs.prefix + run.path] = run
        return self._create(run, self._step.task(run).tasks[0], "", None, None)

    def _create(
        self, parent: TaskRun, task: Task, digest: str, value: str | None, iteration: int | None
    ) -> TaskRun:
        self._head.run_count += 1
        history = [Transition(state=State.CREATED, at=self._step.now)]
        return TaskRun(
            path=f"{parent.path}/{digest}{task.id}",
            number=self._head.run_count,
            task_id=task.id,
            parent_number=parent.number,
            history=history,
            attempts=[Attempt(history=history)],
            attempt_count=1,
            value=value,
            iteration=iteration,
        )

    def _can_follow(self, task: Task) -> bool:
        if task.run_if is not None or task.pool:
            return False
        if task.kind is Kind.WORKER:
            return task.worker_group == self._group
        return task.kind in _TRIED_OUT and task.timeout is None and not (task.cases or task.log_to_file)

    def _variables(self, task: Task) -> dict[str, Any] | None:
        """Returns what the task's own job would carry, or None if that cannot be told yet."""
        head, settings = self._head, self._step.context.settings
        vault = Vault(settings.cipher, head.tenant)
        variables = Variables(head, self._step.flow, settings, vault, self._runs, self.run)
        host = core_host(0, "", self._step.flow.dialect)
        paths = references(task.templates, Opened(variables, vault), host)
        if task.kind is Kind.WORKER:
            paths.update(parts_with_uris(head.trigger and head.trigger.variables))
        elif any(path and path[0] in SERVERS for path in paths):  # The worker's may not be the executor's.
            return None
        if any(path[: len(each)] == each[: len(path)] for path in paths for each in _UNFORESEEABLE):
            return None
        projected = project(variables, {*paths, ("taskrun", "value")})
        return None if vault.secrets else projected


def _take_gaps(outputs: Any, place: list[str]) -> Iterator[Gap]:
    for key, value in outputs.items() if type(outputs) is dict else ():
        if type(value) is Awaited:
            outputs[key] = None
            yield Gap(place=[*place, key], source=value.source, wanted=value.wanted)
        else:
            yield from _take_gaps(value, [*place, key])
