"""Actions on executions that the executor may have purged, or whose relatives it may have."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count

from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.executions.lookup import Found, find_head, is_in_history
from streams.api.http.route_call import Call
from streams.api.imports.executions import IMPORTED_LABEL
from streams.client.execution_files import ExecutionFiles
from streams.engine.journal import decode_row, revival
from streams.engine.records.commands import Action, Delete, Describe, Kill, Migrate, Restart
from streams.engine.records.events import ExecutionView, Reply
from streams.engine.records.rows import CORRELATION_ID, Execution, Link, link_key
from streams.engine.records.states import State
from streams.flow.model import Kind
from streams.flow.vault import unquoted
from streams.history import Filter, History, HistoryUnavailable
from streams.history.purging import Ended
from streams.indexer.writer import ends_of_input

logger = logging.getLogger(__name__)

IDS_AT_ONCE = 100
CHILDREN_AT_ONCE = 5000

_GONE = ("purged", "missing")


async def act(call: Call, action: Action, statuses: Mapping[str, int] = {}) -> Reply:
    """Sends the action, and raises if it is refused. A purged execution is revived from history first."""
    reply = await call.ask(action)
    if reply.verdict in _GONE and await _revive(call, action.execution_id, reply):
        reply = await call.ask(action)
    elif reply.verdict == "purged":
        raise ApiError(404, f"There is no execution {action.execution_id}")
    return call.accept(reply, statuses)


async def restart(call: Call, execution_id: str, if_attempt: int | None) -> Reply:
    """Restarts an execution, after reviving its failed subflows, which are restarted in place."""
    with suppress(HistoryUnavailable):  # A subflow that is purged then starts afresh.
        await _revive_failed_children(call.unbounded(), await find_head(call, execution_id))
    return await act(call, Restart(execution_id=execution_id, if_attempt=if_attempt))


async def migrate(call: Call, command: Migrate) -> Reply:
    """A migration restarts an execution that has failed."""
    if not command.dry_run:
        with suppress(HistoryUnavailable):
            await _revive_failed_children(call.unbounded(), await find_head(call, command.execution_id))
    return await act(call, command)


async def kill(call: Call, execution_id: str, *, cascade: bool) -> None:
    reply = await call.ask(Kill(execution_id=execution_id, cascade=cascade))
    if is_gone := reply.verdict in _GONE:
        if not await is_in_history(call, execution_id, reply):
            raise ApiError(404, f"There is no execution {execution_id}")
        if not cascade:
            raise ApiError(409, "The execution has already ended")
    else:
        call.accept(reply)
    if cascade:
        try:
            await _kill_orphans(call.unbounded(), execution_id, is_gone=is_gone)
        except HistoryUnavailable as error:
            if is_gone:
                raise
            logger.warning("The kill of %s stops at any purged descendant: %s", execution_id, error)


async def delete(
    call: Call, execution_id: str, if_attempt: int | None, *, log: bool, metrics: bool, files: bool
) -> None:
    """Deletes an execution. Each flag says whether that part is deleted with it."""
    found = await find_head(call, execution_id)
    execution, storage = found.execution, ExecutionFiles(call.installation, call.tenant)
    ended, note = Ended(execution_id, execution.namespace, execution.flow_id), None
    if files and await run_in_threadpool(storage.has_values, ended):
        if not await call.history.reaches(call.tenant, execution_id, found.sequence):
            raise HistoryUnavailable(
                f"History is too far behind to tell who uses the values of {execution_id}"
            )
        note = await call.history.query(lambda history: storage.note_for(history, ended))
    # The executor no longer knows the attempt of one that it has purged.
    if if_attempt not in (None, execution.metadata.attempt_number):
        raise ApiError(409, "The execution has been restarted or resumed since")
    command = Delete(
        execution_id=execution_id, if_attempt=if_attempt, keep_log=not log, keep_metrics=not metrics
    )
    if call.may_add_guards:
        command.namespace, command.flow_id = execution.namespace, execution.flow_id
    call.accept(await call.ask(command))
    if files:
        await run_in_threadpool(storage.delete, ended, note)
    # Once the marker has lapsed a GET asks only history, so wait for the deletion to reach it.
    with suppress(HistoryUnavailable):
        await call.history.until(lambda history: history.head(call.tenant, execution_id) is None)
        labels = {each.key: unquoted(each.value) for each in execution.labels}
        await _delete_unused_values(call, storage, labels.get(CORRELATION_ID, execution_id))


async def _delete_unused_values(call: Call, storage: ExecutionFiles, correlation_id: str) -> None:
    """If history is behind, the values stay for the next delete or purge."""
    if notes := await run_in_threadpool(storage.notes, correlation_id):
        ends = await run_in_threadpool(ends_of_input, call.installation.log)
        if await call.history.until(lambda history: history.has_read(ends)):
            await call.history.query(lambda history: storage.delete_unused_values(history, notes))


async def _revive(call: Call, execution_id: str, reply: Reply) -> bool:
    if not await is_in_history(call, execution_id, reply):
        return False
    if rows := await call.history.query(lambda history: history.rows(call.tenant, execution_id)):
        if IMPORTED_LABEL in decode_row(rows[execution_id]).labels:
            raise ApiError(
                409, f"The execution {execution_id} ran on Kestra, so it can only be read or deleted"
            )
        await call.backend.agents.send(revival(call.tenant, execution_id, rows))
    return bool(rows)


async def _revive_failed_children(call: Call, parent: Found) -> None:
    execution_id = parent.execution.id
    if not parent.is_over or not await _calls_subflows(call, parent.execution):
        return
    await call.history.reaches(call.tenant, execution_id, parent.sequence)
    rows = await call.history.query(lambda history: history.rows(call.tenant, execution_id))
    links: list[Link] = [
        decode_row(row) for key, row in rows.items() if key.startswith(link_key(execution_id))
    ]

    async def revive(child: str) -> None:
        reply = await call.ask(Describe(execution_id=child))
        if reply.verdict not in _GONE or await _revive(call, child, reply):
            await _revive_failed_children(call, await find_head(call, child))
            head = await call.history.query(lambda history: history.head(call.tenant, child))
            if head and head.restarted_as:
                await revive(head.restarted_as)

    failed = [link.child for link in links if link.state is State.FAILED]
    for start in range(0, len(failed), IDS_AT_ONCE):
        await asyncio.gather(*map(revive, failed[start : start + IDS_AT_ONCE]))


async def _calls_subflows(call: Call, execution: ExecutionView) -> bool:
    flow = call.flow(await call.revision(execution.namespace, execution.flow_id, execution.flow_revision))
    return any(lineage[-1].kind in (Kind.SUBFLOW, Kind.BATCH_SUBFLOWS) for lineage in flow.lineages.values())


async def _kill_orphans(call: Call, root: str, *, is_gone: bool) -> None:
    """Kills the children of purged executions, at which the executor's own cascade stops.

    No other descendant is sent a kill: a second one would cut short the `afterExecution` of the first.
    """
    generation, gone, may_be_gone = [root], {root} if is_gone else set(), set[str]()
    while generation:
        children = [each async for each in _children(call, generation)]
        unsure = list(may_be_gone.intersection(parent for parent, _ in children))
        replies = await asyncio.gather(*(call.ask(Describe(execution_id=each)) for each in unsure))
        gone.update(each for each, reply in zip(unsure, replies, strict=True) if reply.verdict in _GONE)
        if orphans := [child.id for parent, child in children if parent in gone]:
            kills = [Kill(execution_id=each, tenant=call.tenant, actor=call.actor) for each in orphans]
            await call.backend.agents.send(kills)
        generation = [child.id for _, child in children]
        may_be_gone = {child.id for _, child in children if child.is_over}


async def _children(call: Call, parents: Sequence[str]) -> AsyncIterator[tuple[str, Execution]]:
    """Yields each child with its parent's id, but none that a kill has triggered, such as an alert."""
    for start in range(0, len(parents), IDS_AT_ONCE):
        filters = [Filter("triggerExecutionId", "IN", parents[start : start + IDS_AT_ONCE])]
        search = partial(History.search, tenant=call.tenant, filters=filters, sort="id:asc", with_runs=False)
        for page in count(1):
            found = await call.history.query(partial(search, page=page, size=CHILDREN_AT_ONCE))
            for head, _ in found.results:
                origin = head.trigger.variables if head.trigger else {}
                if origin.get("state") not in (State.KILLING, State.KILLED):
                    yield origin["executionId"], head
            if page * CHILDREN_AT_ONCE >= found.total:
                break
