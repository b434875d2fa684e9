"""What a task may have the engine do in its tenant. The worker supplies it."""

from collections.abc import Collection, Mapping
from typing import Any, Protocol

import msgspec

from streams.flow.model import Task


class OpenPause(msgspec.Struct):
    """Names one pause of an execution, and no later one."""

    execution_id: str
    namespace: str
    flow_id: str
    revision: int
    task_id: str | None  # None for a pause by hand
    task_run_id: str
    began: int | None  # None in an execution that is too large to list its task runs
    attempt: int


class Controls(Protocol):
    """A method raises TaskError if the engine refuses."""

    def open_pause(self, execution_id: str) -> OpenPause:
        """Returns the execution's only open pause."""

    def resume(self, pause: OpenPause, inputs: Mapping[str, Any]) -> bool:
        """Returns False, having done nothing, if that pause has ended."""

    def switch_trigger(self, namespace: str, flow_id: str, trigger_id: str, *, enabled: bool) -> None: ...

    def unfinished(self, execution_ids: Collection[str]) -> set[str]:
        """Returns those of the executions that exist and are not over."""

    def perform(self, task: Task, source: str) -> dict[str, Any] | None:
        """Runs a task that the executor would run itself, such as a Log, and returns its outputs."""
