"""What is wrong with a flow, where, and what to do about it."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

Path = tuple[str | int, ...]  # the keys and indexes that lead to a value
Severity = Literal["error", "warning"]
ProblemKind = Literal[
    "file",
    "syntax",  # not YAML
    "limit",
    "unknown-type",
    "unknown-property",
    "missing",
    "bad-value",
    "duplicate",
    "template",
    "ignored",  # accepted, to no effect
    "dialect",  # It means something else in the other dialect.
    "reference",  # A template names what is not there, or a condition tests nothing.
]


class Problem(Struct, frozen=True, kw_only=True):
    severity: Severity
    kind: ProblemKind
    line: int  # Lines and columns count from 1.
    column: int
    path: str = ""  # such as `tasks[fetch].retry.interval`
    message: str
    way_out: str = ""
    type: str | None = None  # for "unknown-type": the type that is missing
    document: int = 0  # which flow of the source, from 0

    @property
    def text(self) -> str:
        """The path, the message and the way out, on one line."""
        said = f"{self.message}; {self.way_out}" if self.way_out else self.message
        return f"{self.path}: {said}" if self.path else said

    def __str__(self) -> str:
        return f"{self.line}:{self.column}: {self.severity}: {self.text}"


class FlowError(Exception):
    """A source is not one valid flow."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(problems)
        self.problems = tuple(problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Finding(Struct, frozen=True):
    """A problem that knows its path, and not yet its line."""

    path: Path
    message: str
    way_out: str = ""
    kind: ProblemKind = "bad-value"
    severity: Severity = "error"
    type: str | None = None
    text_line: int = 0  # the line within the text at the path, from 1


def did_you_mean(word: str, known: Iterable[str], *, cutoff: float = 0.7) -> str:
    """A question that names the nearest known word, or nothing if none is near."""
    from difflib import get_close_matches

    by_lower_case = {each.lower(): each for each in known}
    nearest = get_close_matches(word[:200].lower(), by_lower_case, n=1, cutoff=cutoff)
    return f"did you mean `{by_lower_case[nearest[0]]}`?" if nearest else ""
