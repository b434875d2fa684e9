"""Records in the audit trail what no agent hears of: refusals, logins, and changes to the storage."""

import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace
from starlette.requests import Request

from streams.api.backend.agent_client import AgentClient
from streams.engine.audit import DETAIL_CHARACTERS_MAX
from streams.engine.levels import LEVEL
from streams.engine.records.audit import AuditEntry, Outcome
from streams.runtime.errors import Unavailable

REFUSALS_PER_SECOND = 20  # Anybody can be refused, so more are only counted, in the next entry.
WRONG_KEY_SECONDS = 60  # Likewise, a flow's webhooks get one entry in this time.

# The agents record what the routes of these families change, in the same transaction.
_OF_AGENTS = ("executions", "flows", "triggers", "pools", "holds", "events", "mcp")
# These call `Call.record` themselves.
_OWN = ("POST /tokens", "DELETE /tokens/{name}", "POST /namespaces", "DELETE /namespaces/{namespace}/kv")


def is_recorded_first(route: str) -> bool:
    """Whether a route that changes something gets an entry before it is called."""
    return not route.startswith("GET ") and route.split("/")[1] not in _OF_AGENTS and route not in _OWN


def shown_parameters(route: str, request: Request) -> dict[str, str]:
    """Returns those that are names. Another route's `key`, or a webhook's query, may be a secret."""
    if "/file" in route:
        given, names = dict(request.query_params), ["path", "from", "to"]
    else:
        given, names = request.path_params, ["key"] if "/kv/" in route else ["letter", "user", "name"]
    return {name: given[name] for name in names if name in given}


def shortened(details: Mapping[str, object]) -> dict[str, str]:
    return {name: str(each)[:DETAIL_CHARACTERS_MAX] for name, each in details.items() if each}


@dataclass
class _Tally:
    """The refusals of one kind."""

    until: float = 0.0
    count: int = 0  # in the period that lasts `until` then
    left_out: int = 0  # since the last entry


class Auditor:
    def __init__(self, agents: AgentClient) -> None:
        self._agents = agents
        self._tallies = defaultdict[str | None, _Tally](_Tally)  # for each flow with a webhook, and the rest

    async def write(self, entry: AuditEntry) -> None:
        """Raises if Kafka does not take the entry, so that nothing is done unrecorded."""
        if self._agents.client.installation.shared_settings().level >= LEVEL:
            await self._agents.write(entry)

    async def refused(self, entry: AuditEntry, status: int, webhooks_of: str | None = None) -> None:
        """For a wrong key, `webhooks_of` is the flow. A flood of those then hides no other refusal."""
        most, seconds = (1, WRONG_KEY_SECONDS) if webhooks_of else (REFUSALS_PER_SECOND, 1)
        tally = self._tallies[webhooks_of]
        if (now := time.monotonic()) >= tally.until:
            tally.until, tally.count = now + seconds, 0
        tally.count += 1
        if tally.count > most:
            tally.left_out += 1
            return
        entry.details |= shortened({"status": status, "leftOut": tally.left_out})
        tally.left_out = 0
        with suppress(Unavailable):
            await self.write(entry)

    async def failed(self, accepted: AuditEntry, status: int) -> None:
        """Repeats an entry with its request's status. After a server's error the outcome is still unknown."""
        outcome = "REFUSED" if status < 500 else "ACCEPTED"
        details = accepted.details | {"status": str(status)}
        with suppress(Unavailable):
            await self.write(replace(accepted, at=self._now(), outcome=outcome, details=details))

    async def note(self, actor: str | None, action: str, outcome: Outcome = "DONE", **details: str) -> None:
        entry = self.entry(actor, action, outcome)
        entry.details = shortened(details)
        with suppress(Unavailable):  # People must be able to sign in and look while Kafka is down.
            await self.write(entry)

    def entry(self, actor: str | None, action: str, outcome: Outcome) -> AuditEntry:
        """Makes one that concerns no tenant."""
        return AuditEntry(at=self._now(), tenant=None, actor=actor, action=action, outcome=outcome)

    def _now(self) -> int:
        return self._agents.client.installation.log.now()
