"""The records of `audit`: who did what, or was refused. They hold names, and never a user's value."""

from typing import Literal

from streams.engine.records.base import Message

# ACCEPTED is for a request that was recorded before anybody knew how it would end.
Outcome = Literal["DONE", "ACCEPTED", "REFUSED"]


class AuditEntry(Message, kw_only=True):
    at: int
    tenant: str | None  # None for what concerns the whole installation.
    actor: str | None
    action: str
    outcome: Outcome
    namespace: str | None = None
    flow_id: str | None = None
    execution_id: str | None = None
    details: dict[str, str] = {}

    @property
    def key(self) -> str:
        return self.tenant or ""
