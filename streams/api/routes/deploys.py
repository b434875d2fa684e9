"""Deploying and deleting flows."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Literal

from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError, Violation
from streams.api.flows.loading import deploy_warnings, fence_fault, load_one, load_source
from streams.api.flows.sources import FlowFile, flow_files, with_value
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import MULTIPART, YAML, Routes, header, unsupported
from streams.api.routes.flows import FlowJson, flow_json
from streams.engine.records.flows import DeleteFlow, Deploy, Revision
from streams.flow.loading.loader import FlowError
from streams.flow.model import Flow
from streams.flow.triggers.rings import Name

routes = Routes()

_DOCUMENT_MARKER = re.compile(r"\A\s*---[ \t]*\r?\n")
_DRAFT = unsupported("draft", "false")
_IF_MATCH = header("If-Match", 'The revision that is replaced, as in `"3"`. If it is not the latest: 412.')


@routes.on("POST /flows", takes=YAML, extras=(_DRAFT,))
async def create_flow(call: Call, body: str) -> FlowJson:
    """Deploy a new flow."""
    return await _deploy_one(call, await load_one(call, body), "create")


@routes.on("PUT /flows/{namespace}/{flow_id}", takes=YAML, extras=(_IF_MATCH, _DRAFT))
async def update_flow(call: Call, namespace: str, flow_id: str, body: str) -> FlowJson:
    """Deploy a flow that exists. It gets a new revision only if its source has changed."""
    await call.revision(namespace, flow_id)
    flow = await load_one(call, body)
    pairs = {"id": (flow.id, flow_id), "namespace": (flow.namespace, namespace)}
    _refuse(
        Violation(f"the {name} cannot be changed from `{old}` to `{new}`", f"flow.{name}")
        for name, (new, old) in pairs.items()
        if new != old
    )
    return await _deploy_one(call, flow, "update")


@routes.on("DELETE /flows/{namespace}/{flow_id}", status=204, extras=(_IF_MATCH,))
async def delete_flow(call: Call, namespace: str, flow_id: str) -> None:
    """Delete a flow. Its executions go on."""
    command = DeleteFlow(namespace=namespace, flow_id=flow_id, if_revision=_revision_seen(call))
    call.accept(await call.ask(command), {"conflict": 412})


@routes.on("POST /flows/bulk", takes=YAML)
async def deploy_flows(
    call: Call,
    delete: bool = False,
    namespace: str | None = None,
    allow_namespace_child: bool = False,
) -> list[FlowJson]:
    """Deploy many flows and, with `delete`, delete all others in the namespace or else the tenant."""

    def covers(other: str) -> bool:
        return namespace in (None, other) or (allow_namespace_child and other.startswith(f"{namespace}."))

    return await _deploy_all(call, await flow_files(call.request), covers, delete=delete)


@routes.on("POST /flows/import", takes=MULTIPART)
async def import_flows(call: Call, fail_on_error: bool = False) -> list[str]:
    """Deploy YAML files or a ZIP of them, and name those with errors. With `failOnError`, one stops all."""
    files = await flow_files(call.request)
    wrong = (
        set()
        if fail_on_error
        else await run_in_threadpool(lambda: {each for each in files if load_source(call, each.text).errors})
    )
    await _deploy_all(call, [each for each in files if each not in wrong], lambda _: True, delete=False)
    return [each.name or "the body" for each in files if each in wrong]


@routes.on("POST /flows/{namespace}", takes=YAML)
async def deploy_namespace(
    call: Call, namespace: str, delete: bool = False, override: bool = False
) -> list[FlowJson]:
    """Deploy the flows of a namespace and, with `delete`, delete its others. `override` moves them there."""
    files = await flow_files(call.request)
    if override:
        moved = (each._replace(text=with_value(each.text, "namespace", f'"{namespace}"')) for each in files)
        files = await run_in_threadpool(list, moved)
    return await _deploy_all(call, files, namespace.__eq__, delete=delete)


def _load_all(call: Call, files: Sequence[FlowFile]) -> list[Flow]:
    flows: list[Flow] = []
    for file in files:
        loaded = load_source(call, file.text)
        if loaded.errors and file.name is None:
            raise FlowError(loaded.errors)
        _refuse(Violation(f"{file.name}:{each}", each.path) for each in loaded.errors)
        flows += loaded.flows
    counts = Counter((each.namespace, each.id) for each in flows)
    _refuse(Violation(f"{'.'.join(name)} is in two files", "flow.id") for name in counts if counts[name] > 1)
    return flows


async def _deploy_one(call: Call, flow: Flow, must: Literal["create", "update"]) -> FlowJson:
    command = Deploy(namespace=flow.namespace, flow_id=flow.id, source=flow.source, must=must)
    command.if_revision = _revision_seen(call) if must == "update" else None
    warnings = await deploy_warnings(call, [flow])
    reply = await call.ask(command)
    if reply.verdict == "conflict" and must == "create":
        _refuse([Violation(f"Flow id already exists: {flow.namespace}.{flow.id}", "flow.id")])
    number = call.accept(reply, {"conflict": 412}).revision
    return await _deployed(call, command, number, warnings)


def _revision_seen(call: Call) -> int | None:
    if (given := call.request.headers.get("if-match", "*")) == "*":
        return None
    if not (found := re.fullmatch(r'(?:W/)?("?)([0-9]{1,9})\1', given)):
        raise ApiError(400, f'If-Match takes one revision, as in "3", not {given!r}')
    return int(found[2])


async def _deploy_all(
    call: Call, files: Sequence[FlowFile], covers: Callable[[str], bool], *, delete: bool
) -> list[FlowJson]:
    """Checks them all before it changes any, and deletes only once all are deployed."""
    flows = await run_in_threadpool(_load_all, call, files)
    strays = [f"{each.namespace}.{each.id}" for each in flows if not covers(each.namespace)]
    _refuse(Violation(f"{name} is in another namespace", "flow.namespace") for name in strays)
    for flow in flows:
        call.check(flow.namespace)
        if fault := fence_fault(call, flow):
            _refuse([Violation(fault, "flow")])
    # Without its `---`, a flow has the same source wherever it stands in the body.
    commands = [
        Deploy(namespace=each.namespace, flow_id=each.id, source=_DOCUMENT_MARKER.sub("", each.source))
        for each in flows
    ]
    for command in commands:
        call.backend.agents.check(command)
    warnings = await deploy_warnings(call, flows, lambda namespace: delete and covers(namespace))
    numbers = [call.accept(reply).revision for reply in await asyncio.gather(*map(call.ask, commands))]
    kept = {(command.namespace, command.flow_id) for command in commands}
    others = [
        each for each in await call.revisions() if covers(names_of(each)[0]) and names_of(each) not in kept
    ]
    deleted = await _delete_all(call, others if delete else ())
    deployed = (_deployed(call, *each, warnings) for each in zip(commands, numbers, strict=True))
    return [*deleted, *await asyncio.gather(*deployed)]


async def _delete_all(call: Call, revisions: Collection[Revision]) -> list[FlowJson]:
    names = map(names_of, revisions)
    await asyncio.gather(*(call.ask(DeleteFlow(namespace=each[0], flow_id=each[1])) for each in names))
    return await run_in_threadpool(lambda: [flow_json(each, True) | {"deleted": True} for each in revisions])


async def _deployed(call: Call, command: Deploy, number: int, warnings: dict[Name, list[str]]) -> FlowJson:
    name = command.namespace, command.flow_id
    flow = await run_in_threadpool(flow_json, await call.revision(*name, number), True)
    return flow | {"warnings": warnings[name]} if name in warnings else flow


def _refuse(found: Iterable[Violation]) -> None:
    if violations := list(found):
        raise ApiError(422, "; ".join(each.message for each in violations), violations)
