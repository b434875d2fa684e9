"""A mirror of the `catalog` topic: every revision of every flow, the settings, the holds and the skip list.

A record names the catalog offset that it may see, and is answered as of that offset whatever has
arrived since. That is what makes a replay see the flows that the first run saw.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from streams.engine.effects import Settings
from streams.engine.levels import FIRST_LEVEL
from streams.engine.records.flows import Revision, SkipEntry, Skipped
from streams.engine.records.holds import Held, Hold, Switched, scopes_of
from streams.engine.records.rows import Execution
from streams.flow.fence import Fence, Fences, fence_of
from streams.flow.loading.loader import load_flow
from streams.flow.model import Flow, Trigger
from streams.pebble import Dialect

T = TypeVar("T")
Entry = Revision | Skipped | Held | Switched

SMALL_FLOWS_KEPT, LARGE_FLOWS_KEPT = 2000, 16
SMALL_FLOW_CHARACTERS = 10_000

_OFFSET = itemgetter(0)


def cached_by_size(read: Callable[..., T]) -> Callable[..., T]:
    """Caches a function of a flow's source, for many small flows and only a few large ones."""
    small, large = lru_cache(SMALL_FLOWS_KEPT)(read), lru_cache(LARGE_FLOWS_KEPT)(read)
    return lambda source, *rest: (small if len(source) <= SMALL_FLOW_CHARACTERS else large)(source, *rest)


class _Applied(NamedTuple):
    offset: int
    revision: Revision
    source: Callable[[], str] | None = None  # It fetches the source once that has been put away.

    def whole(self) -> Revision:
        return replace(self.revision, source=self.source()) if self.source else self.revision


