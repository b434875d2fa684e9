"""The least that each role must be allowed on a Kafka cluster with an authorizer."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from streams.ops.roles import AGENT_INPUTS
from streams.runtime.topics import changelog_of, shipped_topics

Resource = Literal["topic", "group", "transactionalId"]


class Acl(Struct, frozen=True):
    resource: Resource
    name: str
    pattern: Literal["literal", "prefix"]
    operations: tuple[str, ...]


class _Needs(NamedTuple):
    """What a role uses besides its agents' inputs and changelogs. Names are separated by spaces."""

    reads: str = ""
    writes: str = ""
    joins: str = ""
    serves: bool = True  # whether it mirrors the catalog, reports on itself and records identities
    collects_status: bool = False


_TOPICS = shipped_topics()
_NEEDS: Mapping[str, _Needs] = {
    "executor": _Needs(  # It records the settings, and the feature level that the reports allow.
        reads="replica-report",
        writes="execution-state-change execution-journal flow-command worker-job worker-inbox reply task-log "
        "dead-letter catalog audit",
    ),
    "coordinator": _Needs(writes="execution-command catalog worker-inbox reply dead-letter audit"),
    "worker": _Needs(  # `reply` and `flow-command` are for the tasks that act on flows and executions.
        reads="worker-inbox reply", writes="execution-command flow-command worker-job task-log dead-letter"
    ),
    "trigger": _Needs(  # It shares the flows out by subscribing to `flow-command`.
        reads="reply flow-command", writes="flow-command", joins="trigger"
    ),
    "indexer": _Needs(writes="dead-letter"),
    "api": _Needs(  # It writes imported executions to the journal, and their lines to `task-log`.
        reads="audit reply execution-state-change execution-journal",
        writes="audit execution-command flow-command dead-letter execution-journal task-log",
        collects_status=True,
    ),
    "setup": _Needs(writes="layout", serves=False),
    "operator": _Needs(  # It runs status, dead-letter, skip, replay, history rebuild, adopt and backup.
        reads="audit catalog reply executor-changelog flow-changelog state-change-changelog",
        # A dead letter may have come from any of these.
        writes=" ".join(["layout dead-letter catalog worker-inbox", *(each.topic for each in AGENT_INPUTS)]),
        serves=False,
        collects_status=True,
    ),
}
ROLES = tuple(_NEEDS)


def acls_of(roles: Collection[str], prefix: str = "", writable_topics: Iterable[str] = ()) -> list[Acl]:
    found: defaultdict[tuple[Resource, str], set[str]] = defaultdict(set)
    for role in roles:
        for resource, name, operation in _needs(role):
            found[resource, name].add(operation)
    own = [
        Acl(
            resource,
            prefix + name,
            "prefix" if resource == "transactionalId" else "literal",
            # Either of the two implies Describe.
            tuple(sorted(operations - {"Describe"} if operations & {"Read", "Write"} else operations)),
        )
        for (resource, name), operations in sorted(found.items())
    ]
    return own + [_for_emit(each) for each in sorted(set(writable_topics)) if "executor" in roles]


def _for_emit(pattern: str) -> Acl:
    """Write implies Describe. To Kafka, the literal name `*` means every topic."""
    is_prefix = pattern.endswith("*") and pattern != "*"
    return Acl(
        "topic", pattern[:-1] if is_prefix else pattern, "prefix" if is_prefix else "literal", ("Write",)
    )


def _needs(role: str) -> Iterator[tuple[Resource, str, str]]:
    needs = _NEEDS[role]
    reads, writes = ["layout", *needs.reads.split()], needs.writes.split()
    yield from (("topic", name, "Describe") for name in _TOPICS)  # Every role checks the partition counts.
    yield "group", "reader", "Describe"  # librdkafka looks up a group even to read outside one.
    yield from (("group", name, "Read") for name in needs.joins.split())
    if needs.serves:
        reads.append("catalog")
        writes += "replica-report", "layout"
    for each in AGENT_INPUTS:
        if each.role == role:
            reads.append(each.topic)
            yield "group", each.agent, "Read"
        if each.role == role and each.has_table:  # Timers and forwarded records go to the agent's input.
            reads.append(changelog_of(each.agent))
            writes += changelog_of(each.agent), each.topic
            yield "transactionalId", f"{each.agent}-", "Write"
    if needs.collects_status:  # Only reading tells a waiting record from a transaction's marker.
        watched = ["dead-letter", *(each.topic for each in AGENT_INPUTS)]
        reads += "replica-report", *watched
        yield from (("topic", name, "DescribeConfigs") for name in watched)
        yield from (("group", each.agent, "Describe") for each in AGENT_INPUTS)
    if role == "operator":  # A backup makes sure that this group has no member.
        yield "group", "trigger", "Describe"
    if role == "setup":
        operations = ("Create", "DescribeConfigs", "AlterConfigs")
        yield from (("topic", name, operation) for name in _TOPICS for operation in operations)
    yield from (("topic", name, "Read") for name in reads)
    yield from (("topic", name, "Write") for name in writes)
