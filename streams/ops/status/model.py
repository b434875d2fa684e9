"""The state of an installation, as `headrace status` and the API give it. Dates are ISO 8601."""

from typing import Any, Literal, Self

from msgspec import Struct

from streams.engine.records.holds import Hold, names_in
from streams.engine.times import iso_date

ReplicaState = Literal["ready", "starting", "restoring", "stuck", "silent", "unknown"]


class _View(Struct, rename="camel", kw_only=True, frozen=True):
    pass


class ReplicaStatus(_View, kw_only=True, frozen=True):
    name: str
    roles: list[str]
    version: str
    state: ReplicaState
    started: str
    last_heard: str


class PartitionStatus(_View, kw_only=True, frozen=True):
    partition: int
    replica: str | None  # None if it has no owner, and always for the indexer
    lag: int  # Committed records that wait; transaction markers do not count.
    oldest_unread_seconds: float
    restoring: int | None  # changelog records left, during a restore
    lost_records: bool  # whether retention has dropped records that were never processed
    held_at: int | None  # the offset of a transaction that has been open for over a minute


class AgentStatus(_View, kw_only=True, frozen=True):
    """An agent and one topic that it reads. The indexer reads two."""

    name: str
    topic: str
    lag: int
    oldest_unread_seconds: float
    retention_seconds: float | None  # None if the topic drops nothing by age
    partitions: list[PartitionStatus]


class WorkerStatus(_View, kw_only=True, frozen=True):
    id: str
    replica: str | None
    slots: int
    busy: int


class WorkerGroupStatus(_View, kw_only=True, frozen=True):
    name: str
    waiting: int  # jobs
    slots: int
    busy: int
    workers: list[WorkerStatus]


class PoolStatus(_View, kw_only=True, frozen=True):
    tenant: str
    name: str
    limit: int
    taken: int
    queued: int


class FailingTrigger(_View, kw_only=True, frozen=True):
    tenant: str
    namespace: str
    flow_id: str
    trigger_id: str | None  # None for all of the flow's
    error: str


class TriggerLag(_View, kw_only=True, frozen=True):
    tenant: str
    namespace: str
    flow_id: str
    trigger_id: str
    lag: int  # the offsets between a Kafka trigger's positions and the ends of its partitions


class ShownHold(Struct, rename="camel", kw_only=True):
    """What the status and the list of holds both say of a hold."""

    id: str
    tenant: str | None = None  # None for a hold on everything
    namespace: str | None = None
    flow_id: str | None = None
    reason: str
    drains: bool
    date: str

    @classmethod
    def of(cls, hold: Hold, **more: Any) -> Self:
        tenant, namespace, flow_id = names_in(hold.scope)
        return cls(
            id=hold.id,
            tenant=tenant,
            namespace=namespace,
            flow_id=flow_id,
            reason=hold.reason,
            drains=hold.drains,
            date=iso_date(hold.at),
            **more,
        )


class HoldStatus(ShownHold, kw_only=True):
    released: bool  # Its queue is still leaving.
    busy: int | None  # the executions that are still at work, if that is known
    quiet: bool


class ClusterStatus(_View, kw_only=True, frozen=True):
    problems: list[str]  # a sentence for each; none if all is well
    replicas: list[ReplicaStatus]
    agents: list[AgentStatus]
    worker_groups: list[WorkerGroupStatus]
    dead_letters: int  # recent dead letters that have not been retried
    as_of: str = ""  # when the figures were found
    age_seconds: float = 0
    stale: bool = False  # whether these are the last figures, since Kafka does not answer
    worker_groups_known: bool = True  # If false, a group that is not listed may still have workers and jobs.
    failing_triggers: int = 0
    trigger_faults: list[FailingTrigger] = []  # the first few of them
    pools: list[PoolStatus] = []
    trigger_lags: list[TriggerLag] = []
    holds: list[HoldStatus] = []


class Letter(_View, kw_only=True, frozen=True):
    """A dead letter. `topic`, `partition` and `offset` say where the record was."""

    number: int  # its offset in `dead-letter`
    date: str
    topic: str
    partition: int
    offset: int
    reason: str
    tenant: str | None  # None if the record does not say
    key: str | None
    headers: dict[str, str]
    value: str | None  # as text; a list gives only its start
    truncated: bool  # It was too large to keep whole, so it cannot be retried.
    retried: list[str]  # the dates
    shortened: bool = False  # whether this answer has only the start of the value


class Letters(_View, kw_only=True, frozen=True):
    results: list[Letter]  # the newest first
    total: int
