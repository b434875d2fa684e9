"""Steering many triggers, named one by one or by a search; and Kestra 2.0's routes for steering one."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated, Any

from msgspec import Meta
from starlette.responses import Response

from streams.api.errors import ApiError
from streams.api.http import searches
from streams.api.http.downloads import download_csv
from streams.api.http.route_call import Call
from streams.api.http.routing import CSV, Routes
from streams.api.limits import BULK_MAX
from streams.api.routes import triggers
from streams.api.routes.bulk import Count, act_on_each
from streams.api.routes.triggers import Backfill, TriggerChange, TriggerId, TriggerState
from streams.engine.records.base import Part
from streams.engine.records.jobs import Name

routes = Routes()

TriggerIds = Annotated[list[TriggerId], Meta(max_length=BULK_MAX)]
Steer = Callable[[Call, TriggerId], Awaitable[object]]

_COLUMNS = ("namespace", "flowId", "triggerId", "disabled", "date", "nextExecutionDate", "executionId")


class Switch(Part, kw_only=True, forbid_unknown_fields=True):
    disabled: bool
    recover_missed_schedules: bool | None = None


class SwitchOne(Switch, kw_only=True):
    namespace: Name
    flow_id: Name
    trigger_id: str


class SwitchMany(Switch, kw_only=True):
    triggers: TriggerIds


class NewBackfill(TriggerId, kw_only=True, forbid_unknown_fields=True):
    backfill: Backfill


@routes.on("PUT /triggers/set-disabled")
async def switch(call: Call, body: SwitchOne) -> TriggerState:
    """Disable or enable a trigger."""
    return await _switching(body)(call, body)


@routes.on("POST /triggers/set-disabled/by-triggers")
async def switch_by_ids(call: Call, body: SwitchMany) -> Count:
    """Disable or enable these triggers."""
    return await _apply(call, _switching(body), body.triggers)


@routes.on("POST /triggers/set-disabled/by-query", extras=(searches.FILTERS,))
async def switch_by_query(call: Call, disabled: bool = True, all_: bool = False) -> Count:
    """Disable or enable the triggers that match. With no filter, it needs `all`."""
    return await _by_query(call, _switching(Switch(disabled=disabled)), all_)


@routes.on("PUT /triggers/backfill/create")
async def create_backfill(call: Call, body: NewBackfill) -> TriggerState:
    """Start a backfill."""
    return await _update(call, body, backfill=body.backfill)


@routes.on("GET /triggers/export/by-query/csv", gives=CSV, extras=(searches.FILTERS,))
async def export_table(call: Call) -> Response:
    """Download a table of the triggers that match."""
    return await download_csv(call, await triggers.matching_triggers(call), _COLUMNS)


def _switching(change: Switch) -> Callable[[Call, TriggerId | SwitchOne], Awaitable[TriggerState]]:
    if change.recover_missed_schedules:
        raise ApiError(422, "An enabled schedule goes on from now. To run what it missed, start a backfill")
    return partial(_update, disabled=change.disabled)


async def _update(call: Call, which: TriggerId | SwitchOne, **changes: Any) -> TriggerState:
    change = TriggerChange(
        namespace=which.namespace, flow_id=which.flow_id, trigger_id=which.trigger_id, **changes
    )
    return await triggers.update_trigger(call, change)


async def _unlock(call: Call, which: TriggerId) -> TriggerState:
    return await triggers.unlock_trigger(call, which.namespace, which.flow_id, which.trigger_id)


async def _by_query(call: Call, steer: Steer, means_all: bool) -> Count:
    searches.filters_to_act_on(call, means_all=means_all)
    if (found := await triggers.matching_triggers(call)).total > BULK_MAX:
        raise ApiError(422, f"More than the limit of {BULK_MAX:,} triggers match. Narrow the filters")
    return await _apply(call, steer, found.results)


async def _apply(call: Call, steer: Steer, chosen: Sequence[TriggerId]) -> Count:
    def name_of(which: TriggerId) -> str:
        return f"{which.namespace}/{which.flow_id}/{which.trigger_id}"

    once = {name_of(each): each for each in chosen}
    return await act_on_each(list(once.values()), partial(steer, call), name_of)


def _add_routes(path: str, verb: str, steer: Steer) -> None:
    async def by_ids(call: Call, body: TriggerIds) -> Count:
        return await _apply(call, steer, body)

    async def by_query(call: Call, all_: bool = False) -> Count:
        return await _by_query(call, steer, all_)

    by_ids.__doc__ = f"{verb} these triggers."
    by_query.__doc__ = f"{verb} the triggers that match. With no filter, it needs `all`."
    routes.on(f"POST /triggers/{path}/by-triggers")(by_ids)
    routes.on(f"POST /triggers/{path}/by-query", extras=(searches.FILTERS,))(by_query)


_add_routes("unlock", "Unlock", _unlock)
_add_routes("backfill/pause", "Pause the backfills of", triggers.pause_backfill)
_add_routes("backfill/unpause", "Go on with the backfills of", triggers.unpause_backfill)
_add_routes("backfill/delete", "Drop the backfills of", triggers.delete_backfill)
