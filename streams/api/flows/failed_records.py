"""Finds, in history, the records of a Kafka trigger whose latest run has failed."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from math import inf
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.flows.positions import Surveyed
from streams.api.http.route_call import Call, names_of
from streams.client.requests import new_execution_id
from streams.engine.records.commands import Describe
from streams.engine.records.positions import REPROCESS_LABEL
from streams.engine.records.rows import Execution
from streams.engine.records.states import FINAL, State
from streams.engine.times import to_datetime
from streams.history import Filter, HistoryUnavailable
from streams.indexer.writer import ends_of_input

EXECUTIONS_MAX = 500_000  # of each kind that is searched for
_PAGE_EXECUTIONS = 2000


class _Run(NamedTuple):
    record: tuple[str, int, int]  # its topic, partition and offset
    started: int
    ended: float
    has_failed: bool


async def failed_offsets(call: Call, surveyed: Surveyed) -> dict[tuple[str, int], list[int]]:
    """A record's first run has no label that tells it. But any other has, so only those need be compared."""
    if surveyed.is_reprocessing:
        raise ApiError(409, "The trigger has a reprocess under way. Wait for it, or cancel it")
    await _await_executors(call)
    ends = await run_in_threadpool(ends_of_input, call.installation.log)
    if not await call.history.until(lambda history: history.has_read(ends)):
        raise HistoryUnavailable(
            "History is too far behind to tell which runs failed. Is an indexer running?"
        )
    latest: dict[tuple[str, int, int], _Run] = {}
    first = None
    async for run in _runs(call, surveyed, Filter("state", "EQUALS", State.FAILED.value)):
        latest[run.record] = max(run, latest.get(run.record, run), key=lambda each: each.ended)
        first = min(run.started, first or run.started)
    since = Filter("startDate", "GREATER_THAN_OR_EQUAL_TO", to_datetime(first or 0))
    others = (
        [Filter("labels", "CONTAINS", REPROCESS_LABEL), since],
        [Filter("labels", "EQUALS", {"system.replay": "true"}), since],
        [Filter("labels", "EQUALS", {"system.restarted": "true"})],
    )
    for filters in others if latest else ():
        async for run in _runs(call, surveyed, *filters):
            if run.record in latest and run.ended > latest[run.record].ended:
                latest[run.record] = run
    offsets = defaultdict(list)
    for (topic, partition, offset), run in latest.items():
        if run.has_failed:
            offsets[topic, partition].append(offset)
    return offsets


async def _await_executors(call: Call) -> None:
    """A start that is still on its way is not in history, so its record would run twice.

    A partition answers a question only after every command that came before it. But a trigger's start is
    first stamped and sent round again, so it takes two questions to be behind that.
    """
    topic, installation, ids = "execution-command", call.installation, dict[int, str]()
    while len(ids) < installation.log.partitions(topic):
        unused = new_execution_id()
        ids[installation.codec.partition(topic, unused)] = unused
    asking = call.unbounded()
    for _ in range(2):
        replies = await asyncio.gather(*(asking.ask(Describe(execution_id=each)) for each in ids.values()))
    if any(each.has_parked for each in replies):
        raise ApiError(503, "The executors are behind, so some failures may be about to run again. Try later")


async def _runs(call: Call, surveyed: Surveyed, *filters: Filter) -> AsyncIterator[_Run]:
    namespace, flow_id = names_of(surveyed.revision)
    wanted = [Filter("namespace", "EQUALS", namespace), Filter("flowId", "EQUALS", flow_id), *filters]
    ids = await call.history.query(lambda history: history.ids(call.tenant, wanted, EXECUTIONS_MAX + 1))
    if len(ids) > EXECUTIONS_MAX:
        raise ApiError(422, f"Over {EXECUTIONS_MAX:,} runs have failed or been repeated. Reprocess a range")
    for start in range(0, len(ids), _PAGE_EXECUTIONS):
        page = ids[start : start + _PAGE_EXECUTIONS]
        heads = await call.history.query(lambda history, page=page: history.heads(page))  # type: ignore[misc]
        for run in await run_in_threadpool(_of_trigger, call, surveyed, heads):
            yield run


def _of_trigger(call: Call, surveyed: Surveyed, heads: Sequence[Execution]) -> list[_Run]:
    """The runs of a trigger that the flow no longer has count too, since this may be it under another id."""
    vault, trigger, runs = call.installation.vault(call.tenant), surveyed.trigger, []
    peers = {each.id for each in call.flow(surveyed.revision).triggers} - {trigger.id}
    replaced_at = {each.topic: each.replaced_at for each in surveyed.partitions}
    for head in heads:
        if head.trigger and head.trigger.type == trigger.type and head.trigger.id not in peers:
            variables = vault.open(head.trigger.variables)
            record = variables["topic"], variables["partition"], variables["offset"]
            started = head.history[0].at
            if (head.original_created or started) >= replaced_at.get(record[0], inf):
                ended = head.history[-1].at if head.state in FINAL else inf
                runs.append(_Run(record, started, ended, head.state is State.FAILED))
    return runs
