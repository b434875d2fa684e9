"""The properties with which the purge tasks choose what to remove."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Annotated

import msgspec

from streams.flow.fence import Fence
from streams.tasks import TaskError
from streams.tasks.history import Scope
from streams.tasks.plugin import Narrowing


@dataclass(kw_only=True)
class Flows:
    """A namespace includes those under it, unless there is a `flowId`."""

    namespace: Annotated[str | None, Narrowing] = None
    flow_id: Annotated[str | None, Narrowing] = None

    def __post_init__(self) -> None:
        if self.flow_id and not self.namespace:
            raise TaskError("`flowId` needs a `namespace`")

    def covers(self, namespace: str, flow_id: str) -> bool:
        if self.flow_id:
            return (namespace, flow_id) == (self.namespace, self.flow_id)
        return not self.namespace or f"{namespace}.".startswith(f"{self.namespace}.")


@dataclass(kw_only=True)
class Range(Flows):
    end_date: datetime
    start_date: Annotated[datetime | None, Narrowing] = None

    def scope(self) -> Scope:
        return Scope(self.end_date, self.start_date, self.namespace, self.flow_id)


@dataclass
class Namespaces:
    namespaces: Annotated[Sequence[str], Narrowing] = ()
    namespace_pattern: Annotated[str, Narrowing] = ""
    include_child_namespaces: bool = True

    def __post_init__(self) -> None:
        if self.namespaces and self.namespace_pattern:
            raise TaskError("set `namespaces` or `namespacePattern`, not both")

    def choose(self, known: Iterable[str], fence: Fence) -> list[str]:
        for namespace in self.namespaces:
            fence.check_change(namespace)
        known = filter(fence.owns, known)
        if not self.namespaces:
            return [each for each in known if fnmatchcase(each, self.namespace_pattern or "*")]
        parents = tuple(f"{each}." for each in self.namespaces) if self.include_child_namespaces else ()
        return [each for each in known if each in self.namespaces or each.startswith(parents)]


class Versions(msgspec.Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """A `behavior` that removes old versions."""

    before: datetime | None = None
    keep_amount: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        if self.before is not None and self.keep_amount is not None:
            raise ValueError("set `before` or `keepAmount`, not both")

    def keeps_latest(self) -> bool:
        """Kestra also deletes the latest if neither is set, as when a template has left one empty."""
        return self.keep_amount != 0
