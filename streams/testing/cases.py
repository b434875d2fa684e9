"""What a test file holds. The JSON Schema for editors is made from these types and their descriptions."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field

from streams.engine.records.commands import Days, ExecutionId, Key
from streams.engine.records.jobs import Name
from streams.engine.records.states import State
from streams.engine.times import iso_duration, to_millis
from streams.flow.model import EVENT_DAYS, PRIORITY_MAX
from streams.flow.properties import parse_duration, parse_instant

FILE = "$file"  # A map with only this key stands for a stored file with that text.

Duration = Annotated[str, Meta(description="ISO 8601, such as PT30S or P7D")]
SinceStart = Annotated[str, Meta(description="Since the start, such as PT1H")]
Priority = Annotated[int, Meta(ge=-PRIORITY_MAX, le=PRIORITY_MAX)]
Data = dict[str, Any]
Verb = Literal[
    "kill", "pause", "resume", "restart", "forceRun", "unqueue", "changeState", "changeTaskState", "setLabels"
]


def command_of(verb: Verb) -> str:
    """Returns the type name of the command that an action sends."""
    return verb[0].upper() + verb[1:]


def millis(duration: str) -> int:
    return to_millis(parse_duration(duration))


class _Part(Struct, rename="camel", kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Stub(_Part, kw_only=True):
    """What a worker task or a subflow does, in place of running. RUNNING never ends."""

    state: Literal["SUCCESS", "WARNING", "FAILED", "RUNNING", "KILLED", "CANCELLED", "SKIPPED", "RETRIED"] = (
        "SUCCESS"
    )
    outputs: Any = None
    files: Annotated[dict[str, str], Meta(description="Text by name, given as `outputFiles`")] = {}
    error: str | None = None
    takes: Duration | None = None
    run: Annotated[bool, Meta(description="Lets the task run for real")] = False
    asked: Annotated[
        str | None, Meta(description="Exported: a digest of the templates that this answers")
    ] = None

    def __post_init__(self) -> None:
        self.takes_millis()

    def takes_millis(self) -> int:
        return millis(self.takes) if self.takes else 0


StubsByName = Annotated[
    dict[str, Stub | Annotated[list[Stub], Meta(min_length=1)] | None],
    Meta(description="By TASK, TASK[LOOP VALUE], FLOW/TASK or type, with any `*`. A list is by attempt"),
]


class Other(_Part, kw_only=True):
    """Another execution of the flow. Its stubs go on top of the test's."""

    at: SinceStart = "PT0S"
    inputs: Data | None = None
    labels: dict[str, str] = {}
    trigger: Data | None = None
    priority: Priority | None = None
    stubs: StubsByName = {}

    def __post_init__(self) -> None:
        millis(self.at)


class Pool(_Part, kw_only=True):
    """With `per`, its limit is a rate."""

    limit: Annotated[int, Meta(ge=1)]
    per: Duration | None = None

    def __post_init__(self) -> None:
        if self.per is not None and millis(self.per) < 1:
            raise ValueError("`per` must be at least a millisecond")


class Action(_Part, kw_only=True):
    """What a person does. It follows all else that happens at its moment."""

    do: Verb
    at: SinceStart = "PT0S"
    of: Annotated[str | None, Meta(description="One of the `others`, if it is meant")] = None
    inputs: Data | None = None
    task: str | None = None
    state: State | None = None
    labels: dict[str, str] | None = None
    cascade: bool | None = None
    actor: str | None = None
    groups: Annotated[list[str] | None, Meta(description="The actor's, for a resume")] = None

    def __post_init__(self) -> None:
        millis(self.at)
        needs = {"changeState": ["state"], "changeTaskState": ["task", "state"], "setLabels": ["labels"]}
        for name in needs.get(self.do, ()):
            if getattr(self, name) is None:
                raise ValueError(f"`{self.do}` needs `{name}`")


class SentEvent(_Part, kw_only=True):
    """An event from outside. One at the moment of a start comes before it."""

    name: Name
    key: Key | int
    at: SinceStart = "PT0S"
    body: Any = None
    event_id: Key | int | None = None
    keep_days: Days = EVENT_DAYS

    def __post_init__(self) -> None:
        millis(self.at)


