"""Checking, deploying and deleting flows."""

import asyncio
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError, Violation
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import YAML, Routes, header, unsupported
from streams.api.routes.flows import FlowJson, flow_json
from streams.engine.records.base import Part
from streams.engine.records.flows import DeleteFlow, Deploy, Revision
from streams.flow.limits import Budget
from streams.flow.loading.document import read_documents
from streams.flow.loading.loader import FlowError, Loaded, load, load_flow
from streams.flow.model import Flow
from streams.flow.triggers.rings import Name, Rings, calls
from streams.tasks import specs

routes = Routes()

_DOCUMENT_MARKER = re.compile(r"\A\s*---[ \t]*\r?\n")
_IF_MATCH = header("If-Match", 'The revision that is replaced, as in `"3"`. If it is not the latest: 412.')


class Validation(Part, kw_only=True):
    """`constraints` is the text of the errors, and is absent if there are none."""

    index: int
    flow: str | None = None
    namespace: str | None = None
    constraints: str | None = None
    outdated: bool
    warnings: list[str]
    infos: list[str]
    deprecation_paths: list[str]


@routes.on("POST /flows/validate", needs="read", takes=YAML)
async def validate_flows(call: Call, body: str) -> list[Validation]:
    """Check flows without deploying them."""
    deployed = {names_of(each): each.revision for each in await call.revisions()}
    loaded = await run_in_threadpool(_load, call, body)
    rings = await _rings(call, loaded.flows)
    return await run_in_threadpool(lambda: list(_validations(body, loaded, deployed, rings)))


@routes.on("POST /flows", takes=YAML)
async def create_flow(call: Call, body: str) -> FlowJson:
    """Deploy a new flow."""
    return await _deploy_one(call, await _load_one(call, body), "create")


@routes.on("PUT /flows/{namespace}/{flow_id}", takes=YAML, extras=(_IF_MATCH,))
async def update_flow(call: Call, namespace: str, flow_id: str, body: str) -> FlowJson:
    """Deploy a flow that exists. It gets a new revision only if its source has changed."""
    await call.revision(namespace, flow_id)
    flow = await _load_one(call, body)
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
    body: str,
    delete: bool = False,
    namespace: str | None = None,
    allow_namespace_child: bool = False,
) -> list[FlowJson]:
    """Deploy many flows and, with `delete`, delete all others in the namespace or else the tenant."""

    def covers(other: str) -> bool:
        return namespace in (None, other) or (allow_namespace_child and other.startswith(f"{namespace}."))

    return await _deploy_all(call, body, covers, delete=delete)


@routes.on("POST /flows/{namespace}", takes=YAML, extras=(unsupported("override", "false"),))
async def deploy_namespace(call: Call, namespace: str, body: str, delete: bool = False) -> list[FlowJson]:
    """Deploy the flows of a namespace and, with `delete`, delete its others."""
    return await _deploy_all(call, body, namespace.__eq__, delete=delete)


def _load(call: Call, source: str) -> Loaded:
    settings = call.installation.shared_settings()
    return load(source, specs=specs(), defaults=settings.plugin_defaults, dialect=settings.dialects)


async def _load_one(call: Call, source: str) -> Flow:
    settings = call.installation.shared_settings()
    return await run_in_threadpool(
        load_flow, source, specs=specs(), defaults=settings.plugin_defaults, dialect=settings.dialects
    )


async def _deploy_one(call: Call, flow: Flow, must: Literal["create", "update"]) -> FlowJson:
    command = Deploy(namespace=flow.namespace, flow_id=flow.id, source=flow.source, must=must)
    command.if_revision = _revision_seen(call) if must == "update" else None
    reply = await call.ask(command)
    if reply.verdict == "conflict" and must == "create":
        _refuse([Violation(f"Flow id already exists: {flow.namespace}.{flow.id}", "flow.id")])
    number = call.accept(reply, {"conflict": 412}).revision
    return await _deployed(call, command, number, await _rings(call, [flow]))


def _revision_seen(call: Call) -> int | None:
    if (given := call.request.headers.get("if-match", "*")) == "*":
        return None
    if not (found := re.fullmatch(r'(?:W/)?("?)([0-9]{1,9})\1', given)):
        raise ApiError(400, f'If-Match takes one revision, as in "3", not {given!r}')
    return int(found[2])


