"""One action on many executions, named by their ids or by a search."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from streams.api import acting, queries
from streams.api.call import Call
from streams.api.errors import ApiError, Invalid
from streams.api.limits import BULK_MAX
from streams.api.lookup import find_head
from streams.api.routes import actions
from streams.api.routing import Routes
from streams.engine.records.commands import ExecutionId, Resume
from streams.engine.records.states import FINAL, State
from streams.history import Filter

T = TypeVar("T")

routes = Routes()

AT_ONCE = 200

Ids = Annotated[list[ExecutionId], msgspec.Meta(max_length=BULK_MAX)]


class Count(msgspec.Struct):
    count: int


class Bulk(NamedTuple):
    verb: str
    route: str
    states: Collection[State]  # those that it applies to
    do: Callable[[Call, str], Awaitable[object]]


async def _resume(call: Call, execution_id: str) -> None:
    call.accept(await call.ask(Resume(execution_id=execution_id)))


_UNFINISHED = frozenset(State) - FINAL
_BULKS = (
    Bulk("kill", "DELETE /executions/kill", _UNFINISHED, partial(acting.kill, cascade=False)),
    Bulk("restart", "POST /executions/restart", {State.FAILED, State.PAUSED}, actions.restart),
    Bulk("replay", "POST /executions/replay", frozenset(State), actions.replay),
    Bulk("pause", "POST /executions/pause", {State.RUNNING}, actions.pause),
    Bulk("resume", "POST /executions/resume", {State.PAUSED}, _resume),
    Bulk("force-run", "POST /executions/force-run", _UNFINISHED, actions.force_run),
    Bulk("delete", "DELETE /executions", FINAL, acting.delete),
)


def _add_routes(bulk: Bulk) -> None:
    async def by_ids(call: Call, body: Ids) -> Count:
        ids = list(dict.fromkeys(body))
        if invalids := [each for each in await _for_each(ids, partial(_objection, call, bulk)) if each]:
            raise ApiError(400, f"invalid bulk {bulk.verb}", invalids=invalids)
        return await _apply(call, bulk, ids)

    async def by_query(call: Call) -> Count:
        filters = [*queries.filters_of(call), Filter("state", "IN", [state.value for state in bulk.states])]
        ids = await call.archive.query(lambda history: history.ids(call.tenant, filters, BULK_MAX + 1))
        if len(ids) > BULK_MAX:
            raise ApiError(422, f"More than the limit of {BULK_MAX:,} executions match. Narrow the filters")
        return await _apply(call, bulk, ids[::-1])

    by_ids.__doc__ = f"{bulk.verb.capitalize()} all of these executions, or none if it does not apply to one."
    by_query.__doc__ = f"{bulk.verb.capitalize()} the executions that match, and to which it applies."
    routes.on(f"{bulk.route}/by-ids")(by_ids)
    routes.on(f"{bulk.route}/by-query", extras=(queries.FILTERS,))(by_query)


async def _objection(call: Call, bulk: Bulk, execution_id: str) -> Invalid | None:
    try:
        state = (await find_head(call, execution_id)).execution.state.current
    except ApiError:
        return Invalid("execution not found", execution_id)
    if state not in bulk.states:
        return Invalid(f"cannot {bulk.verb} an execution that is {state}", execution_id)
    return None


async def _apply(call: Call, bulk: Bulk, ids: Sequence[str]) -> Count:
    async def attempt(execution_id: str) -> bool:
        try:
            await bulk.do(call, execution_id)
        except ApiError:  # it has moved on since it was chosen
            return False
        return True

    return Count(sum(await _for_each(ids, attempt)))


async def _for_each(ids: Sequence[str], work: Callable[[str], Awaitable[T]]) -> list[T]:
    results: list[T] = []
    for start in range(0, len(ids), AT_ONCE):
        results += await asyncio.gather(*map(work, ids[start : start + AT_ONCE]))
    return results


for _bulk in _BULKS:
    _add_routes(_bulk)
