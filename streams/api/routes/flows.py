"""Reading flows. They come from this process's mirror of the catalog, once it has caught up."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Annotated, Any

from msgspec import Meta
from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.http import searches
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import Number, PageSize, Routes, unsupported
from streams.engine.catalog import cached_by_size
from streams.engine.records.base import Part, flow_key
from streams.engine.records.flows import Revision
from streams.engine.times import iso_date
from streams.flow.limits import Budget
from streams.flow.loading.document import read_documents
from streams.flow.properties import as_labels, convert
from streams.flow.vault import quoted
from streams.history import Page

routes = Routes()

MATCHES_MAX = 100  # that a search of the sources shows for one flow
SNIPPET_CHARACTERS = 100  # on each side of a match

FlowJson = dict[str, Any]


class FlowId(Part, kw_only=True):
    namespace: str
    id: str


class Match(Part, kw_only=True):
    line: int  # from 1
    column: int  # from 0
    snippet: str


class Searched(FlowId, kw_only=True):
    """Kestra 1.3's clients read `model` and `fragments`, and those of 2.0 the rest."""

    model: FlowJson
    fragments: list[str]
    editable: bool
    matches: list[Match]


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


async def matching(call: Call, sort: tuple[str, ...] = ()) -> list[Revision]:
    """Returns the latest revision of each flow that fits the request's filters."""
    return await run_in_threadpool(searches.matching, call, await call.revisions(), _FIELDS, sort)


@routes.on("GET /flows/source", extras=(unsupported("regex", "false"), unsupported("scope", "ALL")))
async def search_sources(
    call: Call,
    q: Annotated[str, Meta(max_length=200)] = "",
    namespace: str = "",
    case_sensitive: bool = False,
    whole_word: bool = False,
    page: Number = 1,
    size: PageSize = 10,
    sort: tuple[str, ...] = (),
) -> Page[Searched]:
    """Search for a text in the sources of the flows, or of those in a namespace and below it."""
    text = rf"(?<!\w){re.escape(q)}(?!\w)" if whole_word else re.escape(q)
    pattern = re.compile(text, re.NOFLAG if case_sensitive else re.IGNORECASE)

    def described(revision: Revision) -> Searched:
        flow, matches = (
            flow_json(revision),
            list(islice(_matches(pattern, revision.source), MATCHES_MAX if q else 0)),
        )
        return Searched(
            namespace=flow["namespace"],
            id=flow["id"],
            model=flow,
            fragments=[each.snippet for each in matches],
            editable=bool(call.caller and call.caller.may("author", call.tenant, flow["namespace"])),
            matches=matches,
        )

    def search(revisions: list[Revision]) -> Page[Searched]:
        inside = (each for each in revisions if not namespace or is_within(names_of(each)[0], namespace))
        found = searches.in_order([each for each in inside if pattern.search(each.source)], _FIELDS, sort)
        return Page([described(each) for each in found[(page - 1) * size : page * size]], len(found))

    return await run_in_threadpool(search, await call.revisions())


@routes.on("GET /executions/namespaces")
@routes.on("GET /flows/distinct-namespaces")
async def list_namespaces(call: Call, q: str = "") -> list[str]:
    """List the namespaces that have a flow."""
    return sorted({namespace for namespace, _ in map(names_of, await call.revisions()) if q in namespace})


@routes.on("GET /executions/namespaces/{namespace}/flows")
@routes.on("GET /flows/{namespace}")
async def list_flows(call: Call, namespace: str) -> list[FlowJson]:
    """List the flows of a namespace."""
    revisions = [each for each in await call.revisions() if names_of(each)[0] == namespace]
    return await run_in_threadpool(lambda: [flow_json(each) for each in revisions])


@routes.on("GET /executions/flows/{namespace}/{flow_id}")
@routes.on("GET /flows/{namespace}/{flow_id}")
async def get_flow(
    call: Call,
    namespace: str,
    flow_id: str,
    source: bool = False,
    revision: Number | None = None,
    allow_deleted: bool = False,
) -> FlowJson:
    """Get a flow. With `allowDeleted`, one that is deleted is given as it last was."""
    if allow_deleted and revision is None and (kept := await _kept_revisions(call, namespace, flow_id)):
        key = flow_key(call.tenant, namespace, flow_id)
        is_deleted = call.installation.catalog.revisions(key)[-1].deleted
        return await run_in_threadpool(flow_json, call.visible(kept[-1]), source) | {"deleted": is_deleted}
    found = await call.chosen_revision(namespace, flow_id, revision)
    return await run_in_threadpool(flow_json, found, source)


@routes.on(
    "GET /flows/{namespace}/{flow_id}/revisions", extras=(unsupported("allowDelete", "false", "true"),)
)
async def list_revisions(call: Call, namespace: str, flow_id: str) -> list[FlowJson]:
    """List the revisions of a flow, oldest first, even if it is deleted."""
    kept = await _kept_revisions(call, namespace, flow_id)
    return await run_in_threadpool(lambda: [flow_json(call.visible(each), True) for each in kept])


@routes.on("GET /flows/{namespace}/{flow_id}/tasks/{task_id}")
async def get_task(
    call: Call, namespace: str, flow_id: str, task_id: str, revision: Number | None = None
) -> dict[str, Any]:
    """Get a task as it is written."""
    found = await call.chosen_revision(namespace, flow_id, revision)

    def find() -> dict[str, Any]:
        if lineage := call.flow(found).lineages.get(task_id):
            for each in _maps(list(written(found.source).values())):
                if (str(each.get("id")), each.get("type")) == (task_id, lineage[-1].type):
                    return each
        raise ApiError(404, f"The flow has no task {task_id}")

    return await run_in_threadpool(find)


def is_within(namespace: str, parent: str) -> bool:
    return f"{namespace}.".startswith(f"{parent}.")


async def _kept_revisions(call: Call, namespace: str, flow_id: str) -> list[Revision]:
    await call.backend.agents.catalog_end()
    revisions = call.installation.catalog.revisions(flow_key(call.tenant, namespace, flow_id))
    if not revisions:
        raise ApiError(404, f"There is no flow {namespace}.{flow_id}")
    purged = await call.last_purged(namespace, flow_id)
    return [each for each in revisions if each.revision > purged and not each.deleted]


def _maps(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _maps(each)


def _matches(pattern: re.Pattern[str], source: str) -> Iterator[Match]:
    for found in pattern.finditer(source):
        start, end = found.span()
        column = start - source.rfind("\n", 0, start) - 1
        before = source[start - min(column, SNIPPET_CHARACTERS) : start]
        after = source[end : end + SNIPPET_CHARACTERS].partition("\n")[0].removesuffix("\r")
        snippet = quoted(f"{before}[mark]{found[0]}[/mark]{after}")
        yield Match(line=source.count("\n", 0, start) + 1, column=column, snippet=snippet)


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
        "draft": False,
    }
    if "labels" in flow:
        flow["labels"] = [{"key": key, "value": value} for key, value in as_labels(flow["labels"]).items()]
    return flow | {"source": revision.source} if with_source else flow
