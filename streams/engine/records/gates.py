"""The flow agent's records and rows for gates. Every limit, rate, debounce and pool is one.

A gate has a name, whose owner is a partition of the flow agent:

    TENANT:NAMESPACE:FLOW                   a flow's plain limit
    TENANT:NAMESPACE:FLOW#WORD#DIGEST       one key of its `concurrency`, `rate` or `debounce`
    TENANT:+:POOL                           a pool. Those of a tenant share the partition of TENANT:+:pools
    all:*:*                                 the installation's limit
"""

from typing import Annotated

from msgspec import Meta, field

from streams.engine.records.base import MAIN_TENANT, Message, Part, Row
from streams.engine.records.commands import ExecutionId
from streams.engine.records.jobs import Name, Queue, Ranks
from streams.engine.records.rows import Gate

FlowKey = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][^/:]*:[^/:]+:[^/:]+\Z", max_length=500)]
INSTALLATION = "all:*:*"  # The key of no flow, under which the installation's slots are kept.
_POOL = ":+:"


def pool_name(tenant: str, pool: str) -> str:
    return f"{tenant}{_POOL}{pool}"


def gate_name(flow: str, word: str, digest: str) -> str:
    return f"{flow}#{word}#{digest}"


def pools_of(name: str) -> str:
    """Returns the key under which the pools of a gate's tenant are kept."""
    return pool_name(name.partition(":")[0], "pools")


def is_pool(name: str) -> bool:
    return _POOL in name


def is_plain(name: str) -> bool:
    """Whether Kestra has such a gate too."""
    return "#" not in name and not is_pool(name)


class FlowCommand(Message, kw_only=True):
    flow: FlowKey  # For a gate's commands, the gate's name.

    @property
    def key(self) -> str:
        return pools_of(self.flow) if is_pool(self.flow) else self.flow


class Terms(Part, kw_only=True):
    """What a gate goes by."""

    limit: int = 0  # 0 is no limit.
    behavior: str = "QUEUE"
    queue_limit: int = 0
    per: int = 0  # A slot is free again only this long after its release, which makes the limit a rate.
    period: int = 0  # Nobody passes until nobody has come for this long,
    max_wait: int = 0  # or the queue has been waiting for this long.


class RequestSlot(FlowCommand, kw_only=True):
    execution_id: ExecutionId
    epoch: int
    force: bool = False
    gate: Gate = Gate.FLOW
    limit: int = 0  # The installation's limit, at its own gate and at the RING gate.
    recovered: bool = False
    has_waited: bool = False  # The RING gate has counted it, and its turn has now come.
    terms: Terms | None = None  # A key's gate has no row while it is idle, so each request brings these.
    priority: int = 0
    task: str = ""  # The attempt that asks, as NUMBER-ATTEMPT-CHANGES-ERA/PATH, unless the execution does.
    holding: list[str] = []  # For a pool: the gates that it, or a parent that waits for it, holds.
    since: int = 0  # When the execution was accepted, for a hold. That has its scope as the `task`.


class ReleaseSlot(FlowCommand, kw_only=True):
    execution_id: ExecutionId
    epoch: int
    gate: Gate = Gate.FLOW
    task: str = ""
    if_rate: bool = False  # It has only just started, so it is done with the slot only if that is a rate's.


class AdmitQueued(FlowCommand, kw_only=True):
    """Goes on emptying a queue that one step could not, or that had to wait until `due`."""

    gate: Gate = Gate.FLOW
    recovered: bool = False
    due: int = 0


class NoteWait(FlowCommand, kw_only=True):
    """An execution that is `holding` slots waits at a flow's gate or, with none, has stopped waiting."""

    execution_id: ExecutionId
    epoch: int
    gate: Gate = Gate.FLOW
    holding: list[str] = []

    @property
    def key(self) -> str:
        return pools_of(self.flow)


class TakePlace(FlowCommand, kw_only=True):
    """An execution has been accepted, so it must reach its first gate before any that is accepted later."""

    execution_id: ExecutionId


class FillPlace(FlowCommand, kw_only=True):
    """Gives what an execution sends to its first gate, which may be nothing."""

    execution_id: str = ""
    request: RequestSlot | None = None
    release: ReleaseSlot | None = None


class WatchPlaces(FlowCommand, kw_only=True):
    due: int
    first: int  # The place that was first when the timer was set.


class DescribeGate(FlowCommand, kw_only=True):
    """Asks for a gate's holders and queue, and for a claimant's place in that."""

    request: str | None = None
    execution_id: str | None = None
    task: str = ""


class PoolRequest(Message, kw_only=True):
    tenant: Name = MAIN_TENANT
    request: str | None = None
    actor: str | None = None

    @property
    def key(self) -> str:
        return pools_of(self.tenant)


class DescribePools(PoolRequest, kw_only=True):
    pass


class SetPool(PoolRequest, kw_only=True):
    """Makes a pool or changes it. With `per`, its limit is a rate."""

    name: Name
    limit: Annotated[int, Meta(ge=1)]
    per: Annotated[int, Meta(ge=0)] = 0
    if_terms: Terms | None = None  # It is refused unless it replaces these. A limit of 0 is no pool.


class DeletePool(PoolRequest, kw_only=True):
    name: Name
    if_terms: Terms | None = None


class Slots(Row, Terms, kw_only=True):
    taken: int = field(default=0, name="held")
    queue: Queue = field(default_factory=Queue)
    ranks: Ranks | None = None
    cooling: list[list[int]] = []  # When released slots are free again, and how many, soonest first.
    granted: int = 0  # How many slots it has given out, which tells its oldest holder.
    waiting_since: int = 0
    opens_at: int = 0
    due: int = 0  # When its timer is due.


class Claim(Row, kw_only=True):
    """A hold on a slot or, with a place, a wait for one."""

    execution_id: str
    epoch: int
    place: int | None = None
    priority: int = 0
    task: str = ""
    number: int = 0  # The count of the gate's grants at this one.
    is_replaced: bool = False


class Claimant(Row, tag="Ticket", kw_only=True):
    """Leads from a gate's queue, or from its list of holders, to a claim."""

    name: str


class Arrivals(Row, kw_only=True):
    """The executions of a flow that have taken a place and have not been sent on to their first gate."""

    queue: Queue = field(default_factory=Queue)
    due: int = 0


class Arrival(Row, kw_only=True):
    is_filled: bool = False
    request: RequestSlot | None = None
    release: ReleaseSlot | None = None


class Nesting(Row, kw_only=True):
    """Holders of one gate wait at another. A claimant's row names the gates, and the gates' row counts."""

    count: int = 0
    holding: list[str] = []
    awaited: str = ""
