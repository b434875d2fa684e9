"""An execution under a hold waits before its first gate or, if it is running, before its next task.

The catalog says where there are holds, as of the step's stamp. The hold's gate says when to go on.
"""

from streams.engine.executions import claims
from streams.engine.executions.lifecycle import deadlines
from streams.engine.executions.step import Step
from streams.engine.records.base import flow_key
from streams.engine.records.gates import RequestSlot, TakePlace
from streams.engine.records.holds import Hold, gate_of, scopes_of
from streams.engine.records.rows import HELD_BY, Execution, Gate, PlaceState

PASSED_MAX = 20  # More holds than this never cover one flow.


def holds_start(step: Step) -> bool:
    """It keeps a place among its flow's arrivals, and so its turn at the gates that follow.

    A hold that drains lets through the subflows for which its own running executions wait.
    """
    head = step.head
    for hold in (holds := _unpassed(step)):
        if not (hold.drains and hold.scope in _callers_scopes(head)):
            if head.place is None and step.flow.has_queue:
                head.place = PlaceState.TAKEN
                step.effects.append(TakePlace(flow=head.flow_key, execution_id=head.id))
            _wait(step, hold)
            return True
    if holds:
        step.effects += claims.leave_place(head)  # The places in front of it are held.
    return False


def holds_task(step: Step, *, is_first: bool = False) -> bool:
    """Whether no task may begin. One that a worker has gone on to has begun already."""
    if step.head.held_at is None:
        for hold in _unpassed(step):
            is_spared = hold.drains and (not is_first or hold.scope in _callers_scopes(step.head))
            if not (hold.per_second or is_spared):
                _wait(step, hold)
                break
    return step.head.held_at is not None and not step.chained


def pass_every_hold(step: Step) -> None:
    stop_waiting(step, has_passed=True)
    step.head.passed_holds += (hold.id for hold in _unpassed(step))


def stop_waiting(step: Step, *, has_passed: bool = False) -> None:
    """One that was stopped while it waited must wait again if it is restarted."""
    head = step.head
    if head.held_at is not None and not has_passed:
        head.passed_holds = head.passed_holds[:-1]
    head.held_at = None
    head.labels.pop(HELD_BY, None)
    deadlines.resume(step)


def _unpassed(step: Step) -> list[Hold]:
    """A stamp may still show a hold whose gate has let the execution through."""
    head, context = step.head, step.context
    holds = context.catalog.holds(head.flow_key, context.as_of)
    return [hold for hold in holds if hold.id not in head.passed_holds] if holds else []


def _wait(step: Step, hold: Hold) -> None:
    head = step.head
    head.held_at, head.labels[HELD_BY] = hold.scope, hold.scope or "*"
    head.passed_holds = [*head.passed_holds[-PASSED_MAX:], hold.id]
    deadlines.pause(step)
    step.log("INFO", f"It waits for the release of a hold: {hold.reason}")
    request = RequestSlot(flow=gate_of(hold.scope), gate=Gate.HOLD, execution_id=head.id, epoch=head.epoch)
    request.since, request.task = head.history[0].at, hold.scope
    step.effects.append(request)


def _callers_scopes(head: Execution) -> list[str]:
    origin = head.trigger.variables if head.caller and head.trigger else None
    if not isinstance(origin, dict):
        return []
    return list(scopes_of(flow_key(head.tenant, origin["namespace"], origin["flowId"])))
