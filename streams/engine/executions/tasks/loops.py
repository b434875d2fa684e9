"""Kestra 2.0's Loop. Each pass is a flowable of its own, with the Loop's `tasks`, `errors` and `finally`.

A pass sees the outputs and variables around it, and hands back only the Loop's declared `outputs`.
"""

from typing import Any

from streams.engine.executions.jobs import ask
from streams.engine.executions.places import pass_path
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import blocks, task_runs
from streams.engine.executions.upcalls import JudgePass
from streams.engine.executions.work import Work
from streams.engine.questions import about_loops
from streams.engine.questions.asking import Failure
from streams.engine.records.rows import TaskRun
from streams.engine.records.states import State, worse


def judge_pass(step: Step, run: TaskRun) -> None:
    """As in Kestra, a pass that has failed hands back its outputs too, if they can be made."""
    block, loop = blocks.block_of(run), task_runs.parent_of(step, run)
    loop_block, has_failed = blocks.block_of(loop), block.worst is State.FAILED
    try:
        answer = ask(
            step, run, about_loops.pass_result, {"stores": loop_block.stores, "mayBreak": not has_failed}
        )
    except Failure as failure:
        if not has_failed:
            task_runs.set_error(step, run, str(failure))
        block.worst, answer = State.FAILED, {}
    step.set_outputs(run, answer.get("outputs") or {})
    block.ended = loop_block.ended = loop_block.ended + 1
    block.halt = State.SUCCESS if answer.get("breaks") else None
    step.save(loop)
    task_runs.end_flowable(step, run, block.worst, has_open_children=block.open > 0)


def close_loop(step: Step, run: TaskRun) -> None:
    block = blocks.block_of(run)
    if step.task(run).tasks[0].outputs and (results := step.result or _results(step, run)):
        gathered = ask(step, run, about_loops.gathered, None if step.result else results)
        step.set_outputs(run, run.outputs | gathered)
    block.worst = worse(block.worst, block.halt or State.SUCCESS)
    blocks.leave_main(step, run)


class LeavePass(Work, tag="leave_pass"):
    """An Exit inside a pass ends only that, and it still hands back its outputs."""

    state: State

    def do(self, step: Step, run: TaskRun) -> None:
        descendants, is_last = step.scan_descendants(run)
        for each in descendants:
            task_runs.close(step, each, State.CANCELLED, stop_job=False)
        if is_last:
            task_runs.settle_state(step)
            block = blocks.block_of(run)
            block.worst, block.open = self.state, 0
            step.save(run)
            step.next(JudgePass(), run)


def _results(step: Step, loop: TaskRun) -> list[dict[str, Any]]:
    """Returns them in the order in which their passes ended."""
    block, pass_id = blocks.block_of(loop), step.task(loop).tasks[0].id
    passes = (step.runs.find(pass_path(loop.path, index, pass_id)) for index in range(block.next))
    results = []
    for run in sorted(
        (each for each in passes if each and each.outputs), key=lambda each: blocks.block_of(each).ended
    ):
        item = step.runs.item(loop, run)
        item["iteration"] = item.pop("index")
        results.append({"item": item, "outputs": run.outputs})
    return results
