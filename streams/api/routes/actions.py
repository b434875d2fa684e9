"""What can be done to one execution. With `ifAttempt`, it is done only to the attempt that the caller saw."""

import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from functools import wraps
from secrets import token_hex
from types import NoneType
from typing import Any

from msgspec.structs import replace

from streams.api.errors import ApiError
from streams.api.executions import control
from streams.api.executions.creation import BREAKPOINTS, IDEMPOTENCY_KEY, form_inputs, replay_once
from streams.api.executions.lookup import Execution, complete, find, find_head
from streams.api.http import bodies
from streams.api.http.route_call import Call
from streams.api.http.routing import MULTIPART, Instant, Number, Operation, Routes
from streams.engine.records import commands
from streams.engine.records.base import Part
from streams.engine.records.events import Label, Reply
from streams.engine.records.states import State
from streams.engine.times import to_millis
from streams.flow.properties import parse_instant

routes = Routes()


class TaskState(Part, kw_only=True):
    task_run_id: str
    state: State


@routes.on("DELETE /executions/{execution_id}/kill", status=202)
async def kill(call: Call, execution_id: str, is_on_kill_cascade: bool = True) -> None:
    """Kill an execution and, unless told not to, all that it has started."""
    await control.kill(call, execution_id, cascade=is_on_kill_cascade)


@routes.on("POST /executions/{execution_id}/pause")
async def pause(call: Call, execution_id: str, if_attempt: Number | None = None) -> None:
    """Pause a running execution."""
    await control.act(call, commands.Pause(execution_id=execution_id, if_attempt=if_attempt))


@routes.on("POST /executions/{execution_id}/resume", status=204, takes=MULTIPART)
async def resume(
    call: Call,
    execution_id: str,
    task_run_id: str | None = None,
    if_paused_at: Instant | None = None,
    if_attempt: Number | None = None,
) -> None:
    """Resume an execution, at the Pause `taskRunId`, with a part for each of its `onResume` inputs."""
    execution = (await find(call, execution_id)).execution
    flow = call.flow(await call.revision(execution.namespace, execution.flow_id, execution.flow_revision))
    runs = {run.id: run for run in execution.task_run_list}
    paused = [run for run in runs.values() if run.state.current is State.PAUSED]
    meant = runs.get(task_run_id or "")
    if task_run_id is None and len(paused) == 1 and not execution.truncated:
        [meant] = paused
        if call.may_add_guards:  # The guard keeps these inputs from resuming the next Pause.
            if_attempt = if_attempt or execution.metadata.attempt_number
    # Where it is not known which is meant, the executor decides.
    tasks = [flow.task(meant.task_id)] if meant else [task for *_, task in flow.lineages.values()]
    declared = [each for task in tasks for each in task.on_resume]
    suffix = f"-{token_hex(4)}"  # If two resumes race, the loser must not touch the winner's files.
    async with form_inputs(call, (flow.namespace, flow.id, execution_id), declared, suffix) as inputs:
        command = commands.Resume(
            execution_id=execution_id, task_run_id=task_run_id, if_attempt=if_attempt, inputs=inputs
        )
        command.if_paused_at = None if if_paused_at is None else to_millis(parse_instant(if_paused_at))
        await control.act(call, command)


@routes.on("POST /executions/{execution_id}/restart", extras=(IDEMPOTENCY_KEY,))
async def restart(
    call: Call, execution_id: str, revision: Number | None = None, if_attempt: Number | None = None
) -> Execution:
    """Run the failed task runs again: under the same id or, with a `revision`, as a new execution."""
    if revision is None:
        reply = await control.restart(call, execution_id, if_attempt)
        return (await complete(call, execution_id, reply)).execution
    if (await find_head(call, execution_id)).execution.state.current is State.KILLED:
        raise ApiError(409, "An execution that is KILLED cannot be restarted")
    command = replace(_replay_command(execution_id, None, revision, if_attempt), from_failures=True)
    # A repeat gets the execution that the first request made.
    key = f"attempt {if_attempt} at revision {revision}" if if_attempt else None
    return await _replay(call, command, key)


@routes.on("POST /executions/{execution_id}/migrate")
async def migrate(
    call: Call,
    execution_id: str,
    revision: Number | None = None,
    dry_run: bool = False,
    if_attempt: Number | None = None,
) -> Execution:
    """Move a waiting or failed execution to a newer revision, by default the latest, under the same id."""
    command = commands.Migrate(
        execution_id=execution_id, revision=revision, dry_run=dry_run, if_attempt=if_attempt
    )
    return (await complete(call, execution_id, await control.migrate(call, command))).execution


@routes.on("POST /executions/{execution_id}/replay", extras=(BREAKPOINTS, IDEMPOTENCY_KEY))
async def replay(
    call: Call,
    execution_id: str,
    task_run_id: str | None = None,
    revision: Number | None = None,
    if_attempt: Number | None = None,
) -> Execution:
    """Make a new execution from this one: from its start, or from a task run."""
    return await _replay(call, _replay_command(execution_id, task_run_id, revision, if_attempt))


