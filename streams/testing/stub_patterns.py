"""Stubs that serve many tasks: `fetch_*` by name, and `io.kestra.plugin.scripts.*` by type."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from streams.flow.grammar.tasks import CORE
from streams.flow.model import Kind, Task
from streams.tasks import specs

SUBFLOW = f"{CORE}flow.Subflow"


def is_pattern(key: str) -> bool:
    return "[" not in key and "?" not in key and ("*" in key or _is_type(key))


def best_pattern(keys: Iterable[str], name: str, type_: str) -> str | None:
    """A pattern of names wins over one of types, and then the longer. `*` alone comes last."""
    types = {type_, spec.type if (spec := specs().get(type_)) else type_}
    fitting = (
        key
        for key in filter(is_pattern, keys)
        if any(fnmatchcase(each, key) for each in (types if _is_type(key) else [name]))
    )
    return max(
        fitting, key=lambda key: (key != "*", not _is_type(key), len(key.replace("*", ""))), default=None
    )


def stubbed_type(task: Task) -> str | None:
    """Returns the type by which a pattern finds the task, if one can."""
    return {Kind.WORKER: task.plugin, Kind.SUBFLOW: SUBFLOW, Kind.BATCH_SUBFLOWS: SUBFLOW}.get(task.kind)


def _is_type(key: str) -> bool:
    """A task's id has no dot, and a flow's id is followed by a slash."""
    return "." in key and "/" not in key
