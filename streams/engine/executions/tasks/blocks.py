"""What a flowable starts next, and how it ends. The flow itself is one too.

Starting a child is idempotent: one that exists is only waited for, and one that is final counts at
once. So a restart has only to reopen the failed runs and walk the tree again from the top.
"""

from collections.abc import Sequence

from streams.engine.executions.places import LOOPS, digest_in, digest_of, pass_path
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import task_runs
from streams.engine.executions.upcalls import (
    CloseDirectory,
    CloseLoop,
    Conclude,
    Ended,
    Interrupt,
    JudgePass,
    Revisit,
    TestLoop,
)
from streams.engine.executions.work import Work
from streams.engine.records.rows import Block, Phase, TaskRun
from streams.engine.records.states import State, worse
from streams.flow.model import Kind, Task

FILL_CHILDREN = 200  # One piece of work creates at most this many.

# These have something to do between their main tasks and their handlers, and then call `leave_main`.
_AFTER_MAIN = {Kind.LOOP_UNTIL: TestLoop, Kind.WORKING_DIRECTORY: CloseDirectory, Kind.LOOP: CloseLoop}


def block_of(run: TaskRun) -> Block:
    if run.block is None:
        raise LookupError(f"the flowable {run.path} has not been opened")
    return run.block


def run_main(step: Step, run: TaskRun, worst: State = State.SUCCESS) -> None:
    """Goes through the main children from the first."""
    task, block = step.task(run), block_of(run)
    block.phase, block.next, block.open, block.worst = Phase.MAIN, 0, 0, worst
    block.handling, block.filling, block.halt = False, True, None
    if task.kind is Kind.LOOP:
        run.outputs = {"iterationCount": block.size, "runningIterations": 0, "terminatedIterations": {}}
    elif task.kind not in LOOPS:
        block.size = len(main_tasks(task, block))
    if task.kind is Kind.DAG:
        block.waiting = {child.id: len(child.depends_on) for child in task.tasks}
    if worst is State.FAILED:
        block.size = 0
    step.save(run)
    step.next(Fill(), run)


class Fill(Work, tag="fill"):
    """The first wave starts whole even if one of it has failed meanwhile, as it would in one go."""

    creates_runs = True

    def do(self, step: Step, run: TaskRun) -> None:
        block = block_of(run)
        if not run.error and _start_main(step, run, block):
            step.later(Fill(), run)
            step.save(run)
        else:
            block.filling = False
            _advance(step, run, block)


def child_ended(step: Step, child: TaskRun) -> None:
    place = step.place(child)
    run = task_runs.parent_of(step, child)
    if place.parent is None or run.is_final:
        return
    block = block_of(run)
    if place.phase is not Phase.MAIN:
        block.handling = False
    elif place.task.kind is Kind.PASS:
        _count_pass(run, block, child, transmits=place.parent.properties.get("transmitFailed", True))
    else:
        block.worst = worse(block.worst, child.state)
        follower = place.parent.tasks[place.index + 1 : place.index + 2]
        if place.parent.kind is Kind.FOR_EACH and follower and block.worst is not State.FAILED:
            _start(step, run, follower[0], digest_in(child.path), child.value, child.iteration)
        else:
            block.open -= 1
        for waiting in place.dependents if child.state is not State.FAILED else ():
            if waiting in block.waiting:
                block.waiting[waiting] -= 1
    _advance(step, run, block)


def _count_pass(loop: TaskRun, block: Block, ended: TaskRun, *, transmits: bool) -> None:
    """A Loop that is to fail waits for its open passes, so that their own `finally` tasks run."""
    counts = loop.outputs["terminatedIterations"]
    counts[ended.state.value] = counts.get(ended.state.value, 0) + 1
    block.open -= 1
    if transmits and ended.state is State.FAILED:
        block.halt = State.FAILED
    elif (transmits and ended.state is State.CANCELLED) or (ended.block and ended.block.halt):
        block.halt = block.halt or State.SUCCESS


def end_main(step: Step, run: TaskRun) -> None:
    """Goes on with what follows the main children, none of which is waited for any more."""
    block = block_of(run)
    block.filling = False
    if work := _AFTER_MAIN.get(step.task(run).kind):
        block.handling = True
        step.next(work(), run)
    else:
        leave_main(step, run)


def leave_main(step: Step, run: TaskRun, *, with_errors: bool = True) -> None:
    block = block_of(run)
    block.phase = Phase.ERRORS if with_errors and block.worst is State.FAILED else Phase.FINALLY
    block.handled, block.handling = 0, False
    _advance(step, run, block)


