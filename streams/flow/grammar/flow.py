"""The flow itself, and the grammar as a whole."""

from collections.abc import Iterator, Mapping
from typing import Any

from streams.flow.grammar.conditions import CONDITION_TYPES, no_windows
from streams.flow.grammar.flow_control import FLOW_CONTROL, priority_is_in_range
from streams.flow.grammar.inputs import INPUT_LIST, INPUTS, OUTPUT_LIST, dependencies_are_sound
from streams.flow.grammar.retries import RETRIES
from streams.flow.grammar.shapes import (
    CONDITION,
    CONDITIONS,
    DOTTED_ID,
    DURATION,
    EXACT_CONDITION,
    FLAG,
    TASKS,
    TEXT,
    Family,
    Field,
    Labels,
    ListOf,
    MapOf,
    Node,
    Shape,
    Value,
    by_name,
    choice,
    filled,
    required,
)
from streams.flow.grammar.tasks import ANY_TASK, ENGINE_TASKS, HANDLERS, worker_shape
from streams.flow.grammar.triggers import ANY_TRIGGER, TRIGGERS, outside_shape
from streams.flow.grammar.workers import PLACEMENT
from streams.flow.problems import Finding
from streams.flow.spec import Refused, TaskSpec
from streams.flow.unquoted import Unresolved
from streams.pebble import DIALECTS

# These flow ids would collide with routes of the API.
_RESERVED_IDS = (
    "pause", "resume", "force-run", "change-status", "kill", "executions", "search", "source", "disable",
    "enable",
)  # fmt: skip


def _id_is_not_reserved(flow: Node) -> Iterator[Finding]:
    if flow.get("id") in _RESERVED_IDS:
        yield Finding(("id",), f"the flow id `{flow['id']}` is reserved", f"avoid {', '.join(_RESERVED_IDS)}")


def _window_ids_are_unique(flow: Node) -> Iterator[Finding]:
    """A window's state is kept by flow and id, so two with one id would share it."""
    seen = set()
    for index, trigger in enumerate(flow.get("triggers", ())):
        name = trigger.get("preconditions", {}).get("id")
        if name in seen:
            path = ("triggers", index, "preconditions", "id")
            yield Finding(path, f"duplicate preconditions id `{name}`", "rename one", "duplicate")
        elif name:
            seen.add(name)


def _sla(name: str, description: str, key: str, field: Field) -> Shape:
    shared = {
        "id": filled(TEXT),
        "type": required(TEXT),
        "behavior": required(choice("FAIL", "CANCEL", "NONE"), "What a violation does to the execution."),
        "labels": Field(Labels(), "Added on a violation."),
    }
    return Shape(name, shared | {key: field}, description)


_SLAS = by_name(
    _sla("MAX_DURATION", "Limits the time since the execution was made.", "duration", required(DURATION)),
    _sla("EXECUTION_ASSERTION", "Must hold at every step.", "assert", filled(CONDITION)),
)
_CHECK = Shape(
    "a check",
    {
        "when": filled(EXACT_CONDITION),
        "message": filled(TEXT),
        "behavior": Field(
            choice("BLOCK_EXECUTION", "FAIL_EXECUTION", "CREATE_EXECUTION"), default="BLOCK_EXECUTION"
        ),
        "style": Field(choice("ERROR", "SUCCESS", "WARNING", "INFO"), default="INFO"),
    },
    old_spellings={"condition": "when"},
)
_LISTENER = Shape(
    "a listener",
    {"description": Field(TEXT), "conditions": Field(CONDITIONS), "tasks": filled(TASKS)},
    rules=(no_windows("conditions"),),
)
PLUGIN_DEFAULTS = ListOf(
    Shape(
        "a plugin default",
        {
            "type": required(TEXT, "A type, or the start of several."),
            "values": required(MapOf(Value(Unresolved))),
            "forced": Field(FLAG, "Overrides the task's own values.", default=False),
        },
    )
)
_NAMESPACE = Value(
    str,
    pattern=r"[a-z0-9][a-z0-9._-]*",
    explanation="lower-case letters, digits, `.`, `_` and `-`, starting with a letter or a digit",
    max_length=150,
)

