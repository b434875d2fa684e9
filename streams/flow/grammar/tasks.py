"""The task types that the engine runs itself, and what all tasks share."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal

from streams.flow.grammar import events
from streams.flow.grammar.inputs import INPUT_LIST, OUTPUT_LIST, dependencies_are_sound
from streams.flow.grammar.shapes import (
    CONDITION,
    FLAG,
    ID,
    POOL,
    POSITIVE,
    TASKS,
    TEMPLATE,
    TEXT,
    Family,
    Field,
    Labels,
    Level,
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
from streams.flow.grammar.workers import PLACEMENT
from streams.flow.graph import dependency_faults
from streams.flow.model import Kind
from streams.flow.problems import Finding
from streams.flow.properties import LABELS
from streams.flow.spec import Refused, TaskSpec

CORE, OWN = "io.kestra.plugin.core.", "headrace."
FOR_EACH_ITEM = f"{CORE}flow.ForEachItem"
GENERATED_SUFFIXES = ("_split", "_items", "_merge")  # on the ids of a ForEachItem's children

MODIFIERS = {
    "id": required(ID, "Its name in the flow, as in `outputs.ID`."),
    "type": required(TEXT, "What kind of task it is."),
    "description": Field(TEXT, "What the task is for."),
    "disabled": Field(FLAG, "Leaves the task out.", default=False),
    "runIf": Field(CONDITION, "Skips the task when false."),
    "retry": Field(Family("retry"), "When and how often a failed attempt is repeated."),
    "timeout": Field(Template(timedelta, is_scalar=True), "The limit of one attempt."),
    "allowFailure": Field(FLAG, "Turns FAILED into WARNING.", default=False),
    "allowWarning": Field(FLAG, "Turns WARNING into SUCCESS.", default=False),
    "logLevel": Field(Value(Level), "Drops log lines below this level."),
    "logToFile": Field(FLAG, "Writes the log to a file in storage.", default=False),
    **PLACEMENT,
    "pool": Field(
        POOL, "Each attempt takes a slot of this pool. Only a task that runs in one go may have it."
    ),
    "delivery": Field(
        Value(Literal["AT_LEAST_ONCE", "AT_MOST_ONCE"]),
        "AT_MOST_ONCE fails the attempt if its worker is lost after the task may have begun.",
        default="AT_LEAST_ONCE",
    ),
}
IGNORED_MODIFIERS = {
    "version": "one version of each plugin is installed",
    "assets": "assets are not tracked",
    "policyRefs": "there are no policies",
}
# Every task may have a `description`. For these types it is a property too, which they send to a service.
SEND_DESCRIPTION = (
    "io.kestra.plugin.jira.issues.Create",
    "io.kestra.plugin.linear.issues.Create",
    "io.kestra.plugin.zendesk.tickets.Create",
)
_PLUGINS_CONDITIONS = ("filterCondition", "responseCondition")
ANY_TASK = Shape("a task", MODIFIERS, ignored=IGNORED_MODIFIERS, is_open=True)
_TASK_CACHE = {"taskCache": Field(Template(dict), "Reuses the outputs of a run with the same properties.")}
_NO_CACHE = {"taskCache": "only a task that runs on a worker is cached"}
_NO_CACHE_OF_OUTPUTS = {
    "taskCache": Refused(
        _NO_CACHE["taskCache"], lambda cache: isinstance(cache, dict) and not cache.get("enabled")
    )
}

# The kinds that do their work in one go, as a worker's tasks do.
RUNNABLE = {Kind.LOG, Kind.RETURN, Kind.OUTPUT_VALUES, Kind.FAIL, Kind.ASSERT, Kind.SLEEP, Kind.WORKER}
RUNNABLE |= {Kind.SEND_EVENT, Kind.EMIT}
KINDS: dict[str, Kind] = {}  # `_task` fills this in, under each current and old name.


def kind_of(task: Node) -> Kind:
    return KINDS.get(task.get("type", ""), Kind.WORKER)


def plugin_fields(spec: TaskSpec) -> dict[str, Field]:
    return {
        name: Field(
            Template(each.annotation, any_text_holds=name in _PLUGINS_CONDITIONS or None),
            each.description,
            each.required,
            default=each.default,
        )
        for name, each in spec.properties.items()
    }


def worker_shape(spec: TaskSpec) -> Shape:
    fields, ignored = plugin_fields(spec) | MODIFIERS | _TASK_CACHE, IGNORED_MODIFIERS | dict(spec.ignored)
    return Shape(spec.type, fields, spec.description, spec.aliases, ignored=ignored, rules=spec.rules)


def _has_a_branch(switch: Node) -> Iterator[Finding]:
    if not switch.get("cases") and not switch.get("defaults"):
        yield Finding((), "a Switch has no tasks", "add `cases` or `defaults`", "missing")


def _dag_is_sound(dag: Node) -> Iterator[Finding]:
    items = [(index, item) for index, item in enumerate(dag.get("tasks", ())) if "id" in item.get("task", {})]
    entries = [
        (item["task"]["id"], item.get("dependsOn", ()), ("tasks", i, "dependsOn")) for i, item in items
    ]
    yield from dependency_faults("task", entries)
    disabled = {item["task"]["id"] for _, item in items if item["task"].get("disabled")}
    for name, needs, path in entries:
        for need in sorted(disabled.intersection(needs)) if name not in disabled else ():
            yield warning(path, f"`{need}` is disabled, so `{name}` waits only for what `{need}` depends on")


def _children_are_runnable(directory: Node) -> Iterator[Finding]:
    for index, child in enumerate(directory.get("tasks", ())):
        if kind_of(child) not in RUNNABLE:
            message = "only runnable tasks are allowed in a WorkingDirectory"
            yield Finding(("tasks", index, "type"), message, "move this one outside it")
        for key in PLACEMENT.keys() & child:
            message = f"a task in a WorkingDirectory cannot have its own `{key}`"
            yield Finding(("tasks", index, key), message, "set it on the WorkingDirectory")


def _task(
    name: str,
    kind: Kind,
    description: str,
    fields: Mapping[str, Field],
    *rules: Rule,
    old: tuple[str, ...] = (),
    spelled: Mapping[str, str] | None = None,
    ignored: Mapping[str, str] | None = None,
) -> Shape:
    """Declares a task type. Each name in `old` is whole, or relative to Kestra's former package."""
    old_names = tuple(each if each.startswith("io.") else f"io.kestra.core.tasks.{each}" for each in old)
    name = name if name.startswith(OWN) else CORE + name
    KINDS.update(dict.fromkeys((name, *old_names), kind))
    all_fields, all_ignored = MODIFIERS | dict(fields), IGNORED_MODIFIERS | _NO_CACHE | dict(ignored or {})
    return Shape(name, all_fields, description, old_names, spelled or {}, all_ignored, rules)


