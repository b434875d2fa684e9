"""Finds a server's tools among the flows, and runs one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from starlette.concurrency import run_in_threadpool

from streams.api.auth import visibility
from streams.api.errors import ApiError
from streams.api.executions.creation import check_files_named, check_input_names, start_once
from streams.api.executions.lookup import Execution
from streams.api.http.route_call import Call
from streams.engine.records.commands import Start
from streams.engine.records.events import Reply
from streams.engine.records.flows import Revision
from streams.engine.records.rows import Origin
from streams.engine.records.states import State
from streams.flow.grammar.triggers import DEFAULT_MCP_SERVER
from streams.flow.masking import MASK
from streams.flow.model import Flow, Trigger
from streams.flow.vault import masked_if_sealed


class Tool(NamedTuple):
    name: str
    server: str
    revision: Revision
    flow: Flow
    trigger: Trigger


async def tools_of(call: Call, server: str) -> list[Tool]:
    """Returns the tools that are not disabled. A server exists if a trigger names it."""
    tools = await run_in_threadpool(_declared, call, await call.revisions())
    own = [each for each in tools if each.server == server]
    if not own and server != DEFAULT_MCP_SERVER:
        raise ApiError(404, f"No McpToolTrigger names the server {server}")
    return [each for each in own if not call.is_off(each.revision, each.trigger)]


async def run_tool(call: Call, named: Sequence[Tool], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Runs the flow of the one tool with a name, and returns its outputs. Raises unless it succeeds."""
    tool, *others = named
    if others:
        owners = " and ".join(f"{each.flow.namespace}.{each.flow.id}" for each in named)
        raise ApiError(409, f"{owners} have the same toolName, so none was started. Rename all but one")
    flow, trigger = tool.flow, tool.trigger
    check_input_names([each.id for each in flow.inputs], arguments)
    check_files_named(call, arguments)

    async def start(execution_id: str) -> Reply:
        owner, pack = (flow.namespace, flow.id, execution_id), call.installation.pack_inputs
        command = Start(
            execution_id=execution_id,
            namespace=flow.namespace,
            flow_id=flow.id,
            revision=tool.revision.revision,
            trigger=Origin(id=trigger.id, type=trigger.type, variables={}),
            gated=True,
            inputs=await run_in_threadpool(pack, call.tenant, owner, flow.inputs, arguments),
            input_templates=dict(trigger.inputs),
            label_templates=dict(trigger.labels),
            labels={"system.from": "mcp", "system.mcpServerId": tool.server},
        )
        reply = await call.ask(command)
        reply.message = await run_in_threadpool(_said, call, flow, reply.message)
        return reply if reply.verdict == "purged" else call.accept(reply)

    execution = await start_once(call, tool.revision, start, wait=True)
    if execution.state.current not in (State.SUCCESS, State.WARNING):
        raise ApiError(500, await run_in_threadpool(_failure, call, flow, execution))
    outputs: dict[str, Any] = await run_in_threadpool(_shown, call, execution.outputs or {})
    return outputs | {each.id: MASK for each in flow.outputs if each.type == "SECRET" and each.id in outputs}


def _declared(call: Call, revisions: Sequence[Revision]) -> list[Tool]:
    tools = []
    for revision in (each for each in revisions if "McpToolTrigger" in each.source):
        if flow := call.flow_if_it_loads(revision):
            for trigger in (each for each in flow.triggers if each.kind == "tool"):
                server = trigger.properties.get("mcpServer", DEFAULT_MCP_SERVER)
                tools.append(Tool(trigger.properties["toolName"], server, revision, flow, trigger))
    return tools


def _failure(call: Call, flow: Flow, execution: Execution) -> str:
    errors = [each.error for each in execution.task_run_list if each.error]
    cause = _said(call, flow, execution.reason or (errors[0] if errors else ""))
    return f"The execution {execution.id} ended {execution.state.current}" + (cause and f": {cause}")


def _said(call: Call, flow: Flow, error: str) -> Any:
    """No mask finds `secret | upper`, so an error that was made from a secret is only for an author."""
    is_author = call.caller and call.caller.may("author", call.tenant, flow.namespace)
    return _shown(call, error if is_author else masked_if_sealed(error))


def _shown(call: Call, value: Any) -> Any:
    """An agent hands what it reads to a model, so secrets are masked, whatever its token may see."""
    vault = call.installation.vault(call.tenant)
    return visibility.blotted(vault, visibility.opened(vault, value))
