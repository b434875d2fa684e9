"""Reading, following and deleting executions."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from streams import exact_json
from streams.api.errors import ApiError
from streams.api.executions import control, passes
from streams.api.executions.lookup import Execution, view_of
from streams.api.executions.passes import find, find_head
from streams.api.http import searches
from streams.api.http.downloads import download, download_csv
from streams.api.http.route_call import Call
from streams.api.http.routing import BYTES, CSV, EVENTS, Instant, Number, PageSize, Routes
from streams.api.http.sse import Events, event_stream
from streams.api.limits import BULK_MAX, PAGE_SIZE_MAX
from streams.api.routes.flows import FlowId, FlowJson, get_flow
from streams.engine.ids import owner_of_task_run
from streams.engine.records.base import Part
from streams.engine.records.rows import CORRELATION_ID
from streams.engine.records.states import State
from streams.flow.vault import unquoted
from streams.history import Filter, History, Page
from streams.storage.uris import owner_of, path_of

routes = Routes()

FOLLOW_PAUSE_SECONDS = 0.1  # the least time between two requests to the executor

_COLUMNS = (
    *("id", "namespace", "flowId", "flowRevision"),
    *("state.current", "state.startDate", "state.endDate", "state.duration"),
    *("trigger.id", "actor", "labels"),
)


class Latest(Part, kw_only=True):
    id: str
    namespace: str
    flow_id: str
    start_date: Instant
    status: State


@routes.on("GET /executions/search", extras=(searches.FILTERS,))
async def search_executions(
    call: Call, page: Number = 1, size: PageSize = 10, sort: tuple[str, ...] = (), task_runs: bool = True
) -> Page[Execution]:
    """Search history, which may be a moment behind. The kind LOOP with a `parentId` finds passes."""
    if passes.are_wanted(filters := searches.filters_of(call)):
        return await passes.search(call, sort, page, size)
    return await _search(call, filters, sort, page, size, with_runs=task_runs)


@routes.on("GET /executions")
async def list_executions(
    call: Call, namespace: str, flow_id: str, page: Number = 1, size: PageSize = 10
) -> Page[Execution]:
    """List the executions of a flow, newest first."""
    call.check(namespace)
    filters = [Filter("namespace", "EQUALS", namespace), Filter("flowId", "EQUALS", flow_id)]
    return await _search(call, filters, (), page, size)


@routes.on("GET /executions/export/by-query/csv", gives=CSV, extras=(searches.FILTERS,))
async def export_table(call: Call) -> Response:
    """Download a table of the executions that match, newest first."""
    found = await _search(call, searches.filters_of(call), (), 1, BULK_MAX, with_runs=False)
    return await download_csv(call, found, _COLUMNS)


@routes.on("POST /executions/latest")
async def list_latest(
    call: Call, body: Annotated[list[FlowId], Meta(max_length=PAGE_SIZE_MAX)]
) -> list[Latest]:
    """Get the newest execution of each of these flows that has one."""
    newest: list[Execution] = []
    for namespace, flow_id in dict.fromkeys(
        (each.namespace, each.id) for each in body if call.allows(each.namespace)
    ):
        filters = [Filter("namespace", "EQUALS", namespace), Filter("flowId", "EQUALS", flow_id)]
        newest += (await _search(call, filters, (), 1, 1, with_runs=False)).results
    return [
        Latest(
            id=each.id,
            namespace=each.namespace,
            flow_id=each.flow_id,
            start_date=each.state.start_date,
            status=each.state.current,
        )
        for each in newest
    ]


@routes.on("GET /executions/{execution_id}/flow")
async def get_execution_flow(call: Call, execution_id: str) -> FlowJson:
    """Get the revision of the flow that an execution runs."""
    execution = (await find_head(call, execution_id)).execution
    return await get_flow(call, execution.namespace, execution.flow_id, revision=execution.flow_revision)


@routes.on("GET /executions/{execution_id}")
async def get_execution(call: Call, execution_id: str) -> Execution:
    """Get an execution as it is now."""
    return (await find(call, execution_id)).execution


@routes.on("DELETE /executions/{execution_id}", status=204)
async def delete_execution(
    call: Call,
    execution_id: str,
    delete_logs: bool = True,
    delete_metrics: bool = True,
    delete_storage: bool = True,
    if_attempt: Number | None = None,
) -> None:
    """Delete an ended execution and, unless told not to, its log, metrics and files."""
    await control.delete(
        call, execution_id, if_attempt, log=delete_logs, metrics=delete_metrics, files=delete_storage
    )


@routes.on("GET /executions/{execution_id}/replays")
async def list_replays(call: Call, execution_id: str) -> list[Execution]:
    """List the replays and retries that were made from an execution, newest first and without task runs."""
    source = (await find_head(call, execution_id)).execution
    family = {each.key: unquoted(each.value) for each in source.labels if each.key == CORRELATION_ID}
    filters = [
        Filter("namespace", "EQUALS", source.namespace),
        Filter("flowId", "EQUALS", source.flow_id),
        Filter("labels", "EQUALS", family | {"system.replay": "true"}),
    ]
    found = await _search(call, filters, (), 1, PAGE_SIZE_MAX, with_runs=False)
    return [each for each in found.results if each.parent_id == execution_id]


@routes.on("GET /executions/{execution_id}/follow", gives=EVENTS)
async def follow_execution(call: Call, execution_id: str) -> Response:
    """Follow an execution: `start`, a `progress` whenever it has changed, and `end`."""
    is_pass = (await find_head(call, execution_id)).execution.loop_run
    owner_id = (is_pass and owner_of_task_run(execution_id)) or execution_id

    async def events() -> Events:
        yield "start", {"id": execution_id}
        async with call.backend.journal.subscribe(owner_id) as changes:
            shown = None
            while not (found := await find(call, execution_id)).is_over:
                yield None if found.sequence == shown else ("progress", found.execution)
                shown = found.sequence
                await asyncio.sleep(FOLLOW_PAUSE_SECONDS)
                await changes.take()
        yield "end", found.execution

    return event_stream(call, events())


@routes.on("GET /executions/{execution_id}/file", gives=BYTES)
async def get_file(call: Call, execution_id: str, path: str) -> Response:
    """Download an input or an output."""
    await _check_file(call, execution_id, path)
    return await download(call, path)


@routes.on("GET /executions/{execution_id}/file/metas")
async def get_file_size(call: Call, execution_id: str, path: str) -> dict[str, int]:
    """Get the size of an input or an output."""
    await _check_file(call, execution_id, path)
    return {"size": await run_in_threadpool(call.files.size, call.tenant, path)}


async def _search(
    call: Call,
    filters: Sequence[Filter],
    sort: Sequence[str],
    page: int,
    size: int,
    *,
    with_runs: bool = True,
) -> Page[Execution]:
    def search(history: History) -> Page[Execution]:
        found = history.search(call.tenant, filters, sort, page, size, with_runs=with_runs)
        return Page(
            [view_of(call.installation, each) for each in found.results], found.total, found.total_is_estimate
        )

    return await call.history.query(search)


async def _check_file(call: Call, execution_id: str, uri: str) -> None:
    """Refuses a file that the caller may not read. It may be another execution's, such as a subflow's."""
    if "executions" not in path_of(uri):
        raise ApiError(422, f"{uri} is not the file of an execution")
    if not call.allows(namespace := owner_of(uri)[0]):
        raise ApiError(403, f"{uri} is a file of another namespace")
    if call.caller and call.caller.may("author", call.tenant, namespace):
        await find_head(call, execution_id)
        return
    # The URI of a file that was made from a secret is sealed, but its name may be easy to guess.
    if exact_json.encode(uri) not in await call.encode((await find(call, execution_id)).execution):
        raise ApiError(404, f"The execution {execution_id} shows you no file {uri}")
