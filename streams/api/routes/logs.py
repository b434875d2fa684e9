"""The logs and metrics of executions, from history."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace
from starlette.responses import Response, StreamingResponse

from streams.api.executions.lookup import find_head, has_read
from streams.api.executions.passes import Scope, scope_of
from streams.api.http import searches
from streams.api.http.route_call import Call
from streams.api.http.routing import EVENTS, JSON, TEXT, Number, PageSize, Routes, unsupported
from streams.api.http.sse import Events, event_stream
from streams.engine.records.base import Part
from streams.history import Filter, History, HistoryUnavailable, Logged, Page
from streams.history.entries import LogEntry, MetricEntry, log_entry, metric_entries
from streams.history.purging import remove_some_lines
from streams.indexer.writer import ends_of_input
from streams.runtime.errors import Unavailable

routes = Routes()

LINES_AT_A_TIME = 500  # Each line has up to 20,000 characters.
FAR_MS = 60_000  # A log that lags less than this is returned as far as it goes.
CATCH_UP_SECONDS = 2.0

_TOPIC = "task-log"

Level = Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR"]
Attempt = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class LogPage(Part, kw_only=True):
    results: list[LogEntry]
    total: int
    type: Literal["OFFSET"]  # Kestra 2.0 may page by a cursor instead.


@routes.on("GET /logs/search", extras=(searches.FILTERS,))
async def search_logs(
    call: Call, page: Number = 1, size: PageSize = 10, sort: tuple[str, ...] = ()
) -> LogPage:
    """Search the logs of all executions."""
    filters = searches.filters_of(call)
    found = await call.history.query(
        lambda history: history.search_logs(call.tenant, filters, sort, page, size)
    )
    return LogPage(results=[log_entry(line) for line in found.results], total=found.total, type="OFFSET")


@routes.on("GET /logs/{execution_id}")
async def get_logs(
    call: Call,
    execution_id: str,
    min_level: Level | None = None,
    task_id: str | None = None,
    task_run_id: str | None = None,
    attempt: Attempt | None = None,
) -> Annotated[Response, list[LogEntry]]:
    """Get the log of an execution."""

    async def inside_brackets(entries: list[LogEntry]) -> bytes:
        return (await call.encode(entries))[1:-1]

    pages = _pages(call, execution_id, min_level, task_id, task_run_id, attempt)
    return await _streamed(pages, inside_brackets, JSON, b"[", b",", b"]")


@routes.on("GET /logs/{execution_id}/download", gives=TEXT)
async def download_logs(
    call: Call,
    execution_id: str,
    min_level: Level | None = None,
    task_id: str | None = None,
    task_run_id: str | None = None,
    attempt: Attempt | None = None,
    task_ids: bool = False,
) -> Response:
    """Get the log of an execution as text. With `taskIds`, each line names its task."""

    def line(entry: LogEntry) -> str:
        task = f" [{entry.task_id}]" if task_ids and entry.task_id else ""
        return f"{entry.timestamp} {entry.level}{task} {entry.message}"

    async def as_text(entries: list[LogEntry]) -> bytes:
        opened = msgspec.json.decode(await call.encode(entries), type=list[LogEntry])
        return "\n".join(map(line, opened)).encode()

    pages = _pages(call, execution_id, min_level, task_id, task_run_id, attempt)
    return await _streamed(pages, as_text, TEXT, b"", b"\n", b"")


@routes.on("GET /logs/{execution_id}/follow", gives=EVENTS)
async def follow_logs(call: Call, execution_id: str, min_level: Level | None = None) -> Response:
    """Follow a log: `start`, then a `progress` for each line, for as long as the caller stays."""
    scope = await scope_of(call, execution_id)
    await find_head(call, scope.execution_id)

    async def events() -> Events:
        yield "start", {}
        read, cursor, end = partial(History.logs, min_level=min_level), 0, 0
        stop = call.backend.stop
        while not stop.is_set():
            try:
                lines = await _lines_after(call, scope.execution_id, read, cursor)
            except HistoryUnavailable:  # History will have every line once it is back.
                lines, end = [], 0
            for each in lines:
                cursor = each.cursor
                if scope.has(each.line.task_run_id):
                    yield "progress", log_entry(replace(each.line, execution_id=execution_id))
            if len(lines) < LINES_AT_A_TIME:
                known = max(end, cursor)  # The end is past the cursor if the last lines are below the level.
                while (end := await call.backend.logs.next_end(scope.execution_id, known)) == known:
                    if stop.is_set():
                        return
                    yield None
                if not lines:
                    yield None

    return event_stream(call, events())


@routes.on("DELETE /logs/{execution_id}")
async def delete_logs(
    call: Call,
    execution_id: str,
    min_level: Level | None = None,
    task_id: str | None = None,
    task_run_id: str | None = None,
    attempt: Attempt | None = None,
) -> None:
    """Delete the lines that the same GET gives."""
    scope = await _caught_up_scope(call, execution_id)
    given = {"level": min_level, "taskId": task_id, "taskRunId": task_run_id, "attemptNumber": attempt}
    await _delete_lines(call, scope.filters() + _equal_to(given))


@routes.on("DELETE /logs/{namespace}/{flow_id}")
async def delete_flow_logs(call: Call, namespace: str, flow_id: str, trigger_id: str | None = None) -> None:
    """Delete the logs of a flow's executions. No line has a `triggerId`, so with one it deletes none."""
    ends = await asyncio.to_thread(ends_of_input, call.installation.log)
    if not await call.history.until(lambda history: history.has_read(ends)):
        raise HistoryUnavailable("History is too far behind to have all the lines, so none was deleted")
    await _delete_lines(call, _equal_to({"namespace": namespace, "flowId": flow_id, "triggerId": trigger_id}))


