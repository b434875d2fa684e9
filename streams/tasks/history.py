"""What a task can learn of its tenant's executions, and remove. The worker supplies it."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, Protocol

Level = Literal["TRACE", "DEBUG", "INFO", "WARN", "ERROR"]


class Scope(NamedTuple):
    """What a purge covers."""

    end_date: datetime
    start_date: datetime | None = None
    namespace: str | None = None  # It includes those under it, unless `flow_id` is set.
    flow_id: str | None = None


class Parts(NamedTuple):
    """What to purge of an execution."""

    execution: bool = True
    log: bool = True
    metrics: bool = True
    storage: bool = True


class Purged(NamedTuple):
    executions: int = 0
    lines: int = 0
    metrics: int = 0
    files: int = 0


class History(Protocol):
    """Executions and lines have the form that the HTTP API gives them.

    The first call waits until history has all that had happened by then, the triggering event included.
    """

    def execution(self, execution_id: str) -> dict[str, Any] | None:
        """Returns an execution with its task runs, or None if the tenant has no such execution."""

    def causes(self, execution_id: str) -> list[dict[str, Any]]:
        """What decided an ended execution's state, then each subflow's in turn. The last is the root."""

    def executions(
        self,
        *,
        namespace: str | None = None,
        flow_id: str | None = None,
        states: Sequence[str] = (),
        labels: Mapping[str, str] | None = None,
        since: datetime | None = None,
        limit: int = 100,
    ) -> list[dict[str, Any]]:
        """Lists executions newest first, without task runs. A namespace includes those under it."""

    def count(
        self,
        namespace: str,
        flow_id: str | None,
        states: Sequence[str],
        since: datetime,
        until: datetime | None,
    ) -> int:
        """Counts the executions that started between the dates. A namespace leaves out those under it."""

    def logs(
        self, execution_id: str, *, level: Level = "TRACE", task_id: str | None = None
    ) -> Iterator[dict[str, Any]]:
        """The lines of that level or above, in order."""

    def purge_executions(self, scope: Scope, states: Sequence[str], parts: Parts) -> Purged:
        """Purges the executions in the scope that are over."""

    def purge_logs(self, scope: Scope, levels: Sequence[Level], execution_id: str | None) -> int:
        """Purges log lines, but no metrics, and returns how many."""
