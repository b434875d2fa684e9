"""Searching the audit trail, which is read from its topic, newest first."""

import asyncio
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import asdict

from streams.api.http.route_call import Call
from streams.api.http.routing import Instant, PageSize, Routes
from streams.api.routes.triggers import Serial
from streams.engine.records.audit import AuditEntry, Outcome
from streams.engine.records.base import Part
from streams.engine.times import iso_date, to_millis
from streams.flow.properties import parse_instant
from streams.installation import Installation
from streams.ops.log_replay.reading import records
from streams.runtime.errors import TooNew, Unreadable

routes = Routes()

TOPIC = "audit"
FIRST_WINDOW, WINDOW_MAX = 1000, 64_000  # offsets. A search reads windows that double, up to the largest.


class Entry(Part, kw_only=True):
    date: str
    tenant: str | None
    actor: str | None
    action: str
    outcome: Outcome
    namespace: str | None
    flow_id: str | None
    execution_id: str | None
    details: dict[str, str]


class Trail(Part, kw_only=True):
    """A page may be short, or empty, and still have a `next`."""

    results: list[Entry]
    next: int | None


@routes.on("GET /audit")
async def search_audit_trail(
    call: Call,
    actor: str | None = None,
    action: str | None = None,
    outcome: Outcome | None = None,
    namespace: str | None = None,
    flow_id: str | None = None,
    execution_id: str | None = None,
    start_date: Instant | None = None,
    end_date: Instant | None = None,
    before: Serial | None = None,
    size: PageSize = 50,
) -> Trail:
    """Search who did what, newest first. Give a page's `next` as `before` for more."""
    exact = {"actor": actor, "outcome": outcome, "flow_id": flow_id, "execution_id": execution_id}
    since = max(0, to_millis(parse_instant(start_date))) if start_date else 0
    until = to_millis(parse_instant(end_date)) if end_date else None
    sees_installation = call.caller is not None and call.caller.may("admin", None)

    def is_wanted(entry: AuditEntry) -> bool:
        is_own = entry.tenant == call.tenant and call.allows(entry.namespace)
        return (
            (is_own or (entry.tenant is None and sees_installation))
            and since <= entry.at <= (entry.at if until is None else until)
            and all(value in (None, getattr(entry, name)) for name, value in exact.items())
            and (action or "").lower() in entry.action.lower()
            and (namespace is None or f"{entry.namespace}.".startswith(f"{namespace}."))
        )

    def search() -> Trail:
        installation, log = call.installation, call.installation.log
        first, end = log.offset_at(TOPIC, 0, since), log.stable_end(TOPIC, 0)
        end = end if before is None else min(end, before)
        end = end if until is None else _offset_after(installation, until, end)
        return _newest(installation, range(first, end), is_wanted, size)

    return await asyncio.to_thread(search)


def _offset_after(installation: Installation, date: int, end: int) -> int:
    """Kafka dates a restored entry by its restore, so those that it takes for later ones are bisected."""

    def date_at(offset: int) -> int:
        return next((entry.at for _, entry in _entries(installation, offset, end)), date + 1)

    windows = range(installation.log.offset_at(TOPIC, 0, max(0, date + 1)), end, FIRST_WINDOW)
    return min(end, windows.start + FIRST_WINDOW * bisect(windows, date, key=date_at))


def _entries(installation: Installation, start: int, end: int) -> Iterator[tuple[int, AuditEntry]]:
    for record in records(installation.log, TOPIC, 0, start, end):
        with suppress(Unreadable, TooNew):
            yield record.offset, installation.codec.decode(record)


def _newest(
    installation: Installation, offsets: range, is_wanted: Callable[[AuditEntry], bool], size: int
) -> Trail:
    found: list[tuple[int, AuditEntry]] = []
    end, window = offsets.stop, FIRST_WINDOW
    while end > offsets.start and len(found) <= size and window <= WINDOW_MAX:
        start = max(offsets.start, end - window)
        found += (each for each in _entries(installation, start, end) if is_wanted(each[1]))
        end, window = start, 2 * window
    found.sort(key=lambda each: each[0], reverse=True)
    after = found[size - 1][0] if len(found) > size else end if end > offsets.start else None
    return Trail(results=[_shown(entry) for _, entry in found[:size]], next=after)


def _shown(entry: AuditEntry) -> Entry:
    fields = asdict(entry)
    return Entry(date=iso_date(fields.pop("at")), **fields)