HANDLERS = {
    "errors": Field(TASKS, "Run when a task fails."),
    "finally": Field(TASKS, "Run last, whatever happened."),
}
_BLOCK = {"tasks": filled(TASKS)} | HANDLERS
_ON_CHILD_FAILURE = {
    "onChildFailure": Field(
        Template(Literal["CONTINUE", "CANCEL", "FAIL"]),
        "What a task's failure does to those that are running.",
    )
}
_LOOP_LIMIT = Field(Value(int, minimum=0), "Values at once; 0 is no limit.", default=1)
_CONCURRENT = {"concurrent": Field(Template(int), "The most tasks at once; 0 is no limit.", default=0)}
_LOOP_VALUES = required(
    Template(list[Any], unquoted=list[str]), "A list, or text that renders to a JSON array."
)
_LEVEL = Field(Template(Level), default="INFO")
_CALL = {
    "namespace": filled(TEMPLATE),
    "flowId": filled(TEMPLATE),
    "revision": Field(POSITIVE, "By default the latest."),
    "inputs": Field(MapOf(Template(unquoted=str | list[str]))),  # The child parses text by its own types.
    "labels": Field(Labels(are_templates=True)),
    "wait": Field(FLAG, default=True),
    "transmitFailed": Field(FLAG, "Ends as the child did, if that failed.", default=True),
    "inheritLabels": Field(Template(bool), default=False),
    "scheduleDate": Field(Template(datetime), "When the child starts."),
    "restartBehavior": Field(choice("RETRY_FAILED", "NEW_EXECUTION"), default="RETRY_FAILED"),
}
_DAG_ITEM = Shape(
    "a Dag's item", {"task": required(Family("task")), "dependsOn": Field(ListOf(Value(str, is_name=True)))}
)
_CHECK_FREQUENCY = Shape(
    "checkFrequency",
    {
        "interval": Field(Template(timedelta), default="PT1M"),
        "maxIterations": Field(Template(int)),
        "maxDuration": Field(Template(timedelta)),
    },
)
_BATCH = Shape(
    "batch",
    {
        "rows": Field(Template(int), default=1),
        "partitions": Field(Template(int)),
        "bytes": Field(TEMPLATE, "Such as `10MB`."),
        "separator": Field(TEMPLATE, default="\n"),
        "regexPattern": Field(TEMPLATE),
    },
)
_NAMESPACE_FILES = Shape(
    "namespaceFiles",
    {
        "enabled": Field(Template(bool), default=True),
        "include": Field(Template(list[str])),
        "exclude": Field(Template(list[str])),
        "namespaces": Field(Template(list[str])),
        "ifExists": Field(Template(Literal["OVERWRITE", "FAIL", "WARN", "IGNORE"]), default="OVERWRITE"),
        "folderPerNamespace": Field(Template(bool), default=False),
    },
)
_CACHE = Shape("cache", {"patterns": required(Template(list[str])), "ttl": Field(Template(timedelta))})
_NAMES = Field(Template(list[str]))
APPROVAL = {
    "assignment": Field(
        Shape("assignment", {"users": _NAMES, "groups": _NAMES}), "Only these may resume it."
    ),
    "approvals": Field(Template(int), "How many people must resume it.", default=1),
    "excludeStarter": Field(FLAG, "Whoever started the execution may not resume it.", default=False),
}
_ExitState = Literal["SUCCESS", "WARNING", "KILLED", "FAILED", "CANCELLED", "CANCELED"]

