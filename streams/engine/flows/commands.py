"""The flow agent's one entry: a command in, effects out."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from streams.engine import rings
from streams.engine.context import RuleContext
from streams.engine.effects import Effect, Refused, SetTimer
from streams.engine.flows import arrivals, deadlocks, holds, mailboxes, pools, remembering, slots, windows
from streams.engine.flows.cursors import CursorKeeper, cursor_key, switch
from streams.engine.flows.schedules import Scheduler, cancel_timer, schedule_key
from streams.engine.ids import derived_id
from streams.engine.questions.asking import USER_ERRORS
from streams.engine.records import flows, gates
from streams.engine.records import mailboxes as events
from streams.engine.records.base import Message
from streams.engine.records.cursors import Advance, Cursor, CursorRequest, ReadCursor
from streams.engine.records.events import FlowStatus, Reply
from streams.engine.records.flows import Deployed, Revision, Schedule
from streams.engine.records.holds import AddHold, DescribeHold, HoldRequest, HoldTick, LetThrough, RemoveHold
from streams.engine.records.positions import ClaimPositions, SteerPositions
from streams.engine.records.rows import Gate
from streams.engine.triggers import interests_of
from streams.flow.fence import Fenced
from streams.flow.loading.fence_checks import check_flow
from streams.flow.loading.loader import FlowError
from streams.flow.model import Flow
from streams.pebble import NeedsWorker

TRIGGERS_MAX = 10_000
RELOAD_MS = 10_000

_REQUESTS = (flows.FlowRequest, gates.PoolRequest, gates.DescribeGate, events.EventRequest, HoldRequest)


def apply(context: RuleContext, command: Message) -> list[Effect]:
    try:
        if handle := _HANDLERS.get(type(command)):
            return handle(context, command)
        if isinstance(command, gates.PoolRequest):
            return pools.apply(context, command)
        if isinstance(command, flows.FlowRequest):
            return _request(context, command)
    except Refused as refusal:
        return refuse(command, refusal)
    except FlowError as error:
        return refuse(command, Refused("invalid", f"The flow cannot be loaded: {error}"))
    raise TypeError(f"{type(command).__name__} is not a flow command")


def refuse(command: Message, refusal: Refused) -> list[Effect]:
    if isinstance(command, _REQUESTS) and command.request:
        return [Reply(request=command.request, verdict=refusal.verdict, message=str(refusal))]
    return []


def _request_slot(context: RuleContext, command: gates.RequestSlot) -> list[Effect]:
    request = {Gate.RING: rings.request, Gate.HOLD: holds.request}.get(command.gate, slots.request)
    return request(context, command)


def _describe_gate(context: RuleContext, command: gates.DescribeGate) -> list[Effect]:
    return _reply(
        command.request, status=slots.status(context, command.flow, command.execution_id, command.task)
    )


def _set_skip(_context: RuleContext, command: flows.SetSkip) -> list[Effect]:
    return [flows.Skipped(entry=command.entry, skipped=command.skipped), *_reply(command.request)]


def _to_trigger(
    context: RuleContext, command: flows.Tick | flows.Unlock | flows.RequirementsMet
) -> list[Effect]:
    """While its flow does not load, the command is put off. Dropped, it would leave the trigger dead."""
    try:
        keeper = _keeper(context, command.flow, command.trigger_id)
    except FlowError:
        return [SetTimer(context.now + RELOAD_MS, derived_id(command), command)]
    if isinstance(command, flows.RequirementsMet):
        return _meet_requirements(context, command)
    if isinstance(command, flows.Tick):
        return keeper.tick(command) if isinstance(keeper, Scheduler) else []
    return keeper.unlock(command) if keeper else []


def _check_revision(command: flows.FlowRequest, latest: Revision | None) -> None:
    if command.if_revision not in (None, latest.revision if latest else 0):
        now = f"is at revision {latest.revision}" if latest else "has been deleted"
        raise Refused("conflict", f"The flow {now}, and this was meant for revision {command.if_revision}")


def _request(context: RuleContext, command: flows.FlowRequest) -> list[Effect]:
    if isinstance(command, flows.Deploy):
        return _deploy(context, command)
    if isinstance(command, CursorRequest):
        return _serve_cursor(context, command)
    if (latest := _latest(context, command.key)) is None:
        raise Refused("missing", f"There is no flow {command.namespace}.{command.flow_id}")
    _check_revision(command, latest)
    effects: list[Effect] = []
    if isinstance(command, flows.DeleteFlow):
        # The flow's limit stays, so that what is queued still runs in turn.
        gone = Revision(
            flow=command.key,
            revision=latest.revision + 1,
            source="",
            at=context.now,
            deleted=True,
            actor=command.actor,
        )
        context.rows.put(command.key, Deployed(latest=gone))
        return [gone, *_drop_triggers(context, command.key, None), *_reply(command.request, gone.revision)]
    if isinstance(command, flows.SteerTrigger):
        if (keeper := _keeper(context, command.key, command.trigger_id)) is None:
            raise Refused("missing", f"The flow has no trigger {command.trigger_id}")
        if not command.imported or holds.admits_import(context, command, keeper.row):
            effects = keeper.steer(command)
    status = slots.status(
        context, command.key, command.execution_id if isinstance(command, flows.DescribeFlow) else None
    )
    status.schedules = {key.rpartition("/")[2]: row for key, row in _schedules(context, command.key)}
    status.cursors = {
        key.rpartition("/")[2]: replace(row, value=None) for key, row in _cursors(context, command.key)
    }
    return [*effects, *_reply(command.request, latest.revision, status)]


def _serve_cursor(context: RuleContext, command: CursorRequest) -> list[Effect]:
    keeper = _keeper(context, command.key, command.trigger_id)
    if not (isinstance(keeper, CursorKeeper) and keeper.is_outside):
        raise Refused("missing", f"The flow has no outside trigger {command.trigger_id}")
    _check_revision(command, _latest(context, command.key))
    effects = keeper.advance(command) if isinstance(command, Advance) else []
    positions = keeper.claim(command) if isinstance(command, ClaimPositions) else {}
    if isinstance(command, SteerPositions):
        keeper.steer_positions(command)
    if command.request:
        value = keeper.row.value if isinstance(command, ReadCursor) else None
        row = replace(keeper.row, value=value, positions=positions)
        effects.append(Reply(request=command.request, verdict="done", cursor=row))
    return effects


def _deploy(context: RuleContext, command: flows.Deploy) -> list[Effect]:
    deployed = context.rows.get(command.key, Deployed)
    latest = _latest(context, command.key)
    if command.must == "create" and latest:
        raise Refused("conflict", f"The flow {command.namespace}.{command.flow_id} already exists")
    if command.must == "update" and not latest:
        raise Refused("missing", f"There is no flow {command.namespace}.{command.flow_id}")
    number = deployed.latest.revision + 1 if deployed else 1
    is_same = latest is not None and (latest.source, latest.reach) == (command.source, command.reach)
    is_same = is_same and (command.revision or 0) < number
    if not is_same:
        _check_revision(command, latest)
    try:
        flow = context.compile_new(command.source, command.dialect)
    except FlowError as error:
        if latest and is_same:
            return _reply(command.request, latest.revision)
        raise Refused("invalid", str(error)) from None
    if latest and is_same and latest.dialect == flow.dialect:
        return _reply(command.request, latest.revision)
    if (flow.namespace, flow.id) != (command.namespace, command.flow_id):
        raise Refused(
            "invalid",
            f"The source is of {flow.namespace}.{flow.id}, not {command.namespace}.{command.flow_id}",
        )
    try:
        check_flow(context.catalog.fence_for(command.key, command.reach, context.as_of), flow)
    except Fenced as error:
        raise Refused("invalid", str(error)) from None
    revision = Revision(
        flow=command.key,
        revision=max(number, command.revision or 0),
        source=command.source,
        dialect=flow.dialect,
        at=context.now,
        actor=command.actor,
        reach=command.reach,
        interests=interests_of(command.tenant, flow),
    )
    schedulers = [
        Scheduler(context, revision, flow, each) for each in flow.triggers if each.kind == "schedule"
    ]
    for scheduler in schedulers:
        try:
            scheduler.dates.after(context.now)
        except (NeedsWorker, *USER_ERRORS) as error:
            raise Refused("invalid", f"A schedule's dates must follow from the flow alone: {error}") from None
    context.rows.put(command.key, Deployed(latest=revision))
    return [
        revision,
        *slots.set_limit(context, command.key, flow.concurrency),
        *_drop_triggers(context, command.key, flow),
        *(effect for scheduler in schedulers for effect in scheduler.deploy()),
        *_reply(command.request, revision.revision),
    ]


def _drop_triggers(context: RuleContext, key: str, flow: Flow | None) -> list[Effect]:
    """Removes the state of the triggers that the flow no longer has."""
    triggers = flow.triggers if flow else ()
    schedules = {schedule_key(key, each.id) for each in triggers if each.kind == "schedule"}
    effects = []
    for name, row in _schedules(context, key):
        if name not in schedules:
            effects += cancel_timer(name, row)
            context.rows.delete(name)
    types = {cursor_key(key, each.id): each.type for each in triggers}
    for name, cursor in _cursors(context, key):
        if types.get(name) != cursor.trigger_type:
            context.rows.delete(name)
            trigger_id = name.rpartition("/")[2]
            if context.catalog.is_switched_off(key, trigger_id, context.as_of):
                effects += switch(context, key, trigger_id, disabled=False)
    kept = {f"{key}/window/{each.id}" for trigger in triggers for each in trigger.preconditions}
    for name in context.rows.keys(f"{key}/window/", "", TRIGGERS_MAX):
        if name not in kept:
            context.rows.delete(name)
    return effects


def _meet_requirements(context: RuleContext, match: flows.RequirementsMet) -> list[Effect]:
    """A match against an older revision counts only if the trigger still waits for the same things."""
    latest, matched = (
        _latest(context, match.flow),
        context.catalog.revision(match.flow, match.revision, context.as_of),
    )
    if latest is None or matched is None or not latest.interests:
        return []
    now, then = (context.compile(each).trigger(match.trigger_id) for each in (latest, matched))
    if now is None or then is None or now.disabled or now.preconditions != then.preconditions:
        return []
    return windows.meet(context.rows, now, match)


def _keeper(context: RuleContext, key: str, trigger_id: str) -> Scheduler | CursorKeeper | None:
    if latest := _latest(context, key):
        flow = context.compile(latest)
        if trigger := flow.trigger(trigger_id):
            keeper = Scheduler if trigger.kind == "schedule" else CursorKeeper
            return keeper(context, latest, flow, trigger)
    return None


def _schedules(context: RuleContext, key: str) -> list[tuple[str, Schedule]]:
    return context.rows.scan(schedule_key(key, ""), "", TRIGGERS_MAX, Schedule)


def _cursors(context: RuleContext, key: str) -> list[tuple[str, Cursor]]:
    return context.rows.scan(cursor_key(key, ""), "", TRIGGERS_MAX, Cursor)


def _latest(context: RuleContext, key: str) -> Revision | None:
    deployed = context.rows.get(key, Deployed)
    return deployed.latest if deployed and not deployed.latest.deleted else None


def _reply(request: str | None, revision: int = 0, status: FlowStatus | None = None) -> list[Effect]:
    return [Reply(request=request, verdict="done", revision=revision, flow=status)] if request else []


_HANDLERS: Mapping[type, Callable[[RuleContext, Any], list[Effect]]] = {
    gates.RequestSlot: _request_slot,
    gates.ReleaseSlot: slots.release,
    gates.AdmitQueued: slots.admit_queued,
    gates.DescribeGate: _describe_gate,
    gates.NoteWait: deadlocks.on_note_wait,
    gates.TakePlace: arrivals.take,
    gates.FillPlace: arrivals.fill,
    gates.WatchPlaces: arrivals.watch,
    flows.CloseRing: rings.close,
    flows.ForgetRing: rings.forget,
    flows.Tick: _to_trigger,
    flows.Unlock: _to_trigger,
    flows.RequirementsMet: _to_trigger,
    flows.SetSkip: _set_skip,
    AddHold: holds.add,
    RemoveHold: holds.remove,
    DescribeHold: holds.describe,
    HoldTick: holds.hold_tick,
    LetThrough: holds.let_through,
    flows.FindKey: remembering.find_key,
    events.ClaimKey: remembering.on_claim_key,
    events.ForgetRow: remembering.forget,
    events.SendEvent: mailboxes.send,
    events.AwaitEvent: mailboxes.wait,
    events.StopAwaiting: mailboxes.stop_waiting,
    events.ReturnEvent: mailboxes.take_back,
    events.ExpireEvent: mailboxes.expire,
    events.KeepExpired: mailboxes.keep_expired,
    events.ListExpired: mailboxes.list_expired,
    events.DescribeMailbox: mailboxes.describe,
    events.ClearMailbox: mailboxes.clear,
}
