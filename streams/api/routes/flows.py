"""Reading flows. They come from this process's mirror of the catalog, once it has caught up."""

from collections.abc import Callable, Mapping
from typing import Any

from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.http import searches
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import Number, PageSize, Routes
from streams.engine.catalog import cached_by_size
from streams.engine.records.base import flow_key
from streams.engine.records.flows import Revision
from streams.engine.times import iso_date
from streams.flow.limits import Budget
from streams.flow.loading.document import read_documents
from streams.flow.properties import as_labels, convert
from streams.history import Page

routes = Routes()

FlowJson = dict[str, Any]


@cached_by_size
def written(source: str) -> Mapping[str, Any]:
    """The YAML of a deployed flow, as JSON values."""
    value: Mapping[str, Any] = next(read_documents(source, Budget())).value
    return value


_FIELDS: Mapping[str, Callable[[Revision], Any]] = {
    "namespace": lambda each: names_of(each)[0],
    "id": lambda each: names_of(each)[1],
    "flowId": lambda each: names_of(each)[1],
    "revision": lambda each: each.revision,
    "updated": lambda each: each.at,
    "labels": lambda each: as_labels(written(each.source).get("labels")),
    "q": lambda each: ".".join(names_of(each)),
}


@routes.on("GET /flows/search", extras=(searches.FILTERS,))
async def search_flows(
    call: Call, page: Number = 1, size: PageSize = 10, sort: tuple[str, ...] = ()
) -> Page[FlowJson]:
    """Search the flows."""

    def search(revisions: list[Revision]) -> Page[FlowJson]:
        found = searches.search(call, revisions, _FIELDS, sort, page, size)
        return Page([flow_json(each) for each in found.results], found.total)

    return await run_in_threadpool(search, await call.revisions())


@routes.on("GET /flows/distinct-namespaces")
async def list_namespaces(call: Call, q: str = "") -> list[str]:
    """List the namespaces that have a flow."""
    return sorted({namespace for namespace, _ in map(names_of, await call.revisions()) if q in namespace})


@routes.on("GET /flows/{namespace}")
async def list_flows(call: Call, namespace: str) -> list[FlowJson]:
    """List the flows of a namespace."""
    revisions = [each for each in await call.revisions() if names_of(each)[0] == namespace]
    return await run_in_threadpool(lambda: [flow_json(each) for each in revisions])


@routes.on("GET /flows/{namespace}/{flow_id}")
async def get_flow(
    call: Call, namespace: str, flow_id: str, source: bool = False, revision: Number | None = None
) -> FlowJson:
    """Get a flow."""
    return await run_in_threadpool(
        flow_json, await call.chosen_revision(namespace, flow_id, revision), source
    )


@routes.on("GET /flows/{namespace}/{flow_id}/revisions")
async def list_revisions(call: Call, namespace: str, flow_id: str) -> list[FlowJson]:
    """List the revisions of a flow, oldest first."""
    await call.backend.agents.catalog_end()
    revisions = call.installation.catalog.revisions(flow_key(call.tenant, namespace, flow_id))
    if not revisions:
        raise ApiError(404, f"There is no flow {namespace}.{flow_id}")
    purged = await call.last_purged(namespace, flow_id)
    kept = [each for each in revisions if each.revision > purged and not each.deleted]
    return await run_in_threadpool(lambda: [flow_json(call.visible(each), True) for each in kept])


def flow_json(revision: Revision, with_source: bool = False) -> FlowJson:
    """Returns the flow as written, without defaults, plus the fields that the server adds."""
    tenant, namespace, flow_id = revision.flow.split(":")
    flow = {
        key: value for key, value in written(revision.source).items() if value is not None and key != "source"
    }
    flow |= {
        "id": flow_id,
        "namespace": namespace,
        "tenantId": tenant,
        "revision": revision.revision,
        "dialect": revision.dialect,
        "updated": iso_date(revision.at),
        "disabled": convert(flow.get("disabled") or False, bool),
        "deleted": False,
    }
    if "labels" in flow:
        flow["labels"] = [{"key": key, "value": value} for key, value in as_labels(flow["labels"]).items()]
    return flow | {"source": revision.source} if with_source else flow