@routes.on("GET /metrics/{execution_id}", extras=(unsupported("sort"),))
async def get_metrics(
    call: Call,
    execution_id: str,
    task_id: str | None = None,
    task_run_id: str | None = None,
    page: Number = 1,
    size: PageSize = 10,
) -> Page[MetricEntry]:
    """Get the metrics that an execution's tasks have recorded."""
    scope = await _caught_up_scope(call, execution_id)
    filters = scope.filters() + _equal_to({"taskId": task_id, "taskRunId": task_run_id})
    found = await call.history.query(lambda history: history.search_metrics(call.tenant, filters, page, size))
    return Page(metric_entries(found.results), found.total)


def _equal_to(given: Mapping[str, object]) -> list[Filter]:
    return [Filter(field, "EQUALS", str(value)) for field, value in given.items() if value is not None]


async def _delete_lines(call: Call, filters: list[Filter]) -> None:
    while await call.history.query(lambda history: remove_some_lines(history, call.tenant, filters, ())):
        pass


async def _pages(
    call: Call,
    execution_id: str,
    min_level: Level | None,
    task_id: str | None,
    task_run_id: str | None,
    attempt: int | None,
) -> AsyncIterator[list[LogEntry]]:
    scope = await _caught_up_scope(call, execution_id)
    read = partial(
        History.logs, min_level=min_level, task_id=task_id, task_run_id=task_run_id, attempt=attempt
    )
    cursor = None
    while lines := await _lines_after(call, scope.execution_id, read, cursor):
        if own := [each.line for each in lines if scope.has(each.line.task_run_id)]:
            yield [log_entry(replace(line, execution_id=execution_id)) for line in own]
        if len(lines) < LINES_AT_A_TIME:
            return
        cursor = lines[-1].cursor


async def _streamed(
    pages: AsyncIterator[list[LogEntry]],
    encode: Callable[[list[LogEntry]], Awaitable[bytes]],
    media_type: str,
    opening: bytes,
    separator: bytes,
    closing: bytes,
) -> Response:
    """Streams the pages. A failure on the first gets its status; a later one breaks the connection."""
    first = await encode(await anext(pages, []))

    async def chunks() -> AsyncIterator[bytes]:
        yield opening + first
        async for page in pages:
            yield separator + await encode(page)
        yield closing

    return StreamingResponse(chunks(), headers={"X-Content-Type-Options": "nosniff"}, media_type=media_type)


async def _lines_after(
    call: Call, execution_id: str, read: Callable[..., list[Logged]], cursor: int | None
) -> list[Logged]:
    return await call.history.query(
        lambda history: read(history, call.tenant, execution_id, after=cursor, limit=LINES_AT_A_TIME)
    )


async def _caught_up_scope(call: Call, execution_id: str) -> Scope:
    scope = await scope_of(call, execution_id)
    await _let_history_catch_up(call, scope.execution_id)
    return scope


async def _let_history_catch_up(call: Call, execution_id: str) -> None:
    """Waits briefly, since scripts ask the moment an execution ends. With Kafka down, it gives up."""
    now, has_lines = call.installation.log.now(), partial(has_read, call, _TOPIC, execution_id)
    with suppress(TimeoutError, Unavailable):
        async with asyncio.timeout(2 * CATCH_UP_SECONDS):
            if await has_lines(now + FAR_MS, CATCH_UP_SECONDS) or await has_lines(now - FAR_MS, 0):
                return
        head = await call.history.query(lambda history: history.head(call.tenant, execution_id))
        if head is None or not head.is_over:
            raise HistoryUnavailable(f"History is too far behind to have the log of {execution_id}")
