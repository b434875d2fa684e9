"""Pause and LoopUntil, which stop the whole execution from starting anything, and what ends that."""

from itertools import islice
from typing import Any

from msgspec import convert

from streams.engine.effects import Refused
from streams.engine.executions.jobs import ask
from streams.engine.executions.lifecycle import endings
from streams.engine.executions.places import digest_of
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import blocks, task_runs
from streams.engine.executions.upcalls import Revisit, TestLoop
from streams.engine.executions.work import Work
from streams.engine.ids import task_run_id, task_run_number
from streams.engine.questions import about_executions, about_tasks
from streams.engine.questions.asking import Failure
from streams.engine.records.commands import Resume
from streams.engine.records.rows import Approval, Block, PausedRun, Stage, TaskRun
from streams.engine.records.states import FINAL, State
from streams.engine.times import iso_date
from streams.flow.model import Kind

CHOICES_MAX = 10


def pause(step: Step, run: TaskRun) -> None:
    task, answer = step.task(run), ask(step, run, about_tasks.pause)
    if "approval" in answer:
        run.approval = convert(answer["approval"], Approval)
        run.approval.excluded = step.head.actor if task.properties.get("excludeStarter") else None
    step.move(run, State.PAUSED)
    if answer["duration"] is not None:
        run.wakes_as = State(answer["state"])
        step.set_timer(run, answer["duration"])
    if task.on_pause:
        is_first = step.runs.find(f"/{task.on_pause.id}") is None
        task_runs.create(
            step, step.runs.root, task.on_pause, "" if is_first else digest_of(str(step.head.run_count))
        )
    task_runs.settle_state(step)


def first_paused(step: Step) -> TaskRun | None:
    found = step.rows.scan(f"{step.head.id}/p/", "", min(1, step.head.paused_runs), PausedRun)
    return step.runs.at(found[0][1].path) if found else None


def on_resume(step: Step, resume: Resume) -> None:
    """The reply waits for the inputs to be checked, which may take a worker."""
    head = step.head
    run = _named_pause(step, resume.task_run_id) if resume.task_run_id else _only_pause(step)
    if resume.if_paused_at not in (None, (run or head).history[-1].at):
        raise Refused("conflict", "The pause that was meant has ended since")
    if run and run.approval:
        _check_approver(run.approval, resume)
    if run:
        step.next(ResumePause(run.path, run.task_id, resume.inputs, resume.request, resume.actor))
    elif head.state is State.PAUSED:
        head.paused_by_hand = False
        task_runs.settle_state(step)
        step.reply(resume.request)
    else:
        raise Refused("conflict", f"The execution is {head.state}, not PAUSED")


def _check_approver(approval: Approval, resume: Resume) -> None:
    is_named = resume.actor in approval.users or not set(resume.groups).isdisjoint(approval.groups)
    if resume.actor is None:
        raise Refused("forbidden", "Only somebody who has signed in may resume this pause")
    if (approval.users or approval.groups) and not is_named:
        named = ", ".join([*approval.users, *(f"the group {each}" for each in approval.groups)])
        raise Refused("forbidden", f"Only these may resume this pause: {named}")
    if resume.actor == approval.excluded:
        raise Refused("forbidden", "Whoever started the execution may not resume this pause")


def _approve(step: Step, run: TaskRun, approval: Approval, actor: str, inputs: Any) -> bool:
    """Returns whether enough people have agreed on the same inputs."""
    if approval.given and (inputs or None) != (run.outputs or {}).get("onResume"):
        others, approval.given = ", ".join(approval.given), []
        step.log("WARN", f"{actor} has given other inputs than {others}, so the count begins again", run)
    if actor in approval.given:
        raise Refused("conflict", f"{actor} has approved already, and somebody else must too")
    approval.given = [*approval.given, actor]
    step.log("INFO", f"Approved by {actor}: {len(approval.given)} of {approval.needed}", run)
    step.set_outputs(run, {"onResume": inputs} if inputs else {})
    step.save(run)
    return len(approval.given) >= approval.needed


def _named_pause(step: Step, run_id: str) -> TaskRun | None:
    if run_id == step.head.id and step.head.paused_by_hand:
        return None
    number = task_run_number(step.head.id, run_id) or 0
    if paused := step.rows.get(f"{step.head.id}/p/{number:010d}", PausedRun):
        return step.runs.at(paused.path)
    raise Refused("conflict", f"{run_id} is no pause that is open. It may have been resumed already")


