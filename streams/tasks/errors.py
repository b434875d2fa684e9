"""The ways in which a task stops short on purpose."""

from typing import Any


class TaskError(Exception):
    """An expected failure: the message is shown as it is, and the outputs are kept."""

    def __init__(self, message: str, outputs: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.outputs = outputs


class Cancelled(BaseException):
    """The task was killed or timed out. It is no `Exception`, so that a task's own handlers let it pass."""


def without_value(error: Exception) -> str:
    """A conversion error quotes its value escaped and cut short, a form in which masking misses a secret."""
    return str(error).partition(", got ")[0]
