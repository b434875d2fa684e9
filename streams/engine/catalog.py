"""A mirror of the `catalog` topic: every revision of every flow, and the skip list.

A record names the catalog offset that it may see, and is answered as of that offset whatever has
arrived since. That is what makes a replay see the flows that the first run saw.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from streams.engine.records.flows import Revision, SkipEntry, Skipped
from streams.flow.loader import load_flow
from streams.flow.model import Flow

COMPILED_FLOWS_MAX = 20_000


class Catalog:
    """One thread applies entries while others read; each reads only below an offset already applied."""

    def __init__(self, plugin_defaults: Sequence[Mapping[str, Any]] = ()) -> None:
        self.offset = 0  # everything below it has been applied
        self.catch_up: Callable[[int], None] = lambda _: None  # set by whoever applies the entries
        self.compile: Callable[[str], Flow] = lru_cache(COMPILED_FLOWS_MAX)(
            lambda source: load_flow(source, defaults=plugin_defaults)
        )
        self._revisions: dict[str, list[tuple[int, Revision]]] = {}
        self._listeners: defaultdict[str, tuple[str, ...]] = defaultdict(tuple)
        self._prefix_lengths: frozenset[int] = frozenset()
        self._skipped: frozenset[tuple[str, str]] = frozenset()

    def apply(self, offset: int, entry: Revision | Skipped) -> None:
        if isinstance(entry, Skipped):
            named = {(entry.entry.kind, entry.entry.name)}
            self._skipped = self._skipped | named if entry.skipped else self._skipped - named
            return
        revisions = self._revisions.setdefault(entry.flow, [])
        if revisions and entry.revision <= revisions[-1][1].revision:
            return  # a revision is immutable
        revisions.append((offset, entry))
        for interest in entry.interests:
            if entry.flow not in self._listeners[interest]:
                self._listeners[interest] += (entry.flow,)
            _, kind, text = interest.split(":", 2)
            if kind == "prefix":
                self._prefix_lengths |= {len(text)}

    def reach(self, offset: int) -> None:
        if offset > self.offset:
            self.catch_up(offset)

    def latest(self, flow_key: str, as_of: int) -> Revision | None:
        """The newest revision, unless the flow has been deleted."""
        revisions = self._revisions.get(flow_key, ())
        count = bisect_left(revisions, as_of, key=lambda entry: entry[0])
        return revisions[count - 1][1] if count and not revisions[count - 1][1].deleted else None

    def revision(self, flow_key: str, number: int, as_of: int) -> Revision | None:
        revisions = self._revisions.get(flow_key, ())
        place = bisect_left(revisions, number, key=lambda entry: entry[1].revision)
        if place == len(revisions):
            return None
        offset, found = revisions[place]
        return found if found.revision == number and offset < as_of else None

    def revisions(self, flow_key: str) -> list[Revision]:
        return [revision for _, revision in self._revisions.get(flow_key, ())]

    def flows(self, as_of: int) -> Iterator[Revision]:
        return filter(None, (self.latest(key, as_of) for key in list(self._revisions)))

    def listeners(self, tenant: str, namespace: str, flow_id: str, as_of: int) -> list[Revision]:
        """The flows with a trigger that could care about this flow's executions."""
        if not self._listeners:
            return []
        interests = [
            interest_key(tenant, "any", ""),
            interest_key(tenant, "namespace", namespace),
            interest_key(tenant, "flow", f"{namespace}/{flow_id}"),
            *(interest_key(tenant, "prefix", namespace[:length]) for length in self._prefix_lengths),
        ]
        keys = sorted({key for interest in interests for key in self._listeners.get(interest, ())})
        return [found for key in keys if (found := self.latest(key, as_of)) and found.interests]

    def skips(self, flow_key: str, execution_id: str = "") -> bool:
        """As of now, not of an offset: the point is to stop records that are already in the log."""
        return bool(self._skipped) and not self._skipped.isdisjoint(
            [("execution", execution_id), ("flow", flow_key), ("namespace", flow_key.rpartition(":")[0])]
        )

    def skip_list(self) -> list[SkipEntry]:
        return [SkipEntry(kind=kind, name=name) for kind, name in sorted(self._skipped)]  # type: ignore[arg-type]


def interest_key(tenant: str, kind: str, text: str) -> str:
    return f"{tenant}:{kind}:{text}"
