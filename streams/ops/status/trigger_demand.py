"""Which flows wait in vain while no `trigger` replica runs."""

from contextlib import suppress

from streams.engine.catalog import Catalog, cached_by_size
from streams.engine.records.flows import Configuration
from streams.flow.loading.loader import FlowError, load_flow
from streams.pebble import Dialect
from streams.runtime.codec import Codec
from streams.runtime.errors import SetupError, Unreadable
from streams.runtime.probe import Probe


class TriggerDemand:
    """Only one thread at a time may use it. It reads nothing until it is asked."""

    def __init__(self, codec: Codec, probe: Probe) -> None:
        self._codec = codec
        self._probe = probe
        self._catalog = Catalog()
        # Only the latest revisions are read, so older sources are dropped.
        self._catalog.put_away = lambda _source: lambda: ""
        self._has_outside_trigger = cached_by_size(_has_outside_trigger)

    def flows(self) -> list[str]:
        """Returns the keys of the flows that have an enabled outside trigger."""
        catalog = self._catalog
        for record in self._probe.tail("catalog", catalog.offset):
            with suppress(Unreadable, SetupError):
                if not isinstance(entry := self._codec.decode(record), Configuration):
                    catalog.apply(record.offset, entry)
            catalog.offset = record.offset + 1
        return sorted(
            each.flow
            for each in catalog.flows(catalog.offset)
            if "triggers" in each.source
            and not (catalog.skips(each.flow) or catalog.holds(each.flow, catalog.offset))
            and self._has_outside_trigger(each.source, each.dialect)
        )


def _has_outside_trigger(source: str, dialect: Dialect) -> bool:
    with suppress(FlowError):
        flow = load_flow(source, dialect=dialect)
        return not flow.disabled and any(it.kind == "outside" and not it.disabled for it in flow.triggers)
    return False
