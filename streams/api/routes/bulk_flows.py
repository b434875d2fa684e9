"""Exporting, disabling, enabling and deleting many flows, named by their ids or by a search."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from io import BytesIO
from typing import Annotated

from msgspec import Meta
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from streams.api.errors import ApiError, Invalid
from streams.api.flows.sources import with_value
from streams.api.http import searches
from streams.api.http.downloads import download_csv, download_zip
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import BYTES, CSV, Routes
from streams.api.limits import BULK_MAX
from streams.api.routes import flows
from streams.api.routes.bulk import Count, act_on_each
from streams.engine.records.flows import DeleteFlow, Deploy, Revision

routes = Routes()

FlowIds = Annotated[list[flows.FlowId], Meta(max_length=BULK_MAX)]

_COLUMNS = ("namespace", "id", "revision", "updated", "disabled", "description", "labels")


@routes.on("POST /flows/export/by-ids", gives=BYTES)
async def export_by_ids(call: Call, body: FlowIds) -> Response:
    """Download the sources of these flows as a ZIP."""
    return await download_zip(_files(await _named(call, body)))


@routes.on("GET /flows/export/by-query", gives=BYTES, extras=(searches.FILTERS,))
async def export_by_query(call: Call) -> Response:
    """Download the sources of the flows that match as a ZIP."""
    return await download_zip(_files(await flows.matching(call)))


@routes.on("GET /flows/export/by-query/csv", gives=CSV, extras=(searches.FILTERS,))
async def export_table(call: Call) -> Response:
    """Download a table of the flows that match."""
    return await download_csv(call, await flows.search_flows(call, size=BULK_MAX), _COLUMNS)


def _files(revisions: Sequence[Revision]) -> Iterator[tuple[str, BytesIO]]:
    """Names the files as Kestra does, and numbers those that would replace another on some disk."""
    seen = Counter[str]()
    for revision in revisions:
        name = "-".join(names_of(revision))
        seen[name.lower()] += 1
        number = f"~{count}" if (count := seen[name.lower()]) > 1 else ""
        yield f"{name}{number}.yml", BytesIO(revision.source.encode())


async def _named(call: Call, ids: Sequence[flows.FlowId]) -> list[Revision]:
    deployed = {names_of(each): each for each in await call.revisions()}
    names = dict.fromkeys((each.namespace, each.id) for each in ids)
    if invalids := [Invalid("flow not found", ".".join(name)) for name in names if name not in deployed]:
        raise ApiError(400, f"There is no flow {invalids[0].invalid_value}", invalids=invalids)
    return [deployed[name] for name in names]


async def _switch(call: Call, revision: Revision, *, disabled: bool) -> None:
    """Deploys the source with its `disabled` changed, unless another revision has come meanwhile."""
    if (await run_in_threadpool(flows.flow_json, revision))["disabled"] == disabled:
        raise ApiError(409, f"The flow is already {'disabled' if disabled else 'enabled'}")
    namespace, flow_id = names_of(revision)
    source = await run_in_threadpool(with_value, revision.source, "disabled", str(disabled).lower())
    command = Deploy(
        namespace=namespace, flow_id=flow_id, source=source, must="update", dialect=revision.dialect
    )
    command.if_revision = revision.revision if call.may_add_guards else None
    command.reach = revision.reach  # Who switches a flow has not vouched for its source.
    call.accept(await call.ask(command, keeps_reach=True))


async def _delete(call: Call, revision: Revision) -> None:
    namespace, flow_id = names_of(revision)
    call.accept(await call.ask(DeleteFlow(namespace=namespace, flow_id=flow_id)))


def _add_routes(method: str, verb: str, do: Callable[[Call, Revision], Awaitable[None]]) -> None:
    async def apply(call: Call, revisions: Sequence[Revision]) -> Count:
        return await act_on_each(revisions, partial(do, call), lambda each: ".".join(names_of(each)))

    async def by_ids(call: Call, body: FlowIds) -> Count:
        return await apply(call, await _named(call, body))

    async def by_query(call: Call, all_: bool = False) -> Count:
        searches.filters_to_act_on(call, means_all=all_)
        return await apply(call, await flows.matching(call))

    by_ids.__doc__ = f"{verb.capitalize()} all of these flows, or none if one is unknown."
    by_query.__doc__ = f"{verb.capitalize()} the flows that match. With no filter, it needs `all`."
    routes.on(f"{method} /flows/{verb}/by-ids")(by_ids)
    routes.on(f"{method} /flows/{verb}/by-query", extras=(searches.FILTERS,))(by_query)


_add_routes("POST", "disable", partial(_switch, disabled=True))
_add_routes("POST", "enable", partial(_switch, disabled=False))
_add_routes("DELETE", "delete", _delete)
