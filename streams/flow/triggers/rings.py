"""Flows that start each other in a ring, by calls and by Flow triggers.

A ring may be meant, and end by a condition that only a run can decide. So it gets a warning, not an error.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from streams.flow.model import Condition, Flow, Kind, Task, Trigger
from streams.flow.properties import PropertyError
from streams.flow.triggers.conditions import ExecutionFacts, Facts, holds
from streams.flow.triggers.interests import interests, ways_to_matter
from streams.pebble import Host, NeedsWorker, TemplateError, is_template

Name = tuple[str, str]  # a namespace and a flow id

RING = "is in a ring of flows"  # Every warning contains these words.
STEPS_SHOWN_MAX = 8

_OWN_NAME = re.compile(r"\{\{\s*flow\.(namespace|id)\s*}}")
_ANY_TIME = datetime(2000, 1, 1, tzinfo=UTC)


def calls(flow: Flow) -> Iterator[tuple[Task, Name]]:
    """Each Subflow and ForEachItem whose flow is known before it runs."""

    def named(template: object) -> str:
        return _OWN_NAME.sub(lambda own: getattr(flow, own[1]), str(template))

    for *_, task in flow.lineages.values():
        if task.kind in (Kind.SUBFLOW, Kind.BATCH_SUBFLOWS):
            name = named(task.properties.get("namespace")), named(task.properties.get("flowId"))
            if not any(map(is_template, name)):
                yield task, name


class Rings:
    """Searches for rings. `find` gives a flow by name. `flows` must include all with a Flow trigger."""

    def __init__(self, find: Callable[[Name], Flow | None], flows: Iterable[Flow]) -> None:
        self._find = find
        self._starts: dict[Name, dict[Name, str]] = {}
        self._listeners: defaultdict[tuple[str, str], list[tuple[Name, Trigger]]] = defaultdict(list)
        for flow in flows:
            for trigger in flow.triggers:
                for interest in interests(trigger) if trigger.kind == "flow" and not trigger.disabled else ():
                    self._listeners[interest].append(((flow.namespace, flow.id), trigger))

    def warning(self, flow: Flow) -> str | None:
        """Describes the shortest ring through the flow, if there is one."""
        first = flow.namespace, flow.id
        started_by: dict[Name, Name] = {}
        pending = deque([first])
        while pending and first not in started_by:
            for name in self._started(starter := pending.popleft()):
                if name not in started_by:
                    started_by[name] = starter
                    pending.append(name)
        if first not in started_by:
            return None
        steps, name = deque[str](), first
        while not steps or name != first:
            steps.appendleft(f"{self._started(started_by[name])[name]} {'.'.join(name)}")
            name = started_by[name]
        way = ", which ".join([*steps][:STEPS_SHOWN_MAX]) + (", and so on" * (len(steps) > STEPS_SHOWN_MAX))
        return f"the flow `{'.'.join(first)}` {RING}: it {way}; make sure that a condition ends this"

    def _started(self, name: Name) -> dict[Name, str]:
        """The flows that an execution of this one can start, each with how."""
        if name not in self._starts:
            self._starts[name] = starts = dict[Name, str]()
            if (flow := self._find(name)) and not flow.disabled:
                starts |= dict.fromkeys(self.triggered(*name), "triggers")
                starts |= {called: "calls" for _, called in calls(flow)}
        return self._starts[name]

    def triggered(self, namespace: str, flow_id: str) -> Iterator[Name]:
        """The flows whose Flow triggers an execution of this one can fire."""
        prefixes = (("prefix", namespace[:length]) for length in range(len(namespace) + 1))
        execution = ExecutionFacts(namespace=namespace, flow_id=flow_id, state="")
        facts = Facts(_constant, Host(_ANY_TIME, ""), _ANY_TIME, execution)
        exact = ("namespace", namespace), ("flow", f"{namespace}/{flow_id}")
        for interest in (("any", ""), *exact, *prefixes):
            for listener, trigger in self._listeners.get(interest, ()):
                if listener != (namespace, flow_id) and _may_fire(trigger, facts):  # No flow triggers itself.
                    yield listener


def _may_fire(trigger: Trigger, facts: Facts) -> bool:
    return any(all(_decided(each, facts) is not False for each in way) for way in ways_to_matter(trigger))


def _decided(condition: Condition, facts: Facts) -> bool | None:
    """Whether the condition holds, or None if that depends on more than the name of the execution's flow."""
    if condition.kind in ("Or", "Not"):
        nested = {_decided(each, facts) for each in condition.conditions}
        return None if None in nested and True not in nested else (True in nested) == (condition.kind == "Or")
    is_by_name = condition.kind in ("ExecutionFlow", "ExecutionNamespace", "Expression", "When") or (
        condition.kind == "Filter" and condition.properties["field"] in ("NAMESPACE", "FLOW_ID")
    )
    try:
        return holds(condition, facts) if is_by_name else None
    except (NeedsWorker, TemplateError, PropertyError):
        return None


def _constant(value: Any) -> Any:
    if isinstance(value, str) and is_template(value):
        raise NeedsWorker("a template")
    return value
