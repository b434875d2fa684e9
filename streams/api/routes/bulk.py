"""One action on many executions, named by their ids or by a search."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from operator import attrgetter
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from streams.api.errors import ApiError, Invalid
from streams.api.executions import control
from streams.api.executions.creation import IDEMPOTENCY_KEY
from streams.api.executions.lookup import find_head
from streams.api.http import searches
from streams.api.http.route_call import Call
from streams.api.http.routing import Number, Routes, unsupported
from streams.api.limits import BULK_MAX
from streams.api.routes import actions
from streams.engine.records.base import Part
from streams.engine.records.commands import ExecutionId, Migrate, Resume, SetLabels
from streams.engine.records.events import Label
from streams.engine.records.states import FINAL, State
from streams.flow.vault import unquoted
from streams.history import Filter

T = TypeVar("T")
R = TypeVar("R")

routes = Routes()

AT_ONCE = 200
WRONG_STATES_LISTED = 100


class Chosen(Part, kw_only=True, forbid_unknown_fields=True):
    """In place of a bare id, it has the action apply only to the attempt that the caller saw."""

    id: ExecutionId
    if_attempt: Number | None = None


Ids = Annotated[list[ExecutionId | Chosen], msgspec.Meta(max_length=BULK_MAX)]


class Labelling(Part, kw_only=True, forbid_unknown_fields=True):
    executions_id: Ids
    execution_labels: list[Label]


class Count(msgspec.Struct, rename="camel", omit_defaults=True):
    """How many were acted on, and why each of the rest was not. `unlisted` more are in the wrong state."""

    count: int
    skipped: list[Invalid] = []
    unlisted: int = 0


class Bulk(NamedTuple):
    verb: str
    states: Collection[State]  # the states that the action applies to
    do: Callable[[Call, str, int | None], Awaitable[object]]  # It takes the id and the attempt.


@routes.on("POST /executions/replay/by-ids", extras=(IDEMPOTENCY_KEY,))
async def replay_by_ids(call: Call, body: Ids, latest_revision: bool = False) -> Count:
    """Replay all of these executions."""
    return await _by_ids(call, _replaying(latest_revision), body)


@routes.on("POST /executions/replay/by-query", extras=(searches.FILTERS, IDEMPOTENCY_KEY))
async def replay_by_query(call: Call, all_: bool = False, latest_revision: bool = False) -> Count:
    """Replay the executions that match. With no filter, it needs `all`."""
    return await _by_query(call, _replaying(latest_revision), all_)


@routes.on("POST /executions/restart/by-ids")
async def restart_by_ids(call: Call, body: Ids, latest_revision: bool = False) -> Count:
    """Restart all of these executions, or none if it does not apply to one."""
    return await _by_ids(call, _restarting(latest_revision), body)


@routes.on("POST /executions/restart/by-query", extras=(searches.FILTERS,))
async def restart_by_query(call: Call, all_: bool = False, latest_revision: bool = False) -> Count:
    """Restart the executions that match, where it applies. With no filter, it needs `all`."""
    return await _by_query(call, _restarting(latest_revision), all_)


@routes.on("POST /executions/migrate/by-ids")
async def migrate_by_ids(
    call: Call, body: Ids, revision: Number | None = None, dry_run: bool = False
) -> Count:
    """Migrate those of these executions that fit, and say why each of the others does not."""
    return await _apply(call, _migrating(revision, dry_run), _distinct(body))


@routes.on("POST /executions/migrate/by-query", extras=(searches.FILTERS,))
async def migrate_by_query(
    call: Call, all_: bool = False, revision: Number | None = None, dry_run: bool = False
) -> Count:
    """Migrate the executions that match, where they fit. With no filter, it needs `all`."""
    return await _by_query(call, _migrating(revision, dry_run), all_)


@routes.on("POST /executions/unqueue/by-ids")
async def unqueue_by_ids(call: Call, body: Ids, state: State = State.RUNNING) -> Count:
    """Start, cancel or fail all of these executions, or none if one is not queued."""
    return await _by_ids(call, _unqueuing(state), body)


@routes.on("POST /executions/unqueue/by-query", extras=(searches.FILTERS,))
async def unqueue_by_query(call: Call, all_: bool = False, new_state: State = State.RUNNING) -> Count:
    """Start, cancel or fail the queued executions that match. With no filter, it needs `all`."""
    return await _by_query(call, _unqueuing(new_state), all_)


@routes.on("POST /executions/change-status/by-ids")
async def change_state_by_ids(call: Call, body: Ids, new_status: State) -> Count:
    """Give all of these executions another final state, or none if one has not ended."""
    return await _by_ids(call, _changing_state(new_status), body)


@routes.on("POST /executions/change-status/by-query", extras=(searches.FILTERS,))
async def change_state_by_query(call: Call, new_status: State, all_: bool = False) -> Count:
    """Give the ended executions that match another final state. With no filter, it needs `all`."""
    return await _by_query(call, _changing_state(new_status), all_)


@routes.on("POST /executions/labels/by-ids")
async def label_by_ids(call: Call, body: Labelling) -> Count:
    """Add labels to all of these executions, or to none if one has not ended."""
    return await _by_ids(call, _labelling(body.execution_labels), body.executions_id)


@routes.on("POST /executions/labels/by-query", extras=(searches.FILTERS,))
async def label_by_query(call: Call, body: list[Label], all_: bool = False) -> Count:
    """Add labels to the ended executions that match. With no filter, it needs `all`."""
    return await _by_query(call, _labelling(body), all_)


@routes.on("DELETE /executions/by-ids", extras=(unsupported("includeNonTerminated", "false", "true"),))
async def delete_by_ids(
    call: Call, body: Ids, delete_logs: bool = True, delete_metrics: bool = True, delete_storage: bool = True
) -> Count:
    """Delete all of these executions, or none if one has not ended."""
    return await _by_ids(call, _deleting(delete_logs, delete_metrics, delete_storage), body)


@routes.on("DELETE /executions/by-query", extras=(searches.FILTERS,))
async def delete_by_query(
    call: Call,
    all_: bool = False,
    include_non_terminated: bool = False,
    delete_logs: bool = True,
    delete_metrics: bool = True,
    delete_storage: bool = True,
) -> Count:
    """Delete the ended executions that match. With no filter, it needs `all`."""
    bulk = _deleting(delete_logs, delete_metrics, delete_storage)
    if include_non_terminated:  # Those cannot be deleted, and a refusal by ids names them.
        return await _by_ids(call, bulk, await _matching(call, frozenset(State), all_))
    return await _by_query(call, bulk, all_)


def _replaying(latest_revision: bool) -> Bulk:
    async def replay(call: Call, execution_id: str, if_attempt: int | None) -> None:
        number = await _newer_revision(call, execution_id) if latest_revision else None
        await actions.replay(call, execution_id, revision=number, if_attempt=if_attempt)

    return Bulk("replay", frozenset(State), replay)


def _restarting(latest_revision: bool) -> Bulk:
    async def restart(call: Call, execution_id: str, if_attempt: int | None) -> None:
        if latest_revision and (number := await _newer_revision(call, execution_id)):
            await actions.restart(call, execution_id, number, if_attempt)
        else:
            await control.restart(call, execution_id, if_attempt)

    return Bulk("restart", {State.FAILED, State.PAUSED}, restart)


async def _newer_revision(call: Call, execution_id: str) -> int | None:
    """Returns the latest revision of the execution's flow, unless the execution already has it."""
    source = (await find_head(call, execution_id)).execution
    latest = (await call.revision(source.namespace, source.flow_id)).revision
    return None if latest == source.flow_revision else latest


