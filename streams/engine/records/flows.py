"""The records of `flow-command` and `catalog`, and the flow agent's rows."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from streams.engine.records.base import MAIN_TENANT, Message, Part, Row, flow_key
from streams.engine.records.commands import Adopt, Priority, Start
from streams.engine.records.gates import FlowCommand, FlowKey
from streams.engine.records.jobs import Name
from streams.engine.records.states import State
from streams.pebble import Dialect


class FlowRequest(Message, kw_only=True):
    """What a person or a program asks for. With a `request`, the verdict goes to `reply`."""

    tenant: Name = MAIN_TENANT
    namespace: Name
    flow_id: Name
    request: str | None = None
    actor: str | None = None
    if_revision: int | None = None  # It is refused unless this is the latest.

    @property
    def key(self) -> str:
        return flow_key(self.tenant, self.namespace, self.flow_id)


class Deploy(FlowRequest, kw_only=True):
    source: str
    must: Literal["create", "update"] | None = None
    dialect: Dialect | None = None  # It stands in for the settings', where the source leaves the choice.
    revision: int | None = None  # The number that another engine gave it, which counts if it is the highest.
    reach: list[str] | None = None  # The namespaces in which the deployer is an author, if not in all.


class DeleteFlow(FlowRequest, kw_only=True):
    pass


class Backfill(Part, kw_only=True):
    start: int
    end: int | None = None
    inputs: dict[str, Any] = {}
    labels: dict[str, str] = {}
    priority: Priority | None = None
    paused: bool = False
    next: int | None = None  # The engine sets this to the date that it has got to.
    number: int = 0  # The engine sets this, to tell the schedule's backfills apart.


class SteerTrigger(FlowRequest, kw_only=True):
    """Changes what is set, and replies with the trigger's state."""

    trigger_id: str
    disabled: bool | None = None
    unlock: bool = False
    if_holder: str | None = None  # The execution whose lock is meant.
    backfill: Backfill | None = None
    pause_backfill: bool | None = None
    drop_backfill: bool = False
    if_backfill: int | None = None  # The number of the last backfill, whether or not it has ended.
    last_date: int | None = None  # A schedule goes on after this date, which another engine has run.
    imported: Literal["copy", "cut-over"] | None = None  # It counts only while Kestra is in charge.


class DescribeFlow(FlowRequest, kw_only=True):
    """Asks for the flow's slot holders and schedules, and for an execution's place in its queue."""

    execution_id: str | None = None


class FindKey(FlowRequest, kw_only=True):
    """Asks which execution has a deduplication key."""

    deduplication_key: str


class CloseRing(FlowCommand, kw_only=True):
    """The root has been killed, so nothing more may pass its RING gate."""


class ForgetRing(FlowCommand, kw_only=True):
    pass


class Tick(FlowCommand, kw_only=True):
    trigger_id: str
    due: int
    passed_holds: list[str] = []


class Unlock(FlowCommand, kw_only=True):
    trigger_id: str
    execution_id: str
    state: State | None = None  # None if the execution never ran.
    successor: str | None = None


class RequirementsMet(FlowCommand, tag="Latch", kw_only=True):
    """An execution has met some of a trigger's preconditions. `start` is sent if that was the last."""

    revision: int
    trigger_id: str
    met: dict[str, list[str]] = field(name="latches")  # The names of the requirements, by preconditions id.
    at: int
    outputs: Any = None
    start: Start | None = None  # None if its inputs could not be rendered.
    adopt: Adopt


class SkipEntry(Part, kw_only=True):
    """`name` is an execution's id, a flow's key, or `tenant:namespace`."""

    kind: Literal["execution", "flow", "namespace"]
    name: str


class SetSkip(Message, kw_only=True):
    entry: SkipEntry
    skipped: bool
    request: str | None = None

    @property
    def key(self) -> str:
        return f"skip:{self.entry.kind}:{self.entry.name}"


class Skipped(Message, kw_only=True):
    entry: SkipEntry
    skipped: bool

    @property
    def key(self) -> str:
        return f"skip:{self.entry.kind}:{self.entry.name}"


class Configuration(Message, kw_only=True):
    """The settings that decide a step, from this offset of the catalog on.

    `values` is the JSON of the plugin defaults and of what templates see. It is encrypted if there is a key.
    """

    at: int
    level: int
    key_id: str | None = None
    values: str
    limits: dict[str, int]

    @property
    def key(self) -> str:
        return f"configuration@{self.at}"


class Revision(Message, kw_only=True):
    """One immutable version of a flow. Deleting a flow makes one too."""

    flow: FlowKey
    revision: int
    source: str
    dialect: Dialect = "1.3"
    at: int
    deleted: bool = False
    actor: str | None = None
    reach: list[str] | None = None  # As in its Deploy.
    interests: list[
        Annotated[str, Meta(pattern=r"^[^:]+:[a-z]+:")]
    ] = []  # What its flow triggers listen to, so that a mirror need not compile it.

    @property
    def key(self) -> str:
        return f"{self.flow}@{self.revision}"


class Deployed(Row, kw_only=True):
    latest: Revision


class Ring(Row, kw_only=True):
    """The executions of one root that have asked at the RING gate."""

    passed: int = 0
    closed: bool = False
    asked_at: int
    last_turn: int = 0  # When the last one that was counted may pass.


class Schedule(Row, kw_only=True):
    definition: str  # A digest of what decides its dates.
    next: int | None = None
    due: int | None = None  # When its timer is due.
    last: int | None = None
    holder: str | None = None  # The execution that locks it.
    disabled: bool = False
    backfill: Backfill | None = None
    fired: int = 0
    backfills: int = 0  # How many it has had.
    cut_over: list[str] = []  # The holds of an import under which a cut-over has set it.


class Window(Row, kw_only=True):
    definition: str  # A digest of its preconditions.
    start: int
    end: int
    met: list[str] = field(default_factory=list, name="latches")
    outputs: Any = None
