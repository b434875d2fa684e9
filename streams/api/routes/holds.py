"""Holds, which stop the work of a flow, a namespace, a tenant or everything, and lose none of it."""

import asyncio
from typing import Annotated, Any

from msgspec import Meta

from streams.api.errors import ApiError
from streams.api.http.route_call import Call
from streams.api.http.routing import Routes
from streams.api.routes.flows import is_within
from streams.engine.records.base import Part
from streams.engine.records.holds import PER_SECOND, AddHold, DescribeHold, Hold, RemoveHold, names_in
from streams.ops.status.model import HoldStatus, ShownHold

routes = Routes()

Pace = Annotated[int, Meta(ge=1, le=10_000)]


class HoldTerms(Part, kw_only=True, forbid_unknown_fields=True):
    """With `drains`, running executions go on to their end. Otherwise they stop before their next task."""

    reason: Annotated[str, Meta(pattern=r"\S", max_length=1000)]
    drains: bool = False


class HoldView(ShownHold, kw_only=True, omit_defaults=True):
    """A hold on everything has no tenant. One with `perSecond` is released, and still has a queue."""

    actor: str | None = None
    per_second: int | None = None
    queued: int | None = None  # It counts ticks too, and executions that were killed while they waited.
    busy: int | None = None  # the executions that are still at work, if that is known
    quiet: bool


@routes.on("GET /holds")
async def list_holds(call: Call, counts: bool = True) -> list[HoldView]:
    """List the holds that cover any flow that the caller may see. `counts=false` asks no agent."""
    holds = call.installation.catalog.holds(None, await call.backend.agents.catalog_end())
    own = [_view(each) for each in holds if _concerns(call, each)]
    if own and counts:
        statuses = {each.id: each for each in (await asyncio.to_thread(call.backend.collector.status)).holds}
        await asyncio.gather(*(_count(call, each, statuses.get(each.id)) for each in own))
    return own


@routes.on("PUT /holds")
async def hold_tenant(call: Call, body: HoldTerms, everything: bool = False) -> HoldView:
    """Hold the tenant or, with `everything`, every tenant."""
    return await _add(call, body, everything=everything)


@routes.on("PUT /holds/{namespace}")
async def hold_namespace(call: Call, namespace: str, body: HoldTerms) -> HoldView:
    """Hold a namespace and those below it. It need not have flows yet."""
    return await _add(call, body, namespace=namespace)


@routes.on("PUT /holds/{namespace}/{flow_id}")
async def hold_flow(call: Call, namespace: str, flow_id: str, body: HoldTerms) -> HoldView:
    """Hold a flow. It need not exist yet."""
    return await _add(call, body, namespace=namespace, flow_id=flow_id)


@routes.on("DELETE /holds", status=204)
async def release_tenant(
    call: Call, everything: bool = False, per_second: Pace = PER_SECOND, if_id: str | None = None
) -> None:
    """Release the hold on the tenant or, with `everything`, the hold on every tenant."""
    await _ask(call, RemoveHold(everything=everything, per_second=per_second, if_id=if_id))


@routes.on("DELETE /holds/{namespace}", status=204)
async def release_namespace(
    call: Call, namespace: str, per_second: Pace = PER_SECOND, if_id: str | None = None
) -> None:
    """Release the hold on a namespace. What waits goes on at `perSecond`. `ifId` names the hold."""
    await _ask(call, RemoveHold(namespace=namespace, per_second=per_second, if_id=if_id))


@routes.on("DELETE /holds/{namespace}/{flow_id}", status=204)
async def release_flow(
    call: Call, namespace: str, flow_id: str, per_second: Pace = PER_SECOND, if_id: str | None = None
) -> None:
    """Release the hold on a flow."""
    await _ask(call, RemoveHold(namespace=namespace, flow_id=flow_id, per_second=per_second, if_id=if_id))


async def _add(call: Call, terms: HoldTerms, **scope: Any) -> HoldView:
    await _ask(call, command := AddHold(reason=terms.reason, drains=terms.drains, **scope))
    catalog = call.installation.catalog
    for hold in catalog.holds(None, catalog.offset):
        if hold.scope == command.scope:
            return _view(hold)
    raise ApiError(409, "The hold was made, but somebody released it at once")


async def _ask(call: Call, command: AddHold | RemoveHold) -> None:
    if call.request.scope["raw_path"].endswith(b"/"):  # A variable was likely unset, which widens the scope.
        raise ApiError(422, "The path ends in a slash. Name a namespace or a flow there, or leave it out")
    if command.everything and not (call.caller and call.caller.may("operator", None)):
        raise ApiError(403, "A hold on everything needs the role operator on every tenant")
    call.accept(await call.ask(command))


def _concerns(call: Call, hold: Hold) -> bool:
    tenant, namespace, flow_id = names_in(hold.scope)
    if tenant not in (None, call.tenant):
        return False
    if namespace is None or call.allows(namespace):
        return True
    return flow_id is None and any(is_within(each, namespace) for each in call.scope.namespaces)


async def _count(call: Call, hold: HoldView, status: HoldStatus | None) -> None:
    """The counts are of all that a hold covers, so they are only for a caller who may see all of that."""
    hold.quiet = bool(status and status.quiet and not hold.per_second)
    if call.allows(hold.namespace) if hold.tenant else call.sees_every_tenant:
        question = DescribeHold(namespace=hold.namespace, flow_id=hold.flow_id, everything=not hold.tenant)
        gate = (await call.ask(question)).flow
        hold.queued, hold.busy = gate.queued if gate else 0, status.busy if status else None


def _view(hold: Hold) -> HoldView:
    return HoldView.of(hold, actor=hold.actor, per_second=hold.per_second or None, quiet=False)
