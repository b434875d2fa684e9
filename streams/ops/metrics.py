"""Prometheus metrics. No label names an execution or a key. Only a trigger's lag names a flow."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample
from prometheus_client.utils import INF, floatToGoString

from streams.agents.dispatcher import JOB_WAITS
from streams.engine.records.events import StateChange
from streams.engine.records.jobs import DEFAULT_GROUP
from streams.engine.records.states import FINAL, State
from streams.ops.status.model import ClusterStatus
from streams.runtime.errors import SetupError, Unavailable
from streams.runtime.loop import Loop
from streams.runtime.transaction import Transaction

logger = logging.getLogger(__name__)

BOUNDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600, 6 * 3600, 24 * 3600, INF)
OTHERS = "(other)"

_TRIGGER_LABELS = ("tenant", "namespace", "flow", "trigger")

# These counters are exported from zero on, or `increase` would miss the first event of each.
_ALWAYS = dict.fromkeys(("records", "transactions", "aborts", "dead_letters", "corrupt_stores"), 0)
_ALWAYS_OF = {
    "executor": dict.fromkeys(("executions_replaced", "executions_debounced", "records_emitted"), 0),
    "flow": dict.fromkeys(
        (
            "executions_queued",
            "tasks_queued",
            "events_received",
            "events_repeated",
            "events_expired",
            "starts_deduplicated",
        ),
        0,
    ),
}
_LOOP_GAUGES: Mapping[str, tuple[str, Callable[[Loop], int]]] = {
    "partitions": ("Partitions at work", lambda loop: len(loop.shards)),
    "stalled_partitions": ("Partitions that have input and make no progress", lambda loop: len(loop.stalls)),
    "restoring_partitions": ("Partitions being restored", lambda loop: len(loop.restoring)),
    "restore_records_left": ("Records that they still lack", lambda loop: sum(loop.restoring.values())),
}
_CAUSES = ("WORKER_LOST", "WORKER_STOPPED")
_UNSTARTED = (State.CREATED, State.QUEUED)


class _Seconds:
    """A histogram that one thread writes. The library's takes two locks for each value."""

    def __init__(self) -> None:
        self.counts = [0] * len(BOUNDS)
        self.sum = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.sum += seconds


class ReplicaMetrics(Collector):
    """What this process's agents have committed, from now until it is closed."""

    def __init__(self, loops: Sequence[Loop], is_ready: Callable[[], bool]) -> None:
        self._loops = {loop.agent.name: loop for loop in loops}
        self._is_ready = is_ready
        self._accepted = 0
        self._durations: dict[str, _Seconds] = {state: _Seconds() for state in sorted(FINAL)}
        self._queue_wait = _Seconds()
        self._job_waits: dict[str, _Seconds] = {}
        self._lateness = {name: _Seconds() for name in self._loops}
        own = {"executor": self._see_executions, "dispatcher": self._see_jobs}
        self._observers: list[tuple[Loop, Callable[[Transaction], None]]] = [
            *((loop, partial(_see_timers, self._lateness[name])) for name, loop in self._loops.items()),
            *((loop, own[name]) for name, loop in self._loops.items() if name in own),
        ]
        for loop, observer in self._observers:
            loop.observers.append(observer)

    def collect(self) -> Iterator[Metric]:
        loops = self._loops
        yield GaugeMetricFamily(
            "headrace_ready", "1 once every role has joined and restored", self._is_ready()
        )
        counts = {
            name: _ALWAYS | _ALWAYS_OF.get(name, {}) | dict(loop.counts) for name, loop in loops.items()
        }
        for name in sorted({name for each in counts.values() for name in each if ":" not in name}):
            family = CounterMetricFamily(f"headrace_{name}", name.replace("_", " "), labels=["agent"])
            yield _filled(family, {agent: each[name] for agent, each in counts.items() if name in each})
        for name, (purpose, measure) in _LOOP_GAUGES.items():
            gauge = GaugeMetricFamily(f"headrace_{name}", purpose, labels=["agent"])
            yield _filled(gauge, {agent: measure(loop) for agent, loop in loops.items()})
        yield _histogram("timer_lateness", "From a timer's due time to its firing", "agent", self._lateness)
        yield _histogram("job_wait", "From a job's booking to its lease", "group", dict(self._job_waits))
        if "executor" in loops:
            yield CounterMetricFamily("headrace_executions_accepted", "Executions created", self._accepted)
            again = CounterMetricFamily(
                "headrace_redeliveries", "Tasks sent again once begun", labels=["cause"]
            )
            yield _filled(
                again, {each: counts["executor"].get(f"redeliveries:{each}", 0) for each in _CAUSES}
            )
            yield _histogram("execution_duration", "From creation until over", "state", self._durations)
            yield _histogram("queue_wait", "From creation until RUNNING", None, {"": self._queue_wait})

    def close(self) -> None:
        for loop, observer in self._observers:
            loop.observers = [each for each in loop.observers if each is not observer]

    def _see_executions(self, transaction: Transaction) -> None:
        for change in transaction.messages:
            if type(change) is not StateChange:
                continue
            if change.over:
                if durations := self._durations.get(change.new_state):
                    durations.add(_age(change))
            elif change.old_state is None:
                self._accepted += 1
            elif change.new_state is State.RUNNING and _has_only_queued(change):
                self._queue_wait.add(_age(change))

    def _see_jobs(self, transaction: Transaction) -> None:
        for group, millis in transaction.notes.get(JOB_WAITS, ()):
            if (waits := self._job_waits.get(group)) is None:
                waits = self._job_waits[group] = _Seconds()
            waits.add(max(0, millis / 1000))


