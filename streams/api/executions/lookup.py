"""Finds an execution as it is now.

The executor is asked first. Its answer follows every command that has been acknowledged, which is why a
caller reads its own writes on any replica. History has what is too large for a reply, and what is purged.
"""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import asdict

from streams.api.backend.subscriptions import Subscription
from streams.api.errors import ApiError
from streams.api.http.route_call import Call
from streams.api.limits import HISTORY_LAG_SECONDS
from streams.engine.records.base import Part
from streams.engine.records.commands import Describe
from streams.engine.records.events import ExecutionView, Reply
from streams.engine.views import execution_view
from streams.flow.problems import FlowError
from streams.history import History, HistoryUnavailable, Stored
from streams.history.batch import Partition
from streams.installation import Installation
from streams.runtime.errors import Unavailable


class LoopItem(Part, kw_only=True):
    index: int
    value: str
    key: str | None = None


class LoopRun(LoopItem, kw_only=True):
    """Says which pass of which Loop an execution is. `parent` comes without its task runs."""

    parent: "Execution"
    task_id: str
    task_run_id: str
    parents: list[LoopItem] = []  # noqa: RUF012


class Execution(ExecutionView, kw_only=True):
    """`truncated` says that it is too large for a reply, and that history is behind on its task runs."""

    deduplicated: bool = False  # A start's deduplication key belongs to this earlier execution.
    kind: str | None = None
    loop_run: LoopRun | None = None
    url: str | None = None
    truncated: bool = False


class Found(NamedTuple):
    execution: Execution
    is_over: bool
    sequence: int


async def find(call: Call, execution_id: str) -> Found:
    return await complete(call, execution_id, await call.ask(Describe(execution_id=execution_id)))


async def find_head(call: Call, execution_id: str) -> Found:
    """Finds an execution without waiting for history to have its task runs."""
    reply = await call.ask(Describe(execution_id=execution_id))
    reply.truncated = False
    return await complete(call, execution_id, reply)


async def complete(call: Call, execution_id: str, reply: Reply) -> Found:
    """Returns the whole execution that a reply is about, or raises a 404."""
    if reply.execution is None:
        if await is_in_history(call, execution_id, reply) and (
            found := await find_in_history(call, execution_id)
        ):
            return found
        raise ApiError(404, f"There is no execution {execution_id}")
    live = Found(Execution(**asdict(reply.execution), truncated=reply.truncated), reply.over, reply.sequence)
    if reply.truncated:
        with suppress(HistoryUnavailable):
            await call.history.reaches(call.tenant, execution_id, reply.sequence)
            if found := await find_in_history(call, execution_id):
                if found.sequence >= reply.sequence:
                    return found
                live.execution.task_run_list = found.execution.task_run_list
    return live


async def is_in_history(call: Call, execution_id: str, reply: Reply) -> bool:
    """Whether history has all of an execution that the executor has let go. Raises if it lags too far."""
    if reply.verdict == "missing":  # With no marker, history must have read past the execution's time.
        if not await has_read(call, "execution-journal", execution_id, reply.forgotten_before):
            raise HistoryUnavailable(
                f"History is too far behind to tell what became of {execution_id}. Is an indexer running?"
            )
        return await call.history.query(lambda history: history.head(call.tenant, execution_id)) is not None
    if not reply.sequence:  # It was deleted.
        return False
    if not await call.history.reaches(call.tenant, execution_id, reply.sequence):
        raise HistoryUnavailable(
            f"The execution {execution_id} has ended, and history has not caught up with it"
        )
    return True


async def has_read(
    call: Call, topic: str, execution_id: str, before: int, seconds: float = HISTORY_LAG_SECONDS
) -> bool:
    """Whether history has, or shortly gets, all that came before that time on the execution's partition."""
    log, number = call.installation.log, call.installation.codec.partition(topic, execution_id)

    def find_end() -> dict[Partition, int]:
        return {Partition(log.identity(topic), number): log.offset_at(topic, number, max(0, before))}

    end = await asyncio.to_thread(find_end)
    return await call.history.until(lambda history: history.has_read(end), seconds)


async def find_in_history(call: Call, execution_id: str) -> Found | None:

    def read(history: History) -> Found | None:
        if (stored := history.execution(call.tenant, execution_id)) is None:
            return None
        return Found(view_of(call.installation, stored), stored.head.is_over, stored.head.sequence)

    if found := await call.history.query(read):
        call.check_execution(execution_id, found.execution.namespace)
    return found


async def await_end(call: Call, found: Found, state_changes: Subscription) -> Execution:
    """Waits until it is over or the caller leaves. Subscribe to `state_changes` before getting `found`."""
    execution_id = found.execution.id
    while not found.is_over:
        try:
            changes = await state_changes.take()
        except Unavailable as error:
            raise Unavailable(f"{error}. The execution {execution_id} goes on.") from None
        if ending := next((each for each in changes if each.over), None):
            if not ending.truncated:
                return Execution(**asdict(ending.execution))
            return (await find(call, execution_id)).execution
        if not changes and await call.request.is_disconnected():
            break
    return found.execution


def view_of(installation: Installation, stored: Stored) -> Execution:
    head, catalog, variables = stored.head, installation.catalog, None
    as_of = catalog.offset if head.catalog <= catalog.offset else installation.mirror.refresh()
    if revision := catalog.revision(head.flow_key, head.revision, as_of):
        with suppress(FlowError):
            variables = catalog.compile(revision).variables
    return Execution(**asdict(execution_view(head, stored.runs, variables)))