def _only_pause(step: Step) -> TaskRun | None:
    """A LoopUntil between its passes is paused too, but nobody means that one while a Pause is open."""
    head = step.head
    if head.paused_runs + head.paused_by_hand < 2 or step.is_first_level:
        return first_paused(step)
    runs = (step.runs.at(paused.path) for paused in step.runs.every(f"{head.id}/p/", PausedRun))
    pauses = list(islice((run for run in runs if step.task(run).kind is Kind.PAUSE), CHOICES_MAX))
    choices = [f"{task_run_id(head.id, run.number)} ({run.task_id})" for run in pauses]
    choices += [f"{head.id} (the pause by hand)"] * head.paused_by_hand
    if len(choices) > 1:
        listed = ", ".join(choices) + ", ..." * (len(pauses) == CHOICES_MAX)
        raise Refused("conflict", f"Several pauses are open. Name one by `taskRunId`: {listed}")
    return pauses[0] if pauses else first_paused(step)


class ResumePause(Work, tag="resume"):
    is_lasting = True
    path: str
    task: str
    inputs: Any
    request: str | None
    actor: str | None

    def do(self, step: Step, root: TaskRun) -> None:
        run = step.runs.find(self.path)
        is_ending = step.head.stage is Stage.STOPPING or step.head.is_given_up
        if run is None or run.state is not State.PAUSED or is_ending:
            step.reply(self.request, Refused("conflict", "The execution has been resumed or ended meanwhile"))
            return
        try:
            inputs = ask(
                step, root, about_executions.resume_inputs, {"task": self.task, "inputs": self.inputs}
            )
            is_agreed = not run.approval or _approve(step, run, run.approval, str(self.actor), inputs)
        except Failure as failure:
            step.reply(self.request, Refused("invalid", str(failure)))
            return
        except Refused as refusal:
            step.reply(self.request, refusal)
            return
        if is_agreed:
            step.cancel_timer(run)
            if step.task(run).kind is not Kind.PAUSE or step.is_first_level:
                step.head.paused_by_hand = False
            release(step, run, State.SUCCESS, inputs, self.actor)
        step.reply(self.request)


def release(step: Step, run: TaskRun, state: State, inputs: Any = None, actor: str | None = None) -> None:
    task, head = step.task(run), step.head
    if task.kind is Kind.LOOP_UNTIL:
        step.move(run, State.RUNNING)
        del run.history[2:]  # As in Kestra, a pass leaves no trace.
        step.next(task_runs.DropChildren(then=Revisit), run)
        task_runs.settle_state(step)
        return
    resumed: dict[str, Any] = {"on": iso_date(step.now).removesuffix("Z"), "to": state.value} | (
        {"by": actor} if actor else {}
    )
    resumed |= {"approvers": run.approval.given} if run.approval else {}
    step.set_outputs(run, {"resumed": resumed} | ({"onResume": inputs} if inputs else {}))
    if state is State.FAILED:
        task_runs.set_error(step, run, "Nobody resumed the pause in time")
    if state is State.CANCELLED:
        task_runs.close(step, run, state, stop_job=False)
    elif task.tasks or task.errors or task.finally_ or state is State.FAILED:
        step.move(run, State.RUNNING)
        run.block = Block()
        blocks.run_main(step, run, state)
    else:
        task_runs.end(step, run, task_runs.allowed(task, state))
    head.attempt_number += 1
    if head.state is State.PAUSED and not (head.paused_runs or head.paused_by_hand):
        step.change(State.RESTARTED)
    if state is State.CANCELLED:
        endings.stop_at(step, run, state)
    task_runs.settle_state(step)


def test_loop(step: Step, run: TaskRun, *, is_second: bool) -> None:
    """As in Kestra, a condition on `iterationCount` is tested again once the count has risen."""
    if blocks.block_of(run).worst is State.FAILED:
        blocks.leave_main(step, run)
        return
    answer = ask(step, run, about_tasks.loop_until)
    if answer["holds"]:
        blocks.leave_main(step, run)
        return
    count = run.outputs["iterationCount"] + (not is_second)
    step.set_outputs(run, {"iterationCount": count})
    if reason := _limit_reached(step, run, answer, count):
        if answer["fails"]:
            task_runs.set_error(step, run, reason)
            blocks.block_of(run).worst = State.FAILED
        else:
            step.log("WARN", reason, run)
        blocks.leave_main(step, run, with_errors=False)
    elif not is_second and "iterationCount" in str(step.task(run).properties["condition"]):
        step.next(TestLoop(is_second=True), run)
    else:
        step.move(run, State.PAUSED)
        step.set_timer(run, answer["interval"])
        task_runs.settle_state(step)


def _limit_reached(step: Step, run: TaskRun, limits: dict[str, Any], count: int) -> str | None:
    if limits["maxIterations"] is not None and count > limits["maxIterations"]:
        return "Max iterations reached"
    attempt = run.attempts[-1].history
    is_restarted = any(each.state in FINAL for each in attempt)
    began = attempt[-1].at if is_restarted else run.history[0].at
    if limits["maxDuration"] is not None and step.now > began + limits["maxDuration"]:
        return "Max duration reached"
    return None
