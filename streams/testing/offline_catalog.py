"""A catalog of the flows under test."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from msgspec import structs

from streams.engine.catalog import Catalog
from streams.engine.records.base import MAIN_TENANT, flow_key
from streams.engine.records.flows import Revision
from streams.engine.triggers import interests_of
from streams.flow.model import Concurrency, Flow
from streams.pebble import Dialect

_LIMITED, _UNLIMITED = "\0limited", "\0unlimited"  # These suffixes are safe, since no source has a NUL.


class OfflineCatalog(Catalog):
    """Each flow stands for every revision of itself, in every tenant. Other flows come from `fallback`.

    Whether an execution waited for a slot was up to the flow's latest revision at the time, and not to the
    one that it ran. So a recording may overrule a flow's `concurrency`, in `limited`.
    """

    def __init__(
        self,
        flows: Iterable[Flow],
        plugin_defaults: Sequence[Mapping[str, Any]] = (),
        fallback: Catalog | None = None,
    ) -> None:
        super().__init__(plugin_defaults)
        self.plugin_defaults = plugin_defaults
        self.limited: dict[str, bool] = {}
        self.names: dict[str, Flow] = {}
        self._fallback = fallback or Catalog()
        self._variants = cache(self._variant)
        for flow in flows:
            key, interests = flow_key(MAIN_TENANT, flow.namespace, flow.id), interests_of(MAIN_TENANT, flow)
            self.apply(
                0,
                Revision(
                    flow=key, revision=1, source=flow.source, dialect=flow.dialect, at=0, interests=interests
                ),
            )
            self.names[f"{flow.namespace}.{flow.id}"] = flow
        self.offset = 1

    def compile(self, revision: Revision, as_of: int | None = None) -> Flow:
        return self._variants(revision.source, revision.dialect)

    def latest(self, flow_key: str, as_of: int) -> Revision | None:
        if (own := self._own(flow_key)) is None:
            return self._fallback.latest(flow_key, as_of)
        if (limited := self.limited.get(flow_key)) is None:
            return own
        return structs.replace(own, source=own.source + (_LIMITED if limited else _UNLIMITED))

    def revision(self, flow_key: str, number: int, as_of: int) -> Revision | None:
        if (own := self._own(flow_key)) is None:
            return self._fallback.revision(flow_key, number, as_of)
        return structs.replace(own, revision=number)

    def _own(self, key: str) -> Revision | None:
        revisions = self._revisions.get(f"{MAIN_TENANT}:{key.partition(':')[2]}")
        return revisions[0].whole() if revisions else None

    def _variant(self, source: str, dialect: Dialect) -> Flow:
        source, nul, variant = source.partition("\0")
        flow = self._load(source, dialect, 0)
        if not nul:
            return flow
        return replace(flow, concurrency=Concurrency(limit=1) if nul + variant == _LIMITED else None)
