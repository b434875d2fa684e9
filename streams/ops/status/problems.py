"""A plain sentence for each thing that is wrong with an installation."""

from collections.abc import Iterable, Iterator, Sequence

from streams.engine.dispatch.commands import TAKEN_PER_FREE_SLOT
from streams.engine.records.reports import Report
from streams.engine.times import iso_date
from streams.ops.roles import AGENT_INPUTS
from streams.ops.status import model
from streams.terminal import counted

BEHIND_SECONDS = 60
RETENTION_SHARE_MAX = 0.5
NEW_LETTER_MS = 3600 * 1000

_WITHOUT = {
    "executor": "no execution can start or go on",
    "coordinator": "no task reaches a worker, no schedule fires and no flow can be deployed",
    "worker": "every task that needs one waits",
    "indexer": "history and logs are not kept up",
}
_OWNERS = {each.agent: each.role for each in AGENT_INPUTS if each.has_table}
_UNITS = ((86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))


def of_outage(cause: str, age_seconds: float) -> str:
    return f"Nothing is known of the present, and the figures are {_span(age_seconds)} old. {cause}."


def of_replicas(replicas: Sequence[model.ReplicaStatus]) -> Iterator[str]:
    for role, consequence in _WITHOUT.items():
        if not _runs(role, replicas):
            yield f"No {role} is running, so {consequence}."
    for each in replicas:
        if each.state == "silent":
            yield f"The replica {each.name} has been silent since {each.last_heard[:19]}Z. It may be dead."
        elif each.state == "stuck":
            yield f"The replica {each.name} has an agent that is stuck. Restart it."
    if len(versions := sorted({each.version for each in replicas if each.state != "silent"})) > 1:
        yield f"The replicas run different releases: {', '.join(versions)}. Finish or undo the upgrade."


def of_reports(live: Sequence[Report]) -> Iterator[str]:
    for fault in sorted({fault for report in live for fault in report.faults}):
        yield f"{', '.join(sorted(each.replica for each in live if fault in each.faults))}: {fault}"


def of_triggers(unwatched: Sequence[str]) -> Iterator[str]:
    if unwatched:
        _, namespace, flow_id = unwatched[0].split(":")
        others = f" and {counted(len(unwatched) - 1, 'other flow')}" if len(unwatched) > 1 else ""
        yield f"No trigger replica is running, so nothing from outside starts {namespace}.{flow_id}{others}."


def of_failing_triggers(
    first: Sequence[model.FailingTrigger], count: int, viewer: str | None
) -> Iterator[str]:
    for each in first:
        which = f"The trigger {each.trigger_id}" if each.trigger_id else "Every outside trigger"
        whose = "" if viewer else f" in the tenant {each.tenant}"
        yield f"{which} of {each.namespace}.{each.flow_id}{whose} is failing: {each.error.rstrip('.')}."
    if count > len(first):
        others = counted(count - len(first), "failing trigger")
        yield f"That leaves out {others}. See `headrace trigger list`."


def of_agents(agents: Iterable[model.AgentStatus], replicas: Sequence[model.ReplicaStatus]) -> Iterator[str]:
    for agent in agents:
        topic, age, partitions = agent.topic, agent.oldest_unread_seconds, agent.partitions
        if lost := [each for each in partitions if each.lost_records]:
            yield f"Retention has dropped records that were never processed from {_named(lost)} of {topic}."
        yield from (
            f"A transaction that has not ended holds back {_named([each])} of {topic} from offset "
            f"{each.held_at}. See `kafka-transactions.sh find-hanging`."
            for each in partitions
            if each.held_at is not None
        )
        ownerless = [each for each in partitions if not each.replica]
        if ownerless and _runs(_OWNERS.get(agent.name), replicas):
            yield f"No replica holds {_named(ownerless)} of {topic}. A rebalance should mend that in seconds."
        if restoring := [each for each in partitions if each.restoring is not None]:
            # It is 0 until a restore has found its end.
            left = sum(each.restoring or 0 for each in restoring)
            progress = f", with {counted(left, 'record')} left" if left else ""
            yield f"Work on {_named(restoring)} of {topic} waits for a restore{progress}."
        behind = f"The {agent.name} agent is {counted(agent.lag, 'record')} behind on {topic}"
        if agent.retention_seconds and age > agent.retention_seconds * RETENTION_SHARE_MAX:
            yield (
                f"{behind}, and the oldest will be lost in {_span(agent.retention_seconds - age)}. "
                "Raise the topic's retention.ms now."
            )
        elif age > BEHIND_SECONDS:
            yield f"{behind}, and the oldest has waited {_span(age)}."


def of_workers(groups: Iterable[model.WorkerGroupStatus]) -> Iterator[str]:
    for group in groups:
        waiting = f"The worker group {group.name} has {counted(group.waiting, 'job')} waiting"
        if group.waiting and not group.slots:
            yield f"{waiting} and no worker. Start one with --worker-group {group.name}."
        elif group.waiting and group.busy >= group.slots:
            yield f"{waiting} and no free slot of {group.slots:,}. Add workers, or raise --slots."
        elif group.waiting and group.busy >= TAKEN_PER_FREE_SLOT * (group.slots - group.busy):
            yield f"{waiting}, and its last slots are kept for other flows. Add workers, or raise --slots."


def of_letters(unretried: Iterable[model.Letter], now: int) -> Iterator[str]:
    since = iso_date(now - NEW_LETTER_MS)
    if count := sum(each.date > since for each in unretried):
        yield f"The last hour has left {counted(count, 'dead letter')}. See `headrace dead-letter list`."


def _runs(role: str | None, replicas: Iterable[model.ReplicaStatus]) -> bool:
    return any(role in each.roles and each.state != "silent" for each in replicas)


def _named(partitions: Sequence[model.PartitionStatus]) -> str:
    return f"partition{'s' * (len(partitions) > 1)} {', '.join(str(each.partition) for each in partitions)}"


def _span(seconds: float) -> str:
    size, unit = next((each for each in _UNITS if seconds >= 2 * each[0]), _UNITS[-1])
    return counted(max(0, int(seconds // size)), unit)
