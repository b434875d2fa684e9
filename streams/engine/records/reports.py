"""The records that exist for operators. No rule reads them."""

from streams.engine.records.base import Message, Part


class Holding(Part, kw_only=True):
    """A partition of an agent's input that a replica owns."""

    agent: str
    partition: int
    position: int = 0
    restoring: int | None = None  # How many records of the changelog are left.


class Occupancy(Part, kw_only=True):
    slots: int
    busy: int


class Census(Part, kw_only=True):
    """A worker group, as its dispatcher knows it."""

    group: str
    workers: dict[str, Occupancy] = {}
    waiting: dict[str, int] = {}  # How many jobs wait, by tenant.


class PoolCensus(Part, kw_only=True):
    tenant: str
    name: str
    limit: int
    taken: int  # A rate's slots count until they have cooled.
    queued: int


class TriggerFault(Part, kw_only=True):
    flow: str  # The flow's key.
    trigger: str | None  # None stands for all of the flow's triggers.
    error: str  # It has nothing that was made from a secret.

    @property
    def tenant(self) -> str:
        return self.flow.partition(":")[0]


class TriggerLag(Part, kw_only=True):
    flow: str  # The flow's key.
    trigger: str
    # By the partition of `flow-command` that they go with, so that two replicas do not both count them.
    records: dict[int, int]


class Report(Message, kw_only=True):
    """A replica's whole condition. It writes one every few seconds."""

    replica: str
    roles: list[str]
    version: str
    started: int
    ready: bool
    leaving: bool = False
    stuck: list[str] = []  # The names of agents.
    worker: str | None = None
    failing_triggers: dict[str, int] = {}  # How many there are, by tenant.
    trigger_faults: list[TriggerFault] = []  # The first few of each tenant.
    holdings: list[Holding] = []
    groups: list[Census] = []
    faults: list[str] = []  # A sentence for each thing wrong with it.
    level: int = 1  # The highest feature level that its release has.
    pools: list[PoolCensus] = []
    trigger_lags: list[TriggerLag] = []
    busy_under_holds: dict[str, int] = {}  # How many of its executions are at work, by the hold's id.

    @property
    def key(self) -> str:
        return self.replica


class Identity(Message, kw_only=True):
    """Says which storage, key or database is the installation's. The first of each generation counts."""

    part: str
    value: str
    place: str = ""  # Where it was found.
    generation: int
    claim: str  # It is random, so that compaction keeps every record and their order.

    @property
    def key(self) -> str:
        return f"{self.part}:{self.claim}"


class Retried(Message, kw_only=True):
    """The dead letter at the offset `letter` is sent to its topic again. The first of a generation counts."""

    letter: int
    generation: int = 0  # It counts from 1. The first release wrote none, and all of its records count.
    claim: str = ""  # It tells its writer whether it came first.

    @property
    def key(self) -> str:
        return f"retried:{self.letter}"


class PassOver(Message, kw_only=True):
    """An operator's word that this record is to become a dead letter unread."""

    topic: str
    partition: int
    offset: int
    time: int  # The record's own time, since a topic that is made anew uses the offset again.

    @property
    def key(self) -> str:
        return f"pass-over:{self.topic}:{self.partition}:{self.offset}"
