"""The records of `execution-command`: everything that can change an execution."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from streams.engine.records.base import MAIN_TENANT, Message, Part
from streams.engine.records.rows import Caller, Descent, Gate, Handover, Origin, TaskRun, Values
from streams.engine.records.states import State, Transition
from streams.flow.model import DAYS_MAX, DEDUPLICATION_DAYS, PRIORITY_MAX

# An id has none of the characters that separate the parts of a table's key.
ExecutionId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,99}\Z")]
TRACE_PATTERN = r"^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}\Z"  # A W3C traceparent.
Trace = Annotated[str, Meta(pattern=TRACE_PATTERN)]
Priority = Annotated[int, Meta(ge=-PRIORITY_MAX, le=PRIORITY_MAX)]
Days = Annotated[int, Meta(ge=1, le=DAYS_MAX)]
Key = Annotated[str, Meta(min_length=1, max_length=10_000)]


class Command(Message, kw_only=True):
    execution_id: ExecutionId

    @property
    def key(self) -> str:
        return self.execution_id


class Action(Command, kw_only=True):
    """What a person or a program asks for. With a `request`, the verdict goes to `reply`."""

    tenant: str = MAIN_TENANT
    request: str | None = None
    actor: str | None = None
    if_attempt: int | None = None  # It is refused unless this is the execution's attempt number.


class Seed(Part, kw_only=True):
    """The past that a replay takes over from its source."""

    history: list[Transition]
    run_count: int
    variables: Any = None
    start_date: int | None = None
    path: str | None = None  # The task run to start from; without one, those that failed.


class Start(Action, kw_only=True):
    execution_id: ExecutionId | None = None  # type: ignore[assignment]  # the executor then picks one
    namespace: str
    flow_id: str
    revision: int | None = None
    inputs: Any = None
    # "checked" inputs are taken as they are; "untyped" ones only gain the defaults.
    inputs_are: Literal["raw", "untyped", "checked"] = "raw"
    input_templates: dict[str, Any] = {}  # Rendered in the new execution.
    label_templates: dict[str, str] = {}
    labels: dict[str, str] = {}
    schedule_date: int | None = None
    trigger: Origin | None = None
    gated: bool = False  # It runs only if its trigger's conditions hold.
    failure: str | None = None  # Why its trigger could not make its inputs. It ends FAILED at once.
    locks: str | None = None
    caller: Caller | None = None
    depth: int = 0
    descent: Descent | None = None
    parent_id: str | None = None
    original_id: str | None = None
    original_created: int | None = None
    attempt_number: int = 1
    seed: Seed | None = None
    trace: Trace | None = None
    repeatable: bool = False  # Its sender chose the id, and may send it again at any time.
    priority: Priority | None = None
    holding: list[str] = []  # The gates that its caller, or one of that one's, holds.
    has_place: bool = False  # Its sender has taken one for it among the flow's arrivals.
    deduplication_key: Key | int | None = None
    deduplication_days: Days = DEDUPLICATION_DAYS

    @property
    def key(self) -> str:
        return self.execution_id or self.flow_id


class Describe(Action, kw_only=True):
    why: bool = False  # The reply is also to say what the execution waits for.
    notes: bool = False  # The reply is also to say which of its open attempts have left a note.


class Kill(Action, kw_only=True):
    cascade: bool = True


class Pause(Action, kw_only=True):
    pass


class Resume(Action, kw_only=True):
    task_run_id: str | None = None  # The Pause that is meant. For a pause by hand, the execution's own id.
    if_paused_at: int | None = None  # When that pause began. A restart opens it again under the same id.
    inputs: Any = None
    groups: list[str] = []  # The actor's.


class Restart(Action, kw_only=True):
    """Runs the failed task runs again, under the same id."""

    caller: Caller | None = None  # Who is told if this cannot be done.
    holding: list[str] = []  # As in a Start.


class Replay(Action, kw_only=True):
    """Makes a new execution from this one: from the start, from a task run, or from those that failed."""

    new_id: ExecutionId
    task_run_id: str | None = None
    repeatable: bool = False  # Its sender chose the new id, and may send it again at any time.
    from_failures: bool = False
    revision: int | None = None
    inputs: Any = None


class Migrate(Action, kw_only=True):
    """Moves it to a newer revision, by default the latest. One that has failed is restarted too."""

    revision: int | None = None
    dry_run: bool = False


class ChangeTaskState(Action, kw_only=True):
    task_run_id: str
    state: State


class ChangeState(Action, kw_only=True):
    state: State


class Unqueue(Action, kw_only=True):
    state: State = State.RUNNING


class ForceRun(Action, kw_only=True):
    pass


class SetLabels(Action, kw_only=True):
    labels: dict[str, str]
    if_labels: dict[str, str] | None = None  # It is refused unless these are the labels that it replaces.


class Delete(Action, kw_only=True):
    """Purges an ended execution now, and has history forget it. Its sender has checked that it existed."""

    keep_log: bool = False
    keep_metrics: bool = False
    # These are for the audit trail, since the executor may have purged it.
    namespace: str | None = None
    flow_id: str | None = None


class Revive(Action, kw_only=True):
    """Brings a purged execution back from history, so that an action can follow. The head comes first."""

    sequence: int
    rows: dict[str, str]  # The rows as the journal had them.
    last: bool = False


class Continue(Command, kw_only=True):
    """Takes up the agenda that an earlier step left."""


class Wake(Command, kw_only=True):
    """A timer has fired: a task run's, or with an empty path the execution's `scheduleDate`."""

    path: str
    due: int


class Overdue(Command, kw_only=True):
    epoch: int
    sla: int


class SlotVerdict(Command, kw_only=True):
    epoch: int
    state: State  # RUNNING grants the slot.
    gate: Gate = Gate.FLOW
    recovered: bool = False
    task: str = ""  # As in the request.
    reason: str | None = None
    successor: str | None = None  # The execution that replaces this one, even if that holds the slot.


class CheckPlace(Command, kw_only=True):
    """Has the execution's place among the flow's arrivals given up, unless it is yet to be filled."""

    flow: str


class Recover(Command, kw_only=True):
    """Takes up an execution that has not started."""

    attempt: int
    parked_flow: str | None = field(default=None, name="lane")  # Its flow's key, if its start was parked.


class Sweep(Command, kw_only=True):
    """Goes on writing recover commands for a partition's unstarted executions, after this one."""

    count: int


