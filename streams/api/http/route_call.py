"""What a route is given: the request, who makes it and for which tenant, and the ways to the engine."""

import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from threading import Event
from typing import Any

from msgspec.structs import replace
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from streams import exact_json
from streams.api.auth import visibility
from streams.api.auth.auditing import Auditor, is_recorded_first, shortened, shown_parameters
from streams.api.auth.callers import Callers
from streams.api.auth.needs import Need
from streams.api.auth.roles import NOWHERE, WHOLE, Caller, Scope
from streams.api.backend.agent_client import AgentClient
from streams.api.backend.history_client import HistoryClient
from streams.api.backend.log_poller import LogPoller
from streams.api.backend.subscriptions import SharedReader
from streams.api.errors import VERDICT_STATUSES, ApiError, RefusedByAgent
from streams.engine.ids import owner_of_task_run
from streams.engine.levels import LEVEL
from streams.engine.records.audit import AuditEntry, Outcome
from streams.engine.records.base import flow_key
from streams.engine.records.commands import TRACE_PATTERN, Action, Describe, Replay, Resume, Start
from streams.engine.records.events import Reply
from streams.engine.records.flows import Deploy, FlowRequest, Revision
from streams.engine.records.gates import PoolRequest
from streams.engine.records.holds import HoldRequest
from streams.engine.records.mailboxes import EventRequest
from streams.flow.model import Flow, Trigger
from streams.flow.problems import FlowError
from streams.flow.vault import MARK
from streams.history import Filter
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
    callers: Callers
    auditor: Auditor
    # Triggers' states as the overview last found them, oldest first, each with the time until which it holds.
    trigger_states: dict[Hashable, tuple[int, Any]] = field(default_factory=dict)


