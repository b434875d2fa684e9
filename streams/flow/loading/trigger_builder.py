"""Builds the model of checked triggers and conditions."""

from collections.abc import Sequence

from streams.flow.grammar.conditions import short_name
from streams.flow.grammar.depends_on import DEPENDS_ON, WINDOW_TYPES, window_types
from streams.flow.grammar.events import OF_TRIGGERS
from streams.flow.grammar.inputs import as_declared, leaves
from streams.flow.grammar.shapes import Node
from streams.flow.grammar.triggers import TRIGGER_KINDS
from streams.flow.loading.task_builder import without
from streams.flow.model import DEDUPLICATION_DAYS, Condition, Preconditions, TimeWindow, Trigger

_DEFAULT_STATES = (
    "SUCCESS", "WARNING", "FAILED", "KILLED", "CANCELLED", "RETRIED", "SKIPPED", "RESUBMITTED", "PAUSED",
)  # fmt: skip
_OWN_FIELDS = (
    "id", "type", "disabled", "conditions", "scheduleConditions", "inputs", "labels", "stopAfter",
    "allowConcurrent", "states", "preconditions", "when", *DEPENDS_ON,
)  # fmt: skip


class TriggerBuilder:
    def __init__(self, namespace: str, flow_id: str, inputs: Sequence[Node]) -> None:
        self._inputs = {each["id"]: each for _, each in leaves(inputs)}
        self._namespace = namespace
        self._flow_id = flow_id

    def trigger(self, node: Node) -> Trigger:
        kind = TRIGGER_KINDS.get(node["type"], "outside")
        conditions = [*node.get("conditions", ()), *node.get("scheduleConditions", ())]
        preconditions = [_preconditions(node["preconditions"])] if "preconditions" in node else []
        if kind == "flow":
            preconditions += [_depends_on(node)] if node.get("dependsOn") else []
            preconditions += [self._multiple(each) for each in conditions if _is_multiple(each)]
            conditions = [each for each in conditions if not _is_multiple(each)]
        return Trigger(
            id=node["id"],
            type=node["type"],
            kind=kind,
            disabled=node.get("disabled", False),
            conditions=self.conditions(conditions) + _when(node),
            inputs={
                name: as_declared(each, self._inputs.get(name, {}))
                for name, each in node.get("inputs", {}).items()
            },
            labels=node.get("labels", {}),
            stop_after=frozenset(node.get("stopAfter", ())),
            allow_concurrent=node.get("allowConcurrent", False),
            states=frozenset(node.get("states", _DEFAULT_STATES) if kind == "flow" else ()),
            preconditions=tuple(preconditions),
            event=node.get("event"),
            deduplication_key=node.get("deduplicationKey"),
            deduplication_days=node.get("deduplicationDays", DEDUPLICATION_DAYS),
            properties=without(node, *_OWN_FIELDS, *OF_TRIGGERS),
        )

    def conditions(self, nodes: Sequence[Node]) -> tuple[Condition, ...]:
        return tuple([self._condition(node) for node in nodes])

    def _condition(self, node: Node) -> Condition:
        match kind := short_name(node):
            case "MultipleCondition":  # Nothing keeps its window here, so it never holds.
                return _constant(False)
            case "FlowCondition":
                return _constant((node["namespace"], node["flowId"]) == (self._namespace, self._flow_id))
            case "FlowNamespaceCondition" if node.get("prefix"):
                return _constant(self._namespace.startswith(node["namespace"]))
            case "FlowNamespaceCondition":
                return _constant(self._namespace == node["namespace"])
        nested = self.conditions(node.get("conditions", ()))
        return Condition(kind=kind, properties=without(node, "type", "conditions"), conditions=nested)

    def _multiple(self, node: Node) -> Preconditions:
        requirements = {name: self.conditions([each]) for name, each in node["conditions"].items()}
        return _windowed(node, requirements)


def _is_multiple(condition: Node) -> bool:
    return short_name(condition) == "MultipleCondition"


def _constant(holds: bool) -> Condition:
    return Condition(kind="Expression", properties={"expression": "true" if holds else "false"})


def _preconditions(node: Node) -> Preconditions:
    requirements = {f"flows[{index}]": _upstream(each) for index, each in enumerate(node.get("flows", ()))}
    for index, where in enumerate(node.get("where", ())):
        filters = tuple(Condition(kind="Filter", properties=each) for each in where["filters"])
        is_or = where.get("operand") == "OR"
        requirements[f"where[{index}]"] = (Condition(kind="Or", conditions=filters),) if is_or else filters
    return _windowed(node, requirements)


def _upstream(flow: Node) -> tuple[Condition, ...]:
    fields = {"namespace": "NAMESPACE", "flowId": "FLOW_ID"}
    filters = [
        {"field": fields[key], "type": "EQUAL_TO", "value": flow[key]} for key in fields if key in flow
    ]
    if "states" in flow:
        filters.append({"field": "STATE", "type": "IN", "values": flow["states"]})
    conditions = [Condition(kind="Filter", properties=each) for each in filters]
    if "labels" in flow:
        conditions.append(Condition(kind="ExecutionLabels", properties={"labels": flow["labels"]}))
    return (*conditions, *_when(flow))


def _when(node: Node) -> tuple[Condition, ...]:
    if "when" not in node:
        return ()
    return (Condition(kind="When", properties={"expression": node["when"]}),)


def _depends_on(trigger: Node) -> Preconditions:
    window = trigger.get("window", {})
    kind = next(iter(window_types(window)), "DURATION_WINDOW")
    return Preconditions(
        id=f"depends_on_{trigger['id']}",
        requirements={
            f"dependsOn[{index}]": _upstream(each) for index, each in enumerate(trigger["dependsOn"])
        },
        window=TimeWindow(
            type=kind, properties={WINDOW_TYPES[kind].get(key, key): window[key] for key in window}
        ),
        needed={"ANY": 1, "AT_LEAST": trigger.get("minSatisfied")}.get(trigger.get("mode", "ALL")),
    )


def _windowed(node: Node, requirements: dict[str, tuple[Condition, ...]]) -> Preconditions:
    window = node.get("timeWindow", {}) | {
        key: node[key] for key in ("window", "windowAdvance") if key in node
    }
    return Preconditions(
        id=node["id"],
        requirements=requirements,
        window=TimeWindow(type=window.get("type", "DURATION_WINDOW"), properties=without(window, "type")),
        reset_on_success=node.get("resetOnSuccess", True),
    )