@routes.on(
    "POST /executions/{execution_id}/replay-with-inputs",
    takes=MULTIPART,
    extras=(BREAKPOINTS, IDEMPOTENCY_KEY),
)
async def replay_with_inputs(
    call: Call,
    execution_id: str,
    task_run_id: str | None = None,
    revision: Number | None = None,
    if_attempt: Number | None = None,
) -> Execution:
    """Replay, with a part for each input that is to differ."""
    source = (await find_head(call, execution_id)).execution
    flow = call.flow(await call.revision(source.namespace, source.flow_id, revision or source.flow_revision))

    async def make(new_id: str) -> Reply:
        async with form_inputs(call, (flow.namespace, flow.id, new_id), flow.inputs) as inputs:
            return await control.act(call, replace(command, new_id=new_id, inputs=inputs or None))

    command = _replay_command(execution_id, task_run_id, revision, if_attempt)
    return await replay_once(call, execution_id, make)


@routes.on("POST /executions/{execution_id}/state")
async def change_task_state(
    call: Call, execution_id: str, body: TaskState, if_attempt: Number | None = None
) -> Execution:
    """Set the state of a task run of an ended execution, which then goes on from there."""
    command = commands.ChangeTaskState(
        execution_id=execution_id, task_run_id=body.task_run_id, state=body.state, if_attempt=if_attempt
    )
    return await _act(call, command)


@routes.on("POST /executions/{execution_id}/change-status")
async def change_state(
    call: Call, execution_id: str, status: State, if_attempt: Number | None = None
) -> Execution:
    """Give an ended execution another final state. Nothing runs again."""
    return await _act(
        call, commands.ChangeState(execution_id=execution_id, state=status, if_attempt=if_attempt)
    )


@routes.on("POST /executions/{execution_id}/unqueue")
async def unqueue(
    call: Call, execution_id: str, state: State = State.RUNNING, if_attempt: Number | None = None
) -> Execution:
    """Start a queued execution whatever the limit, or cancel or fail it."""
    await control.act(call, commands.Unqueue(execution_id=execution_id, state=state, if_attempt=if_attempt))
    return (await find(call, execution_id)).execution  # The reply to a cancel still shows it queued.


@routes.on("POST /executions/{execution_id}/force-run")
async def force_run(call: Call, execution_id: str, if_attempt: Number | None = None) -> Execution:
    """Start, unqueue or resume an execution, whichever it waits for."""
    return await _act(call, commands.ForceRun(execution_id=execution_id, if_attempt=if_attempt))


@routes.on("POST /executions/{execution_id}/labels")
async def set_labels(
    call: Call, execution_id: str, body: list[Label], if_labels: str | None = None
) -> Execution:
    """Replace the user labels of an ended execution. `ifLabels` is the old ones, as a JSON object."""
    labels = labels_of(body)
    seen = None if if_labels is None else bodies.json_or_none(if_labels)
    is_label_map = isinstance(seen, dict) and all(type(it) is str for it in seen.values())
    if if_labels is not None and not is_label_map:
        raise ApiError(422, 'The query parameter `ifLabels` must be a JSON object such as {"team": "data"}')
    command = commands.SetLabels(execution_id=execution_id, labels=labels, if_labels=seen)
    return await _act(call, command, {"conflict": 400} if seen is None else {})


def labels_of(given: list[Label]) -> dict[str, str]:
    if not all(each.key and each.value for each in given):
        raise ApiError(422, "A label needs both a key and a value")
    return {each.key: each.value for each in given}


async def _act(call: Call, action: commands.Action, statuses: Mapping[str, int] = {}) -> Execution:
    reply = await control.act(call, action, statuses)
    return (await complete(call, action.execution_id, reply)).execution


def _replay_command(
    source: str, run: str | None, revision: int | None, attempt: int | None
) -> commands.Replay:
    """The command lacks its `new_id`, which `replay_once` chooses."""
    return commands.Replay(
        execution_id=source, new_id="", task_run_id=run, revision=revision, if_attempt=attempt
    )


async def _replay(call: Call, command: commands.Replay, key: str | None = None) -> Execution:
    return await replay_once(
        call, command.execution_id, lambda new_id: control.act(call, replace(command, new_id=new_id)), key
    )


def _as_in_kestra_2(operation: Operation) -> Operation:
    """Kestra 2.0 has each action under `actions`, and answers every one with the execution."""
    path = operation.path.replace("}/", "}/actions/")
    handler = (
        _giving_execution(operation.handler) if operation.types["return"] is NoneType else operation.handler
    )
    return dataclasses.replace(operation, path=path, handler=handler, status=200)


def _giving_execution(act: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[Execution]]:
    @wraps(act)
    async def answer(call: Call, execution_id: str, **options: Any) -> Execution:
        await act(call, execution_id, **options)
        return (await find(call, execution_id)).execution

    answer.__annotations__ = act.__annotations__ | {"return": Execution}
    return answer


routes.extend([_as_in_kestra_2(each) for each in routes])
