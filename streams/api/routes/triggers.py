"""Triggers and backfills. Only schedules and outside triggers have more state than a switch."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta
from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.executions.creation import check_files_named, check_input_names
from streams.api.flows import backfills
from streams.api.http import searches
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import Instant, Number, PageSize, Routes, unsupported
from streams.api.limits import BULK_MAX
from streams.api.routes.flows import written
from streams.engine.records import flows
from streams.engine.records.base import Part
from streams.engine.records.commands import Priority
from streams.engine.records.cursors import Cursor
from streams.engine.records.events import FlowStatus, Label
from streams.engine.records.flows import DescribeFlow, Revision, Schedule, SteerTrigger
from streams.engine.records.jobs import Name
from streams.engine.times import iso_date, to_millis
from streams.flow.model import Flow, Trigger
from streams.flow.properties import parse_instant
from streams.history import Page
from streams.tasks.triggers.kafka import KAFKA_TRIGGER

routes = Routes()

Serial = Annotated[int, Meta(ge=0, lt=2**53)]


class Backfill(Part, kw_only=True, forbid_unknown_fields=True):
    start: Instant
    end: Instant | None = None
    current_date: Instant | None = None
    paused: bool | None = None
    number: int | None = None  # what `ifBackfill` takes
    inputs: dict[str, Any] | None = None
    labels: list[Label] | None = None
    priority: Priority | None = None
    previous_next_execution_date: Any = None  # Kestra's clients send it back.


class Reprocess(Part, kw_only=True):
    """`total`, `left` and `lost` count offsets, and `started` executions."""

    id: str
    state: Literal["RUNNING", "DONE", "CANCELLED"]
    start_date: Instant
    total: int
    left: int
    lost: int
    started: int


class TriggerId(Part, kw_only=True):
    namespace: Name
    flow_id: Name
    trigger_id: str


class TriggerChange(TriggerId, kw_only=True, forbid_unknown_fields=True):
    """A client may send back the whole state that it read. Only `disabled` and `backfill` count."""

    disabled: bool | None = None
    backfill: Backfill | None = None
    tenant_id: Any = None
    date: Any = None
    updated_date: Any = None
    next_execution_date: Any = None
    evaluate_running_date: Any = None
    execution_id: Any = None
    worker_id: Any = None
    stop_after: Any = None
    error: Any = None
    disabled_in: Any = None
    backfills: Any = None
    lag: Any = None
    reprocess: Any = None
    steerings: Any = None
    conditional: Any = None
    updated_at: Any = None
    next_evaluation_date: Any = None
    locked: Any = None


class TriggerState(TriggerId, kw_only=True):
    tenant_id: str
    disabled: bool  # set through this API, or by `stopAfter`
    disabled_in: Literal["flow", "trigger"] | None = None  # where the source disables it
    date: Instant
    next_execution_date: Instant | None = None  # unknown if the conditions leave out `next_evaluation_date`
    conditional: bool = False  # Only when that date comes can its conditions be tested.
    execution_id: str | None = None  # the execution that locks the trigger
    stop_after: list[str] = []  # noqa: RUF012
    backfill: Backfill | None = None
    backfills: int = 0  # how many it has had
    error: str | None = None  # the error of an outside trigger's last try
    lag: int | None = None  # the records that a Kafka trigger has yet to read, if that is known
    reprocess: Reprocess | None = None  # its latest
    steerings: int = 0  # what `ifSteerings` takes
    # Kestra 2.0's clients read these in place of `date`, `next_execution_date` and `execution_id`.
    updated_at: Instant | None = None
    next_evaluation_date: Instant | None = None
    locked: bool = False


class Described(Part, kw_only=True):
    """Each part is there twice: under Kestra 1.3's name, and under 2.0's."""

    abstract_trigger: dict[str, Any]
    trigger_context: TriggerState
    trigger: dict[str, Any]
    state: TriggerState


class Declared(NamedTuple):
    revision: Revision
    trigger: Trigger


_FIELDS: Mapping[str, Callable[[Declared], Any]] = {
    "namespace": lambda each: names_of(each.revision)[0],
    "flowId": lambda each: names_of(each.revision)[1],
    "triggerId": lambda each: each.trigger.id,
    "q": lambda each: ".".join([*names_of(each.revision), each.trigger.id]),
}


@routes.on("GET /triggers/search", extras=(searches.FILTERS, unsupported("dateFilter")))
async def search_triggers(
    call: Call, page: Number = 1, size: PageSize = 10, sort: tuple[str, ...] = ()
) -> Page[Described]:
    """Search the triggers of all flows."""
    found = await _search(call, await call.revisions(), sort, page, size)
    states = await states_of(call, found.results)
    described = [
        Described(abstract_trigger=trigger, trigger_context=state, trigger=trigger, state=state)
        for trigger, state in zip(map(_as_written, found.results), states, strict=True)
    ]
    return Page(described, found.total)


@routes.on("GET /triggers/{namespace}/{flow_id}", extras=(searches.FILTERS,))
async def list_triggers(
    call: Call,
    namespace: str,
    flow_id: str,
    page: Number = 1,
    size: PageSize = 10,
    sort: tuple[str, ...] = (),
) -> Page[TriggerState]:
    """List the triggers of a flow."""
    revision = await call.revision(namespace, flow_id)
    await run_in_threadpool(call.flow, revision)  # One that does not load must not seem to have none.
    found = await _search(call, [revision], sort, page, size)
    return Page(await states_of(call, found.results), found.total)


@routes.on("GET /triggers/{namespace}/{flow_id}/{trigger_id}/ticks")
async def list_ticks(
    call: Call, namespace: str, flow_id: str, trigger_id: str, start: Instant, end: Instant | None = None
) -> backfills.Ticks:
    """Count the dates that a backfill would run for, and give the first of them."""
    revision = await call.revision(namespace, flow_id)
    trigger = _schedule(call.flow(revision), trigger_id)
    return await run_in_threadpool(
        backfills.ticks_of, call, revision, trigger, _millis(start), _millis(end) if end else None
    )


@routes.on("PUT /triggers")
async def update_trigger(
    call: Call, body: TriggerChange, if_revision: Number | None = None, if_backfill: Serial | None = None
) -> TriggerState:
    """Disable or enable a trigger, or start a backfill. To replace a backfill, name it in `ifBackfill`."""
    backfill = None
    # A client sends back the state that it read. A backfill in it that is under way must not start over.
    if (given := body.backfill) and given.current_date is None:
        flow = call.flow(await call.revision(body.namespace, body.flow_id))
        labels = {each.key: each.value for each in given.labels or ()}
        if reserved := [key for key in labels if key.startswith("system.")]:
            raise ApiError(422, f"`{reserved[0]}` is a system label, which only the engine can set")
        check_input_names([each.id for each in flow.inputs], given.inputs or {})
        check_files_named(call, given.inputs)
        trigger = _schedule(flow, body.trigger_id)
        await run_in_threadpool(backfills.check_inputs, call, flow, trigger, given.inputs or {})
        pack, owner = call.installation.pack_inputs, (flow.namespace, flow.id, "backfill")
        backfill = flows.Backfill(
            start=_millis(given.start),
            end=None if given.end is None else _millis(given.end),
            inputs=await run_in_threadpool(pack, call.tenant, owner, flow.inputs, given.inputs or {}),
            labels=labels,
            priority=given.priority,
            paused=bool(given.paused),
        )
    return await _steer(
        call,
        body,
        disabled=body.disabled,
        backfill=backfill,
        if_revision=if_revision,
        if_backfill=if_backfill,
    )


@routes.on("POST /triggers/{namespace}/{flow_id}/{trigger_id}/unlock")
async def unlock_trigger(
    call: Call, namespace: str, flow_id: str, trigger_id: str, if_holder: str | None = None
) -> TriggerState:
    """Let a trigger fire though its last execution, `ifHolder`, is not over."""
    which = TriggerId(namespace=namespace, flow_id=flow_id, trigger_id=trigger_id)
    return await _steer(call, which, unlock=True, if_holder=if_holder)


@routes.on("PUT /triggers/backfill/pause")
async def pause_backfill(call: Call, body: TriggerId, if_backfill: Serial | None = None) -> TriggerState:
    """Pause a backfill."""
    return await _steer(call, body, pause_backfill=True, if_backfill=if_backfill)


@routes.on("PUT /triggers/backfill/unpause")
async def unpause_backfill(call: Call, body: TriggerId, if_backfill: Serial | None = None) -> TriggerState:
    """Let a paused backfill go on."""
    return await _steer(call, body, pause_backfill=False, if_backfill=if_backfill)


@routes.on("POST /triggers/backfill/delete")
async def delete_backfill(call: Call, body: TriggerId, if_backfill: Serial | None = None) -> TriggerState:
    """Drop what is left of a backfill."""
    return await _steer(call, body, drop_backfill=True, if_backfill=if_backfill)


async def matching_triggers(call: Call) -> Page[TriggerState]:
    """Returns the states of as many of a search's triggers as a bulk action may have."""
    found = await matching_declared(call)
    return Page(await states_of(call, found.results), found.total)


