"""A checked, immutable flow: what the loader makes and the engine reads.

The loader has already applied `pluginDefaults`, dropped disabled tasks and rewritten deprecated
types and spellings. A field marked as a template is unrendered.
The engine stores digests of the `repr` of these classes, so renaming one or its fields changes stored keys.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum, auto
from functools import cached_property
from typing import Any, Literal

from streams.pebble import Dialect, RenderedTwice

State = Literal[
    "CREATED", "SUBMITTED", "RUNNING", "PAUSED", "RESTARTED", "KILLING", "SUCCESS", "WARNING", "FAILED",
    "KILLED", "CANCELLED", "QUEUED", "RETRYING", "RETRIED", "SKIPPED", "BREAKPOINT", "RESUBMITTED",
]  # fmt: skip
Weekday = Literal["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"]
DayInMonth = Literal["FIRST", "SECOND", "THIRD", "FOURTH", "LAST"]
Comparison = Literal["EQUALS", "PREFIX", "SUFFIX"]

PRIORITY_MAX = 100
PASS_SUFFIX = ".pass"  # A Loop's id with this names its passes. No task's own id has a dot.
EVENT_DAYS, DEDUPLICATION_DAYS, DAYS_MAX = 7, 30, 366
TEMPLATED_TASK = (
    "io.kestra.plugin.core.templating.TemplatedTask",
    "io.kestra.core.tasks.templating.TemplatedTask",
)


class Kind(Enum):
    """What the engine does with a task. Beside each: the keys of `Task.properties` that it reads."""

    SEQUENTIAL = auto()
    ALLOW_FAILURE = auto()
    PARALLEL = auto()  # concurrent, onChildFailure (which the loader sets to FAIL in a 2.0 flow)
    DAG = auto()  # concurrent, onChildFailure
    IF = auto()  # condition
    SWITCH = auto()  # value
    FOR_EACH = auto()  # values, concurrencyLimit
    EACH_PARALLEL = auto()  # values, concurrencyLimit
    LOOP = auto()  # values, concurrencyLimit, transmitFailed, fetchType. Its one child is a PASS.
    PASS = auto()  # breakWhen. It has the Loop's `tasks`, `errors`, `finally` and `outputs`.
    LOOP_UNTIL = auto()  # condition, failOnMaxReached, interval, maxIterations, maxDuration
    PAUSE = auto()  # pauseDuration, behavior, assignment, approvals, excludeStarter
    WORKING_DIRECTORY = auto()  # The properties go to the worker that opens and closes the directory.

    # Both: namespace, flowId, revision, inputs, labels (a map), wait, transmitFailed, inheritLabels,
    # scheduleDate, restartBehavior. SUBFLOW also: outputs.
    SUBFLOW = auto()
    BATCH_SUBFLOWS = auto()  # the `_items` child of a ForEachItem

    LOG = auto()  # message, level
    RETURN = auto()  # format
    OUTPUT_VALUES = auto()  # values
    FAIL = auto()  # condition, errorMessage
    ASSERT = auto()  # conditions, errorMessage
    SLEEP = auto()  # duration
    LABELS = auto()  # labels
    SET_VARIABLES = auto()  # variables, overwrite
    UNSET_VARIABLES = auto()  # variables, ignoreMissing
    EXIT = auto()  # state

    WAIT_FOR_EVENT = auto()  # name, key
    SEND_EVENT = auto()  # name, key, namespace, body, eventId, keepDays
    EMIT = auto()  # topic, key, value, headers, and those for Avro

    WORKER = auto()  # The properties go to a worker unrendered.


@dataclass(frozen=True, slots=True, kw_only=True)
class Retry:
    type: Literal["constant", "exponential", "random"]
    interval: timedelta  # `minInterval` for the random type
    max_interval: timedelta | None = None
    delay_factor: float = 2
    max_attempts: int | None = None
    max_duration: timedelta | None = None
    warning_on_retry: bool = False
    new_execution: bool = False
    when: str | None = None  # a template


@dataclass(frozen=True, slots=True, kw_only=True)
class Input:
    id: str
    type: str
    required: bool = True
    defaults: Any = None  # a template
    properties: Mapping[str, Any] = field(default_factory=dict)  # the rest, under Kestra's names


@dataclass(frozen=True, slots=True, kw_only=True)
class Output:
    id: str
    type: str
    value: Any  # a template
    required: bool = True
    description: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Task:
    id: str
    type: str  # as written
    kind: Kind
    plugin: str = ""  # for Kind.WORKER: the type's current name
    properties: Mapping[str, Any] = field(default_factory=dict)  # templates, with no defaults added

    tasks: tuple["Task", ...] = ()  # also an If's `then` and a Switch's `defaults`
    cases: Mapping[str, tuple["Task", ...]] = field(default_factory=dict)  # an If's `else` is "else"
    errors: tuple["Task", ...] = ()
    finally_: tuple["Task", ...] = ()
    depends_on: tuple[str, ...] = ()  # on a Dag's children
    on_pause: "Task | None" = None
    on_resume: tuple[Input, ...] = ()
    outputs: tuple[Output, ...] = ()  # what a pass hands back

    run_if: str | None = None  # a template
    timeout: str | None = None  # a template
    retry: Retry | None = None  # its own, never an inherited one
    allow_failure: bool = False
    allow_warning: bool = False
    log_level: str = "TRACE"
    log_to_file: bool = False
    at_most_once: bool = False
    pool: str | None = None
    worker_group: str | None = None  # a template; the flow's, unless the task has its own
    description: str | None = None

    @property
    def templates(self) -> list[Any]:
        """All that the task's job may render."""
        spec = self.properties.get("spec") if self.type in TEMPLATED_TASK else None
        return [self.properties, self.timeout, spec and RenderedTwice(spec)]

    def children(self) -> Iterator["Task"]:
        """The tasks whose runs have this task's run as their parent."""
        yield from self.tasks
        for case in self.cases.values():
            yield from case
        yield from self.errors
        yield from self.finally_


