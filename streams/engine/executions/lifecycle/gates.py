"""The slots that an execution needs before its first task. It asks at one gate after another:

    HOLD ─► RING ─► DEBOUNCE ─► KEY_ENTRY ─► ENTRY ─► RATE_ENTRY ─►
    INSTALLATION ─► KEY ─► POOL ─► FLOW ─► RATE

Usually it needs one at most. All pass them in this order, so here none can wait for another for ever. RATE
comes last, so that nothing can hold back and bunch up what it has let through.

An entry has the terms of the gate that it is named after, and keeps a long queue from taking the slots of the
installation or a pool. Subflows pass neither an entry nor INSTALLATION. If they did, a child could wait for
an execution that waits for the slot of the child's own parent.

Only an execution in a ring passes RING. That gate only counts, and takes nothing back. `holding.py` has HOLD.
"""

from streams.engine import rings
from streams.engine.effects import CancelTimer, Count, Effect, Refused
from streams.engine.executions import claims
from streams.engine.executions.jobs import Deferred, ask
from streams.engine.executions.lifecycle import controls, endings, holding
from streams.engine.executions.stages import enter
from streams.engine.executions.step import Step
from streams.engine.executions.tasks import blocks, pools, task_runs
from streams.engine.executions.upcalls import CheckSla
from streams.engine.executions.work import Work
from streams.engine.questions import about_executions
from streams.engine.questions.asking import Failure
from streams.engine.records.commands import SlotVerdict
from streams.engine.records.gates import FillPlace, NoteWait, RequestSlot, TakePlace, is_plain
from streams.engine.records.rows import Execution, Gate, PlaceState, Stage, TaskRun
from streams.engine.records.states import State
from streams.engine.triggers import DEPTH_MAX
from streams.engine.views import log_line_of
from streams.flow.model import Trigger

BOOT_UP = "started during boot-up"
_RING_REASONS = {
    State.FAILED: "Flows that start each other have made {:,} executions of one start. Is there a ring?",
    State.KILLED: "The execution that it follows from has been killed",
}
_PASSED_AT_LAUNCH = (Gate.RATE, Gate.RATE_ENTRY, Gate.DEBOUNCE)


def seek_slot(step: Step, *, force: bool = False, recovered: bool = False) -> None:
    head = step.head
    if (force or recovered) and head.stage is Stage.SCHEDULED and head.schedule_date is not None:
        step.effects.append(CancelTimer(head.schedule_date, head.id))
    if (trigger := _trigger(step)) and trigger.event:
        # It exists only to report an event that did not fit, whoever has restarted, retried or replayed it.
        fail_event(step, f"The trigger `{trigger.id}` sends events, so the tasks do not run. Send it again")
        return
    if force:
        holding.pass_every_hold(step)
    elif head.held_at is not None or (head.stage is not Stage.AWAITING_SLOT and holding.holds_start(step)):
        step.change(State.QUEUED)
        return
    if head.gate_names is None and step.flow.has_own_gates:
        step.next(RenderKeys(force))
        return
    if force and head.stage is Stage.AWAITING_SLOT:
        _request(step, awaited(head), force=True)
    while gate := controls.next_gate(step):
        enter(head, Stage.AWAITING_SLOT)
        if gate is Gate.FLOW:
            head.asked_for_slot = True
        else:
            head.gates.append(gate)
        _request(step, gate, force=force, recovered=recovered)
        if not force:
            return
    _launch(step)
    if recovered:
        step.effects += boot_up_event(head, step.now)


class RenderKeys(Work, tag="render_keys"):
    """Works out the execution's priority, and the names of its gates."""

    force: bool

    def do(self, step: Step, root: TaskRun) -> None:
        head = step.head
        if self.force and head.stage is Stage.AWAITING_SLOT:  # It was forced while a worker had its keys.
            seek_slot(step, force=True)
        if head.stage not in (Stage.SCHEDULED, Stage.REOPENING) or head.gate_names is not None:
            return
        event_of = outside_trigger(step)
        try:
            controls.take_keys(step, ask(step, root, about_executions.keys, event_of))
        except Deferred:
            # Its sender has had the reply, and the next start may get its keys sooner.
            if head.place is None and step.flow.keeps_order:
                head.place = PlaceState.TAKEN
                step.effects.append(TakePlace(flow=head.flow_key, execution_id=head.id))
            raise
        except Failure as failure:
            if event_of:
                fail_event(step, str(failure))
            else:
                endings.explain(step, str(failure))
                endings.stop(step, State.FAILED)
        else:
            seek_slot(step, force=self.force)


def outside_trigger(step: Step) -> str | None:
    """The id of the outside trigger whose event the execution runs for."""
    trigger = _trigger(step)
    return trigger.id if trigger and trigger.kind == "outside" and not step.is_first_level else None


def _trigger(step: Step) -> Trigger | None:
    return step.flow.trigger(step.head.trigger.id) if step.head.trigger else None


def fail_event(step: Step, reason: str) -> None:
    """Nobody waits to be told of an event that does not fit, so the flow's `errors` run, with no slot."""
    endings.explain(step, reason)
    step.effects += claims.leave_place(step.head)
    enter(step.head, Stage.ACTIVE)
    step.change(State.RUNNING)
    blocks.run_main(step, step.runs.root, State.FAILED)


def ask_again(step: Step) -> None:
    """The execution keeps its place. The request tells the installation's gate of the limit as it is now."""
    if step.head.place is None:  # Otherwise its first request is still among the flow's arrivals.
        _request(step, awaited(step.head), recovered=True)