def _migrating(revision: int | None, dry_run: bool) -> Bulk:
    async def migrate(call: Call, execution_id: str, if_attempt: int | None) -> None:
        command = Migrate(
            execution_id=execution_id, revision=revision, dry_run=dry_run, if_attempt=if_attempt
        )
        await control.migrate(call, command)

    return Bulk("migrate", _UNFINISHED | {State.FAILED}, migrate)


def _unqueuing(state: State) -> Bulk:
    return Bulk(
        "unqueue", {State.QUEUED}, lambda call, name, attempt: actions.unqueue(call, name, state, attempt)
    )


def _changing_state(state: State) -> Bulk:
    states = FINAL - {State.KILLED}
    return Bulk(
        "change", states, lambda call, name, attempt: actions.change_state(call, name, state, attempt)
    )


def _labelling(given: list[Label]) -> Bulk:
    added = actions.labels_of(given)

    async def label(call: Call, execution_id: str, _if_attempt: int | None) -> None:
        labels = (await find_head(call, execution_id)).execution.labels
        own = {each.key: unquoted(each.value) for each in labels if not each.key.startswith("system.")}
        seen = own if call.may_add_guards else None
        await control.act(call, SetLabels(execution_id=execution_id, labels=own | added, if_labels=seen))

    return Bulk("label", FINAL, label)


def _deleting(log: bool, metrics: bool, files: bool) -> Bulk:
    return Bulk("delete", FINAL, partial(control.delete, log=log, metrics=metrics, files=files))


async def _kill(call: Call, execution_id: str, _if_attempt: int | None) -> None:
    """Kills whichever attempt the execution has reached, since the caller wants it stopped."""
    await control.kill(call, execution_id, cascade=False)


async def _resume(call: Call, execution_id: str, if_attempt: int | None) -> None:
    call.accept(await call.ask(Resume(execution_id=execution_id, if_attempt=if_attempt)))


_UNFINISHED = frozenset(State) - FINAL
_WITHOUT_OPTIONS = (
    ("DELETE", Bulk("kill", _UNFINISHED, _kill)),
    ("POST", Bulk("pause", {State.RUNNING}, actions.pause)),
    ("POST", Bulk("resume", {State.PAUSED}, _resume)),
    ("POST", Bulk("force-run", _UNFINISHED, actions.force_run)),
)


