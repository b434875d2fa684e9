"""The trigger types."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Literal

from streams.flow.grammar import events
from streams.flow.grammar.conditions import WINDOWED, no_windows, short_name
from streams.flow.grammar.depends_on import DEPENDS_ON, UPSTREAM, minimum_fits, names_exist
from streams.flow.grammar.inputs import check_pattern
from streams.flow.grammar.shapes import (
    CONDITION,
    CONDITIONS,
    DURATION,
    FLAG,
    ID,
    STATES,
    TEMPLATE,
    TEXT,
    TYPED_LATER,
    ZONE,
    Field,
    Labels,
    ListOf,
    MapOf,
    Node,
    Rule,
    Shape,
    Template,
    Value,
    by_name,
    choice,
    filled,
    required,
    warning,
)
from streams.flow.grammar.tasks import IGNORED_MODIFIERS, plugin_fields
from streams.flow.problems import Finding
from streams.flow.properties import PropertyError
from streams.flow.spec import Refused, TaskSpec

TriggerKind = Literal["flow", "schedule", "webhook", "tool", "outside"]
TRIGGER_KINDS: dict[str, TriggerKind] = {}  # `_trigger` fills this in, under each current and old name.
# What `trigger` may hold, for the kinds where that is known, and in the child of a Subflow.
TRIGGER_VARIABLES = {
    "flow": (
        "executionId", "executionLabels", "namespace", "flowId", "flowRevision", "state", "outputs",
        "startDate", "endDate", "lastTaskId", "firstFailedTaskId",
    ),
    "subflow": (
        "executionId", "namespace", "flowId", "flowRevision", "taskRunId", "taskId", "taskRunValue",
        "taskRunIteration",
    ),
    "schedule": ("date", "next", "previous"),
    "webhook": ("body", "headers", "parameters", "uri", "parts", "formFields"),
    "tool": (),
}  # fmt: skip

_SHARED = {
    "id": required(ID, "Its name in the flow."),
    "type": required(TEXT, "What kind of trigger it is."),
    "description": Field(TEXT, "What the trigger is for."),
    "disabled": Field(FLAG, "A disabled trigger does not fire.", default=False),
    "conditions": Field(CONDITIONS, "All must hold."),
    "when": Field(CONDITION, "It must hold."),
    "inputs": Field(MapOf(TYPED_LATER), "The inputs of the execution."),
    "labels": Field(Labels(are_templates=True), "The labels of the execution."),
    "stopAfter": Field(STATES, "Disables the trigger when an execution ends in one of these."),
    "allowConcurrent": Field(FLAG, "Fires even while its last execution is not over.", default=False),
    **events.OF_TRIGGERS,
}
_IGNORED = {
    **IGNORED_MODIFIERS,
    **dict.fromkeys(("workerGroup", "workerSelector"), "this trigger does not run on a worker"),
    "interval": "it concerns polling triggers",
    "failOnTriggerError": "a trigger's error is shown in its state, and starts no execution",
    **dict.fromkeys(("logLevel", "minLogLevel", "logToFile"), "this trigger has no log of its own"),
}
# Kestra runs plugins' triggers on a worker, where these properties have an effect.
_IGNORED_OUTSIDE = _IGNORED | {
    name: Refused(_IGNORED[name]) for name in ("workerGroup", "workerSelector", "failOnTriggerError")
}
_NEVER_STOPS = {"stopAfter": "as in Kestra 1.3, only schedules and triggers from outside can stop"}

INTERVAL_DEFAULT, TIMEOUT_DEFAULT = "PT1M", "PT10M"
_POLLING = {
    "interval": Field(DURATION, "The time between polls.", default=INTERVAL_DEFAULT),
    "timeout": Field(DURATION, "A poll that takes longer is given up.", default=TIMEOUT_DEFAULT),
}
ANY_TRIGGER = Shape("a trigger", _SHARED | _POLLING, ignored=_IGNORED, is_open=True)


def outside_shape(spec: TaskSpec) -> Shape:
    fields = plugin_fields(spec) | _SHARED | (_POLLING if spec.kind == "polling trigger" else {})
    ignored = {
        name: reason for name, reason in (_IGNORED_OUTSIDE | dict(spec.ignored)).items() if name not in fields
    }
    rules = (no_windows("conditions"), events.purpose_is_sound, *spec.rules)
    return Shape(spec.type, fields, spec.description, spec.aliases, ignored=ignored, rules=rules)


def _cron_is_sound(schedule: Node) -> Iterator[Finding]:
    from streams.flow.triggers.calendar import Cron

    if "cron" not in schedule:
        return
    try:
        cron = Cron(schedule["cron"], with_seconds=schedule.get("withSeconds", False))
    except PropertyError as error:
        way_out = "write minute, hour, day, month and weekday, as in `0 9 * * MON-FRI`"
        yield Finding(("cron",), str(error), way_out)
        return
    if cron.nearest(datetime(2000, 1, 1, tzinfo=UTC), UTC) is None:
        yield warning(("cron",), "this date never comes, so the schedule never fires")


def _webhook_keeps_no_window(webhook: Node) -> Iterator[Finding]:
    for index, condition in enumerate(webhook.get("conditions", ())):
        if short_name(condition) == "MultipleCondition":
            yield Finding(("conditions", index), "a Webhook cannot have a MultipleCondition", "remove it")


def _filter_has_its_operand(node: Node) -> Iterator[Finding]:
    if "type" not in node:
        return
    needed, refused = ("values", "value") if node["type"] in ("IN", "NOT_IN") else ("value", "values")
    if needed not in node:
        yield Finding((), f"a filter of type {node['type']} needs `{needed}`", "add it", "missing")
    if refused in node:
        yield Finding(
            (refused,), f"a filter of type {node['type']} cannot have `{refused}`", f"use `{needed}`"
        )
    if node["type"] == "REGEX":
        try:
            check_pattern(node.get("value", ""))
        except PropertyError as error:
            yield Finding(("value",), str(error), "as it is, the filter never holds", severity="warning")


_COMPARISONS = (
    "EQUAL_TO", "NOT_EQUAL_TO", "IN", "NOT_IN", "IS_TRUE", "IS_FALSE", "IS_NULL", "IS_NOT_NULL",
    "STARTS_WITH", "ENDS_WITH", "REGEX", "CONTAINS",
)  # fmt: skip
_FILTER = Shape(
    "a filter",
    {
        "field": required(choice("FLOW_ID", "NAMESPACE", "STATE", "EXPRESSION")),
        "type": required(choice(*_COMPARISONS)),
        "value": Field(TEMPLATE),
        "values": Field(ListOf(TEXT)),
    },
    rules=(_filter_has_its_operand,),
)
_WHERE = Shape(
    "a `where` entry",
    {
        "id": filled(TEXT),
        "operand": Field(choice("AND", "OR"), default="AND"),
        "filters": filled(ListOf(_FILTER)),
    },
)
_PRECONDITIONS = Shape(
    "preconditions",
    WINDOWED | {"flows": Field(ListOf(Shape("an upstream flow", UPSTREAM))), "where": Field(ListOf(_WHERE))},
)
DEFAULT_MCP_SERVER = "default"
_TOOL_NAME = Value(
    str,
    r"[a-zA-Z0-9]([a-zA-Z0-9_.-]*[a-zA-Z0-9])?",
    "letters and digits, with `.`, `_` and `-` between them",
    max_length=64,
)
_MCP_SERVER = Value(str, ID.pattern, ID.explanation, max_length=100)
_TOOL_HINTS = Shape(
    "annotations",
    dict.fromkeys(("readOnly", "openWorld", "destructive", "idempotent"), Field(FLAG)),
    ignored={"returnDirect": "MCP has no such hint"},
)
_CALENDAR = {
    "timezone": Field(ZONE, default="UTC"),
    "recoverMissedSchedules": Field(choice("ALL", "LAST", "NONE"), "Which missed dates run.", default="ALL"),
}


def _trigger(
    name: str,
    kind: TriggerKind,
    description: str,
    fields: Mapping[str, Field],
    *rules: Rule,
    ignored: Mapping[str, str] | None = None,
) -> Shape:
    names = (f"io.kestra.plugin.core.trigger.{name}", f"io.kestra.core.models.triggers.types.{name}")
    TRIGGER_KINDS.update(dict.fromkeys(names, kind))
    all_ignored = {**_IGNORED, **(ignored or {})}
    all_fields = {key: field for key, field in {**_SHARED, **fields}.items() if key not in all_ignored}
    return Shape(
        names[0],
        all_fields,
        description,
        names[1:],
        ignored=all_ignored,
        rules=(*rules, events.purpose_is_sound),
    )


TRIGGERS = by_name(
    _trigger(
        "Flow",
        "flow",
        "Fires when an execution of another flow changes state.",
        {
            "states": Field(STATES, "By default every final state, and PAUSED."),
            "preconditions": Field(_PRECONDITIONS, "What must all have happened within one window."),
            **DEPENDS_ON,
        },
        minimum_fits,
        names_exist,
        ignored=_NEVER_STOPS,
    ),
    _trigger(
        "Schedule",
        "schedule",
        "Fires on a cron.",
        {
            "cron": required(TEXT),
            "withSeconds": Field(FLAG, "The cron has six fields, seconds first.", default=False),
            "lateMaximumDelay": Field(DURATION, "Skips dates that are older than this."),
            "scheduleConditions": Field(CONDITIONS, "Deprecated: use `conditions`."),
            **_CALENDAR,
        },
        _cron_is_sound,
        no_windows("conditions"),
        no_windows("scheduleConditions"),
        ignored={"backfill": "a backfill is asked for through the API"},
    ),
    _trigger(
        "ScheduleOnDates",
        "schedule",
        "Fires on the given dates.",
        {"dates": required(Template(list[datetime])), **_CALENDAR},
        no_windows("conditions"),
    ),
    _trigger(
        "Webhook",
        "webhook",
        "Fires on an HTTP request.",
        {
            "key": required(Value(str, max_length=256), "The secret part of the URL; may be a template."),
            "wait": Field(FLAG, "Answers when the execution is over.", default=False),
            "returnOutputs": Field(FLAG, "Answers with the flow's outputs.", default=False),
            "responseContentType": Field(choice("application/json", "text/plain")),
            "responseCode": Field(Template(int)),
            "fetchType": Field(
                choice("FETCH", "STORE", "NONE"), "STORE puts the body in a file.", default="FETCH"
            ),
        },
        _webhook_keeps_no_window,
        ignored=_NEVER_STOPS,
    ),
    _trigger(
        "McpToolTrigger",
        "tool",
        "Fires when an AI agent calls the flow as a tool.",
        {
            "toolName": required(_TOOL_NAME),
            "title": required(TEXT),
            "toolDescription": required(TEXT, "Tells an agent when to call it."),
            "annotations": Field(_TOOL_HINTS, "Hints on what a call may do."),
            "mcpServer": Field(_MCP_SERVER, "The last part of the URL.", default=DEFAULT_MCP_SERVER),
        },
        ignored=_NEVER_STOPS,
    ),
)
