"""Builds the model of checked tasks. Deprecated types and spellings become the current ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from streams.flow.grammar.inputs import as_declared, current_input_type, leaves
from streams.flow.grammar.shapes import Node
from streams.flow.grammar.tasks import CORE, ENGINE_TASKS, FOR_EACH_ITEM, MODIFIERS, SEND_DESCRIPTION, kind_of
from streams.flow.grammar.workers import worker_group
from streams.flow.graph import bypassing
from streams.flow.model import PASS_SUFFIX, Input, Kind, Output, Retry, Task
from streams.flow.properties import parse_duration
from streams.flow.spec import TaskSpec
from streams.pebble import Dialect

SPLIT_ITEMS = "headrace.internal.SplitItems"
MERGE_OUTPUTS = "headrace.internal.MergeOutputs"

_RENAMED = {
    f"{CORE}flow.EachSequential": {"value": "values"},
    f"{CORE}flow.EachParallel": {"value": "values", "concurrent": "concurrencyLimit"},
    f"{CORE}debug.Echo": {"format": "message"},
}


def without(node: Mapping[str, Any], *keys: str) -> Node:
    return {key: value for key, value in node.items() if key not in keys}


def optional_duration(written: Any) -> timedelta | None:
    return None if written is None else parse_duration(written)


def build_retry(node: Node | None) -> Retry | None:
    if node is None:
        return None
    return Retry(
        type=node["type"],
        interval=parse_duration(node.get("interval", node.get("minInterval"))),
        max_interval=optional_duration(node.get("maxInterval")),
        delay_factor=node.get("delayFactor", 2),
        max_attempts=node.get("maxAttempts"),
        max_duration=optional_duration(node.get("maxDuration")),
        warning_on_retry=node.get("warningOnRetry", False),
        new_execution=node.get("behavior") == "CREATE_NEW_EXECUTION",
        when=node.get("when"),
    )


def build_inputs(nodes: Sequence[Node]) -> tuple[Input, ...]:
    return tuple(
        Input(
            id=node["id"],
            type=current_input_type(node["type"]),
            required=node.get("required", True),
            defaults=as_declared(node.get("defaults"), node),
            properties={
                key: as_declared(each, node)
                for key, each in without(node, "id", "type", "required", "defaults").items()
            }
            | _options(node.get("values", ())),
        )
        for _, node in leaves(nodes)
    )


def _options(values: Sequence[Any]) -> Node:
    """Parts the labelled options of a SELECT into plain `values` and `valueLabels`."""
    if not (labelled := [each for each in values if isinstance(each, dict)]):
        return {}
    return {
        "values": [each["value"] if isinstance(each, dict) else each for each in values],
        "valueLabels": {each["value"]: each.get("label", each["value"]) for each in labelled},
    }


def build_output(node: Node) -> Output:
    return Output(
        id=node["id"],
        type=current_input_type(node["type"]),
        value=as_declared(node["value"], node),
        required=node.get("required", True),
        description=node.get("description"),
    )


class TaskBuilder:
    def __init__(
        self, specs: Mapping[str, TaskSpec] | None, worker_group: str | None, dialect: Dialect
    ) -> None:
        self._dialect = dialect
        self._specs = specs or {}
        self._worker_group = worker_group

    def tasks(self, nodes: Sequence[Node]) -> tuple[Task, ...]:
        return tuple([self._task(node) for node in nodes if not node.get("disabled")])

    def _task(self, node: Node) -> Task:
        kind = kind_of(node)
        properties = without(node, *MODIFIERS)
        if kind is Kind.WORKER:
            if node["type"] in SEND_DESCRIPTION:
                properties["description"] = node.get("description")
            spec = self._specs.get(node["type"])
            fields: Node = {"plugin": spec.type if spec else node["type"], "properties": properties}
        else:
            fields = self._engine_fields(node, kind, properties)
        return Task(
            id=node["id"],
            type=node["type"],
            kind=kind,
            description=node.get("description"),
            run_if=node.get("runIf"),
            timeout=node.get("timeout"),
            retry=build_retry(node.get("retry")),
            allow_failure=node.get("allowFailure", False),
            allow_warning=node.get("allowWarning", False),
            log_level=node.get("logLevel", "TRACE"),
            log_to_file=node.get("logToFile", False),
            pool=node.get("pool"),
            at_most_once=node.get("delivery") == "AT_MOST_ONCE",
            worker_group=worker_group(node) or self._worker_group,
            **fields,
        )

    def _engine_fields(self, node: Node, kind: Kind, properties: Node) -> Node:
        """The fields of an engine-run task. What is not popped from `properties` stays a property."""
        name = ENGINE_TASKS[node["type"]].name
        found: Node = {
            "errors": self.tasks(properties.pop("errors", ())),
            "finally_": self.tasks(properties.pop("finally", ())),
        }
        if name == FOR_EACH_ITEM:
            return found | {"tasks": self._item_steps(node["id"], properties)}
        match kind:
            case Kind.DAG:
                found["tasks"] = self._dag(properties.pop("tasks"))
            case Kind.IF:
                found["tasks"] = self.tasks(properties.pop("then"))
                if "else" in properties:
                    found["cases"] = {"else": self.tasks(properties.pop("else"))}
            case Kind.SWITCH:
                found["tasks"] = self.tasks(properties.pop("defaults", ()))
                found["cases"] = {key: self.tasks(case) for key, case in properties.pop("cases", {}).items()}
            case _:
                found["tasks"] = self.tasks(properties.pop("tasks", ()))
        if kind is Kind.LOOP:
            found = {"tasks": (_pass_of(node, properties, found),)}
        if kind is Kind.PARALLEL and self._dialect == "2.0":
            properties.setdefault("onChildFailure", "FAIL")
        if "onPause" in properties:
            found["on_pause"] = next(iter(self.tasks([properties.pop("onPause")])), None)
        found["on_resume"] = build_inputs(properties.pop("onResume", ()))
        return found | {"properties": _current(name, properties)}

    def _dag(self, items: Sequence[Node]) -> tuple[Task, ...]:
        disabled = {item["task"]["id"] for item in items if item["task"].get("disabled")}
        needs = bypassing(disabled, {item["task"]["id"]: item.get("dependsOn", ()) for item in items})
        tasks = self.tasks([item["task"] for item in items])
        return tuple(replace(task, depends_on=tuple(needs[task.id])) for task in tasks)

    def _item_steps(self, parent: str, properties: Node) -> tuple[Task, ...]:
        def step(suffix: str, java_class: str, kind: Kind, plugin: str, own: Node) -> Task:
            return Task(
                id=f"{parent}_{suffix}",
                type=f"{FOR_EACH_ITEM}$ForEachItem{java_class}",
                kind=kind,
                plugin=plugin,
                properties=own,
                worker_group=self._worker_group,
            )

        call = without(properties, "items", "batch")
        return (
            step("split", "Split", Kind.WORKER, SPLIT_ITEMS, without(properties, *call)),
            step("items", "Executable", Kind.BATCH_SUBFLOWS, "", call),
            step("merge", "MergeOutputs", Kind.WORKER, MERGE_OUTPUTS, {}),
        )


def _pass_of(loop: Node, properties: Node, body: Node) -> Task:
    return Task(
        id=loop["id"] + PASS_SUFFIX,
        type=f"{loop['type']}$Pass",
        kind=Kind.PASS,
        properties={name: properties.pop(name) for name in properties.keys() & {"breakWhen"}},
        outputs=tuple(map(build_output, properties.pop("outputs", ()))),
        **body,
    )


def _current(name: str, properties: Node) -> Node:
    renamed = _RENAMED.get(name, {})
    current = {renamed.get(key, key): value for key, value in properties.items()}
    current |= current.pop("checkFrequency", {})
    if name == f"{CORE}flow.EachSequential":
        current["concurrencyLimit"] = 1
    if current.get("state") == "CANCELED":
        current["state"] = "CANCELLED"
    return current