class ClusterMetrics(Collector):
    """The whole installation, seen from outside its agents, so that it is there when they are not."""

    def __init__(self, status: Callable[[], ClusterStatus]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        try:
            status = self._status()
        except (Unavailable, SetupError) as error:
            logger.warning("The cluster's metrics are left out: %s", error)
            status = None
        if status and status.stale:
            status = None
        yield GaugeMetricFamily(
            "headrace_kafka_up", "1 if Kafka answered for this scrape", status is not None
        )
        if status:
            yield from _of_cluster(status)


class WithoutTenantNames(Collector):
    """Adds up worker groups, pools and triggers for a caller who may not know the tenants' names."""

    def __init__(self, whole: Collector) -> None:
        self._whole = whole

    def collect(self) -> Iterator[Metric]:
        for family in self._whole.collect():
            sums: dict[tuple[object, ...], Sample] = {}
            for each in family.samples:
                labels = each.labels | {
                    name: OTHERS for name in (*_TRIGGER_LABELS, "pool") if name in each.labels
                }
                if labels.get("group", DEFAULT_GROUP) != DEFAULT_GROUP:
                    labels["group"] = OTHERS
                earlier = sums[key].value if (key := (each.name, *labels.items())) in sums else 0
                sums[key] = each._replace(labels=labels, value=earlier + each.value)
            family.samples = list(sums.values())
            yield family


def _of_cluster(status: ClusterStatus) -> Iterator[Metric]:
    yield GaugeMetricFamily("headrace_problems", "Sentences in `headrace status`", len(status.problems))
    yield GaugeMetricFamily("headrace_dead_letters_waiting", "Recent and not retried", status.dead_letters)
    yield GaugeMetricFamily("headrace_failing_triggers", "Their last try failed", status.failing_triggers)
    family = GaugeMetricFamily("headrace_trigger_lag_records", "Not read yet", labels=_TRIGGER_LABELS)
    for it in status.trigger_lags:
        family.add_metric([it.tenant, it.namespace, it.flow_id, it.trigger_id], it.lag)
    yield family
    ready = Counter(dict.fromkeys(("executor", "coordinator", "indexer"), 0))
    ready.update(role for each in status.replicas if each.state == "ready" for role in each.roles)
    yield _filled(GaugeMetricFamily("headrace_ready_replicas", "By their reports", labels=["role"]), ready)
    for name, purpose, field in (
        ("lag_records", "Committed records that wait, without transaction markers", "lag"),
        ("oldest_unread_seconds", "Age of the oldest of them", "oldest_unread_seconds"),
        ("retention_seconds", "Age at which the topic drops a record", "retention_seconds"),
    ):
        family = GaugeMetricFamily(f"headrace_{name}", purpose, labels=["agent", "topic"])
        for agent in status.agents:
            if (value := getattr(agent, field)) is not None:
                family.add_metric([agent.name, agent.topic], value)
        yield family
    for name, purpose, field in (
        ("waiting_jobs", "Jobs that wait for a free slot", "waiting"),
        ("slots", "Slots of the group's workers", "slots"),
        ("busy_slots", "Those that have a job", "busy"),
    ):
        values = {group.name: getattr(group, field) for group in status.worker_groups}
        yield _filled(GaugeMetricFamily(f"headrace_{name}", purpose, labels=["group"]), values)
    for field, purpose in (
        ("limit", "Slots of the pool"),
        ("taken", "Those that are held or, in a rate, have not cooled"),
        ("queued", "Executions and tasks that wait for one"),
    ):
        family = GaugeMetricFamily(f"headrace_pool_{field}", purpose, labels=["tenant", "pool"])
        for pool in status.pools:
            family.add_metric([pool.tenant, pool.name], getattr(pool, field))
        yield family


def _see_timers(lateness: _Seconds, transaction: Transaction) -> None:
    for millis in transaction.lateness:
        lateness.add(millis / 1000)


def _has_only_queued(change: StateChange) -> bool:
    return change.old_state in _UNSTARTED and not change.epoch and not change.execution.schedule_date


def _age(change: StateChange) -> float:
    return max(0, change.at / 1000 - datetime.fromisoformat(change.execution.state.start_date).timestamp())


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[str, float]) -> Metric:
    for label, value in values.items():
        family.add_metric([label], value)
    return family


def _histogram(name: str, purpose: str, label: str | None, found: Mapping[str, _Seconds]) -> Metric:
    family = HistogramMetricFamily(f"headrace_{name}_seconds", purpose, labels=[label] if label else [])
    for value, seconds in found.items():
        buckets = zip(map(floatToGoString, BOUNDS), accumulate(list(seconds.counts)), strict=True)
        family.add_metric([value] if label else [], list(buckets), seconds.sum)
    return family