def on_slot_verdict(step: Step, verdict: SlotVerdict) -> None:
    """A slot granted to an execution that has ended goes back with that ending's duties."""
    head = step.head
    if verdict.gate is Gate.HOLD:
        _go_on_after_hold(step, verdict)
        return
    if verdict.task:
        pools.on_verdict(step, verdict)
        return
    if (
        verdict.successor
        and verdict.epoch == head.epoch
        and head.stage in (Stage.AWAITING_SLOT, Stage.ACTIVE)
    ):
        _supersede(step, verdict)
        return
    if head.stage is not Stage.AWAITING_SLOT or (verdict.epoch, verdict.gate) != (head.epoch, awaited(head)):
        raise Refused("conflict", "It does not wait for that slot any more")
    head.place = None
    if verdict.state is State.RUNNING:
        step.effects += claims.stop_waiting(head)
        seek_slot(step, recovered=verdict.recovered)
    elif verdict.state is State.QUEUED:
        step.change(State.QUEUED)
        _note_wait(step, verdict.gate)
    elif verdict.gate is Gate.RING:
        head.depth = DEPTH_MAX + 1  # At this depth its ending triggers nothing.
        endings.explain(step, _RING_REASONS[verdict.state].format(step.context.settings.ring_limit))
        endings.stop(step, verdict.state)
    else:
        endings.explain(step, verdict.reason or "The flow's concurrency limit has been reached")
        endings.stop(step, State.FAILED if verdict.state is State.FAILED else State.CANCELLED)


def _go_on_after_hold(step: Step, verdict: SlotVerdict) -> None:
    head = step.head
    if (verdict.epoch, verdict.task) != (head.epoch, head.held_at):
        raise Refused("conflict", "It does not wait for the hold any more")
    holding.stop_waiting(step, has_passed=True)
    if head.stage in (Stage.SCHEDULED, Stage.REOPENING):
        seek_slot(step)
    else:
        step.later(task_runs.TakeUpPausedWork())


def awaited(head: Execution) -> Gate:
    return claims.asked(head)[-1]


def boot_up_event(head: Execution, now: int) -> list[Effect]:
    """Logs that a takeover started the execution. The head must not show it, or a replay would differ."""
    line = log_line_of(head, "boot-up", head.epoch + 1, now, "INFO", f"This execution {BOOT_UP}")
    return [line, Count("executions_started_during_boot_up")]


def _supersede(step: Step, verdict: SlotVerdict) -> None:
    head = step.head
    how = "debounced" if verdict.gate is Gate.DEBOUNCE else "replaced"
    head.superseded_by, head.reason = verdict.successor, f"It was {how} by the execution {verdict.successor}"
    step.log("INFO", head.reason)
    step.effects.append(Count(f"executions_{how}"))
    endings.stop(step, State.CANCELLED, forcibly=True)
    if head.run_count:
        endings.spread_kill(step)


def _note_wait(step: Step, gate: Gate) -> None:
    """A wait that involves only Kestra's own limits costs nothing, as it did before there were others."""
    head = step.head
    name = claims.name_of(gate, head.flow_key, head.gate_names)
    held = claims.holding(head, but=gate) if gate in (Gate.KEY, Gate.FLOW) else []
    if held and not all(map(is_plain, [name, *held])):
        head.noted_wait = name
        step.effects.append(
            NoteWait(flow=name, execution_id=head.id, epoch=head.epoch, gate=gate, holding=held)
        )


def _request(step: Step, gate: Gate, *, force: bool = False, recovered: bool = False) -> None:
    head, settings = step.head, step.context.settings
    limits = {Gate.INSTALLATION: settings.running_limit, Gate.RING: settings.ring_limit}
    name = rings.key_of(head) if gate is Gate.RING else claims.name_of(gate, head.flow_key, head.gate_names)
    request = RequestSlot(
        flow=name,
        gate=gate,
        execution_id=head.id,
        epoch=head.epoch,
        force=force,
        recovered=recovered,
        limit=limits.get(gate, 0),
        terms=controls.terms_at(step, gate),
        priority=0 if controls.is_in_order(step, gate) else head.priority,
        holding=claims.holding(head, but=gate) if gate is Gate.POOL else [],
    )
    if head.place is PlaceState.TAKEN and gate is not Gate.RING and not force:
        head.place = PlaceState.FILLED
        step.effects.append(FillPlace(flow=head.flow_key, execution_id=head.id, request=request))
    else:
        step.effects += [request, *(claims.leave_place(head) if head.place is PlaceState.TAKEN else ())]


def _launch(step: Step) -> None:
    head = step.head
    enter(head, Stage.ACTIVE)
    if head.gate_names or head.place or head.noted_wait:
        _leave_gates(step)
    if head.state is State.QUEUED:
        step.effects.append(Count("executions_popped"))
    step.change(State.RUNNING)
    holding.holds_task(step, is_first=True)  # The hold came while it waited for its slot.
    blocks.run_main(step, step.runs.root)
    if any(each.assertion for each in step.flow.sla):
        step.next(CheckSla())


def _leave_gates(step: Step) -> None:
    """A rate's slot cools from the real start, so a late verdict cannot make a burst."""
    head = step.head
    step.effects += claims.stop_waiting(head)
    if head.place is PlaceState.TAKEN:
        step.effects += claims.leave_place(head)
    if head.place is None:  # Otherwise it was forced, and a release could overtake its first request.
        step.effects += (claims.release_of(head, gate) for gate in _PASSED_AT_LAUNCH if gate in head.gates)
        head.gates = [gate for gate in head.gates if gate not in _PASSED_AT_LAUNCH]
    if Gate.POOL in head.gates:
        step.effects.append(claims.release_of(head, Gate.POOL, if_rate=True))
