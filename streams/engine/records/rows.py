"""The executor's table. An execution's keys start with its id:

ID               Execution, the head; a Marker once it has been purged
ID/r/PATH        TaskRun. PATH names the flowables around it, so a prefix is a subtree
ID/v/PATH#PAGE   Values of the loop at PATH
ID/j/NUMBER      Booking of a job
ID/s/NUMBER/PAGE Text that is too large for its job's record, or for its result's
ID/n/PATH        Note that the task run at PATH has left for its next delivery
ID/c/RUN/BATCH   Link to an execution that this one started
ID/p/RUN         PausedRun
ID/a/PAGE        Agenda that a step left for the next
ID/h/NUMBER      Agenda that waits until a pause ends

`unstarted.py` has the rest.
"""

from enum import StrEnum
from typing import Any, Literal

from msgspec import field

from streams.engine.records.base import Part, Row, flow_key
from streams.engine.records.states import FINAL, State, Transition

CORRELATION_ID = "system.correlationId"  # The label that all which follows from one start shares.
DEDUPLICATION_KEY = "system.deduplicationKey"
HELD_BY = "system.heldBy"  # It is there only while the execution waits for a hold.


class Stage(StrEnum):
    """How far an execution is. Unlike its state, this is not Kestra's and users do not see it."""

    COPYING = "COPYING"  # A replay receives its source's task runs.
    ADMITTING = "ADMITTING"  # Its inputs are being checked; nobody has been told of it yet.
    SCHEDULED = "SCHEDULED"
    AWAITING_SLOT = "AWAITING_SLOT"
    REOPENING = "REOPENING"
    ACTIVE = "ACTIVE"
    STOPPING = "STOPPING"
    AFTER = "AFTER"  # The state is final; listeners and `afterExecution` run.
    OVER = "OVER"
    PURGING = "PURGING"
    REVIVING = "REVIVING"  # Its rows are coming back from history.


_OVER = (Stage.OVER, Stage.PURGING, Stage.REVIVING)
UNSTARTED = frozenset({Stage.ADMITTING, Stage.SCHEDULED, Stage.AWAITING_SLOT})


class Gate(StrEnum):
    """Where slots are asked for, in order. `executions/lifecycle/gates.py` says what each is for."""

    HOLD = "HOLD"
    RING = "RING"
    DEBOUNCE = "DEBOUNCE"
    KEY_ENTRY = "KEY_ENTRY"
    ENTRY = "ENTRY"
    RATE_ENTRY = "RATE_ENTRY"
    INSTALLATION = "INSTALLATION"
    KEY = "KEY"
    POOL = "POOL"
    FLOW = "FLOW"
    RATE = "RATE"


ENTRIES = (Gate.KEY_ENTRY, Gate.ENTRY, Gate.RATE_ENTRY)


class PlaceState(StrEnum):
    """How far an execution is with its place among its flow's arrivals."""

    TAKEN = "TAKEN"  # Those behind it wait until it says where it is going.
    FILLED = "FILLED"  # It has said so, and has not heard from that gate yet.


class Phase(StrEnum):
    """Which of a flowable's lists of tasks is running, in the order in which they do."""

    MAIN = "MAIN"
    ERRORS = "ERRORS"
    FINALLY = "FINALLY"
    DONE = "DONE"
    AFTER = "AFTER"  # Only the flow itself has this phase.


class SavedWork(Part):
    """A piece of work that is kept for a later step. The verb names its kind."""

    verb: str
    era: int
    path: str = ""
    number: int = 0
    argument: Any = None
    cursor: str = ""


class Block(Part, kw_only=True):
    """A flowable's progress, as counters, so that no step looks at more than one child."""

    phase: Phase = Phase.MAIN
    size: int = 0  # How many main children, or loop values, there are.
    limit: int = 1  # How many may be open at once; 0 for any number.
    next: int = 0
    open: int = 0
    worst: State = State.SUCCESS
    handled: int = 0  # How many of the phase's handlers have been started.
    handling: bool = False  # One of `errors` or `finally` is running.
    filling: bool = False  # The first wave of children is still being created.
    case: str | None = None  # The chosen branch, unless it is `Task.tasks`.
    page_size: int = 0  # How many of a loop's values a page holds.
    hidden: bool = False  # Some of those are sealed or stored.
    waiting: dict[str, int] = {}  # A Dag's unstarted tasks, each with its count of unmet dependencies.
    interrupts: State | None = None  # What a child's failure makes of the others that are open.
    halt: State | None = None  # A Loop starts no more passes, and will end so. In a pass: `breakWhen` held.
    ended: int = 0  # How many passes have made outputs. In a pass: how many had, with this one.
    stores: bool = False  # A Loop's passes put their outputs in files.


class Attempt(Part, kw_only=True):
    history: list[Transition]
    worker: str | None = None
    log_file: str | None = None


