"""The faults that only show when all of a flow's tasks are seen together."""

import re
from collections.abc import Iterator, Sequence

from streams.flow.grammar.shapes import Node
from streams.flow.grammar.tasks import (
    ENGINE_TASKS,
    FOR_EACH_ITEM,
    GENERATED_SUFFIXES,
    MODIFIERS,
    RUNNABLE,
    kind_of,
)
from streams.flow.loading.checker import duplicates, texts
from streams.flow.model import Kind
from streams.flow.problems import Finding, Path
from streams.flow.spec import OWN_MODIFIERS

# Pebble reads `inputs.a-b` as a subtraction.
_DASHED = re.compile(r"\{\{\s*(?:inputs\.([\w.-]+)\s*\}\}|outputs\.([\w-]+)\.[^{}]+\}\})")
_CHILD_KEYS = {"tasks", "then", "else", "cases", "defaults", "errors", "finally", "onPause"}


def reference_faults(flow: Node, tasks: Sequence[tuple[Path, Node]]) -> Iterator[Finding]:
    ids = [(path, task.get("id")) for path, task in tasks]
    generated = [
        (path, task["id"] + suffix)
        for path, task in tasks
        if is_for_each_item(task) and "id" in task
        for suffix in GENERATED_SUFFIXES
    ]
    yield from duplicates(generated + ids)
    yield from _self_calls(flow, tasks)
    yield from _modifiers_of_runnables(tasks)
    yield from _dashed_references(flow, tasks)


def is_for_each_item(task: Node) -> bool:
    return ENGINE_TASKS.get(task.get("type", "")) is ENGINE_TASKS[FOR_EACH_ITEM]


def _modifiers_of_runnables(tasks: Sequence[tuple[Path, Node]]) -> Iterator[Finding]:
    for path, task in tasks:
        for name in OWN_MODIFIERS:
            if name in task and kind_of(task) not in RUNNABLE:
                way_out = "set it on the tasks inside, or in the flow that is called"
                yield Finding((*path, name), f"only a task that runs in one go can have a `{name}`", way_out)


def _self_calls(flow: Node, tasks: Sequence[tuple[Path, Node]]) -> Iterator[Finding]:
    own = (flow.get("namespace", ""), flow.get("id", ""))
    for path, task in tasks:
        is_call = kind_of(task) is Kind.SUBFLOW or is_for_each_item(task)
        if is_call and (task.get("namespace"), task.get("flowId")) == own:
            message = f"recursive call to the flow `{'.'.join(own)}`"
            yield Finding((*path, "flowId"), message, "call another flow, or repeat with LoopUntil")


def _dashed_references(flow: Node, tasks: Sequence[tuple[Path, Node]]) -> Iterator[Finding]:
    inputs = {each["id"] for each in flow.get("inputs", ()) if "-" in each.get("id", "")}
    outputs = {task["id"] for _, task in tasks if "-" in task.get("id", "")}
    if not inputs and not outputs:
        return
    values = [
        ((*path, key), value, inputs)
        for path, task in tasks
        for key, value in task.items()
        if key not in MODIFIERS and (key not in _CHILD_KEYS or kind_of(task) is Kind.WORKER)
    ]
    values += [
        (("outputs", i, "value"), each.get("value"), set()) for i, each in enumerate(flow.get("outputs", ()))
    ]
    for start, value, dashed_inputs in values:
        for path, text in texts(value, start):
            for input_id, task_id in dict.fromkeys(_DASHED.findall(text)):
                if input_id in dashed_inputs or task_id in outputs:
                    root, name = ("inputs", input_id) if input_id else ("outputs", task_id)
                    yield Finding(
                        path, f"`{root}.{name}` reads as a subtraction", f"write {root}['{name}']", "template"
                    )
