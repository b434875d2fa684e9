"""The SLAs that watch an execution: its deadlines, and the assertions that are tested after each task."""

from streams.engine.effects import Refused
from streams.engine.executions.jobs import ask
from streams.engine.executions.lifecycle import endings
from streams.engine.executions.step import Step
from streams.engine.questions import about_executions
from streams.engine.questions.asking import Failure
from streams.engine.records.commands import Overdue
from streams.engine.records.rows import Stage, TaskRun
from streams.engine.records.states import State


def on_overdue(step: Step, overdue: Overdue) -> None:
    head = step.head
    if overdue.epoch != head.epoch or not any(head.deadlines[overdue.sla : overdue.sla + 1]):
        raise Refused("conflict", "It ended in time")
    head.deadlines[overdue.sla] = 0
    _violate(step, overdue.sla)


def check_sla(step: Step, root: TaskRun) -> None:
    if step.head.stage is Stage.ACTIVE:
        try:
            if (place := ask(step, root, about_executions.violated_sla)) is not None:
                _violate(step, place)
        except Failure as failure:
            step.log("WARN", str(failure))


def _violate(step: Step, place: int) -> None:
    head, sla = step.head, step.flow.sla[place]
    head.labels |= sla.labels
    if sla.behavior != "NONE" and head.stage is not Stage.STOPPING:
        endings.explain(step, f"The SLA `{sla.id}` has been violated")
        endings.stop(step, State.FAILED if sla.behavior == "FAIL" else State.CANCELLED, forcibly=True)
        endings.spread_kill(step)
