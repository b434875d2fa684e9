"""The holds, and whether all is quiet under each."""

from collections.abc import Sequence
from contextlib import suppress

from streams.engine.records.holds import Held, Hold
from streams.engine.records.reports import Report
from streams.ops.status.hold_census import SETTLE_MS
from streams.ops.status.model import AgentStatus, HoldStatus
from streams.runtime.codec import Codec
from streams.runtime.errors import SetupError, Unreadable
from streams.runtime.probe import Probe


class HoldReader:
    """It serves a process that has no mirror of the catalog. Only one thread at a time may use it."""

    def __init__(self, codec: Codec, probe: Probe) -> None:
        self._codec = codec
        self._probe = probe
        self._position = 0
        self._by_scope: dict[str, Hold | None] = {}

    def read(self) -> list[Hold]:
        for record in self._probe.tail("catalog", self._position):
            self._position = record.offset + 1
            with suppress(Unreadable, SetupError):
                if (record.key or b"").startswith(b"hold:"):
                    held: Held = self._codec.decode(record)
                    self._by_scope[held.scope] = held.hold
        return [hold for _, hold in sorted(self._by_scope.items()) if hold]


def hold_statuses(
    holds: Sequence[Hold], live: Sequence[Report], agents: Sequence[AgentStatus], now: int
) -> list[HoldStatus]:
    counts = {report.replica: report.busy_under_holds for report in live}
    owners = {
        each.replica if each.restoring is None else None
        for agent in agents
        if agent.name == "executor"
        for each in agent.partitions
    }
    censuses = [counts.get(owner or "", {}) for owner in owners]
    # A command from before a hold does not know of it, and may yet begin a task.
    lag = max(agent.oldest_unread_seconds for agent in agents if agent.name != "indexer")
    read_to = now - round(lag * 1000)
    return [_status(hold, censuses, read_to) for hold in holds]


def _status(hold: Hold, censuses: Sequence[dict[str, int]], read_to: int) -> HoldStatus:
    is_counted = read_to >= hold.at + SETTLE_MS and all(hold.id in each for each in censuses)
    busy = sum(each[hold.id] for each in censuses) if is_counted else None
    return HoldStatus.of(
        hold, released=hold.per_second > 0, busy=busy, quiet=busy == 0 and not hold.per_second
    )