def _add_routes(method: str, bulk: Bulk) -> None:
    async def by_ids(call: Call, body: Ids) -> Count:
        return await _by_ids(call, bulk, body)

    async def by_query(call: Call, all_: bool = False) -> Count:
        return await _by_query(call, bulk, all_)

    verb = bulk.verb.capitalize()
    by_ids.__doc__ = f"{verb} all of these executions, or none if it does not apply to one."
    by_query.__doc__ = f"{verb} the executions that match, where it applies. With no filter, it needs `all`."
    routes.on(f"{method} /executions/{bulk.verb}/by-ids")(by_ids)
    routes.on(f"{method} /executions/{bulk.verb}/by-query", extras=(searches.FILTERS,))(by_query)


def _distinct(given: Sequence[str | Chosen]) -> list[Chosen]:
    named = (Chosen(id=each) if isinstance(each, str) else each for each in given)
    return list({each.id: each for each in named}.values())


async def _by_ids(call: Call, bulk: Bulk, given: Sequence[str | Chosen]) -> Count:
    checked = await _for_each(_distinct(given), partial(_checked, call, bulk))
    if invalids := [each for each in checked if isinstance(each, Invalid)]:
        raise ApiError(400, f"invalid bulk {bulk.verb}", invalids=invalids)
    return await _apply(call, bulk, [each for each in checked if isinstance(each, Chosen)])


async def _by_query(call: Call, bulk: Bulk, means_all: bool) -> Count:
    filters = searches.filters_to_act_on(call, means_all=means_all)
    filters.append(Filter("state", "NOT_IN", [state.value for state in bulk.states]))
    others = await call.history.query(
        lambda history: history.search(call.tenant, filters, size=WRONG_STATES_LISTED, with_runs=False)
    )
    done = await _apply(call, bulk, await _matching(call, bulk.states, means_all))
    done.skipped += [_wrong_state(bulk, head.id, head.state) for head, _ in others.results]
    done.unlisted = others.total - len(others.results)
    return done


def _wrong_state(bulk: Bulk, execution_id: str, state: State) -> Invalid:
    return Invalid(f"cannot {bulk.verb} an execution that is {state}", execution_id)


async def _matching(call: Call, states: Collection[State], means_all: bool) -> list[Chosen]:
    """Returns the matches, oldest first. History may be behind, so each has the attempt that matched."""
    filters = searches.filters_to_act_on(call, means_all=means_all)
    filters.append(Filter("state", "IN", [state.value for state in states]))
    found = await call.history.query(
        lambda history: history.search(call.tenant, filters, size=BULK_MAX, with_runs=False)
    )
    if found.total > BULK_MAX:
        raise ApiError(422, f"More than the limit of {BULK_MAX:,} executions match. Narrow the filters")
    return [_as_found(call, head.id, head.attempt_number) for head, _ in reversed(found.results)]


async def _checked(call: Call, bulk: Bulk, chosen: Chosen) -> Chosen | Invalid:
    try:
        execution = (await find_head(call, chosen.id)).execution
    except ApiError:
        return Invalid("execution not found", chosen.id)
    state, attempt = execution.state.current, execution.metadata.attempt_number
    if state not in bulk.states:
        return _wrong_state(bulk, chosen.id, state)
    if chosen.if_attempt not in (None, attempt):
        return Invalid(f"the execution has moved on to attempt {attempt}", chosen.id)
    return chosen if chosen.if_attempt else _as_found(call, chosen.id, attempt)


def _as_found(call: Call, execution_id: str, attempt: int) -> Chosen:
    return Chosen(id=execution_id, if_attempt=attempt if call.may_add_guards else None)


async def _apply(call: Call, bulk: Bulk, all_chosen: Sequence[Chosen]) -> Count:
    return await act_on_each(
        all_chosen, lambda each: bulk.do(call, each.id, each.if_attempt), attrgetter("id")
    )


async def act_on_each(
    items: Sequence[T], act: Callable[[T], Awaitable[object]], name_of: Callable[[T], str]
) -> Count:
    """Acts on executions, flows or triggers. A refusal skips that one only."""

    async def attempt(item: T) -> Invalid | None:
        try:
            await act(item)
        except ApiError as error:
            return Invalid(str(error), name_of(item))
        return None

    skipped = [each for each in await _for_each(items, attempt) if each]
    return Count(len(items) - len(skipped), skipped)


async def _for_each(items: Sequence[T], work: Callable[[T], Awaitable[R]]) -> list[R]:
    results: list[R] = []
    for start in range(0, len(items), AT_ONCE):
        results += await asyncio.gather(*map(work, items[start : start + AT_ONCE]))
    return results


for _method, _bulk in _WITHOUT_OPTIONS:
    _add_routes(_method, _bulk)