FLOW = Shape(
    "a flow",
    {
        "id": required(
            Value(str, DOTTED_ID.pattern, DOTTED_ID.explanation, max_length=100),
            "Its name within its namespace.",
        ),
        "namespace": required(_NAMESPACE, "Groups flows, values and files. Dots make a hierarchy."),
        "description": Field(TEXT, "What the flow is for."),
        "dialect": Field(
            choice(*DIALECTS), "The version of Kestra's language, if its other words do not tell."
        ),
        "disabled": Field(FLAG, "A disabled flow cannot be started.", default=False),
        "labels": Field(Labels(are_the_flows=True), "Each execution gets these, and can be found by them."),
        "variables": Field(Value(dict[str, Any]), "Templates read these as `vars`."),
        "inputs": Field(INPUT_LIST, "The values that an execution starts with."),
        "checks": Field(ListOf(_CHECK), "Conditions on the inputs, tested before an execution is made."),
        "tasks": filled(TASKS, "Run one after another."),
        **HANDLERS,
        "outputs": Field(OUTPUT_LIST, "What an execution hands back when it ends."),
        "listeners": Field(ListOf(_LISTENER), "Deprecated: use `afterExecution`."),
        "afterExecution": Field(TASKS, "Run once the final state is known."),
        "triggers": Field(ListOf(Family("trigger"), unique_ids=True), "What starts the flow by itself."),
        **FLOW_CONTROL,
        "retry": Field(Family("retry"), "For every task without a nearer policy."),
        "sla": Field(ListOf(Family("sla")), "Limits that each execution must keep to."),
        **PLACEMENT,
        "pluginDefaults": Field(PLUGIN_DEFAULTS, "Properties for all tasks and triggers of a type."),
        "extend": Field(Value(Any), "A blueprint's own description; not read."),
    },
    ignored={
        "taskDefaults": "the flow has `pluginDefaults`, which replaces it",
        "policyRefs": "there are no policies",
        "quotas": Refused("`rate` limits how often a flow starts", lambda quotas: not quotas),
        "draft": Refused("every revision that is deployed runs; `disabled` keeps a flow from starting"),
        **dict.fromkeys(("revision", "updated", "deleted", "tenantId", "source"), "the server sets it"),
    },
    rules=(
        _id_is_not_reserved,
        priority_is_in_range,
        _window_ids_are_unique,
        dependencies_are_sound("inputs"),
    ),
)

_MEMBERS = {
    "task": ENGINE_TASKS,
    "trigger": TRIGGERS,
    "condition": CONDITION_TYPES,
    "input": INPUTS,
    "retry": RETRIES,
    "sla": _SLAS,
}


class Grammar:
    """The members of each family. Without specs, any type of task or trigger may be a plugin's."""

    def __init__(self, specs: Mapping[str, TaskSpec] | None) -> None:
        self.specs = specs
        self._plugin_shapes: dict[str, Shape] = {}

    def names(self, family: Family) -> list[str]:
        plugins = (name for name, spec in (self.specs or {}).items() if spec.kind.endswith(family.noun))
        return [*_MEMBERS[family.noun], *plugins]

    def member(self, family: Family, name: str) -> Shape | None:
        if name in _MEMBERS[family.noun] or family.noun not in ("task", "trigger"):
            return _MEMBERS[family.noun].get(name)
        if self.specs is None:
            return ANY_TASK if family.noun == "task" else ANY_TRIGGER
        if name not in self.specs or not (spec := self.specs[name]).kind.endswith(family.noun):
            return None
        if name not in self._plugin_shapes:
            self._plugin_shapes[name] = worker_shape(spec) if spec.kind == "task" else outside_shape(spec)
        return self._plugin_shapes[name]

    def plugin(self, name: str) -> Shape | None:
        """The task, trigger or condition of exactly this name."""
        shapes = (
            self.member(family, name) for family in (Family("trigger"), Family("condition"), Family("task"))
        )
        return next((shape for shape in shapes if shape and not shape.is_open), None)
