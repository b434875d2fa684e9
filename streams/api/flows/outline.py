"""A flow as a person is shown it: its inputs, and its tasks as a graph."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from streams import exact_json
from streams.engine.records.base import Part
from streams.flow.inputs.types import as_json, parse
from streams.flow.model import Flow, Input, Kind, Task
from streams.flow.properties import PropertyError
from streams.pebble import to_text

InputJson = dict[str, Any]
_Ends = list[str]  # the tasks from which an edge leads to whatever comes next

_FIRST_BRANCHES = {Kind.IF: "then", Kind.SWITCH: "defaults"}


class Node(Part, kw_only=True):
    id: str
    type: str
    parent: str | None = None  # the flowable that contains it
    description: str | None = None
    on_resume: list[InputJson] | None = None  # A Pause has one, even if it is empty.


class Edge(Part, kw_only=True):
    source: str
    target: str
    label: str | None = None


class Outline(Part, kw_only=True):
    revision: int
    inputs: list[InputJson]
    nodes: list[Node]
    edges: list[Edge]


def outline(flow: Flow, revision: int) -> Outline:
    nodes = [
        Node(
            id=task.id,
            type=task.type,
            parent=above[-1].id if above else None,
            description=task.description,
            on_resume=[input_json(each) for each in task.on_resume] if task.kind is Kind.PAUSE else None,
        )
        for *above, task in written_lineages(flow).values()
    ]
    builder = _EdgeBuilder()
    ends = builder.inside(flow.root, [])
    for listener in flow.listeners:
        builder.chain(listener.tasks, ends, "listener")
    builder.chain(flow.after_execution, ends, "afterExecution")
    inputs = [input_json(each) for each in flow.inputs]
    return Outline(revision=revision, inputs=inputs, nodes=nodes, edges=builder.edges)


def written_lineages(flow: Flow) -> dict[str, list[Task]]:
    """Leaves out the task that stands for a Loop's pass, which the source does not have."""
    return {
        name: [each for each in line if each.kind is not Kind.PASS]
        for name, line in flow.lineages.items()
        if line[-1].kind is not Kind.PASS
    }


def input_json(declared: Input) -> InputJson:
    known = {"id": declared.id, "type": declared.type, "required": declared.required}
    return {**declared.properties, **known, "defaults": declared.defaults, "suggested": _suggested(declared)}


def _suggested(declared: Input) -> str:
    """Returns the default or prefill as exact text: a browser would round a number or reword a date."""
    value = declared.properties.get("prefill") if declared.defaults is None else declared.defaults
    if value is None:
        return ""
    with suppress(PropertyError):  # A template stays as it was written.
        if declared.type == "MULTISELECT":
            value = [to_text(each) for each in parse(declared.type, value)]
        elif declared.type in ("BOOL", "DATETIME"):
            value = as_json(parse(declared.type, value))
    return exact_json.encode(value).decode() if isinstance(value, dict | list) else to_text(value)


class _EdgeBuilder:
    """Each method joins some tasks to the ends before them, and gives their own ends."""

    def __init__(self) -> None:
        self.edges: list[Edge] = []

    def chain(self, tasks: Sequence[Task], ends: _Ends, label: str | None = None) -> _Ends:
        for task in tasks:
            self.edges += [Edge(source=each, target=task.id, label=label) for each in ends]
            ends, label = self.inside(task, [task.id]), None
        return ends

    def inside(self, task: Task, start: _Ends) -> _Ends:
        if task.on_pause:
            self.chain([task.on_pause], start, "onPause")
        ends = self._body(task, start) or start
        handled = self.chain(task.errors, ends, "errors")
        if not task.finally_:
            return ends
        return self.chain(task.finally_, list(dict.fromkeys(ends + handled)), "finally")

    def _body(self, task: Task, start: _Ends) -> _Ends:
        if task.kind is Kind.LOOP:
            return self.inside(task.tasks[0], start)
        if task.kind in (Kind.PARALLEL, Kind.DAG):
            return self._side_by_side(task.tasks, start)
        branches = [*task.cases.items(), (_FIRST_BRANCHES.get(task.kind), task.tasks)]
        if task.kind is Kind.IF and "else" not in task.cases:
            branches.append(("else", ()))
        ends = (end for label, tasks in branches for end in self.chain(tasks, start, label))
        return list(dict.fromkeys(ends))

    def _side_by_side(self, tasks: Sequence[Task], start: _Ends) -> _Ends:
        ends = {task.id: self.inside(task, [task.id]) for task in tasks}
        for task in tasks:
            before = [end for need in task.depends_on for end in ends[need]] or start
            self.edges += [Edge(source=each, target=task.id) for each in before]
        needed = {need for task in tasks for need in task.depends_on}
        return [end for task in tasks if task.id not in needed for end in ends[task.id]]