class Redelivery(Part, kw_only=True):
    """A worker lost a task that may have begun, and the task was sent again."""

    at: int
    worker: str
    cause: Literal["WORKER_LOST", "WORKER_STOPPED"]
    attaches: bool = False  # Its container or pod ran on meanwhile.


class PoolSlot(Part, kw_only=True):
    """A task's claim in a pool."""

    pool: str
    task: str
    epoch: int
    is_granted: bool = False


class Awaiting(Part, kw_only=True):
    """A task run's wait for an event."""

    mailbox: str
    claim: str
    name: str
    key: str  # As it may be shown.
    due: int | None = None


class Approval(Part, kw_only=True):
    """Who may resume a Pause, and who has. With no users and no groups, anybody with a name may."""

    users: list[str] = []
    groups: list[str] = []
    excluded: str | None = None
    needed: int = 1
    given: list[str] = []


class TaskRun(Row, kw_only=True):
    path: str
    number: int  # Task runs are numbered in order of creation, from 1.
    task_id: str
    history: list[Transition]
    parent_number: int = 0
    attempts: list[Attempt] = []
    attempt_count: int = 0  # `attempts` loses its middle as a history does.
    deliveries: int = 0  # How often a worker may have begun it, over all of its attempts.
    redeliveries: list[Redelivery] = []  # Only the last few are kept.
    value: str | None = None
    iteration: int | None = None
    outputs: Any = None
    variables: Any = None  # A pass keeps them here once a task inside it has changed them.
    error: str | None = None
    wakes_as: State | None = None  # What a Pause becomes when its time is up.
    block: Block | None = None
    job: int | None = None
    slot: PoolSlot | None = None  # Its booking has this instead while its job is out.
    awaits: Awaiting | None = None
    approval: Approval | None = None
    due: int | None = None  # When its timer is due.
    timeout: int = 0  # The rendered `timeout` of a flowable, a Subflow or a WaitForEvent.
    deadline: int | None = None  # When that is up.
    worker: str | None = None  # The worker that has a WorkingDirectory's folder.
    worker_group: str | None = None
    losses: int = 0  # How often that worker has died.
    aside_for: str | None = None  # The path of the task run whose retry waits for this handler.

    @property
    def state(self) -> State:
        return self.history[-1].state

    @property
    def is_final(self) -> bool:
        return self.history[-1].state in FINAL


class Origin(Part, kw_only=True):
    """The trigger or the Subflow that started an execution."""

    id: str
    type: str
    variables: Any = None


class Caller(Part, kw_only=True):
    """The execution that waits for this one."""

    execution_id: str
    link: str  # The name of the caller's row for this execution.
    outputs: dict[str, Any] = {}  # A Subflow's old `outputs` templates.


class Descent(Part, kw_only=True):
    """How an execution follows from the one that a person, a schedule or an outside event started."""

    root: str  # That execution's id and epoch.
    flows: list[str]  # Each flow on the way from it, once.


class Handover(Part, kw_only=True):
    """What a caller gets, where that is not just the execution's outputs."""

    outputs: Any = None
    error: str | None = None


class Pages(Part, kw_only=True):
    first: int = 0
    next: int = 0