async def _deploy_all(
    call: Call, source: str, covers: Callable[[str], bool], *, delete: bool
) -> list[FlowJson]:
    """Checks them all before it changes any, and deletes only once all are deployed."""
    loaded = await run_in_threadpool(_load, call, source)
    if loaded.errors:
        raise FlowError(loaded.errors)
    strays = [f"{each.namespace}.{each.id}" for each in loaded.flows if not covers(each.namespace)]
    _refuse(Violation(f"{name} is in another namespace", "flow.namespace") for name in strays)
    # Without its `---`, a flow has the same source wherever it stands in the body.
    commands = [
        Deploy(namespace=each.namespace, flow_id=each.id, source=_DOCUMENT_MARKER.sub("", each.source))
        for each in loaded.flows
    ]
    for command in commands:
        call.backend.agents.check(command)
    numbers = [call.accept(reply).revision for reply in await asyncio.gather(*map(call.ask, commands))]
    kept = {(command.namespace, command.flow_id) for command in commands}
    others = [
        each for each in await call.revisions() if covers(names_of(each)[0]) and names_of(each) not in kept
    ]
    deleted = await _delete_all(call, others if delete else ())
    rings = await _rings(call, loaded.flows)
    deployed = (_deployed(call, *each, rings) for each in zip(commands, numbers, strict=True))
    return [*deleted, *await asyncio.gather(*deployed)]


async def _delete_all(call: Call, revisions: Collection[Revision]) -> list[FlowJson]:
    names = map(names_of, revisions)
    await asyncio.gather(*(call.ask(DeleteFlow(namespace=each[0], flow_id=each[1])) for each in names))
    return await run_in_threadpool(lambda: [flow_json(each, True) | {"deleted": True} for each in revisions])


async def _deployed(call: Call, command: Deploy, number: int, rings: dict[Name, list[str]]) -> FlowJson:
    name = command.namespace, command.flow_id
    flow = await run_in_threadpool(flow_json, await call.revision(*name, number), True)
    return flow | {"warnings": rings[name]} if name in rings else flow


def _refuse(found: Iterable[Violation]) -> None:
    if violations := list(found):
        raise ApiError(422, "; ".join(each.message for each in violations), violations)


def _validations(
    source: str, loaded: Loaded, deployed: dict[Name, int], rings: dict[Name, list[str]]
) -> Iterator[Validation]:
    documents: list[Any] = []
    with suppress(FlowError):  # `loaded` has the reason.
        documents.extend(each.value for each in read_documents(source, Budget()))
    flows = {(each.namespace, each.id): each for each in loaded.flows}
    known = deployed.keys() | flows.keys()
    said: dict[tuple[int, str], list[str]] = {}
    for problem in (*loaded.problems, *loaded.doubts):
        said.setdefault((problem.document, problem.severity), []).append(str(problem))
    for index in range(max([len(documents), *(each.document + 1 for each in loaded.problems)])):
        written = documents[index] if index < len(documents) and isinstance(documents[index], dict) else {}
        name = str(written.get("namespace", "")), str(written.get("id", ""))
        errors, warnings = said.get((index, "error"), []), said.get((index, "warning"), [])
        if name in flows:
            warnings += [*_missing_subflows(flows[name], known), *rings.get(name, ())]
        elif not errors:
            errors = ["It was not checked, since the flows before it have too many errors"]
        yield Validation(
            index=index,
            namespace=name[0] or None,
            flow=name[1] or None,
            constraints="\n".join(errors) or None,
            outdated=name in deployed and written.get("revision") not in (None, deployed[name]),
            warnings=warnings,
            infos=[],
            deprecation_paths=[],
        )


def _missing_subflows(flow: Flow, known: Collection[Name]) -> Iterator[str]:
    for task, name in calls(flow):
        if name not in known:
            yield f"The task `{task.id}` calls {'.'.join(name)}, which is not deployed"


async def _rings(call: Call, flows: Sequence[Flow]) -> dict[Name, list[str]]:
    """Returns a warning for each of these flows that is in a ring once it is deployed."""
    given = {(each.namespace, each.id): each for each in flows}
    deployed = {names_of(each): each for each in await call.revisions()}

    def find(name: Name) -> Flow | None:
        with suppress(FlowError, KeyError):  # A flow that does not load starts nothing.
            return given.get(name) or call.flow(deployed[name])
        return None

    def warnings() -> dict[Name, list[str]]:
        listeners = [name for name, each in deployed.items() if each.interests and name not in given]
        rings = Rings(find, [*given.values(), *filter(None, map(find, listeners))])
        return {name: [warning] for name, flow in given.items() if (warning := rings.warning(flow))}

    return await run_in_threadpool(warnings)
