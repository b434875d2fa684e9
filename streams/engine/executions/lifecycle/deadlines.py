"""The timers of an execution's MAX_DURATION SLAs. A hold stops them, so that maintenance fails no work."""

from streams.engine.effects import CancelTimer, SetTimer
from streams.engine.executions.step import Step
from streams.engine.records.commands import Overdue
from streams.engine.times import to_millis


def start(step: Step) -> None:
    for place, sla in enumerate(step.flow.sla):
        step.head.deadlines.append(0)
        if sla.max_duration is not None:
            _set(step, place, to_millis(sla.max_duration))


def pause(step: Step) -> None:
    head = step.head
    for place, due in enumerate(head.deadlines):
        if due > 0:
            step.effects.append(CancelTimer(due, _timer(step, place)))
            head.deadlines[place] = min(-1, step.now - due)


def resume(step: Step) -> None:
    for place, due in enumerate(step.head.deadlines):
        if due < 0:
            _set(step, place, -due)


def cancel(step: Step) -> None:
    pause(step)
    step.head.deadlines = []


def _set(step: Step, place: int, milliseconds: int) -> None:
    head = step.head
    due = head.deadlines[place] = step.now + milliseconds
    overdue = Overdue(execution_id=head.id, epoch=head.epoch, sla=place)
    step.effects.append(SetTimer(due, _timer(step, place), overdue))


def _timer(step: Step, place: int) -> str:
    return f"{step.head.id}/sla/{place}"