@dataclass
class Call:
    """It keeps to the namespaces in which the caller has the role that the route needs."""

    backend: Backend
    request: Request
    tenant: str
    caller: Caller | None  # None for a webhook's caller, who shows no credentials
    need: Need | None
    route: str = ""  # its method and path, as the manual has them
    namespace: str | None = None  # the one that the path is about, if that has been looked at
    denied: set[str | None] = field(default_factory=set)  # the namespaces that it was refused
    recorded: AuditEntry | None = None  # what was written before its work began
    _checked: dict[str, str] = field(default_factory=dict)  # executions' namespaces, by their ids

    @cached_property
    def scope(self) -> Scope:
        return self.caller.scope(self.need.role, self.tenant) if self.caller and self.need else WHOLE

    @property
    def actor(self) -> str | None:
        return self.caller.name if self.caller else None

    @property
    def sees_every_tenant(self) -> bool:
        return self.caller is not None and self.caller.may("viewer", None)

    @property
    def sees_secrets(self) -> bool:
        """Whether the caller could deploy a flow in every namespace that the answer may be about."""
        authored = self.caller.scope("author", self.tenant) if self.caller else NOWHERE
        return authored == self.scope or all(map(authored.covers, {self.namespace, *self._checked.values()}))

    @property
    def narrowing(self) -> list[Filter]:
        """The filters that keep a search to the caller's namespaces."""
        return [] if self.scope.is_whole else [Filter("namespace", "WITHIN", self.scope.namespaces)]

    @property
    def reach(self) -> list[str] | None:
        """The namespaces in which the caller is an author, or None for all."""
        if self.caller is None or (scope := self.caller.scope("author", self.tenant)).is_whole:
            return None
        return sorted(scope.namespaces)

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

    async def admit(self) -> None:
        """Refuses a caller who lacks the route's need, or lacks it for what the path names."""
        if self.caller is None or self.need is None:
            return
        role, on = self.need
        if on == "installation" and not self.caller.may(role, None):
            raise ApiError(403, f"This needs the role {role} on every tenant")
        if on == "tenant":
            self.check(None)
        if namespace := self.request.path_params.get("namespace"):
            self.namespace = namespace
            self.check(namespace)
        execution_id = self.request.path_params.get("execution_id")
        if self.scope == NOWHERE:
            if execution_id and self.caller.scope("viewer", self.tenant) != NOWHERE:
                self.denied.add(await self._namespace_of(execution_id))
            raise ApiError(403, f"This needs the role {role} on its namespace, in the tenant {self.tenant}")
        if execution_id and not self.scope.is_whole:
            self.namespace = await self._allowed_namespace_of(execution_id)
        elif execution_id and (self.reach or is_recorded_first(self.route)):
            with suppress(ApiError):  # Its namespace decides who is shown secrets, and the audit entry.
                self.namespace = await self._allowed_namespace_of(execution_id)

    def allows(self, namespace: str | None) -> bool:
        """None stands for the whole tenant."""
        return self.scope.covers(namespace)

    def check(self, namespace: str | None) -> None:
        if self.need and not self.allows(namespace):
            self.denied.add(namespace)
            place = f"the tenant {self.tenant}" if namespace is None else f"the namespace {namespace}"
            raise ApiError(403, f"This needs the role {self.need.role} on {place}")

    def check_execution(self, execution_id: str, namespace: str) -> None:
        """To a caller who may not even see an execution, it does not exist."""
        if (
            not self.allows(namespace)
            and self.caller
            and not self.caller.may("viewer", self.tenant, namespace)
        ):
            self.denied.add(namespace)
            raise ApiError(404, f"There is no execution {execution_id}")
        self.check(namespace)
        self._checked[execution_id] = namespace

    async def record(self, namespace: str | None, **details: object) -> None:
        """Writes the audit entry of a route that must first read its body, or look something up."""
        await self.backend.auditor.write(entry := self.audit_entry("ACCEPTED", namespace, details))
        self.recorded = entry

    def audit_entry(
        self, outcome: Outcome, namespace: str | None, details: Mapping[str, object] = {}
    ) -> AuditEntry:
        named = self.request.path_params
        return AuditEntry(
            at=self.installation.log.now(),
            tenant=self.tenant,
            actor=self.actor,
            action=self.route,
            outcome=outcome,
            namespace=namespace or named.get("namespace") or self.namespace,
            flow_id=named.get("flow_id"),
            execution_id=named.get("execution_id"),
            details=shortened({**shown_parameters(self.route, self.request), **details}),
        )

    def unbounded(self) -> "Call":
        """The same call, for what follows from an allowed action in any namespace, as for its subflows."""
        return Call(self.backend, self.request, self.tenant, self.caller, None)

    async def ask(
        self,
        request: Action | FlowRequest | PoolRequest | EventRequest | HoldRequest,
        as_of: int | None = None,
        *,
        keeps_reach: bool = False,
    ) -> Reply:
        """Asks in this call's tenant, and within its scope, so that no route can forget to."""
        if not self.scope.is_whole:
            await self._check_request(request)
        if isinstance(request, Deploy) and not keeps_reach:
            request.reach = self.reach
        if isinstance(request, Resume) and self.caller:
            request.groups = list(self.caller.groups)
        request.tenant, request.actor = self.tenant, request.actor or self.actor
        trace = self.request.headers.get("traceparent", "")
        if isinstance(request, Start):
            request.trace = trace if re.match(TRACE_PATTERN, trace) else None
        if isinstance(request, Start | Replay):
            request.repeatable = bool(self.request.headers.get(IDEMPOTENCY_HEADER))
        reply = await self.backend.agents.ask(request, as_of)
        if reply.execution:
            self.check_execution(reply.execution.id, reply.execution.namespace)
        return reply

    def accept(self, reply: Reply, statuses: Mapping[str, int] = {}) -> Reply:
        """Raises unless the verdict is "done". `statuses` are the route's own, by verdict."""
        if reply.verdict != "done":
            status = statuses.get(reply.verdict, VERDICT_STATUSES[reply.verdict])
            raise RefusedByAgent(status, self.shown(reply.message))
        return reply

    async def revision(self, namespace: str, flow_id: str, number: int | None = None) -> Revision:
        """Returns the flow's latest revision, or a numbered one, which outlasts the flow's deletion."""
        self.check(namespace)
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
        """Returns the latest revision of each flow in the call's scope, sorted by namespace and id."""
        flows = self.installation.catalog.flows(await self.backend.agents.catalog_end())
        own = (each for each in flows if each.flow.startswith(f"{self.tenant}:"))
        return sorted((self.visible(each) for each in own if self.allows(names_of(each)[0])), key=names_of)

    def visible(self, revision: Revision) -> Revision:
        if self.caller is None or "Webhook" not in revision.source:
            return revision
        if self.caller.may("author", self.tenant, names_of(revision)[0]):
            return revision
        source = visibility.without_webhook_keys(revision.source, self.flow_if_it_loads(revision))
        return replace(revision, source=source)

    def flow(self, revision: Revision) -> Flow:
        return self.installation.catalog.compile(revision)

    def flow_if_it_loads(self, revision: Revision) -> Flow | None:
        """A flow that a new release or new plugin defaults have broken must not hide the others."""
        with suppress(FlowError):
            return self.flow(revision)
        return None

    def is_off(self, revision: Revision, trigger: Trigger) -> bool:
        """Whether a webhook or a tool is disabled, in the source or by its switch."""
        catalog = self.installation.catalog
        is_switched_off = catalog.is_switched_off(revision.flow, trigger.id, catalog.offset)
        return self.flow(revision).disabled or trigger.disabled or is_switched_off

    def shown(self, value: Any) -> Any:
        """Opens or masks a JSON value for this caller. It may block on storage."""
        vault = self.installation.vault(self.tenant)
        if self.sees_secrets:
            return visibility.opened(vault, value)
        return visibility.masked(vault, value, is_sender=self.caller is None)

    async def encode(self, value: Any) -> bytes:
        """Returns the value as JSON, with sealed and stored values opened or masked for this caller."""
        encoded = exact_json.encode(value)
        if MARK.encode() not in encoded and (self.sees_secrets or b'.Webhook"' not in encoded):
            return encoded
        return await run_in_threadpool(lambda: exact_json.encode(self.shown(exact_json.to_builtins(value))))

    async def _check_request(self, request: object) -> None:
        if not isinstance(request, Action) or isinstance(request, Start):
            self.check(getattr(request, "namespace", None))
        elif not isinstance(request, Describe):  # A description is checked when it comes back.
            await self._allowed_namespace_of(request.execution_id)

    async def _allowed_namespace_of(self, execution_id: str) -> str:
        """An id that no execution has may be that of a Loop's pass, which goes by its execution."""
        for each in filter(None, (execution_id, owner_of_task_run(execution_id))):
            if namespace := self._checked.get(each) or await self._namespace_of(each):
                self.check_execution(each, namespace)
                return namespace
        raise ApiError(404, f"There is no execution {execution_id}")

    async def _namespace_of(self, execution_id: str) -> str | None:
        reply = await self.backend.agents.ask(Describe(tenant=self.tenant, execution_id=execution_id))
        if reply.execution:
            return reply.execution.namespace
        if reply.sequence:  # The executor has purged it.
            await self.history.reaches(self.tenant, execution_id, reply.sequence)
        head = await self.history.query(lambda history: history.head(self.tenant, execution_id))
        return head.namespace if head else None


def names_of(revision: Revision) -> tuple[str, str]:
    """The flow's namespace and id."""
    _, namespace, flow_id = revision.flow.split(":")
    return namespace, flow_id
