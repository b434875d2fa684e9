"""What a route is given: the request, who makes it and for which tenant, and the ways to the engine."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from threading import Event
from typing import Any

from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from streams import exact_json
from streams.api.auth import visibility
from streams.api.auth.access import Grant
from streams.api.backend.agent_client import AgentClient
from streams.api.backend.history_client import HistoryClient
from streams.api.backend.log_poller import LogPoller
from streams.api.backend.subscriptions import SharedReader
from streams.api.errors import VERDICT_STATUSES, ApiError
from streams.engine.levels import LEVEL
from streams.engine.records.base import flow_key
from streams.engine.records.commands import TRACE_PATTERN, Action, Replay, Start
from streams.engine.records.events import Reply
from streams.engine.records.flows import FlowRequest, Revision
from streams.engine.records.gates import PoolRequest
from streams.engine.records.holds import HoldRequest
from streams.engine.records.mailboxes import EventRequest
from streams.flow.model import Flow
from streams.flow.problems import FlowError
from streams.flow.vault import MARK
from streams.installation import Installation
from streams.ops.status.collector import StatusCollector
from streams.storage import Files
from streams.storage.purged_revisions import last_purged

IDEMPOTENCY_HEADER = "Idempotency-Key"


@dataclass(frozen=True)
class Backend:
    installation: Installation
    agents: AgentClient
    history: HistoryClient
    collector: StatusCollector
    state_changes: SharedReader
    journal: SharedReader
    logs: LogPoller
    stop: Event


@dataclass(frozen=True)
class Call:
    backend: Backend
    request: Request
    tenant: str
    grant: Grant | None  # None for a webhook's caller, who shows no credentials

    @property
    def actor(self) -> str | None:
        return self.grant.actor if self.grant else None

    @property
    def sees_every_tenant(self) -> bool:
        return self.grant is not None and self.grant.tenant is None

    @property
    def sees_secrets(self) -> bool:
        return self.grant is not None and self.grant.writes

    @property
    def may_add_guards(self) -> bool:
        """Whether a route may add a condition such as `ifAttempt`, which is refused during an upgrade."""
        return self.installation.shared_settings().level >= LEVEL

    @property
    def installation(self) -> Installation:
        return self.backend.installation

    @property
    def history(self) -> HistoryClient:
        return self.backend.history

    @property
    def files(self) -> Files:
        return self.installation.services.files

    async def ask(
        self,
        request: Action | FlowRequest | PoolRequest | EventRequest | HoldRequest,
        as_of: int | None = None,
    ) -> Reply:
        """Asks in this call's tenant, so that no route can forget to."""
        request.tenant, request.actor = self.tenant, request.actor or self.actor
        trace = self.request.headers.get("traceparent", "")
        if isinstance(request, Start):
            request.trace = trace if re.match(TRACE_PATTERN, trace) else None
        if isinstance(request, Start | Replay):
            request.repeatable = bool(self.request.headers.get(IDEMPOTENCY_HEADER))
        return await self.backend.agents.ask(request, as_of)

    def accept(self, reply: Reply, statuses: Mapping[str, int] = {}) -> Reply:
        """Raises unless the verdict is "done". `statuses` are the route's own, by verdict."""
        if reply.verdict != "done":
            status = statuses.get(reply.verdict, VERDICT_STATUSES[reply.verdict])
            raise ApiError(status, self.shown(reply.message))
        return reply

    async def revision(self, namespace: str, flow_id: str, number: int | None = None) -> Revision:
        """Returns the flow's latest revision, or a numbered one, which outlasts the flow's deletion."""
        catalog, key = self.installation.catalog, flow_key(self.tenant, namespace, flow_id)
        end = await self.backend.agents.catalog_end()
        found = catalog.latest(key, end) if number is None else catalog.revision(key, number, end)
        if found is None or found.deleted:
            at = "" if number is None else f" at revision {number}"
            raise ApiError(404, f"There is no flow {namespace}.{flow_id}{at}")
        return self.visible(found)

    async def chosen_revision(self, namespace: str, flow_id: str, number: int | None) -> Revision:
        """Returns a revision that the caller has named. Only executions may still use a purged one."""
        found = await self.revision(namespace, flow_id, number)
        if number is not None and number <= await self.last_purged(namespace, flow_id):
            raise ApiError(404, f"Revision {number} of {namespace}.{flow_id} has been purged")
        return found

    async def last_purged(self, namespace: str, flow_id: str) -> int:
        return await run_in_threadpool(last_purged, self.files, self.tenant, namespace, flow_id)

    async def revisions(self) -> list[Revision]:
        """Returns the latest revision of each of the tenant's flows, sorted by namespace and id."""
        flows = self.installation.catalog.flows(await self.backend.agents.catalog_end())
        own = (each for each in flows if each.flow.startswith(f"{self.tenant}:"))
        return sorted(map(self.visible, own), key=names_of)

    def visible(self, revision: Revision) -> Revision:
        if self.grant is None or self.grant.writes or "Webhook" not in revision.source:
            return revision
        try:
            source = visibility.without_webhook_keys(self.flow(revision))
        except FlowError:  # The webhooks of a flow that does not load start nothing.
            return revision
        return replace(revision, source=source)

    def flow(self, revision: Revision) -> Flow:
        return self.installation.catalog.compile(revision)

    def shown(self, value: Any) -> Any:
        """Opens or masks a JSON value for this caller. It may block on storage."""
        vault = self.installation.vault(self.tenant)
        if self.sees_secrets:
            return visibility.opened(vault, value)
        return visibility.masked(vault, value, is_sender=self.grant is None)

    async def encode(self, value: Any) -> bytes:
        """Returns the value as JSON, with sealed and stored values opened or masked for this caller."""
        encoded = exact_json.encode(value)
        if MARK.encode() not in encoded and (self.sees_secrets or b'.Webhook"' not in encoded):
            return encoded
        return await run_in_threadpool(lambda: exact_json.encode(self.shown(exact_json.to_builtins(value))))


def names_of(revision: Revision) -> tuple[str, str]:
    """The flow's namespace and id."""
    _, namespace, flow_id = revision.flow.split(":")
    return namespace, flow_id