@dataclass(frozen=True, slots=True, kw_only=True)
class Condition:
    kind: str  # the current short name, such as "ExecutionStatus"
    properties: Mapping[str, Any] = field(default_factory=dict)
    conditions: tuple["Condition", ...] = ()  # the operands of Not and Or


@dataclass(frozen=True, slots=True, kw_only=True)
class TimeWindow:
    type: str = "DURATION_WINDOW"
    properties: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Preconditions:
    """Requirements that must be met within one window. A MultipleCondition or a `dependsOn` becomes one."""

    id: str
    requirements: Mapping[str, tuple[Condition, ...]]  # One is met when all of its conditions hold.
    window: TimeWindow = TimeWindow()
    reset_on_success: bool = True
    needed: int | None = None  # how many must be met, if not all


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Trigger:
    id: str
    type: str  # as written
    kind: Literal["flow", "schedule", "webhook", "tool", "outside"]  # "outside" is a plugin's trigger.
    disabled: bool = False
    conditions: tuple[Condition, ...] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)  # templates
    labels: Mapping[str, str] = field(default_factory=dict)  # templates
    stop_after: frozenset[str] = frozenset()
    allow_concurrent: bool = False
    states: frozenset[str] = frozenset()  # a flow trigger's states, with the default filled in
    preconditions: tuple[Preconditions, ...] = ()
    event: Mapping[str, Any] | None = None  # a SendEvent's properties
    deduplication_key: str | None = None  # a template
    deduplication_days: int = DEDUPLICATION_DAYS
    properties: Mapping[str, Any] = field(default_factory=dict)  # the rest, under Kestra's names


@dataclass(frozen=True, slots=True, kw_only=True)
class Listener:
    conditions: tuple[Condition, ...]
    tasks: tuple[Task, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Concurrency:
    limit: int
    behavior: Literal["QUEUE", "CANCEL", "FAIL", "REPLACE", "LATEST"] = "QUEUE"
    key: str | None = None  # a template, here and below
    queue_limit: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Rate:
    limit: int
    per: timedelta
    key: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Debounce:
    period: timedelta
    key: str | None = None
    max_wait: timedelta | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Sla:
    id: str
    behavior: Literal["FAIL", "CANCEL", "NONE"]
    labels: Mapping[str, str] = field(default_factory=dict)
    max_duration: timedelta | None = None
    assertion: str | None = None  # a template


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    condition: str  # a template
    message: str
    behavior: Literal["BLOCK_EXECUTION", "FAIL_EXECUTION", "CREATE_EXECUTION"] = "BLOCK_EXECUTION"
    style: str = "INFO"


@dataclass(frozen=True, kw_only=True, eq=False)
class Flow:
    id: str
    namespace: str
    source: str  # this flow's own YAML document
    root: Task  # a Sequential with an empty id: the flow's tasks, errors, finally and retry
    dialect: Dialect = "1.3"
    after_execution: tuple[Task, ...] = ()
    listeners: tuple[Listener, ...] = ()
    description: str | None = None
    disabled: bool = False
    inputs: tuple[Input, ...] = ()
    outputs: tuple[Output, ...] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    sla: tuple[Sla, ...] = ()
    concurrency: Concurrency | None = None
    rate: Rate | None = None
    debounce: Debounce | None = None
    pool: str | None = None
    priority: Any = None  # a template
    triggers: tuple[Trigger, ...] = ()
    own_words: tuple[str, ...] = ()  # what it uses that Kestra does not have

    @cached_property
    def keys(self) -> Mapping[str, str | None]:
        """The template of the key for each word that has gates of its own. Without a key it has one."""
        keyed = self.concurrency if self.concurrency and self.concurrency.key else None
        words = {"debounce": self.debounce, "concurrency": keyed, "rate": self.rate}
        return {word: each.key for word, each in words.items() if each}

    @cached_property
    def has_own_gates(self) -> bool:
        return bool(self.keys or self.pool) or self.priority is not None

    @cached_property
    def keeps_order(self) -> bool:
        """Whether it matters in which order its executions reach their gates."""
        favours_newer = self.concurrency is not None and self.concurrency.behavior in ("REPLACE", "LATEST")
        return favours_newer or self.debounce is not None or any(self.keys.values())

    @property
    def has_queue(self) -> bool:
        return self.concurrency is not None or self.keeps_order

    @cached_property
    def lineages(self) -> Mapping[str, tuple[Task, ...]]:
        """By task id: the flowables around the task, outermost first, and then the task itself."""
        found: dict[str, tuple[Task, ...]] = {}

        def visit(task: Task, above: tuple[Task, ...]) -> None:
            found[task.id] = lineage = (*above, task)
            for child in task.children():
                visit(child, lineage)
            if task.on_pause:
                visit(task.on_pause, ())

        listening = (task for listener in self.listeners for task in listener.tasks)
        for task in (*self.root.children(), *listening, *self.after_execution):
            visit(task, ())
        return found

    def trigger(self, trigger_id: str | None) -> Trigger | None:
        return next((each for each in self.triggers if each.id == trigger_id), None)

    def task(self, task_id: str) -> Task:
        return self.lineages[task_id][-1] if task_id else self.root
