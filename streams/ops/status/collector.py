"""Puts the state of an installation together from the replicas' reports and the groups' offsets."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Lock
from typing import NamedTuple

from msgspec.structs import asdict, replace

from streams.engine.records.holds import Hold
from streams.engine.records.reports import Census, Holding, Report
from streams.engine.times import iso_date
from streams.installation import RECORD_TYPES
from streams.ops.dead_letters import DeadLetters, missing
from streams.ops.roles import AGENT_INPUTS, AgentInput
from streams.ops.status import model, problems
from streams.ops.status.holds import HoldReader, hold_statuses
from streams.ops.status.trigger_demand import TriggerDemand
from streams.runtime.codec import Codec
from streams.runtime.errors import TooNew, Unavailable, Unreadable
from streams.runtime.log import Log
from streams.runtime.memory import MemoryLog
from streams.runtime.probe import MemoryProbe, Probe
from streams.runtime.topics import shipped_topics

REPORTS = "replica-report"
SILENT_MS = 15_000
FORGOTTEN_MS = 120_000
FRESH_SECONDS = 1.0  # However many callers ask, Kafka is asked no more often than this.
LOCK_SECONDS = 10.0
TRIGGER_FAULTS_SHOWN = 10


class _Findings(NamedTuple):
    now: int
    found_at: float  # by the monotonic clock
    replicas: list[model.ReplicaStatus]
    agents: list[model.AgentStatus]
    live: list[Report]
    letters: list[model.Letter]
    unwatched: list[str]  # the keys of the flows whose outside triggers nobody runs
    holds: list[model.HoldStatus]


class StatusCollector:
    """Any thread may ask. With a `tenant`, an answer has nothing that is another tenant's."""

    def __init__(self, log: Log, holds: Callable[[], list[Hold]] | None = None) -> None:
        self._log = log
        self._codec = Codec(shipped_topics(), RECORD_TYPES, log.partitions)
        self._probe = _probe_of(log)
        self._letters = DeadLetters(log, self._codec, self._probe)
        self._demand = TriggerDemand(self._codec, self._probe)
        self._holds = holds or HoldReader(self._codec, self._probe).read
        self._lock = Lock()
        self._reports: dict[str, tuple[int, Report]] = {}  # each replica's last report, with its time
        self._position = 0
        self._findings: _Findings | None = None
        self._fresh_until = 0.0
        self._outage: str | None = None  # why the findings could not be renewed

    def status(
        self, tenant: str | None = None, shows: Callable[[str], bool] | None = None
    ) -> model.ClusterStatus:
        """Returns the last figures, marked stale, while Kafka is down. It raises only if it has none.

        `shows` keeps the answer to some of the tenant's namespaces.
        """
        findings, outage = self._renewed()
        now, found_at, replicas, agents, live, letters, unwatched, holds = findings
        if shows:
            live, letters = [_narrowed(each, shows) for each in live], []
            unwatched = [key for key in unwatched if shows(key.split(":")[1])]
            holds = [each for each in holds if each.namespace and shows(each.namespace)]
        groups, age = _worker_groups(live, tenant), round(time.monotonic() - found_at, 3)
        failing, first_failing = _failing_triggers(live, tenant)
        dispatched = (each for agent in agents if agent.name == "dispatcher" for each in agent.partitions)
        unretried = [each for each in _visible_to(tenant, letters) if not each.retried]
        status = model.ClusterStatus(
            problems=[
                *problems.of_replicas(replicas),
                *problems.of_reports(live),
                *problems.of_triggers([key for key in unwatched if tenant in (None, key.split(":")[0])]),
                *problems.of_failing_triggers(first_failing, failing, tenant),
                *problems.of_agents(agents, replicas),
                *problems.of_workers(groups),
                *problems.of_letters(unretried, now),
            ],
            replicas=replicas,
            agents=agents,
            worker_groups=groups,
            dead_letters=len(unretried),
            as_of=iso_date(now),
            age_seconds=age,
            worker_groups_known=all(each.replica and each.restoring is None for each in dispatched),
            failing_triggers=failing,
            trigger_faults=first_failing,
            pools=_pools(live, tenant),
            trigger_lags=_trigger_lags(live, tenant),
            holds=_holds(holds, tenant),
        )
        return _as_stale(status, outage) if outage else status

    def letters(self, tenant: str | None = None) -> list[model.Letter]:
        with self._locked():
            return _visible_to(tenant, self._letters.recent())

    def letter(self, number: int, tenant: str | None = None) -> model.Letter:
        with self._locked():
            if found := _visible_to(tenant, [self._letters.one(number)]):
                return found[0]
        raise missing(number)

    def retry(self, number: int, *, again: bool = False, if_retries: int | None = None) -> model.Letter:
        with self._locked():
            self._fresh_until = 0.0
            return self._letters.retry(number, again=again, if_retries=if_retries)

    def close(self) -> None:
        with self._lock:
            self._probe.close()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The wait is bounded: with the broker down each caller takes seconds, and they must not pile up."""
        if not self._lock.acquire(timeout=LOCK_SECONDS):
            raise Unavailable(f"Kafka has not answered an earlier question within {LOCK_SECONDS:g} s")
        try:
            yield
        finally:
            self._lock.release()

    def _renewed(self) -> tuple[_Findings, str | None]:
        """The findings and, if they are stale, the reason."""
        if self._findings and (outage := self._outage) and self._lock.locked():
            return self._findings, outage  # Another caller is already waiting for Kafka.
        try:
            with self._locked():
                if self._findings is None or time.monotonic() > self._fresh_until:
                    self._findings, self._outage = self._find(), None
                    self._fresh_until = time.monotonic() + FRESH_SECONDS
                return self._findings, None
        except Unavailable as error:
            if self._findings is None:
                raise
            self._outage = outage = str(error)
            return self._findings, outage

    def _find(self) -> _Findings:
        now, found_at = self._log.now(), time.monotonic()
        for record in self._probe.tail(REPORTS, self._position, now - FORGOTTEN_MS):
            self._position = record.offset + 1
            with suppress(Unreadable, TooNew):
                report = self._codec.decode(record)
                self._reports[report.replica] = record.time, report
        self._reports = {
            name: (at, report)
            for name, (at, report) in self._reports.items()
            if at > now - FORGOTTEN_MS and not report.leaving
        }
        # The latest claim to a partition wins.
        recent = sorted(self._reports.values(), key=lambda each: each[0])
        live = [report for at, report in recent if at > now - SILENT_MS]
        replicas = sorted(
            (_replica(report, at, now) for at, report in recent), key=lambda it: (it.roles, it.name)
        )
        agents = [self._agent(source, live) for source in AGENT_INPUTS]
        unwatched = [] if any("trigger" in each.roles for each in live) else self._demand.flows()
        holds = hold_statuses(self._holds(), live, agents, now)
        return _Findings(now, found_at, replicas, agents, live, self._letters.recent(), unwatched, holds)

    def _agent(self, source: AgentInput, live: Sequence[Report]) -> model.AgentStatus:
        owners: dict[int, tuple[str, Holding]] = {
            each.partition: (report.replica, each)
            for report in live
            for each in report.holdings
            if each.agent == source.agent
        }
        positions = {number: holding.position for number, (_, holding) in owners.items()}
        unread, now = self._probe.unread(source.agent, source.topic, positions), self._log.now()
        partitions = [
            model.PartitionStatus(
                partition=number,
                replica=owners[number][0] if number in owners else None,
                lag=each.records,
                oldest_unread_seconds=max(0, now - (each.oldest or now)) / 1000,
                restoring=owners[number][1].restoring if number in owners else None,
                lost_records=each.lost,
                held_at=each.hanging_at,
            )
            for number, each in unread.items()
        ]
        retention = self._probe.retention(source.topic)
        return model.AgentStatus(
            name=source.agent,
            topic=source.topic,
            lag=sum(each.lag for each in partitions),
            oldest_unread_seconds=max(each.oldest_unread_seconds for each in partitions),
            retention_seconds=None if retention is None else retention / 1000,
            partitions=partitions,
        )


def _probe_of(log: Log) -> Probe:
    from streams.runtime.kafka.log import KafkaLog
    from streams.runtime.kafka.probe import KafkaProbe

    if isinstance(log, KafkaLog):
        return KafkaProbe(log)
    if isinstance(log, MemoryLog):
        return MemoryProbe(log)
    raise TypeError(f"There is no probe for {type(log).__name__}")


def _as_stale(status: model.ClusterStatus, outage: str) -> model.ClusterStatus:
    return replace(
        status,
        stale=True,
        problems=[problems.of_outage(outage, status.age_seconds)],
        replicas=[replace(each, state="unknown") for each in status.replicas],
        worker_groups_known=False,
        trigger_lags=[],
        holds=[replace(each, busy=None, quiet=False) for each in status.holds],
    )


def _narrowed(report: Report, shows: Callable[[str], bool]) -> Report:
    faults = [each for each in report.trigger_faults if shows(each.flow.split(":")[1])]
    return replace(
        report,
        trigger_faults=faults,
        failing_triggers=Counter(each.tenant for each in faults),
        trigger_lags=[each for each in report.trigger_lags if shows(each.flow.split(":")[1])],
        pools=[],
        groups=[replace(each, waiting={}) for each in report.groups],
    )


def _visible_to(tenant: str | None, letters: Iterable[model.Letter]) -> list[model.Letter]:
    return [each for each in letters if tenant in (None, each.tenant)]


def _replica(report: Report, at: int, now: int) -> model.ReplicaStatus:
    is_restoring = any(each.restoring is not None for each in report.holdings)
    states: dict[model.ReplicaState, object] = {
        "silent": at <= now - SILENT_MS,
        "stuck": report.stuck,
        "restoring": is_restoring,
        "starting": not report.ready,
        "ready": True,
    }
    return model.ReplicaStatus(
        name=report.replica,
        roles=report.roles,
        version=report.version,
        state=next(state for state, holds in states.items() if holds),
        started=iso_date(report.started),
        last_heard=iso_date(at),
    )


def _failing_triggers(live: Collection[Report], tenant: str | None) -> tuple[int, list[model.FailingTrigger]]:
    """Returns the number of failing triggers, and the first few."""
    counts = (each for report in live for each in report.failing_triggers.items())
    errors = {
        (*each.flow.split(":"), each.trigger or ""): each.error
        for report in live
        for each in report.trigger_faults
        if tenant in (None, each.tenant)
    }
    first = [
        model.FailingTrigger(
            tenant=owner, namespace=namespace, flow_id=flow, trigger_id=trigger or None, error=error
        )
        for (owner, namespace, flow, trigger), error in sorted(errors.items())[:TRIGGER_FAULTS_SHOWN]
    ]
    return sum(count for owner, count in counts if tenant in (None, owner)), first


def _trigger_lags(live: Collection[Report], tenant: str | None) -> list[model.TriggerLag]:
    """The latest report of each share wins, so a replica that has just died is not counted too."""
    shares: dict[tuple[str, ...], dict[int, int]] = {}
    for each in (each for report in live for each in report.trigger_lags):
        shares.setdefault((*each.flow.split(":"), each.trigger), {}).update(each.records)
    return [
        model.TriggerLag(
            tenant=owner, namespace=namespace, flow_id=flow, trigger_id=trigger, lag=sum(lags.values())
        )
        for (owner, namespace, flow, trigger), lags in sorted(shares.items())
        if tenant in (None, owner)
    ]


def _holds(holds: Iterable[model.HoldStatus], tenant: str | None) -> list[model.HoldStatus]:
    """A tenant sees a hold on everything, but not how much of the others' work is left under it."""
    visible = (each for each in holds if tenant is None or each.tenant in (None, tenant))
    return [replace(each, busy=None) if tenant and not each.tenant else each for each in visible]


def _pools(live: Collection[Report], tenant: str | None) -> list[model.PoolStatus]:
    latest = {(each.tenant, each.name): each for report in live for each in report.pools}
    visible = (latest[key] for key in sorted(latest) if tenant in (None, key[0]))
    return [model.PoolStatus(**asdict(each)) for each in visible]


def _worker_groups(live: Collection[Report], tenant: str | None) -> list[model.WorkerGroupStatus]:
    """Lists the groups. One without workers is known only from flows, so only their tenants see it."""
    replicas = {report.worker: report.replica for report in live}
    counted: dict[str, Census] = {each.group: each for report in live for each in report.groups}
    groups = []
    for name, each in sorted(counted.items()):
        waiting = sum(count for owner, count in each.waiting.items() if tenant in (None, owner))
        workers = [
            model.WorkerStatus(id=worker, replica=replicas.get(worker), slots=state.slots, busy=state.busy)
            for worker, state in each.workers.items()
        ]
        if workers or waiting:
            slots, busy = sum(it.slots for it in workers), sum(it.busy for it in workers)
            groups.append(
                model.WorkerGroupStatus(name=name, waiting=waiting, slots=slots, busy=busy, workers=workers)
            )
    return groups
