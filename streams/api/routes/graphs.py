"""Kestra's graphs: of the tasks in a flow, and of the flows that start each other."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from starlette.concurrency import run_in_threadpool

from streams.api.executions.passes import find
from streams.api.flows.loading import load_one
from streams.api.flows.outline import outline, written_lineages
from streams.api.http.route_call import Call, names_of
from streams.api.http.routing import YAML, Number, Routes, unsupported
from streams.api.routes.flows import is_within
from streams.engine.records.events import TaskRunView
from streams.engine.records.flows import Revision
from streams.flow.model import Flow, Kind
from streams.flow.triggers.rings import Name, Rings, calls

routes = Routes()

Graph = dict[str, list[Any]]
Dependency = tuple[Name, Name, str]  # a flow, one that it starts, and how

_SUBFLOWS = (unsupported("subflows"),)
_CLASSES = "io.kestra.core.models.hierarchies"
_RELATIONS_BY_LABEL = {"errors": "ERROR", "finally": "FINALLY", "afterExecution": "AFTER_EXECUTION"}
_RELATIONS_BY_KIND = {
    Kind.IF: "CHOICE",
    Kind.SWITCH: "CHOICE",
    Kind.PARALLEL: "PARALLEL",
    Kind.DAG: "PARALLEL",
    Kind.LOOP: "DYNAMIC",
    Kind.FOR_EACH: "DYNAMIC",
    Kind.EACH_PARALLEL: "DYNAMIC",
}


@routes.on("GET /flows/{namespace}/{flow_id}/graph", extras=_SUBFLOWS)
async def get_graph(call: Call, namespace: str, flow_id: str, revision: Number | None = None) -> Graph:
    """Get a flow's triggers and tasks as a graph."""
    found = await call.chosen_revision(namespace, flow_id, revision)
    return await run_in_threadpool(lambda: _task_graph(call.flow(found)))


@routes.on("POST /flows/graph", takes=YAML, extras=_SUBFLOWS)
async def draw_graph(call: Call, body: str) -> Graph:
    """Get the graph of a flow without deploying it."""
    return await run_in_threadpool(_task_graph, await load_one(call, body))


@routes.on("GET /executions/{execution_id}/graph", extras=_SUBFLOWS)
async def get_execution_graph(call: Call, execution_id: str) -> Graph:
    """Get the graph of an execution's flow, with the last run of each task."""
    execution = (await find(call, execution_id)).execution
    found = await call.revision(execution.namespace, execution.flow_id, execution.flow_revision)
    return await run_in_threadpool(lambda: _task_graph(call.flow(found), execution.task_run_list))


@routes.on("GET /flows/{namespace}/{flow_id}/dependencies")
async def get_dependencies(
    call: Call, namespace: str, flow_id: str, destination_only: bool = False, expand_all: bool = False
) -> Graph:
    """Get the flows that start this one and, unless `destinationOnly`, those that it starts."""
    await call.revision(namespace, flow_id)
    return await _flow_graph(call, {(namespace, flow_id)}, destination_only, expand_all)


@routes.on("GET /namespaces/{namespace}/dependencies")
async def get_namespace_dependencies(call: Call, namespace: str, destination_only: bool = False) -> Graph:
    """Get the flows of a namespace and those below it, with their dependencies."""
    names = {name for name in map(names_of, await call.revisions()) if is_within(name[0], namespace)}
    return await _flow_graph(call, names, destination_only, False)


def _task_graph(flow: Flow, runs: Sequence[TaskRunView] = ()) -> Graph:
    drawn, last_runs = outline(flow, 0), {run.task_id: run for run in runs}
    lineages = written_lineages(flow)
    uids = {name: ".".join(["root", *(each.id for each in line)]) for name, line in lineages.items()}
    nodes: list[dict[str, Any]] = []
    children = defaultdict[str, list[str]](list)
    for node in drawn.nodes:
        task = {"id": node.id, "type": node.type}
        run = {"taskRun": last_runs[node.id]} if node.id in last_runs else {}
        nodes.append({"uid": uids[node.id], "type": f"{_CLASSES}.GraphTask", "task": task, **run})
        if node.parent:
            children[node.parent].append(uids[node.id])
    edges = []
    for edge in drawn.edges:
        is_into = uids[edge.target].startswith(f"{uids[edge.source]}.")
        kind = _RELATIONS_BY_KIND.get(flow.task(edge.source).kind) if is_into else None
        relation = {"relationType": _RELATIONS_BY_LABEL.get(edge.label or "", kind or "SEQUENTIAL")}
        relation |= {"value": edge.label} if edge.label else {}
        edges.append({"source": uids[edge.source], "target": uids[edge.target], "relation": relation})
    for trigger in flow.triggers:
        uid, declared = f"root.Triggers.{trigger.id}", {"id": trigger.id, "type": trigger.type}
        nodes.append({"uid": uid, "type": f"{_CLASSES}.GraphTrigger", "triggerDeclaration": declared})
        edges += [{"source": uid, "target": uids[first.id], "relation": {}} for first in flow.root.tasks[:1]]
    clusters = [
        {
            "cluster": {"uid": f"cluster_{uids[name]}", "type": f"{_CLASSES}.GraphCluster"},
            "nodes": [uids[name], *inside],
            "parents": [f"cluster_{uids[each.id]}" for each in lineages[name][:-1]],
        }
        for name, inside in children.items()
    ]
    return {"nodes": nodes, "edges": edges, "clusters": clusters, "flowables": list(children)}


async def _flow_graph(call: Call, names: set[Name], destination_only: bool, expand_all: bool) -> Graph:
    """Returns the dependencies that touch these flows and, with `expand_all`, all that those lead to."""
    touching = defaultdict[Name, list[Dependency]](list)
    for each in await run_in_threadpool(list, _dependencies(call, await call.revisions())):
        for end in each[1:2] if destination_only else each[:2]:
            touching[end].append(each)
    found, pending = set[Dependency](), list(names)
    while pending:
        for each in touching.pop(pending.pop(), ()):
            found.add(each)
            names.update(each[:2])
            pending += each[:2] if expand_all else ()

    def uid(name: Name) -> str:
        return "_".join([call.tenant, *name])

    return {
        "nodes": [{"uid": uid(name), "namespace": name[0], "id": name[1]} for name in sorted(names)],
        "edges": [{"source": uid(a), "target": uid(b), "relation": how} for a, b, how in sorted(found)],
    }


def _dependencies(call: Call, revisions: Sequence[Revision]) -> Iterator[Dependency]:
    flows = {names_of(each): flow for each in revisions if (flow := call.flow_if_it_loads(each))}
    rings = Rings(flows.get, flows.values())
    for name, flow in flows.items():
        yield from ((name, called, "FLOW_TASK") for _, called in calls(flow))
        yield from ((name, listener, "FLOW_TRIGGER") for listener in rings.triggered(*name))
