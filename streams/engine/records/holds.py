"""Holds, which stop work for a while and lose none of it, and triggers' switches.

A hold's scope is TENANT:NAMESPACE:FLOW, TENANT:NAMESPACE with its children, TENANT, or empty for everything.
"""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, field

from streams.engine.records.base import MAIN_TENANT, Message, Part, Row
from streams.engine.records.flows import Tick
from streams.engine.records.gates import FlowCommand, RequestSlot
from streams.engine.records.jobs import Name, Queue

PER_SECOND = 50
IMPORT_REASON = "Runs in Kestra"


def scopes_of(flow: str) -> Iterator[str]:
    """Yields every scope that covers the flow, the widest first."""
    tenant, namespace, _ = flow.split(":", 2)
    parts = namespace.split(".")
    yield from ("", tenant, *(f"{tenant}:{'.'.join(parts[:end])}" for end in range(1, len(parts) + 1)), flow)


def gate_of(scope: str) -> str:
    return f"hold:*:{scope.replace(':', ',') or '*'}"


def names_in(scope: str) -> tuple[str | None, str | None, str | None]:
    """Returns the tenant, namespace and flow id, as far as the scope gives them."""
    tenant, namespace, flow_id = f"{scope}::".split(":")[:3]
    return tenant or None, namespace or None, flow_id or None


def scope_text(tenant: str | None, namespace: str | None, flow_id: str | None) -> str:
    if not namespace:
        return f"the tenant {tenant}" if tenant else "everything"
    name = f"the flow {namespace}.{flow_id}" if flow_id else f"the namespace {namespace}"
    return name if tenant == MAIN_TENANT else f"{name} of the tenant {tenant}"


class Hold(Part, kw_only=True):
    id: str
    scope: str
    reason: str
    at: int
    actor: str | None = None
    drains: bool = False  # What is running goes on to its end.
    per_second: int = 0  # It has been released, and lets so many through.

    @property
    def is_of_import(self) -> bool:
        """Whether it says that Kestra is still in charge."""
        return self.reason == IMPORT_REASON and not self.per_second


class Held(Message, kw_only=True):
    """The scope's hold, or none, from this offset of the catalog on."""

    scope: str
    hold: Hold | None = None
    version: str  # It keeps compaction from taking the earlier records, which a replay needs.

    @property
    def key(self) -> str:
        return f"hold:{self.scope}@{self.version}"


class Switched(Message, kw_only=True):
    """A trigger that fires outside the flow agent is off, or on again, from this offset of the catalog on."""

    flow: str
    trigger_id: str
    disabled: bool
    version: str

    @property
    def key(self) -> str:
        return f"switch:{self.flow}/{self.trigger_id}@{self.version}"


class HoldRequest(Message, kw_only=True):
    """Without a namespace it means the tenant, or else `everything`."""

    tenant: Name = MAIN_TENANT
    namespace: Name | None = None
    flow_id: Name | None = None
    everything: bool = False
    request: str | None = None
    actor: str | None = None

    @property
    def scope(self) -> str:
        names = (self.tenant, self.namespace, self.namespace and self.flow_id)
        return "" if self.everything else ":".join(filter(None, names))

    @property
    def key(self) -> str:
        return gate_of(self.scope)


class AddHold(HoldRequest, kw_only=True):
    reason: Annotated[str, Meta(min_length=1, max_length=1000)]
    drains: bool = False


class RemoveHold(HoldRequest, kw_only=True):
    per_second: Annotated[int, Meta(ge=1, le=10_000)] = PER_SECOND
    if_id: str | None = None  # It is refused unless this is the hold.


class DescribeHold(HoldRequest, kw_only=True):
    pass


class HoldTick(FlowCommand, kw_only=True):
    """Has a schedule's tick sent again once the hold is released."""

    tick: Tick


class LetThrough(FlowCommand, kw_only=True):
    due: int


class HoldGate(Row, kw_only=True):
    hold: Hold
    queue: Queue = field(default_factory=Queue)
    due: int = 0  # When its timer is due.


class HeldWork(Row, kw_only=True):
    request: RequestSlot | None = None
    tick: Tick | None = None