async def matching_declared(call: Call) -> Page[Declared]:
    return await _search(call, await call.revisions(), (), 1, BULK_MAX)


async def _steer(call: Call, which: TriggerId, **changes: Any) -> TriggerState:
    command = SteerTrigger(
        namespace=which.namespace, flow_id=which.flow_id, trigger_id=which.trigger_id, **changes
    )
    reply = call.accept(await call.ask(command))
    revision = await call.revision(which.namespace, which.flow_id, reply.revision)
    [trigger] = (each for each in call.flow(revision).triggers if each.id == which.trigger_id)
    return await run_in_threadpool(_state, call, Declared(revision, trigger), reply.flow or FlowStatus())


async def _search(
    call: Call, revisions: list[Revision], sort: tuple[str, ...], page: int, size: int
) -> Page[Declared]:
    declared = (
        Declared(revision, trigger)
        for revision in revisions
        if "triggers" in revision.source and (flow := call.flow_if_it_loads(revision))
        for trigger in flow.triggers
    )
    return await run_in_threadpool(searches.search, call, declared, _FIELDS, sort, page, size)


async def states_of(call: Call, declared: list[Declared]) -> list[TriggerState]:
    asked = {names_of(each.revision) for each in declared if each.trigger.kind in ("schedule", "outside")}
    replies = await asyncio.gather(
        *(call.ask(DescribeFlow(namespace=each[0], flow_id=each[1])) for each in asked)
    )
    statuses = {name: reply.flow for name, reply in zip(asked, replies, strict=True)}
    found = [(each, statuses.get(names_of(each.revision)) or FlowStatus()) for each in declared]
    states = await run_in_threadpool(lambda: [_state(call, *each) for each in found])
    if any(each.trigger.type == KAFKA_TRIGGER for each in declared):
        status = await asyncio.to_thread(call.backend.collector.status, call.tenant)
        lags = {(each.namespace, each.flow_id, each.trigger_id): each.lag for each in status.trigger_lags}
        for state in states:
            state.lag = lags.get((state.namespace, state.flow_id, state.trigger_id))
    return states


