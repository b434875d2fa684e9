"""Checking, deploying and deleting flows."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from textwrap import indent
from typing import Any, Literal

from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool

from streams.api.errors import ApiError, Violation
from streams.api.flows.sources import FlowFile, flow_files, with_value
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import MULTIPART, YAML, Routes, header, unsupported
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
_AROUND_A_TASK = "id: checked\nnamespace: checked\ntasks:\n  -\n"
_AROUND_A_TRIGGER = (
    f"{_AROUND_A_TASK}    {{id: checked, type: io.kestra.plugin.core.debug.Return}}\ntriggers:\n  -\n"
)
_DRAFT = unsupported("draft", "false")
_IF_MATCH = header("If-Match", 'The revision that is replaced, as in `"3"`. If it is not the latest: 412.')


class Validation(Part, kw_only=True):
    """`constraints` is the text of the errors, and is absent if there are none."""

    index: int
    filename: str | None = None
    flow: str | None = None
    namespace: str | None = None
    constraints: str | None = None
    outdated: bool
    warnings: list[str]
    infos: list[str]
    deprecation_paths: list[str]


@routes.on("POST /flows/validate", needs="read", takes=YAML)
async def validate_flows(call: Call) -> list[Validation]:
    """Check flows without deploying them. They may also come as the files of a form."""
    deployed = {names_of(each): each.revision for each in await call.revisions()}
    files = await flow_files(call.request)
    loads = await run_in_threadpool(lambda: [_load(call, each.text) for each in files])
    flows = [flow for loaded in loads for flow in loaded.flows]
    rings, known = await _rings(call, flows), {*deployed, *((each.namespace, each.id) for each in flows)}

    def validations() -> list[Validation]:
        found = (_validations(*each, deployed, known, rings) for each in zip(files, loads, strict=True))
        return [replace(each, index=index) for index, each in enumerate(chain.from_iterable(found))]

    return await run_in_threadpool(validations)


@routes.on("POST /flows/validate/trigger", needs="read", takes=YAML)
async def validate_trigger(call: Call, body: str) -> Validation:
    """Check one trigger, in YAML or JSON."""
    return await validate_task(call, body, "TRIGGERS")


@routes.on("POST /flows/validate/task", needs="read", takes=YAML)
async def validate_task(
    call: Call, body: str, section: Literal["TASKS", "TRIGGERS", "tasks", "triggers"] = "TASKS"
) -> Validation:
    """Check one task or trigger, in YAML or JSON, as if it were alone in a flow."""
    around = _AROUND_A_TASK if section.upper() == "TASKS" else _AROUND_A_TRIGGER
    loaded = await run_in_threadpool(lambda: _load(call, around + indent(body, "    ")))
    return Validation(
        index=0,
        constraints="\n".join(each.text for each in loaded.errors) or None,
        outdated=False,
        warnings=[each.text for each in loaded.problems if each.severity == "warning"],
        infos=[],
        deprecation_paths=[],
    )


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
        else await run_in_threadpool(lambda: {each for each in files if _load(call, each.text).errors})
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
        loaded = _load(call, file.text)
        if loaded.errors and file.name is None:
            raise FlowError(loaded.errors)
        _refuse(Violation(f"{file.name}:{each}", each.path) for each in loaded.errors)
        flows += loaded.flows
    counts = Counter((each.namespace, each.id) for each in flows)
    _refuse(Violation(f"{'.'.join(name)} is in two files", "flow.id") for name in counts if counts[name] > 1)
    return flows


def _load(call: Call, source: str) -> Loaded:
    settings = call.installation.shared_settings()
    return load(source, specs=specs(), defaults=settings.plugin_defaults, dialect=settings.dialects)


async def load_one(call: Call, source: str) -> Flow:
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
    call: Call, files: Sequence[FlowFile], covers: Callable[[str], bool], *, delete: bool
) -> list[FlowJson]:
    """Checks them all before it changes any, and deletes only once all are deployed."""
    flows = await run_in_threadpool(_load_all, call, files)
    strays = [f"{each.namespace}.{each.id}" for each in flows if not covers(each.namespace)]
    _refuse(Violation(f"{name} is in another namespace", "flow.namespace") for name in strays)
    # Without its `---`, a flow has the same source wherever it stands in the body.
    commands = [
        Deploy(namespace=each.namespace, flow_id=each.id, source=_DOCUMENT_MARKER.sub("", each.source))
        for each in flows
    ]
    for command in commands:
        call.backend.agents.check(command)
    numbers = [call.accept(reply).revision for reply in await asyncio.gather(*map(call.ask, commands))]
    kept = {(command.namespace, command.flow_id) for command in commands}
    others = [
        each for each in await call.revisions() if covers(names_of(each)[0]) and names_of(each) not in kept
    ]
    deleted = await _delete_all(call, others if delete else ())
    rings = await _rings(call, flows)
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
    file: FlowFile,
    loaded: Loaded,
    deployed: dict[Name, int],
    known: Collection[Name],
    rings: dict[Name, list[str]],
) -> Iterator[Validation]:
    documents: list[Any] = []
    with suppress(FlowError):  # `loaded` has the reason.
        documents.extend(each.value for each in read_documents(file.text, Budget()))
    flows = {(each.namespace, each.id): each for each in loaded.flows}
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
            filename=file.name,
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