class Catalog:
    """One thread applies entries while others read; each reads only below an offset already applied.

    `plugin_defaults` hold until any are recorded.
    """

    def __init__(self, plugin_defaults: Sequence[Mapping[str, Any]] = ()) -> None:
        self.offset = 0  # Everything below it has been applied.
        # Takes the source of a revision that is no longer the latest, and returns a way to get it back.
        self.put_away: Callable[[str], Callable[[], str]] = lambda source: lambda: source
        self.own_fences: Fences = {}  # These hold until any settings are recorded.
        self._own_defaults = plugin_defaults
        self._settings: list[tuple[int, Settings]] = []
        self._load_cached = cached_by_size(self._load)
        self._compiled: dict[str, tuple[int, Flow] | None] = {}  # The latest sources stay compiled for good.
        self._revisions: dict[str, list[_Applied]] = {}
        self._listeners: defaultdict[str, tuple[str, ...]] = defaultdict(tuple)
        self._prefix_lengths: frozenset[int] = frozenset()
        self._holds: dict[str, list[tuple[int, Hold | None]]] = {}
        self._switches: dict[tuple[str, str], list[tuple[int, bool]]] = {}
        self._skipped: frozenset[tuple[str, str]] = frozenset()

    def configure(self, offset: int, settings: Settings) -> None:
        self._settings.append((offset, settings))

    def settings(self, as_of: int | None = None) -> Settings | None:
        """Returns the settings as of the offset, or the latest. Returns None if none had been recorded."""
        count = self._count_settings(as_of)
        return self._settings[count - 1][1] if count else None

    def compile(self, revision: Revision, as_of: int | None = None) -> Flow:
        """Compiles with the plugin defaults of that offset. Raises FlowError."""
        source, count = revision.source, self._count_settings(as_of)
        if (kept := self._compiled.get(source)) and kept[0] == count and kept[1].dialect == revision.dialect:
            return kept[1]
        flow = self._load_cached(source, revision.dialect, count)
        if source in self._compiled:
            self._compiled[source] = count, flow
        return flow

    def fence(self, flow_key: str, number: int, as_of: int | None = None) -> Fence:
        """Returns the fence of a revision, with the settings of that offset."""
        revisions = self._revisions.get(flow_key, ())
        place = bisect_left(revisions, number, key=lambda entry: entry.revision.revision)
        reach = revisions[place].revision.reach if place < len(revisions) else None
        return self.fence_for(flow_key, reach, as_of)

    def fence_for(self, flow_key: str, reach: Sequence[str] | None, as_of: int | None = None) -> Fence:
        fences = self.own_fences
        if recorded := self.settings(as_of):
            fences = {} if recorded.level == FIRST_LEVEL else recorded.fences
        tenant, namespace, _ = flow_key.split(":", 2)
        return fence_of(fences, tenant, namespace, reach)

    def apply(self, offset: int, entry: Entry) -> None:
        if isinstance(entry, Held):
            self._holds.setdefault(entry.scope, []).append((offset, entry.hold))
            return
        if isinstance(entry, Switched):
            self._switches.setdefault((entry.flow, entry.trigger_id), []).append((offset, entry.disabled))
            return
        if isinstance(entry, Skipped):
            named = {(entry.entry.kind, entry.entry.name)}
            self._skipped = self._skipped | named if entry.skipped else self._skipped - named
            return
        revisions = self._revisions.setdefault(entry.flow, [])
        if revisions:
            last = revisions[-1].revision
            if entry.revision <= last.revision:
                return  # A revision is immutable.
            self._compiled.pop(last.source, None)
            revisions[-1] = _Applied(
                revisions[-1].offset, replace(last, source=""), self.put_away(last.source)
            )
        revisions.append(_Applied(offset, entry))
        self._compiled.setdefault(entry.source)
        for interest in entry.interests:
            if entry.flow not in self._listeners[interest]:
                self._listeners[interest] += (entry.flow,)
            _, kind, text = interest.split(":", 2)
            if kind == "prefix":
                self._prefix_lengths |= {len(text)}

    def latest(self, flow_key: str, as_of: int) -> Revision | None:
        """The newest revision, unless the flow has been deleted."""
        revisions = self._revisions.get(flow_key, ())
        count = bisect_left(revisions, as_of, key=_OFFSET)
        return revisions[count - 1].whole() if count and not revisions[count - 1].revision.deleted else None

    def revision(self, flow_key: str, number: int, as_of: int) -> Revision | None:
        revisions = self._revisions.get(flow_key, ())
        place = bisect_left(revisions, number, key=lambda entry: entry.revision.revision)
        if place == len(revisions):
            return None
        found = revisions[place]
        return found.whole() if found.revision.revision == number and found.offset < as_of else None

    def revisions(self, flow_key: str) -> list[Revision]:
        return [each.whole() for each in self._revisions.get(flow_key, ())]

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

    def holds(self, flow_key: str | None, as_of: int) -> list[Hold]:
        """Returns the holds that cover the flow, or else all of them."""
        if not self._holds:
            return []
        scopes = scopes_of(flow_key) if flow_key else sorted(self._holds)
        return [hold for scope in scopes if (hold := _as_of(self._holds.get(scope, ()), as_of))]

    def stops_polling(self, flow_key: str, trigger: Trigger, as_of: int) -> bool:
        """Events go on under a hold, since the timeouts of their waits do too."""
        return not trigger.event and any(not hold.per_second for hold in self.holds(flow_key, as_of))

    def is_switched_off(self, flow_key: str, trigger_id: str, as_of: int) -> bool:
        return bool(_as_of(self._switches.get((flow_key, trigger_id), ()), as_of))

    def skips(self, flow_key: str, execution_id: str = "") -> bool:
        """The list applies as of now and not of an offset, since it must stop records already in the log."""
        return bool(self._skipped) and not self._skipped.isdisjoint(
            [("execution", execution_id), ("flow", flow_key), ("namespace", flow_key.rpartition(":")[0])]
        )

    def stops(self, head: Execution, offset: int | None) -> bool:
        """Whether the skip list ends this execution at the command with that offset, or else at its start."""
        return self.skips(head.flow_key, head.id)

    def without_skip_list(self) -> "Catalog":
        """Returns a view that shares all else with this catalog."""
        view = copy(self)
        view._skipped = frozenset()
        return view

    def skip_list(self) -> list[SkipEntry]:
        return [SkipEntry(kind=kind, name=name) for kind, name in sorted(self._skipped)]  # type: ignore[arg-type]

    def _count_settings(self, as_of: int | None) -> int:
        recorded = self._settings
        if as_of is None or not recorded or recorded[-1][0] < as_of:
            return len(recorded)
        return bisect_left(recorded, as_of, key=_OFFSET)

    def _load(self, source: str, dialect: Dialect, settings_count: int) -> Flow:
        recorded = self._settings[settings_count - 1][1] if settings_count else None
        defaults = recorded.plugin_defaults if recorded else self._own_defaults
        return load_flow(source, defaults=defaults, dialect=dialect)


def _as_of(versions: Sequence[tuple[int, T]], as_of: int) -> T | None:
    count = bisect_left(versions, as_of, key=_OFFSET)
    return versions[count - 1][1] if count else None


def interest_key(tenant: str, kind: str, text: str) -> str:
    return f"{tenant}:{kind}:{text}"
