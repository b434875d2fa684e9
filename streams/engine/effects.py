"""What the rules are given and what they hand back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Protocol, TypeVar

from streams.engine.levels import LEVEL
from streams.engine.records.base import Message, Row
from streams.engine.records.events import Verdict
from streams.flow.fence import Fences
from streams.flow.loading.dialects import Dialects
from streams.flow.vault import Cipher

R = TypeVar("R")


class Rows(Protocol):
    """An ordered table. `get` hands out one object per key; whoever changes it must `put` it."""

    def get(self, key: str, kind: type[R]) -> R | None: ...

    def put(self, key: str, row: object) -> None:
        """Putting None deletes the row."""

    def delete(self, key: str) -> None: ...

    def keys(self, prefix: str, start: str, limit: int) -> list[str]: ...

    def scan(self, prefix: str, start: str, limit: int, kind: type[R]) -> list[tuple[str, R]]: ...


class SetTimer(NamedTuple):
    due: int
    name: str
    command: Message


class SetChore(NamedTuple):
    """A timer for tidying up. It cannot be cancelled, and may be a few seconds late."""

    due: int
    command: Message


class CancelTimer(NamedTuple):
    due: int
    name: str


class Tombstone(NamedTuple):
    """Deletes a key of `worker-job`. For a job that has not ended, this also cancels it."""

    key: str
    group: str
    is_done: bool = False


class Count(NamedTuple):
    name: str
    amount: int = 1


class Notice(NamedTuple):
    """A line for the process's own log."""

    text: str


class Journaled(NamedTuple):
    """Changed rows that history keeps. None is a removal."""

    rows: dict[str, Row | None]


Effect = Message | SetTimer | SetChore | CancelTimer | Tombstone | Count | Notice | Journaled


class Refused(Exception):
    """A request cannot be met, and nothing has changed."""

    def __init__(self, verdict: Verdict, message: str) -> None:
        super().__init__(message)
        self.verdict = verdict


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A process's own settings, or the installation's from the catalog. Durations are milliseconds."""

    cipher: Cipher
    level: int = LEVEL
    plugin_defaults: Sequence[Mapping[str, Any]] = ()
    dialects: Dialects = field(default_factory=dict)
    globals: Mapping[str, Any] = field(default_factory=dict)
    envs: Mapping[str, str] = field(default_factory=dict)
    kestra: Mapping[str, str] = field(default_factory=dict)  # It has `url` and `environment`.
    writable_topics: Mapping[str, Sequence[str]] = field(default_factory=dict)  # Patterns, by tenant.
    fences: Fences = field(default_factory=dict)
    keep_jobs: int = 0
    keep_executions: int = 600_000
    keep_markers: int = 3_600_000
    lease: int | None = 10_000  # None where a worker cannot die alone.
    deliveries: int = 3
    running_limit: int = 0  # It bounds the executions of all flows, subflows aside. 0 is no limit.
    ring_limit: int = 10_000  # It bounds the executions that a ring of flows makes of one start.
    schedules: bool = True  # They are off where only one execution is wanted.

    def may_write(self, tenant: str, topic: str) -> bool:
        return any(fnmatchcase(topic, pattern) for pattern in self.writable_topics.get(tenant, ()))