def run_after(step: Step) -> bool:
    """Starts the listeners and `afterExecution`. Returns False if there are none."""
    block = step.head.block
    block.phase, block.handled, block.handling, block.filling = Phase.AFTER, 0, False, False
    return _start_handler(step, step.runs.root, block)


def _advance(step: Step, run: TaskRun, block: Block) -> None:
    step.save(run)
    if block.filling or block.handling:
        return
    if block.phase is Phase.MAIN:
        _advance_main(step, run, block)
    elif block.phase is Phase.DONE or _start_handler(step, run, block):
        return
    elif block.phase is Phase.ERRORS:
        block.phase, block.handled = Phase.FINALLY, 0
        _advance(step, run, block)
    else:
        _end(step, run, block)


def _advance_main(step: Step, run: TaskRun, block: Block) -> None:
    if block.worst is not State.FAILED:  # A failing block does not wait for its other children.
        _start_main(step, run, block)
        if step.task(run).kind is Kind.LOOP:
            run.outputs["runningIterations"] = block.open
        if block.open:
            return
    end_main(step, run)


def _start_main(step: Step, run: TaskRun, block: Block) -> bool:
    """Starts children up to the limit. Returns True if it stopped only to keep the step short."""
    task = step.task(run)
    for _ in range(FILL_CHILDREN):
        busy = block.next if block.filling else block.open  # A child that has ended was still in the wave.
        if block.next == block.size or block.halt or (block.limit and busy >= block.limit):
            return False
        if task.kind is Kind.DAG:
            if 0 not in block.waiting.values():
                return False
            ready = next(name for name, unmet in block.waiting.items() if not unmet)
            del block.waiting[ready]
            _start(step, run, step.places[ready].task)
        elif task.kind is Kind.LOOP:
            _start_pass(step, run, block, task.tasks[0])
        elif task.kind in LOOPS:
            iteration, index = divmod(block.next, len(task.tasks) if task.kind is Kind.EACH_PARALLEL else 1)
            value = step.runs.value(run.path, block, iteration)
            _start(step, run, task.tasks[index], digest_of(value), value, iteration)
        else:
            _start(step, run, main_tasks(task, block)[block.next])
        block.next += 1
        block.open += 1
    return True


def _start_pass(step: Step, loop: TaskRun, block: Block, task: Task) -> None:
    """A new pass has nothing to decide, so it is spared the work that opens any other flowable."""
    index = block.next
    if step.runs.find(pass_path(loop.path, index, task.id)):
        _start(step, loop, task, f"{index}:")
        return
    run = task_runs.add(
        step, loop, task, f"{index}:", step.runs.value(loop.path, block, index), index, State.RUNNING
    )
    run.block, run.outputs = Block(size=len(task.tasks)), {}
    if task.tasks:
        run.block.next = run.block.open = 1
        task_runs.create(step, run, task.tasks[0])
    else:
        step.later(Fill(), run)


def _start_handler(step: Step, run: TaskRun, block: Block) -> bool:
    task, flow = step.task(run), step.flow
    handlers: Sequence[Task] = task.errors if block.phase is Phase.ERRORS else task.finally_
    if block.phase is Phase.AFTER:
        chosen = (each for place in step.head.listeners for each in flow.listeners[place].tasks)
        handlers = (*chosen, *flow.after_execution)
    if block.handled == len(handlers):
        return False
    handler = handlers[block.handled]
    block.handled += 1
    block.handling = True
    aside = step.runs.find(f"{run.path}/{handler.id}")
    if aside and aside.aside_for:  # It began between two attempts of a sibling, and now counts.
        aside.aside_for = None
        step.save(aside)
    else:
        _start(step, run, handler)
    return True


def _start(
    step: Step,
    parent: TaskRun,
    task: Task,
    digest: str = "",
    value: str | None = None,
    iteration: int | None = None,
) -> None:
    if (run := step.runs.find(f"{parent.path}/{digest}{task.id}")) is None:
        task_runs.create(step, parent, task, digest, value, iteration)
    else:
        step.later(Ended() if run.is_final else Revisit(), run)


def _end(step: Step, run: TaskRun, block: Block) -> None:
    block.phase = Phase.DONE
    if not run.path:
        step.next(Conclude())
        return
    if step.place(run).is_judged or (block.interrupts and block.open):
        step.next(Interrupt() if block.interrupts else JudgePass(), run)
        return
    task, state = step.task(run), block.worst
    if task.kind is Kind.ALLOW_FAILURE and state is State.FAILED:
        state = State.WARNING
    task_runs.end_flowable(step, run, task_runs.allowed(task, state), has_open_children=block.open > 0)


def main_tasks(task: Task, block: Block) -> Sequence[Task]:
    return task.tasks if block.case is None else task.cases.get(block.case, ())
