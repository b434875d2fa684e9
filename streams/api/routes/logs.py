"""The logs and metrics of executions, from history."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

import msgspec
from starlette.responses import Response

from streams.api import queries
from streams.api.call import Call
from streams.api.lookup import find_head
from streams.api.routing import EVENTS, TEXT, Number, PageSize, Routes
from streams.api.sse import Events, event_stream
from streams.api.taps import QUIET_SECONDS
from streams.history import Filter, History, HistoryUnavailable, Logged, Page
from streams.history.batch import Partition
from streams.history.entries import LogEntry, MetricEntry, log_entry, metric_entries
from streams.runtime.errors import Unavailable

routes = Routes()

LINES_AT_A_TIME = 5000
CATCH_UP_SECONDS = 2.0
FOLLOW_PAUSE_SECONDS = 0.25

_TOPIC = "task-log"

Level = Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR"]
Attempt = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


@routes.on("GET /logs/search", extras=(queries.FILTERS,))
async def search_logs(
    call: Call, page: Number = 1, size: PageSize = 10, sort: tuple[str, ...] = ()
) -> Page[LogEntry]:
    """Search the logs of all executions."""
    filters = queries.filters_of(call)
    found = await call.archive.query(
        lambda history: history.search_logs(call.tenant, filters, sort, page, size)
    )
    return Page([log_entry(line) for line in found.results], found.total)


@routes.on("GET /logs/{execution_id}")
async def get_logs(
    call: Call,
    execution_id: str,
    min_level: Level | None = None,
    task_id: str | None = None,
    task_run_id: str | None = None,
    attempt: Attempt | None = None,
) -> list[LogEntry]:
    """Get the log of an execution."""
    await _let_history_catch_up(call, execution_id)
    read = partial(
        History.logs, min_level=min_level, task_id=task_id, task_run_id=task_run_id, attempt=attempt
    )
    entries, cursor = [], None
    while True:
        lines = await _lines_after(call, execution_id, read, cursor)
        entries += [log_entry(each.line) for each in lines]
        if len(lines) < LINES_AT_A_TIME:
            return entries
        cursor = lines[-1].cursor


@routes.on("GET /logs/{execution_id}/download", gives=TEXT)
async def download_logs(
    call: Call,
    execution_id: str,
    min_level: Level | None = None,
    task_id: str | None = None,
    task_run_id: str | None = None,
    attempt: Attempt | None = None,
) -> Response:
    """Get the log of an execution as text."""
    entries = await get_logs(call, execution_id, min_level, task_id, task_run_id, attempt)
    opened = msgspec.json.decode(await call.encode(entries), type=list[LogEntry])
    text = "\n".join(f"{each.timestamp} {each.level} {each.message}" for each in opened)
    return Response(text, headers={"X-Content-Type-Options": "nosniff"}, media_type=TEXT)


@routes.on("GET /logs/{execution_id}/follow", gives=EVENTS)
async def follow_logs(call: Call, execution_id: str, min_level: Level | None = None) -> Response:
    """Follow a log: `start`, then a `progress` for each line, for as long as the caller stays."""
    await find_head(call, execution_id)

    async def events() -> Events:
        yield "start", {}
        read, cursor, spoke_at = partial(History.logs, min_level=min_level), None, time.monotonic()
        while not call.backend.stop.is_set():
            lines: list[Logged] = []
            with suppress(HistoryUnavailable):  # it has them all once it is back
                lines = await _lines_after(call, execution_id, read, cursor)
            for each in lines:
                cursor = each.cursor
                yield "progress", log_entry(each.line)
            if time.monotonic() > spoke_at + QUIET_SECONDS:
                spoke_at = time.monotonic()
                yield None
            if len(lines) < LINES_AT_A_TIME:
                await asyncio.sleep(FOLLOW_PAUSE_SECONDS)

    return event_stream(call, events())


@routes.on("GET /metrics/{execution_id}")
async def get_metrics(
    call: Call,
    execution_id: str,
    task_id: str | None = None,
    task_run_id: str | None = None,
    page: Number = 1,
    size: PageSize = 10,
) -> Page[MetricEntry]:
    """Get the metrics that an execution's tasks have recorded."""
    await _let_history_catch_up(call, execution_id)
    given = {"executionId": execution_id, "taskId": task_id, "taskRunId": task_run_id}
    filters = [Filter(field, "EQUALS", value) for field, value in given.items() if value is not None]
    found = await call.archive.query(lambda history: history.search_metrics(call.tenant, filters, page, size))
    return Page(metric_entries(found.results), found.total)


async def _lines_after(
    call: Call, execution_id: str, read: Callable[..., list[Logged]], cursor: int | None
) -> list[Logged]:
    return await call.archive.query(
        lambda history: read(history, call.tenant, execution_id, after=cursor, limit=LINES_AT_A_TIME)
    )


async def _let_history_catch_up(call: Call, execution_id: str) -> None:
    """A script asks for the log the moment the execution ends. With Kafka down, it gets what there is."""
    log, number = call.installation.log, call.installation.codec.partition(_TOPIC, execution_id)

    def find_end() -> tuple[Partition, int]:
        return Partition(log.identity(_TOPIC), number), log.ends(_TOPIC, [number])[number]

    with suppress(TimeoutError, Unavailable):
        partition, end = await asyncio.wait_for(asyncio.to_thread(find_end), CATCH_UP_SECONDS)
        await call.archive.until(lambda history: history.has_read({partition: end}), CATCH_UP_SECONDS)
