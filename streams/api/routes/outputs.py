"""The values of an execution: its outputs as Kestra 2.0 gives them, and templates rendered over it."""

from secrets import token_hex
from typing import Any

from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError
from streams.api.executions.passes import find, find_head
from streams.api.executions.stored import behind, stored_runs
from streams.api.http.route_call import Call
from streams.api.http.routing import TEXT, Routes
from streams.engine.executions.runs import Runs
from streams.engine.executions.variables import Variables
from streams.engine.ids import owner_of_task_run, task_run_number
from streams.engine.questions.asking import core_host
from streams.engine.records.base import Part
from streams.engine.records.events import TaskRunView
from streams.engine.records.rows import Execution
from streams.flow.masking import MASK
from streams.flow.model import Flow
from streams.flow.vault import SEALED, Opened, Vault, is_hidden, quoted
from streams.pebble import NeedsWorker, TemplateError, render

routes = Routes()

READS_MAX = 100_000  # One step of a template, such as `errorLogs()`, can read every row.


class HasOutputs(Part, kw_only=True):
    task_id: str
    task_run_id: str
    value: str | None = None
    iteration: int | None = None
    inline: bool


class Evaluated(Part, kw_only=True):
    result: str | None = None
    error: str | None = None


@routes.on("GET /outputs/executions/{execution_id}")
async def get_flow_outputs(call: Call, execution_id: str) -> Any:
    """Get the outputs that an execution's flow declares."""
    return (await find_head(call, execution_id)).execution.outputs or {}


@routes.on("GET /outputs/{execution_id}")
@routes.on("GET /outputs/tasks/{execution_id}")
async def list_outputs(call: Call, execution_id: str) -> list[HasOutputs]:
    """List the task runs that have outputs."""
    return [
        HasOutputs(
            task_id=run.task_id, task_run_id=run.id, value=run.value, iteration=run.iteration, inline=True
        )
        for run in await _task_runs(call, execution_id)
        if run.outputs
    ]


@routes.on("GET /outputs/{execution_id}/{task_run_id}")
@routes.on("GET /outputs/tasks/{execution_id}/{task_run_id}")
async def get_outputs(call: Call, execution_id: str, task_run_id: str) -> Any:
    """Get the outputs of a task run."""
    for run in await _task_runs(call, execution_id):
        if run.id == task_run_id:
            return run.outputs or {}
    raise _no_task_run(task_run_id)


@routes.on("POST /executions/{execution_id}/eval", takes=TEXT)
@routes.on("POST /executions/{execution_id}/actions/eval", takes=TEXT)
async def evaluate(call: Call, execution_id: str, body: str) -> Evaluated:
    """Render a template with an execution's variables. It sees no secret, and reaches nothing outside."""
    return await evaluate_in_task_run(call, execution_id, "", body)


@routes.on("POST /executions/{execution_id}/eval/{task_run_id}", takes=TEXT)
@routes.on("POST /executions/{execution_id}/actions/eval/{task_run_id}", takes=TEXT)
async def evaluate_in_task_run(call: Call, execution_id: str, task_run_id: str, body: str) -> Evaluated:
    """Render a template with the variables of a task run."""
    found = await find_head(call, execution_id)
    execution = found.execution
    if execution.loop_run:
        execution_id, task_run_id = owner_of_task_run(execution_id) or "", task_run_id or execution_id
    revision = await call.revision(execution.namespace, execution.flow_id, execution.flow_revision)
    head, runs = await stored_runs(call, execution_id, found.sequence, READS_MAX)
    return await run_in_threadpool(
        lambda: _rendered(call, call.flow(revision), head, runs, task_run_id, body)
    )


class _MaskingVault(Vault):
    """Masks a secret before a template sees it, since no mask could find `secret | upper` afterwards."""

    def __init__(self, call: Call) -> None:
        super().__init__(call.installation.settings.cipher, call.tenant)
        self._stored = call.installation.vault(call.tenant)

    def load(self, reference: str) -> Any:
        return self._stored.load(reference)

    def open(self, value: Any) -> Any:
        is_secret = value.startswith(SEALED) if isinstance(value, str) else is_hidden(value)
        return MASK if is_secret else super().open(value)


def _rendered(
    call: Call, flow: Flow, head: Execution, runs: Runs, task_run_id: str, template: str
) -> Evaluated:
    vault, run = _MaskingVault(call), None
    if task_run_id:
        number = task_run_number(head.id, task_run_id)
        if (run := next((each for each in runs.all() if each.number == number), None)) is None:
            raise _no_task_run(task_run_id)
    variables = Opened(Variables(head, flow, call.installation.shared_settings(), vault, runs, run), vault)
    # The texts are quoted, or else one that looks like a sealed value would be opened for the caller.
    try:
        host = core_host(call.installation.log.now(), token_hex(), flow.dialect)
        return Evaluated(result=quoted(render(template, variables, host)))
    except NeedsWorker as needed:
        return Evaluated(error=f"Only a task can render this, since it needs a worker for: {needed}")
    except TemplateError as error:
        return Evaluated(error=quoted(str(error)))


async def _task_runs(call: Call, execution_id: str) -> list[TaskRunView]:
    if (execution := (await find(call, execution_id)).execution).truncated:
        raise behind(execution_id)
    return execution.task_run_list


def _no_task_run(task_run_id: str) -> ApiError:
    return ApiError(404, f"The execution has no task run {task_run_id}")