class ExpectedTask(_Part, kw_only=True):
    state: State | UnsetType = UNSET
    type: str | UnsetType = UNSET
    attempts: int | UnsetType = UNSET
    properties: Annotated[Data, Meta(description="A worker task's, a wait's or an Emit's")] | UnsetType = (
        UNSET
    )
    outputs: Data | UnsetType = UNSET
    logs: Annotated[list[str], Meta(description="The messages of a Log task")] | UnsetType = UNSET
    error: str | UnsetType | None = UNSET


class _Expected(_Part, kw_only=True):
    inputs: Data | UnsetType = UNSET
    outputs: Data | UnsetType = UNSET
    labels: dict[str, str | None] | UnsetType = UNSET
    reason: str | UnsetType | None = UNSET
    tasks: (
        Annotated[dict[str, State | ExpectedTask | None], Meta(description="null: it never ran")] | UnsetType
    ) = UNSET


class ExpectedStart(_Expected, kw_only=True):
    """An execution that was started as a subflow, by a flow trigger or as a retry."""

    flow: str
    state: State | UnsetType = UNSET


class ExpectedExecution(_Expected, kw_only=True):
    """What is left out is not checked, but for `state`."""

    state: State = State.SUCCESS
    started_at: SinceStart | UnsetType | None = UNSET
    superseded_by: str | UnsetType | None = UNSET

    def __post_init__(self) -> None:
        if isinstance(self.started_at, str):  # PT60S and PT1M are the same.
            self.started_at = iso_duration(millis(self.started_at))


class Expected(ExpectedExecution, kw_only=True):
    """What is left out is not checked, but for the `state` of the execution and of each of the others."""

    others: dict[str, ExpectedExecution] = {}
    order: Annotated[list[str], Meta(description="The executions that began to run")] | UnsetType = UNSET
    started: list[ExpectedStart] | UnsetType = UNSET
    exact: Annotated[bool, Meta(description="No other task, output, label or property may exist")] = False


class Event(_Part, kw_only=True):
    """Exported: when something happened, in milliseconds since the start."""

    at: int
    of: str | None = None
    command: Data | None = None
    limited: bool | None = None  # whether the flow's latest revision has `concurrency`, from now on
    gated: bool = False  # The execution asks for a slot of `--running-limit`.


class Case(_Part, kw_only=True):
    """An execution of the flow, perhaps among others, and what must come of it."""

    name: str
    now: Annotated[str, Meta(description="When it starts")] = "2030-01-01T00:00:00Z"
    execution_id: ExecutionId = "test"
    inputs: Data | None = None
    labels: dict[str, str] = {}
    trigger: Annotated[Data | None, Meta(description="What templates see as `trigger`")] = None
    trigger_id: Annotated[str | None, Meta(description="Whose event that is, if not the first's")] = None
    priority: Priority | None = None
    others: Annotated[dict[ExecutionId, Other], Meta(description="More executions, by id")] = {}
    pools: Annotated[dict[str, Pool], Meta(description="By name. Any other pool has no limit")] = {}
    kv: Annotated[Data | None, Meta(description="By KEY, or NAMESPACE/KEY")] = None
    secrets: dict[str, str] = {}
    files: Annotated[dict[str, str] | None, Meta(description="The text of namespace files, by path")] = None
    globals: Data = {}
    envs: dict[str, str] = {}
    kestra: dict[str, str] = {}
    stubs: StubsByName = {}
    actions: list[Action] = []
    events: list[SentEvent] = []
    follow: Annotated[bool, Meta(description="Whether the flows that it starts or triggers run too")] = True
    stop_at: Annotated[str | None, Meta(description="Checks the state this long after the start")] = None
    expect: Expected = field(default_factory=Expected)
    start: Annotated[Data, Meta(description="Exported: the rest of the Start record")] = {}
    timeline: Annotated[list[Event] | None, Meta(description="Exported: who won each race")] = None

    def __post_init__(self) -> None:
        parse_instant(self.now)
        if self.stop_at:
            millis(self.stop_at)
        if self.execution_id in self.others:
            raise ValueError(
                f"`{self.execution_id}` is the test's own execution, so no other can have that id"
            )


class Suite(_Part, kw_only=True):
    """Tests of one flow."""

    flow: Annotated[str, Meta(description="NAMESPACE.FLOW")]
    tests: Annotated[list[Case], Meta(min_length=1)]


def suite_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Suite)}