class Unpark(Command, kw_only=True):
    """Sends for the next batch of a partition's parked starts. Its id only chooses the partition."""

    attempt: int


class JobStarted(Command, kw_only=True):
    job: int
    worker: str


class JobPage(Command, kw_only=True):
    """A piece of a result that is too large for one record."""

    job: int
    page: int
    text: str
    position: str = ""


class JobNote(Command, kw_only=True):
    """What a running task wants the next delivery of its attempt to know."""

    job: int
    worker: str
    number: int  # A delivery numbers its notes from 1.
    value: Any = None
    lasts: bool = False  # The task's work goes on without its worker.
    position: str = ""


class JobEnded(Command, kw_only=True):
    job: int
    worker: str
    state: State
    value: Any = None
    pages: int = 0  # How many JobPages brought the value, if any did.
    error: str | None = None
    took: int = 0
    log_file: str | None = None
    position: str = ""  # Which follower of the job it is for, if it is not for the job's own task.
    goes_on_to: str = ""  # The position of the follower that the worker runs next.


class JobLost(Command, kw_only=True):
    """The job's lease has run out or, if `handed_back`, its worker has stopped."""

    job: int
    worker: str
    handed_back: bool = False
    unbegun: bool = False  # It is certain that none of the task's code ran.


class FetchPage(Command, kw_only=True):
    """Asks for a piece of the variables that were too large for a job's record."""

    job: int
    page: int
    worker: str


class ChildEnded(Command, kw_only=True):
    link: str
    child: str
    state: State | None  # None if the child could not be restarted.
    outputs: Any = None
    handover: Handover | None = None
    successor: str | None = None
    reminder: bool = False  # This ending has been reported before.


class Adopt(Command, kw_only=True):
    """A flow trigger has started `child` on account of this execution, so a kill spreads to it."""

    child: str
    change: int  # The number of the state change that fired it.


class Audience(Part, kw_only=True):
    """A flow trigger that a state change may fire."""

    flow_key: str
    revision: int
    trigger_id: str


class EvaluateTrigger(Command, kw_only=True):
    """Has the executor match a flow trigger that needs more than the state change carries."""

    audience: Audience
    state: State
    change: int
    at: int


class Copy(Command, kw_only=True):
    """Rows for a replay, from its source."""

    runs: list[TaskRun] = []
    values: dict[str, Values] = {}
    last: bool = False


class SkipApplied(Command, kw_only=True):
    """Says for a replay which step the skip list stopped. The list applies as of now, so no stamp can."""

    offset: int | None = None  # The command's offset. None for the start, which may have been parked.


class Purge(Command, kw_only=True):
    epoch: int


class Forget(Command, kw_only=True):
    """Removes an execution's marker, whose time is up."""

    expires: int | None = None  # The marker that is meant, since a revived execution leaves another.
