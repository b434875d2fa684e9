"""A hold's gate: closed while the hold lasts, and then open to a few at a time, the oldest first.

The catalog says that there is a hold until its queue is empty, so that no new start overtakes a held one.

    GATE  HoldGate      GATE/queue/PLACE  HeldWork
"""

from msgspec.structs import replace

from streams.engine import queues
from streams.engine.context import RuleContext
from streams.engine.effects import Effect, Refused, SetTimer
from streams.engine.ids import derived_id
from streams.engine.records import holds
from streams.engine.records.commands import SlotVerdict
from streams.engine.records.cursors import Cursor
from streams.engine.records.events import FlowStatus, Reply
from streams.engine.records.flows import Schedule, SteerTrigger
from streams.engine.records.gates import RequestSlot
from streams.engine.records.holds import HeldWork, Hold, HoldGate
from streams.engine.records.rows import Gate
from streams.engine.records.states import State

TURNS_PER_SECOND = 10


def add(context: RuleContext, command: holds.AddHold) -> list[Effect]:
    gate = context.rows.get(command.key, HoldGate)
    if gate and not gate.hold.per_second:
        raise Refused("conflict", f"There is such a hold already, whose reason is: {gate.hold.reason}")
    hold = Hold(
        id=derived_id(command.key, context.now, context.offset),
        scope=command.scope,
        reason=command.reason,
        at=context.now,
        actor=command.actor,
        drains=command.drains,
    )
    context.rows.put(command.key, gate := replace(gate, hold=hold, due=0) if gate else HoldGate(hold=hold))
    return [_announced(context, hold.scope, hold), *_reply(command, gate)]


def remove(context: RuleContext, command: holds.RemoveHold) -> list[Effect]:
    gate = _gate_of(context, command)
    if command.if_id not in (None, gate.hold.id):
        raise Refused("conflict", f"Another hold has taken its place, whose reason is: {gate.hold.reason}")
    gate.hold = replace(gate.hold, per_second=command.per_second)
    announced = [_announced(context, gate.hold.scope, gate.hold)] * bool(gate.queue.size)
    return [*_reply(command, gate), *announced, *_take_turn(context, command.key, gate)]


def describe(context: RuleContext, command: holds.DescribeHold) -> list[Effect]:
    return _reply(command, _gate_of(context, command))


def request(context: RuleContext, command: RequestSlot) -> list[Effect]:
    return _wait(context, command.flow, HeldWork(request=command), command.since)


def hold_tick(context: RuleContext, command: holds.HoldTick) -> list[Effect]:
    return _wait(context, command.flow, HeldWork(tick=command.tick), command.tick.due)


def let_through(context: RuleContext, command: holds.LetThrough) -> list[Effect]:
    gate = context.rows.get(command.flow, HoldGate)
    return _take_turn(context, command.flow, gate) if gate and gate.due == command.due else []


def admits_import(context: RuleContext, command: SteerTrigger, trigger: Schedule | Cursor) -> bool:
    """Whether an import may still set the trigger. The caller saves its row.

    The release is decided on another partition, so a request may have been stamped before it and arrive
    after it. A cut-over therefore marks each trigger first, and no copy counts after that mark.
    """
    held = [each.id for each in context.catalog.holds(command.key, context.as_of) if each.is_of_import]
    if not held:
        raise Refused("conflict", f"The hold '{holds.IMPORT_REASON}' is gone, so an import may not change it")
    if command.imported == "cut-over":
        trigger.cut_over = held
    elif set(held) <= set(trigger.cut_over):
        if command.disabled not in (None, trigger.disabled):
            raise Refused("conflict", "Its cut-over has begun, so its switch stays as it is here")
        return False
    return True


def _wait(context: RuleContext, name: str, work: HeldWork, since: int) -> list[Effect]:
    if (gate := context.rows.get(name, HoldGate)) is None:
        return _released(work)
    queues.insert(context.rows, f"{name}/queue/", gate.queue, queues.place_at(since, context.offset), work)
    context.rows.put(name, gate)
    # Each newcomer lets one more through, or a busy flow's queue would never be empty.
    return _release(context, name, gate, 1) if gate.hold.per_second else []


def _take_turn(context: RuleContext, name: str, gate: HoldGate) -> list[Effect]:
    count = max(1, gate.hold.per_second // TURNS_PER_SECOND)
    effects = _release(context, name, gate, count)
    if not gate.queue.size:
        context.rows.delete(name)
        return [*effects, _announced(context, gate.hold.scope, None)]
    gate.due = max(context.now, gate.due) + 1000 * count // gate.hold.per_second
    context.rows.put(name, gate)
    return [*effects, SetTimer(gate.due, name, holds.LetThrough(flow=name, due=gate.due))]


def _release(context: RuleContext, name: str, gate: HoldGate, count: int) -> list[Effect]:
    effects = []
    for _ in range(min(count, gate.queue.size)):
        effects += _released(queues.pop(context.rows, f"{name}/queue/", gate.queue, HeldWork))
    return effects


def _released(work: HeldWork) -> list[Effect]:
    if (asked := work.request) is None:
        return [work.tick] if work.tick else []
    return [
        SlotVerdict(
            execution_id=asked.execution_id,
            epoch=asked.epoch,
            gate=Gate.HOLD,
            task=asked.task,
            state=State.RUNNING,
        )
    ]


def _gate_of(context: RuleContext, command: holds.HoldRequest) -> HoldGate:
    if (gate := context.rows.get(command.key, HoldGate)) is None:
        raise Refused("missing", "There is no such hold")
    return gate


def _announced(context: RuleContext, scope: str, hold: Hold | None) -> holds.Held:
    return holds.Held(scope=scope, hold=hold, version=f"{context.now}.{context.offset}.{int(hold is None)}")


def _reply(command: holds.HoldRequest, gate: HoldGate) -> list[Effect]:
    status = FlowStatus(queued=gate.queue.size)
    return [Reply(request=command.request, verdict="done", flow=status)] if command.request else []