def _state(call: Call, declared: Declared, status: FlowStatus) -> TriggerState:
    revision, trigger = declared
    catalog = call.installation.catalog
    namespace, flow_id = names_of(revision)
    row = status.schedules.get(trigger.id) or Schedule(definition="")
    state = TriggerState(
        tenant_id=call.tenant,
        namespace=namespace,
        flow_id=flow_id,
        trigger_id=trigger.id,
        disabled=row.disabled,
        date=iso_date(row.last or revision.at),
        next_execution_date=_date(row.next),
        execution_id=row.holder,
        backfills=row.backfills,
        stop_after=sorted(trigger.stop_after),
    )
    if call.flow(revision).disabled or trigger.disabled:
        state.disabled_in, state.next_execution_date = "trigger" if trigger.disabled else "flow", None
    if cursor := status.cursors.get(trigger.id):
        state.disabled, state.date = cursor.disabled, iso_date(cursor.at or revision.at)
        state.execution_id = next(iter(cursor.holders), None)
        state.error, state.reprocess, state.steerings = cursor.error, reprocess_of(cursor), cursor.steerings
    if backfill := row.backfill:
        state.backfill = Backfill(
            start=iso_date(backfill.start),
            end=_date(backfill.end),
            current_date=_date(backfill.end if backfill.next is None else backfill.next),
            paused=backfill.paused,
            number=backfill.number,
            inputs=backfill.inputs or None,
            labels=[Label(key=key, value=value) for key, value in backfill.labels.items()] or None,
            priority=backfill.priority,
        )
    state.disabled |= catalog.is_switched_off(revision.flow, trigger.id, catalog.offset)
    state.updated_at, state.next_evaluation_date = state.date, state.next_execution_date
    if trigger.conditions and state.next_execution_date and row.next is not None:
        verdict = backfills.dates_of(call, revision, trigger).verdict_at(row.next)
        state.conditional = verdict is None
        if verdict is False:
            state.next_execution_date = None
    state.locked = state.execution_id is not None
    return state


def reprocess_of(cursor: Cursor | None) -> Reprocess | None:
    if not cursor or not (progress := cursor.reprocess):
        return None
    return Reprocess(
        id=progress.id,
        state="CANCELLED" if progress.cancelled else "RUNNING" if progress.left else "DONE",
        start_date=iso_date(progress.at),
        total=progress.total,
        left=progress.left,
        lost=progress.lost,
        started=progress.started,
    )


def _schedule(flow: Flow, trigger_id: str) -> Trigger:
    trigger = flow.trigger(trigger_id)
    if trigger is None:
        raise ApiError(404, f"The flow has no trigger {trigger_id}")
    if trigger.kind != "schedule":
        raise ApiError(422, "Only a schedule can be backfilled")
    return trigger


def _millis(instant: str) -> int:
    return to_millis(parse_instant(instant))


def _as_written(declared: Declared) -> dict[str, Any]:
    triggers: Iterable[dict[str, Any]] = written(declared.revision.source)["triggers"]
    return next(each for each in triggers if str(each.get("id")) == declared.trigger.id)


def _date(at: int | None) -> str | None:
    return None if at is None else iso_date(at)
