"""Checking flows, tasks and triggers without deploying them."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain
from textwrap import indent
from typing import Any, Literal

from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool

from streams.api.flows.loading import deploy_warnings, fence_fault, load_source
from streams.api.flows.sources import FlowFile, flow_files
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import YAML, Routes
from streams.engine.records.base import Part
from streams.flow.limits import Budget
from streams.flow.loading.document import read_documents
from streams.flow.loading.loader import FlowError, Loaded
from streams.flow.model import Flow
from streams.flow.triggers.rings import Name, calls

routes = Routes()

_AROUND_A_TASK = "id: checked\nnamespace: checked\ntasks:\n  -\n"
_AROUND_A_TRIGGER = (
    f"{_AROUND_A_TASK}    {{id: checked, type: io.kestra.plugin.core.debug.Return}}\ntriggers:\n  -\n"
)


class Validation(Part, kw_only=True):
    """`constraints` is the text of the errors, and is absent if there are none."""

    index: int
    filename: str | None = None
    flow: str | None = None
    namespace: str | None = None
    dialect: str | None = None
    constraints: str | None = None
    outdated: bool
    warnings: list[str]
    infos: list[str]
    deprecation_paths: list[str]


@routes.on("POST /flows/validate", takes=YAML)
async def validate_flows(call: Call) -> list[Validation]:
    """Check flows without deploying them. They may also come as the files of a form."""
    deployed = {names_of(each): each.revision for each in await call.revisions()}
    files = await flow_files(call.request)
    loads = await run_in_threadpool(lambda: [load_source(call, each.text) for each in files])
    flows = [flow for loaded in loads for flow in loaded.flows]
    effects, known = (
        await deploy_warnings(call, flows),
        {*deployed, *((each.namespace, each.id) for each in flows)},
    )

    def validations() -> list[Validation]:
        found = (
            _validations(call, *each, deployed, known, effects) for each in zip(files, loads, strict=True)
        )
        return [replace(each, index=index) for index, each in enumerate(chain.from_iterable(found))]

    return await run_in_threadpool(validations)


@routes.on("POST /flows/validate/trigger", takes=YAML)
async def validate_trigger(call: Call, body: str) -> Validation:
    """Check one trigger, in YAML or JSON."""
    return await validate_task(call, body, "TRIGGERS")


@routes.on("POST /flows/validate/task", takes=YAML)
async def validate_task(
    call: Call, body: str, section: Literal["TASKS", "TRIGGERS", "tasks", "triggers"] = "TASKS"
) -> Validation:
    """Check one task or trigger, in YAML or JSON, as if it were alone in a flow."""
    around = _AROUND_A_TASK if section.upper() == "TASKS" else _AROUND_A_TRIGGER
    loaded = await run_in_threadpool(lambda: load_source(call, around + indent(body, "    ")))
    return Validation(
        index=0,
        constraints="\n".join(each.text for each in loaded.errors) or None,
        outdated=False,
        warnings=[each.text for each in loaded.problems if each.severity == "warning"],
        infos=[],
        deprecation_paths=[],
    )


def _validations(
    call: Call,
    file: FlowFile,
    loaded: Loaded,
    deployed: dict[Name, int],
    known: Collection[Name],
    effects: dict[Name, list[str]],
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
            warnings += [*_missing_subflows(call, flows[name], known), *effects.get(name, ())]
            if call.caller and call.caller.may("author", call.tenant, name[0]):
                errors += filter(None, [fence_fault(call, flows[name])])
        elif not errors:
            errors = ["It was not checked, since the flows before it have too many errors"]
        yield Validation(
            index=index,
            filename=file.name,
            namespace=name[0] or None,
            flow=name[1] or None,
            dialect=flows[name].dialect if name in flows else None,
            constraints="\n".join(errors) or None,
            outdated=name in deployed and written.get("revision") not in (None, deployed[name]),
            warnings=warnings,
            infos=[],
            deprecation_paths=[],
        )


def _missing_subflows(call: Call, flow: Flow, known: Collection[Name]) -> Iterator[str]:
    for task, name in calls(flow):
        if name not in known and call.allows(name[0]):  # The caller is not told what lies elsewhere.
            yield f"The task `{task.id}` calls {'.'.join(name)}, which is not deployed"
