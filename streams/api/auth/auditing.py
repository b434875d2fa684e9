"""Records in the audit trail what no agent hears of: refusals, logins, and changes to the storage."""

import time
from contextlib import suppress

from streams.api.backend.agent_client import AgentClient
from streams.api.http.route_call import Call
from streams.api.http.routing import Operation
from streams.engine.levels import LEVEL
from streams.engine.records.audit import AuditEntry, Outcome
from streams.runtime.errors import Unavailable

REFUSALS_PER_SECOND = 20  # Anybody can be refused, so more are only counted, in the next entry.
NAME_CHARACTERS_MAX = 300

# The agents record what the routes of these families change, in the same transaction.
_OF_AGENTS = ("executions", "flows", "triggers", "pools", "holds", "events", "mcp")
_SHOWN = ("key", "path", "from", "to", "letter", "token", "user", "name")  # No other parameter is.


class Auditor:
    def __init__(self, agents: AgentClient) -> None:
        self._agents = agents
        self._second = self._refusals = self._left_out = 0

    async def before(self, operation: Operation, call: Call) -> None:
        """Raises if Kafka does not take the entry, so that nothing is done unrecorded."""
        is_change = operation.changes and operation.method != "GET"
        if is_change and operation.path.split("/")[1] not in _OF_AGENTS:
            await self._write(self._entry(operation, call, "ACCEPTED"))

    async def refused(self, operation: Operation, call: Call, status: int) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._refusals = second, 0
        self._refusals += 1
        if self._refusals > REFUSALS_PER_SECOND:
            self._left_out += 1
            return
        entry = self._entry(operation, call, "REFUSED")
        entry.details |= {"status": str(status)} | (
            {"leftOut": str(self._left_out)} if self._left_out else {}
        )
        self._left_out = 0
        with suppress(Unavailable):
            await self._write(entry)

    async def note(self, actor: str | None, action: str, outcome: Outcome) -> None:
        now = self._agents.client.installation.log.now()
        with suppress(Unavailable):  # People must be able to sign in and look while Kafka is down.
            await self._write(AuditEntry(at=now, tenant=None, actor=actor, action=action, outcome=outcome))

    async def _write(self, entry: AuditEntry) -> None:
        if self._agents.client.installation.shared_settings().level >= LEVEL:
            await self._agents.write(entry)

    def _entry(self, operation: Operation, call: Call, outcome: Outcome) -> AuditEntry:
        request = call.request
        given = {
            name: text[:NAME_CHARACTERS_MAX]
            for name, text in {**request.query_params, **request.path_params}.items()
        }
        return AuditEntry(
            at=call.installation.log.now(),
            tenant=call.tenant,
            actor=call.actor,
            action=f"{operation.method} {operation.path}",
            outcome=outcome,
            namespace=request.path_params.get("namespace") or call.namespace,
            flow_id=request.path_params.get("flow_id"),
            execution_id=request.path_params.get("execution_id"),
            details={name: given[name] for name in _SHOWN if name in given},
        )
