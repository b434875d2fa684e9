"""Why is it waiting, or why did it fail? The executor and the flow agent know, so history may be down."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.executions.lookup import Execution, complete, find
from streams.api.executions.passes import find_pass
from streams.api.flows.gates import slots_of, status_of
from streams.api.http.route_call import Call
from streams.api.http.routing import Routes
from streams.client.causes import Cause, causes_of, first_batch
from streams.engine.executions.lifecycle.controls import WORDS
from streams.engine.ids import owner_of_task_run
from streams.engine.records.base import Part, flow_key
from streams.engine.records.commands import Describe
from streams.engine.records.events import ExecutionView, TaskRunView, Wait, WaitKind
from streams.engine.records.gates import is_plain, is_pool
from streams.engine.records.holds import names_in, scope_text
from streams.engine.records.rows import Approval, Gate
from streams.engine.records.states import FINAL, State
from streams.engine.times import iso_date
from streams.flow.model import PASS_SUFFIX
from streams.flow.vault import unquoted
from streams.history import HistoryUnavailable

T = TypeVar("T")

routes = Routes()

NAMED_HOLDERS_MAX = 5


class Reason(Part, kw_only=True):
    kind: WaitKind
    message: str
    task_id: str | None = None
    task_run_id: str | None = None
    until: str | None = None
    worker_group: str | None = None
    execution_id: str | None = None  # the child's
    word: str | None = None  # the word of the flow that makes the gate
    event: str | None = None
    key: str | None = None  # the gate's or the event's
    pool: str | None = None
    per: str | None = None
    place: int | None = None
    queued: int | None = None
    limit: int | None = None
    holders: list[str] | None = None
    approval: Approval | None = None


class Why(Part, kw_only=True):
    state: State
    waits: list[Reason]
    causes: list[Cause] = []  # noqa: RUF012


@routes.on("GET /executions/{execution_id}/why")
async def why(call: Call, execution_id: str) -> Why:
    """Say what an execution waits for. Of one that has not succeeded, say what decided that."""
    if found := await find_pass(call, execution_id):
        return await _of_pass(call, found.execution)
    reply = await call.ask(Describe(execution_id=execution_id, why=True))
    execution = reply.execution or (await complete(call, execution_id, reply)).execution
    reasons = [
        await _slot(call, execution, wait) if wait.kind == "slot" else _reason(call, wait, execution)
        for wait in reply.waits
    ]
    if execution.state.current not in FINAL - {State.SUCCESS}:
        return Why(state=execution.state.current, waits=reasons)
    whole = (await complete(call, execution_id, reply)).execution if reply.truncated else execution
    return Why(state=execution.state.current, waits=reasons, causes=await _causes(call, whole))


async def _of_pass(call: Call, execution: Execution) -> Why:
    """Its waits include those of the passes inside it."""
    owner_id, state = owner_of_task_run(execution.id) or "", execution.state.current
    if state in FINAL and execution.loop_run:
        top = execution.loop_run.task_id + PASS_SUFFIX
        return Why(state=state, waits=[], causes=await _causes(call, execution, top))
    inside = {execution.id}
    for run in (await find(call, owner_id)).execution.task_run_list:  # A parent comes before its children.
        if run.parent_task_run_id in inside:
            inside.add(run.id)
    waits = (await why(call, owner_id)).waits
    return Why(state=state, waits=[each for each in waits if each.task_run_id in inside])


async def _causes(call: Call, execution: ExecutionView, top: str = "") -> list[Cause]:
    loop = asyncio.get_running_loop()

    def answer(question: Coroutine[Any, Any, T]) -> T | None:
        with suppress(ApiError, HistoryUnavailable):  # The chain ends at a child that cannot be read.
            return asyncio.run_coroutine_threadsafe(question, loop).result()
        return None

    def find_child(child_id: str) -> ExecutionView | None:
        found = answer(find(call, child_id))
        return found.execution if found else None

    def find_batch(run: TaskRunView) -> str | None:
        return answer(call.history.query(lambda history: first_batch(history, call.tenant, run)))

    return await run_in_threadpool(causes_of, call.installation, execution, find_child, find_batch, top)


async def _slot(call: Call, execution: ExecutionView, wait: Wait) -> Reason:
    if wait.name == Gate.INSTALLATION:  # The holders may be other tenants', so they are not named.
        limit = call.installation.shared_settings().running_limit or None
        return Reason(kind="slot", message="It waits for a slot under the installation's limit.", limit=limit)
    if wait.name == Gate.RING:
        return Reason(kind="slot", message="It waits for its turn among flows that start each other.")
    gate = wait.gate or flow_key(call.tenant, execution.namespace, execution.flow_id)
    word = "pool" if is_pool(gate) else WORDS.get(Gate(wait.name or Gate.FLOW), "concurrency")
    reason = Reason(
        kind="slot",
        message="",
        task_id=wait.task_id,
        task_run_id=wait.task_run_id,
        word=word,
        key=None if is_plain(gate) else execution.keys.get(word),
        pool=gate.rpartition(":")[2] if is_pool(gate) else None,
    )
    status = await status_of(call, gate, execution.id, wait.claimant)
    if status.place is not None:  # Otherwise it has only just asked or been admitted, or its flow is deleted.
        slots = slots_of(status)
        reason.place, reason.queued, reason.holders = status.place, slots.queued, slots.holders
        if is_pool(gate) and not call.allows(None):  # They may be other namespaces'.
            reason.holders = None
        reason.limit, reason.per = slots.limit or None, slots.per
        if status.opens_at:
            reason.until = iso_date(status.opens_at + (status.place - 1) // (status.limit or 1) * status.per)
    reason.message = _at_gate(reason, f"{execution.namespace}.{execution.flow_id}")
    return reason


def _at_gate(reason: Reason, flow: str) -> str:
    who = f"The task `{reason.task_id}`" if reason.task_id else "It"
    awaited = {
        "pool": f"a slot of the pool `{reason.pool}`",
        "rate": f"the rate of {flow}",
        "debounce": f"the debounce of {flow}",
    }.get(reason.word or "", f"a slot of {flow}")
    key = "" if reason.key is None else f" for the key `{unquoted(reason.key)}`"
    waits = f"{who} waits for {awaited}{key}"
    if reason.word == "debounce" and reason.until:
        return f"{waits}. It passes at {reason.until}, unless a newer execution takes its place."
    if reason.place is None or reason.limit is None:
        return f"{waits}."
    waits += f", in place {reason.place} of {reason.queued}."
    if reason.per:
        soonest = f", so from this place it cannot pass before {reason.until}" if reason.until else ""
        return f"{waits} The rate is {reason.limit} per {reason.per}{soonest}."
    if reason.holders is None:
        return f"{waits} The limit is {reason.limit}."
    holders = list(dict.fromkeys(reason.holders))
    named = ", ".join(holders[:NAMED_HOLDERS_MAX]) + " and more" * (len(holders) > NAMED_HOLDERS_MAX)
    return f"{waits} The limit is {reason.limit}, and it is held by {named}."


def _reason(call: Call, wait: Wait, execution: ExecutionView) -> Reason:
    who = f"The task `{wait.task_id}`" if wait.task_id else "It"
    until = None if wait.until is None else iso_date(wait.until)
    run = next((each for each in execution.task_run_list if each.id == wait.task_run_id), None)
    state = run.state.current if run else None
    match wait.kind:
        case "timer" if not wait.task_id:
            message = f"It is scheduled to start at {until}."
        case "timer":
            message = f"{who} {'will be retried at' if state is State.RETRYING else 'waits until'} {until}."
        case "person":
            deadline = f", or until {until}" if until else ""
            message = f"{who} is paused until {_approval(run.approval if run else None, deadline)}"
        case "event":
            deadline = f", until {until}" if until else ""
            message = (
                f"{who} waits for the event `{wait.name}` with the key `{call.shown(wait.key)}`{deadline}."
            )
        case "hold":
            message = _at_hold(call, wait.name or "")
        case "child":
            message = f"{who} waits for the execution {wait.name} to end."
        case "worker":
            message = _at_worker(who, wait.name, state)
        case _:
            message = "It waits for nothing but the executor, which has work of it still to do."
    return Reason(
        kind=wait.kind,
        message=message,
        task_id=wait.task_id,
        task_run_id=wait.task_run_id,
        until=until,
        worker_group=wait.name if wait.kind == "worker" else None,
        execution_id=wait.name if wait.kind == "child" else None,
        event=wait.name if wait.kind == "event" else None,
        key=wait.key,
        approval=run.approval if run and wait.kind == "person" else None,
    )


def _approval(approval: Approval | None, deadline: str) -> str:
    if approval is None:
        return f"somebody resumes it{deadline}."
    enough = "somebody resumes" if approval.needed == 1 else f"{approval.needed} people resume"
    named = [*(f"`{each}`" for each in approval.users), *(f"the group `{each}`" for each in approval.groups)]
    sentences = [
        f"{enough} it{deadline}.",
        named and f"Only these may: {', '.join(named)}.",
        approval.excluded and f"`{approval.excluded}` started it, and may not.",
        approval.given and f"Approved so far by {', '.join(f'`{each}`' for each in approval.given)}.",
    ]
    return " ".join(each for each in sentences if isinstance(each, str))


def _at_hold(call: Call, scope: str) -> str:
    holds = call.installation.catalog.holds(None, call.installation.mirror.refresh())
    name = f"the hold on {scope_text(*names_in(scope))}"
    hold = next((each for each in holds if each.scope == scope), None)
    if hold is None:  # This replica has yet to hear of it.
        return f"It waits for the release of {name}."
    if hold.per_second:
        return (
            f"It waits for its turn: {name} has been released, and lets {hold.per_second} a second through."
        )
    made = f"{hold.actor} made" if hold.actor else "was made"
    return f"It waits for the release of {name}, which {made} at {iso_date(hold.at)}: {hold.reason}"


def _at_worker(who: str, group: str | None, state: State | None) -> str:
    worker = f"a worker of the group `{group}`" if group else "a worker"
    if state is State.SUBMITTED:
        return f"{who} waits for {worker} to take it: there is none, or none has a free slot."
    return f"{who} is running on {worker}." if state is State.RUNNING else f"{who} waits for {worker}."
