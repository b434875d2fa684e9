"""The ways in which a render stops short."""


class TemplateError(Exception):
    """The template cannot be parsed, or cannot be rendered with these variables."""


class LimitExceeded(TemplateError):
    """The template passed one of the limits in `limits.py`."""


class Undefined(TemplateError):
    """A variable or attribute does not exist. It never leaves a render except as a plain `TemplateError`."""

    def __init__(self, name: str, line: int, *, recoverable: bool = True) -> None:
        self.name = name
        self.line = line
        # `??`, `is defined` and `default` cannot see through arithmetic, a comparison or an `if`.
        self.recoverable = recoverable


class NeedsWorker(Exception):
    """The render reached the outside world, or work without a bound, and must be redone on a worker."""


def syntax_error(problem: str, line: int) -> TemplateError:
    return TemplateError(f"{problem} at line {line}")


def excerpt(text: str, length: int = 80) -> str:
    """Enough of a user's text for a message."""
    return text if len(text) <= length else text[:length] + "..."
