"""What the engine tells the world. An execution here has the form of Kestra's API."""

from typing import Any, Literal

from streams.engine.records.base import Message, Part
from streams.engine.records.commands import Start
from streams.engine.records.cursors import Cursor
from streams.engine.records.flows import Schedule
from streams.engine.records.mailboxes import MailboxStatus
from streams.engine.records.rows import Approval, Caller, Descent, Gate, Handover, Origin
from streams.engine.records.states import State


class HistoryView(Part, kw_only=True):
    state: State
    date: str


class StateView(Part, kw_only=True):
    current: State
    histories: list[HistoryView]
    start_date: str
    end_date: str | None = None
    duration: str | None = None


class AttemptView(Part, kw_only=True):
    state: StateView
    worker_id: str | None = None
    log_file: str | None = None


class RedeliveryView(Part, kw_only=True):
    date: str
    worker_id: str
    cause: str
    attaches: bool


class TaskRunView(Part, kw_only=True):
    id: str
    execution_id: str
    namespace: str
    flow_id: str
    task_id: str
    state: StateView
    outputs: Any
    parent_task_run_id: str | None = None
    value: str | None = None
    iteration: int | None = None
    attempts: list[AttemptView] = []
    deliveries: int = 0
    redeliveries: list[RedeliveryView] = []
    approval: Approval | None = None
    error: str | None = None


class Label(Part, kw_only=True):
    key: str
    value: str


class Metadata(Part, kw_only=True):
    attempt_number: int
    original_created_date: str


class ExecutionView(Part, kw_only=True):
    id: str
    tenant_id: str
    namespace: str
    flow_id: str
    flow_revision: int
    state: StateView
    labels: list[Label]
    original_id: str
    metadata: Metadata
    deleted: bool
    task_run_list: list[TaskRunView] = []
    inputs: Any = None
    outputs: Any = None
    variables: Any = None
    trigger: Origin | None = None
    parent_id: str | None = None
    schedule_date: str | None = None
    reason: str | None = None
    actor: str | None = None
    priority: int = 0
    keys: dict[str, str] = {}
    superseded_by: str | None = None


class Duties(Part, kw_only=True):
    """What must follow an ending, besides its purge."""

    slot: bool = False
    gates: list[Gate] = []
    gate_names: dict[Gate, str] | None = None
    caller: Caller | None = None
    handover: Handover | None = None
    locks: str | None = None
    successor: Start | None = None  # Its retry as a new execution.


class StateChange(Message, kw_only=True):
    """A change of an execution's state, numbered from 1. `over` marks the one after `afterExecution`."""

    execution: ExecutionView
    old_state: State | None
    new_state: State
    over: bool
    number: int
    epoch: int
    at: int
    truncated: bool = False  # The task runs are left out.
    depth: int = 0
    descent: Descent | None = None
    duties: Duties | None = None
    purge_at: int = 0  # At the first feature level, this asks the state-change agent for a timer.
    purges_itself: bool = False  # The executor has set the timer, and waits for no Purge.
    trace: str | None = None

    @property
    def key(self) -> str:
        return self.execution.id


class Journal(Message, kw_only=True):
    """Rows that one transaction changed, as the table stores them. Null removes one; a head's, them all."""

    partition: int
    rows: dict[str, bytes | None]

    @property
    def key(self) -> str:
        return str(self.partition)


LEVELS = {"TRACE": 0, "DEBUG": 1, "INFO": 2, "WARN": 3, "ERROR": 4}


class Measure(Part, kw_only=True):
    """A counter, a gauge, or a timer in milliseconds."""

    type: str
    name: str
    value: float
    tags: dict[str, str] = {}


class LogLine(Message, kw_only=True):
    """`source` (a job, the execution, or IDEMPOTENCY-KEY/STREAM) and `line` tell it from every other."""

    tenant: str
    namespace: str
    flow_id: str
    execution_id: str
    source: str
    line: int
    at: int
    level: str
    message: str
    task_id: str | None = None
    task_run_id: str | None = None
    attempt: int = 0
    metric: Measure | None = None  # A line that carries this is no part of the log.

    @property
    def key(self) -> str:
        return self.execution_id


WaitKind = Literal["slot", "timer", "worker", "child", "person", "event", "hold", "executor"]


class Wait(Part, kw_only=True):
    """Something that an unfinished execution waits for."""

    kind: WaitKind
    task_id: str | None = None
    task_run_id: str | None = None
    until: int | None = None
    name: str | None = (
        None  # The worker group, the gate, the child's id, the event's name or the hold's scope.
    )
    key: str | None = None  # That event's.
    gate: str | None = None  # That gate's name.
    claimant: str = ""  # The `task` under which a task run waits there.


class FlowStatus(Part, kw_only=True):
    limit: int = 0
    per: int = 0  # The limit is a rate.
    taken: int = 0  # A rate's slots count until they have cooled.
    opens_at: int | None = None  # When time alone lets the next pass.
    holders: list[str] = []  # A task's name is its execution's id, a dot, and more.
    queued: int = 0
    next_in_line: list[str] = []
    place: int | None = None  # The place in the queue of the execution asked about, from 1.
    schedules: dict[str, Schedule] = {}
    cursors: dict[str, Cursor] = {}  # Their values are left out.


Verdict = Literal["done", "missing", "purged", "conflict", "invalid", "forbidden"]


class Reply(Message, kw_only=True):
    """A request is `ADDRESS/NUMBER`; its reply goes to the address."""

    request: str
    verdict: Verdict
    message: str = ""
    execution: ExecutionView | None = None
    truncated: bool = False
    over: bool = False
    sequence: int = 0
    waits: list[Wait] = []
    noted: list[str] = []  # The idempotency keys of the open attempts that have left a note.
    revision: int = 0
    flow: FlowStatus | None = None
    pools: dict[str, FlowStatus] = {}
    cursor: Cursor | None = None
    mailbox: MailboxStatus | None = None
    execution_id: str | None = None  # The execution that has the deduplication key, or got the event.
    forgotten_before: int = 0  # An execution that ended before then may have left no marker.
    has_parked: bool = False  # The partition of the missing execution has starts that it has yet to apply.

    @property
    def key(self) -> str:
        return self.request.partition("/")[0]