class Execution(Row, kw_only=True):
    """The head of an execution: all of it but its task runs, which have rows of their own."""

    # What it is an execution of.
    id: str
    tenant: str
    namespace: str
    flow_id: str
    revision: int

    # How far it is.
    history: list[Transition]
    stage: Stage  # Only `stages.enter` changes it.
    block: Block = field(default_factory=Block)  # The flow's progress, as a flowable's.
    reason: str | None = None  # Why the engine, and no task, ended it.
    paused_by_hand: bool = False
    listeners: list[int] = []  # Those whose conditions held.

    # What orders its steps, and tells stale work from fresh.
    clock: int
    catalog: int  # The highest catalog offset that it has seen.
    sequence: int = 0  # The number of the last step that changed it.
    changes: int = 0  # How many state changes it has announced.
    epoch: int = 0  # It rises when the execution is reopened.
    era: int = 0  # It rises whenever all planned work must be dropped.

    # Its values.
    inputs: Any = None
    outputs: Any = None
    variables: Any = None  # They are kept here once a task has changed the flow's.
    labels: dict[str, str] = {}

    # Who started it.
    trigger: Origin | None = None
    actor: str | None = None
    trace: str | None = None  # A W3C traceparent.
    schedule_date: int | None = None
    repeatable: bool = False  # Its start may come again at any time, so its marker stays for good.
    depth: int = 0  # How many subflows and flow triggers are above it.
    descent: Descent | None = None

    # When it may start.
    priority: int = 0
    given_priority: int | None = None  # Its start's or its parent's, which overrides the flow's.
    keys: dict[str, str] = {}  # The keys of its gates, as they may be shown, by the flow's word.
    gate_names: dict[Gate, str] | None = None  # None until the keys have been rendered.
    inherited: list[str] = []  # The gates that are held by the parents that wait for it.
    superseded_by: str | None = None
    held_at: str | None = None  # The scope of the hold that it waits for.
    passed_holds: list[str] = []

    # The executions before and after it, in a line of replays and retries.
    parent_id: str | None = None
    original_id: str | None = None
    original_created: int | None = None
    start_date: int | None = None  # Its templates see this if it took over the task runs of an earlier one.
    attempt_number: int = 1
    successor: str | None = None
    successor_date: int | None = None
    restarted_as: str | None = None  # The execution that goes on from its failures, with another revision.
    pending: Any = None  # Its admission goes on with this, once its task runs or its key's verdict have come.

    # What its ending must give back or report.
    caller: Caller | None = None
    handover: Handover | None = None
    locks: str | None = None  # The id of the schedule that waits for it.
    asked_for_slot: bool = False  # It has asked at the FLOW gate.
    gates: list[Gate] = []  # The other gates at which it has asked.
    place: PlaceState | None = None
    noted_wait: str | None = None  # The gate at which it is known to wait while it holds others.
    deadlines: list[int] = []  # When its SLA timers are due or, under a hold, minus the time that is left.
    cascaded: int | None = None  # How many state changes had been announced when a kill spread from it.

    # Summaries of its other rows, so that no step has to read them all.
    run_count: int = 0
    job_count: int = 0
    log_count: int = 0
    open_jobs: int = 0
    chain: int = 0  # The last job that had followers.
    revoked_chain: int = 0  # The last of those that was stopped.
    failed_runs: int = 0
    paused_runs: int = 0
    retrying_runs: int = 0
    lingering: list[str] = []  # The Sleeps that go on, though their block has failed.
    attempt_states: list[State] = []  # The states of the attempts of task runs that have been retried.
    looped: list[str] = []  # The tasks inside loops that have outputs.
    weight: int = 0  # Roughly the bytes that its task runs take.
    distrusts_runs: bool = False  # The engine gave up on it, perhaps on account of a task run's row.

    # Work that is left for later steps.
    agenda: Pages | None = None
    continuing: bool = False  # A Continue command is on its way.
    paused_work: int = field(default=0, name="held")  # The number of the last work that a pause put off.
    purge_waits: bool = False
    is_listened_to: bool = False  # Another flow's trigger may yet need its rows.

    @property
    def state(self) -> State:
        return self.history[-1].state

    @property
    def is_over(self) -> bool:
        return self.stage in _OVER

    @property
    def is_indexed(self) -> bool:
        """Whether a takeover is to look at it. `executions/lifecycle/recovery.py` says why."""
        return self.stage in UNSTARTED and not self.gate_names and self.held_at is None

    @property
    def is_given_up(self) -> bool:
        """Such an execution is over at once, and its task runs are closed in the steps that follow."""
        return self.distrusts_runs and self.is_over

    @property
    def flow_key(self) -> str:
        return flow_key(self.tenant, self.namespace, self.flow_id)


class Marker(Row, kw_only=True):
    """All that stays of a purged execution, so that a repeated start does not run again."""

    tenant: str
    epoch: int
    sequence: int
    expires: int  # 0 is never.


class Values(Row, kw_only=True):
    values: list[str]
    keys: list[str] = []  # A Loop over a map has one for each value.


class Booking(Row, kw_only=True):
    """A job that has been sent. `work` is done again with the result, and is None from then on."""

    group: str
    work: SavedWork | None = None
    delivery: int = 1
    pinned: bool = False  # Only the worker of a WorkingDirectory may run it.
    has_note: bool = False
    slot: PoolSlot | None = None
    position: str = ""  # The follower that a chain has come to.
    last_run: int = 0  # The number that the last follower's task run will have.


class Note(Row, kw_only=True):
    scope: str  # The attempt that it is for.
    idempotency_key: str
    job: int
    worker: str | None = None  # The worker of that job that has left a note, if any has yet.
    number: int = 0
    value: Any = None
    lasts_since: int = 0  # When work began that goes on without its worker.


class PausedRun(Row, tag="Ticket", kw_only=True):
    """Lets a resume find the open pauses without reading every task run."""

    path: str = field(name="name")


class Text(Row, kw_only=True):
    text: str


def link_key(execution_id: str, name: str = "") -> str:
    return f"{execution_id}/c/{name}"


def link_name(run_number: int, batch: int = 0) -> str:
    return f"{run_number}/{batch:08d}"


class Link(Row, kw_only=True):
    child: str
    call: SavedWork | None = None  # What started it, if a task run waits for it.
    attempt: int = 0  # The attempt of that task run.
    transmits: bool = True
    state: State | None = None  # It is set once the child is over.
    outputs: Any = None
    error: str | None = None


class Agenda(Row, kw_only=True):
    work: list[SavedWork]