# fmt: off
ENGINE_TASKS = by_name(
    _task("flow.Sequential", Kind.SEQUENTIAL, "Runs tasks in order.", _BLOCK, old=("flows.Sequential",)),
    _task("flow.AllowFailure", Kind.ALLOW_FAILURE, "Runs tasks in order; a failure is only a warning.",
          _BLOCK, old=("flows.AllowFailure",)),
    _task("flow.Parallel", Kind.PARALLEL, "Runs tasks at once.", _BLOCK | _CONCURRENT | _ON_CHILD_FAILURE,
          old=("flows.Parallel",)),
    _task("flow.Dag", Kind.DAG, "Runs each task once those that it depends on are over.",
          {"tasks": filled(ListOf(_DAG_ITEM))} | HANDLERS | _CONCURRENT | _ON_CHILD_FAILURE,
          _dag_is_sound, old=("flows.Dag",)),
    _task("flow.If", Kind.IF, "Runs one of two branches.",
          {"condition": Field(CONDITION), "then": filled(TASKS), "else": Field(TASKS)} | HANDLERS,
          old=("flows.If",)),
    _task("flow.Switch", Kind.SWITCH, "Runs the branch that a value names.",
          {"value": required(TEMPLATE), "cases": Field(MapOf(TASKS)), "defaults": Field(TASKS)} | HANDLERS,
          _has_a_branch, old=("flows.Switch",)),
    _task("flow.ForEach", Kind.FOR_EACH, "Runs tasks for each value.",
          {"values": _LOOP_VALUES, "concurrencyLimit": _LOOP_LIMIT} | _BLOCK),
    _task("flow.Loop", Kind.LOOP, "Runs tasks for each item of a list, a map or a file.",
          {"values": required(Template(unquoted=list[str] | dict[str, str]),
                              "A list, a map, the JSON of either, or the URI of a file."),
           "concurrencyLimit": _LOOP_LIMIT,
           "transmitFailed": Field(FLAG, "Fails as soon as a pass has failed.", default=True),
           "outputs": Field(OUTPUT_LIST, "What each pass hands back."),
           "fetchType": Field(choice("AUTO", "FETCH", "STORE"),
                              "STORE, which AUTO is for a file, puts each pass's outputs in a file.",
                              default="AUTO"),
           "breakWhen": Field(CONDITION, "No more passes start once this holds after one.")} | _BLOCK),
    _task("flow.EachSequential", Kind.FOR_EACH, "Deprecated: use ForEach.",
          {"value": _LOOP_VALUES} | _BLOCK, old=("flows.EachSequential",)),
    _task("flow.EachParallel", Kind.EACH_PARALLEL, "Deprecated: use ForEach.",
          {"value": _LOOP_VALUES} | _BLOCK | _CONCURRENT, old=("flows.EachParallel",)),
    _task("flow.ForEachItem", Kind.SEQUENTIAL, "Cuts a file into batches and starts a subflow for each.",
          {"items": filled(TEMPLATE, "A kestra:// URI."), "batch": Field(_BATCH)} | _CALL | HANDLERS,
          old=("flows.ForEachItem",), ignored={"tasks": "the work is done by the subflow"}),
    _task("flow.LoopUntil", Kind.LOOP_UNTIL, "Repeats tasks until a condition holds.",
          {"tasks": required(TASKS), "condition": required(CONDITION),
           "failOnMaxReached": Field(Template(bool), default=False),
           "checkFrequency": Field(_CHECK_FREQUENCY)} | HANDLERS,
          old=(f"{CORE}flow.WaitFor",)),
    _task("flow.Pause", Kind.PAUSE, "Pauses the execution until it is resumed.",
          {"pauseDuration": Field(Template(timedelta)),
           "behavior": Field(Template(Literal["RESUME", "WARN", "CANCEL", "FAIL"]),
                             "What happens when `pauseDuration` runs out: RESUME, or for an approval FAIL."),
           "onPause": Field(Family("task")), "onResume": Field(INPUT_LIST), "tasks": Field(TASKS)}
          | APPROVAL | HANDLERS,
          dependencies_are_sound("onResume"), old=("flows.Pause", "io.kestra.plugin.ee.flow.HumanTask"),
          spelled={"delay": "pauseDuration"}),
    _task("flow.WorkingDirectory", Kind.WORKING_DIRECTORY, "Runs tasks in order in one directory.",
          {"inputFiles": Field(Template(dict[str, Any], unquoted=dict[str, str])),
           "outputFiles": Field(Template(list[str])),
           "namespaceFiles": Field(_NAMESPACE_FILES), "cache": Field(_CACHE)} | _BLOCK,
          _children_are_runnable, old=("flows.WorkingDirectory", "flows.Worker")),
    _task("flow.Subflow", Kind.SUBFLOW, "Starts another flow.",
          _CALL | {"outputs": Field(MapOf(Template()), "Deprecated: declare outputs in the child flow.")},
          old=("flows.Subflow", "flows.Flow")),
    _task("flow.Sleep", Kind.SLEEP, "Waits.", {"duration": required(Template(timedelta))}),
    _task("log.Log", Kind.LOG, "Logs a message, or each of a list.",
          {"message": required(Template(str | list[Any], unquoted=str | list[str])), "level": _LEVEL},
          old=("log.Log",)),
    _task("debug.Echo", Kind.LOG, "Deprecated: use Log.", {"format": Field(Template(str)), "level": _LEVEL},
          old=("debugs.Echo",)),
    _task("debug.Return", Kind.RETURN, "Outputs text as `value`.", {"format": Field(Template(str))},
          old=("debugs.Return",), ignored=_NO_CACHE_OF_OUTPUTS),
    _task("output.OutputValues", Kind.OUTPUT_VALUES, "Outputs a map as `values`.",
          {"values": Field(Template(dict[str, Any]))}, ignored=_NO_CACHE_OF_OUTPUTS),
    _task("execution.Fail", Kind.FAIL, "Fails, always or on a condition.",
          {"condition": Field(CONDITION), "errorMessage": Field(Template(str), default="Task failure")},
          old=("executions.Fail",)),
    _task("execution.Assert", Kind.ASSERT, "Fails unless every condition holds.",
          {"conditions": required(ListOf(CONDITION)), "errorMessage": Field(Template(str))}),
    _task("execution.Labels", Kind.LABELS, "Sets labels on the execution.",
          {"labels": required(Template(dict[str, Any] | list[Any], unquoted=LABELS))},
          old=("executions.Labels",)),
    _task("execution.SetVariables", Kind.SET_VARIABLES, "Merges values into `vars`.",
          {"variables": required(Template(dict[str, Any])),
           "overwrite": Field(Template(bool), default=True)}),
    _task("execution.UnsetVariables", Kind.UNSET_VARIABLES, "Removes values from `vars`.",
          {"variables": required(Template(list[str])),
           "ignoreMissing": Field(Template(bool), default=False)}),
    _task("execution.Exit", Kind.EXIT, "Ends the execution now.",
          {"state": Field(Template(_ExitState), default="SUCCESS")}),
    _task(f"{OWN}WaitForEvent", Kind.WAIT_FOR_EVENT, "Waits for an event, and outputs its `body`.",
          events.ADDRESS),
    _task(f"{OWN}SendEvent", Kind.SEND_EVENT, "Sends an event to the task that waits for it.", events.EVENT),
    _task(f"{OWN}Emit", Kind.EMIT, "Writes a record to a topic of the engine's cluster, exactly once.",
          events.RECORD, events.schemas_have_serializers),
)
# fmt: on
