"""Builds the model of a checked flow."""

from collections.abc import Mapping

from streams.flow.grammar.shapes import Node
from streams.flow.grammar.tasks import CORE
from streams.flow.grammar.workers import worker_group
from streams.flow.loading.task_builder import (
    TaskBuilder,
    build_inputs,
    build_output,
    build_retry,
    optional_duration,
    without,
)
from streams.flow.loading.trigger_builder import TriggerBuilder
from streams.flow.model import Check, Concurrency, Debounce, Flow, Kind, Listener, Rate, Sla, Task
from streams.flow.properties import parse_duration
from streams.flow.spec import TaskSpec
from streams.pebble import Dialect


def build_flow(
    node: Node,
    source: str,
    specs: Mapping[str, TaskSpec] | None,
    own_words: tuple[str, ...],
    dialect: Dialect,
) -> Flow:
    tasks = TaskBuilder(specs, worker_group(node), dialect).tasks
    triggers = TriggerBuilder(node["namespace"], node["id"], node.get("inputs", ()))
    root = Task(
        id="",
        type=f"{CORE}flow.Sequential",
        kind=Kind.SEQUENTIAL,
        tasks=tasks(node["tasks"]),
        errors=tasks(node.get("errors", ())),
        finally_=tasks(node.get("finally", ())),
        retry=build_retry(node.get("retry")),
    )
    return Flow(
        id=node["id"],
        namespace=node["namespace"],
        source=source,
        root=root,
        dialect=dialect,
        after_execution=tasks(node.get("afterExecution", ())),
        listeners=tuple(
            Listener(conditions=triggers.conditions(each.get("conditions", ())), tasks=tasks(each["tasks"]))
            for each in node.get("listeners", ())
        ),
        description=node.get("description"),
        disabled=node.get("disabled", False),
        inputs=build_inputs(node.get("inputs", ())),
        outputs=tuple(map(build_output, node.get("outputs", ()))),
        variables=node.get("variables", {}),
        labels=node.get("labels", {}),
        checks=tuple(
            Check(condition=each["when"], **without(each, "when")) for each in node.get("checks", ())
        ),
        sla=tuple(map(_sla, node.get("sla", ()))),
        concurrency=_concurrency(node["concurrency"]) if "concurrency" in node else None,
        rate=_rate(node["rate"]) if "rate" in node else None,
        debounce=_debounce(node["debounce"]) if "debounce" in node else None,
        pool=node.get("pool"),
        priority=node.get("priority"),
        own_words=own_words,
        triggers=tuple(map(triggers.trigger, node.get("triggers", ()))),
    )


def _concurrency(node: Node) -> Concurrency:
    behavior, queue_limit = node.get("behavior", "QUEUE"), node.get("queueLimit", 0)
    return Concurrency(
        limit=node["limit"], behavior=behavior, key=node.get("key") or None, queue_limit=queue_limit
    )


def _rate(node: Node) -> Rate:
    return Rate(limit=node["limit"], per=parse_duration(node["per"]), key=node.get("key") or None)


def _debounce(node: Node) -> Debounce:
    period, max_wait = parse_duration(node["period"]), optional_duration(node.get("maxWait"))
    return Debounce(period=period, key=node.get("key") or None, max_wait=max_wait)


def _sla(node: Node) -> Sla:
    return Sla(
        id=node["id"],
        behavior=node["behavior"],
        labels=node.get("labels", {}),
        max_duration=optional_duration(node.get("duration")),
        assertion=node.get("assert"),
    )
