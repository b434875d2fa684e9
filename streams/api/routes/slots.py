"""Who holds a flow's gates, and who waits at them."""

import asyncio

from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.flows.gates import Slots, Word, slots_of, status_of
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import Routes
from streams.api.limits import PAGE_SIZE_MAX
from streams.engine.executions.lifecycle.controls import WORDS
from streams.engine.ids import digest_of_key
from streams.engine.records.base import Part
from streams.engine.records.commands import Describe, ExecutionId
from streams.engine.records.events import FlowStatus
from streams.engine.records.flows import Revision
from streams.engine.records.gates import gate_name
from streams.engine.records.rows import Execution
from streams.engine.records.states import FINAL, State
from streams.engine.times import to_millis
from streams.flow.masking import MASK
from streams.history import Filter, Page

routes = Routes()


class BusyKey(Part, kw_only=True):
    word: str
    key: str
    execution_id: str  # one that has this key, by which even a masked key's slots can be found
    started: int
    waiting: int


class BusyKeys(Part, kw_only=True):
    """Unless `complete`, only the newest executions have been counted."""

    results: list[BusyKey]
    complete: bool


class Limited(Part, kw_only=True):
    tenant_id: str
    namespace: str
    flow_id: str
    running: int


@routes.on("GET /concurrency-limit/search")
async def list_limited_flows(call: Call) -> Page[Limited]:
    """List the flows that have a concurrency limit without a key, with how many slots are taken."""

    def is_limited(revision: Revision) -> bool:
        flow = "concurrency" in revision.source and call.flow_if_it_loads(revision)
        return bool(flow and flow.concurrency and flow.concurrency.key is None)

    limited = await run_in_threadpool(list, filter(is_limited, await call.revisions()))
    statuses = await asyncio.gather(*(status_of(call, each.flow) for each in limited))
    results = [
        Limited(tenant_id=call.tenant, namespace=namespace, flow_id=flow_id, running=status.taken)
        for (namespace, flow_id), status in zip(map(names_of, limited), statuses, strict=True)
    ]
    return Page(results, len(results))


@routes.on("GET /flows/{namespace}/{flow_id}/slots")
async def get_slots(
    call: Call,
    namespace: str,
    flow_id: str,
    word: Word = "concurrency",
    key: str | None = None,
    execution_id: ExecutionId | None = None,
) -> Slots:
    """Get the holders and the queue of a flow's limit, rate or debounce: for a key, or an execution's key."""
    revision = await call.revision(namespace, flow_id)
    if word == "concurrency" and key is None and execution_id is None:
        status = await status_of(call, revision.flow)
        if status.taken or word not in call.flow(revision).keys:  # It may have had no key when they started.
            return slots_of(status)
    flow = call.flow(revision)
    if key is not None and execution_id:
        raise ApiError(422, "Give `key` or `executionId`, not both")
    if execution_id:
        status = await status_of(call, await _gate_of(call, revision.flow, execution_id, word))
    elif word not in flow.keys or (key is not None and flow.keys[word] is None):
        raise ApiError(404, f"The flow has no `{word}`{'' if key is None else ' with a key'}")
    elif key is None and flow.keys[word] is not None:
        raise ApiError(422, f"The flow's `{word}` has a key, so give `key` or `executionId`")
    else:
        status = await status_of(call, gate_name(revision.flow, word, digest_of_key(key or "")))
        if key is not None and not call.sees_secrets and not await _shows_its_key(call, status, word):
            status = FlowStatus()  # Otherwise a reader could test guesses at a secret.
    if not status.limit:  # An idle key has no row.
        if word == "rate" and flow.rate:
            status.limit, status.per = flow.rate.limit, to_millis(flow.rate.per)
        elif word == "concurrency" and flow.concurrency:
            status.limit = flow.concurrency.limit
    return slots_of(status)


@routes.on("GET /flows/{namespace}/{flow_id}/keys")
async def list_keys(call: Call, namespace: str, flow_id: str) -> BusyKeys:
    """List the keys of a flow's unfinished executions, from history, those with the most waiting first."""
    await call.revision(namespace, flow_id)
    filters = [
        Filter("namespace", "EQUALS", namespace),
        Filter("flowId", "EQUALS", flow_id),
        Filter("state", "IN", [each.value for each in State if each not in FINAL]),
    ]
    page = await call.history.query(
        lambda history: history.search(call.tenant, filters, (), 1, PAGE_SIZE_MAX, with_runs=False)
    )
    busy: dict[str, BusyKey] = {}
    for head in (each.head for each in page.results):
        for word, gate in _gates_of(head).items():
            if word in head.keys:
                new = BusyKey(word=word, key=head.keys[word], execution_id=head.id, started=0, waiting=0)
                counted, waits = busy.setdefault(gate, new), head.state in (State.CREATED, State.QUEUED)
                counted.waiting += waits
                counted.started += not waits
    results = sorted(busy.values(), key=lambda each: (-each.waiting, each.word, each.key))
    return BusyKeys(results=results, complete=page.total <= len(page.results))


def _gates_of(head: Execution) -> dict[str, str]:
    return {WORDS[gate]: name for gate, name in (head.gate_names or {}).items() if gate in WORDS}


async def _gate_of(call: Call, flow: str, execution_id: str, word: str) -> str:
    found = await call.history.query(lambda history: history.head(call.tenant, execution_id))
    if found is None or found.flow_key != flow or word not in _gates_of(found):
        raise ApiError(404, f"History has no execution {execution_id} of this flow with a key for `{word}`")
    return _gates_of(found)[word]


async def _shows_its_key(call: Call, status: FlowStatus, word: str) -> bool:
    if not (claimants := status.holders or status.next_in_line):
        return False
    execution = (await call.ask(Describe(execution_id=claimants[0]))).execution
    return execution is not None and execution.keys.get(word) != MASK
