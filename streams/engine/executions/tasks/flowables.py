"""Opening a flowable: working out, once, what its children are."""

from msgspec import convert

from streams.engine.executions.jobs import ask
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import blocks, pauses, task_runs
from streams.engine.executions.tasks.directories import OpenDirectory
from streams.engine.executions.tasks.runnables import Route
from streams.engine.executions.work import Work
from streams.engine.questions import about_loops, about_tasks
from streams.engine.questions.asking import Failure
from streams.engine.records.rows import Block, TaskRun, Values
from streams.engine.records.states import State
from streams.flow.model import Kind
from streams.flow.vault import MARK

PAGE_VALUES_MAX = 100
PAGE_CHARACTERS_MAX = 100_000


class OpenFlowable(Work, tag="open"):
    def do(self, step: Step, run: TaskRun) -> None:
        task = step.task(run)
        if task.kind in (Kind.IF, Kind.SWITCH):
            _open_branch(step, run)
            return
        step.set_outputs(run, {"iterationCount": 1} if task.kind is Kind.LOOP_UNTIL else {})
        match task.kind:
            case Kind.PAUSE:
                pauses.pause(step, run)
                return
            case Kind.WORKING_DIRECTORY:
                step.next(Route() if task.worker_group else OpenDirectory(), run)
                return
            case Kind.PARALLEL | Kind.DAG if "onChildFailure" in task.properties:
                run.block = convert(ask(step, run, about_tasks.fan_out), Block)
            case Kind.PARALLEL | Kind.DAG:
                run.block = Block(limit=ask(step, run, about_tasks.width) if task.properties else 0)
            case Kind.FOR_EACH | Kind.EACH_PARALLEL:
                answer = ask(step, run, about_tasks.loop)
                run.block = _fix_values(
                    step, run, answer["values"] if task.tasks else [], [], answer["limit"]
                )
            case Kind.LOOP:
                answer, limit = ask(step, run, about_loops.items), task.properties.get("concurrencyLimit", 1)
                run.block = _fix_values(step, run, answer["values"], answer["keys"], limit)
                run.block.stores = answer["stores"]
            case _:
                run.block = Block()
        blocks.run_main(step, run)


def _open_branch(step: Step, run: TaskRun) -> None:
    task, chosen = step.task(run), ask(step, run, about_tasks.branch)
    step.set_outputs(run, chosen["outputs"])
    if "error" in chosen and not step.is_first_level:  # As in Kestra, `allowFailure` applies here.
        task_runs.set_error(step, run, chosen["error"])
        task_runs.end(step, run, task_runs.allowed(task, State.FAILED))
    elif "error" in chosen:
        raise Failure(chosen["error"])
    elif chosen["case"] is not None and chosen["case"] not in task.cases:
        task_runs.end(step, run, State.SUCCESS)  # With no branch to take, not even `finally` runs.
    else:
        run.block = Block(case=chosen["case"])
        blocks.run_main(step, run)


def _fix_values(step: Step, run: TaskRun, values: list[str], keys: list[str], limit: int) -> Block:
    """The values are fixed here, in pages, whatever happens later to what they were made from."""
    task = step.task(run)
    longest = max(map(len, values), default=1) + max(map(len, keys), default=0)
    page_size = max(1, min(PAGE_VALUES_MAX, PAGE_CHARACTERS_MAX // (longest + 1)))
    for page, start in enumerate(range(0, len(values), page_size)):
        part = slice(start, start + page_size)
        step.keep(step.runs.values_key(run.path, page), Values(values=values[part], keys=keys[part]))
    step.spent += len(values) // page_size
    return Block(
        size=len(values) * (len(task.tasks) if task.kind is Kind.EACH_PARALLEL else 1),
        limit=limit,
        page_size=page_size,
        hidden=any(value.startswith(MARK) for value in values),
    )
