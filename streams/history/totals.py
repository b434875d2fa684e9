"""How many executions match a search."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from streams.history.filters import FEW, Condition, Filter, Search
from streams.history.tables import executions, tallies

SAMPLE = 5000
HITS_MIN = 50  # With this many, an estimate is seldom wrong by more than a quarter.


class Total(NamedTuple):
    number: int
    is_estimate: bool = False

    def corrected(self, skipped: int, seen: int, *, is_last: bool) -> "Total":
        """Makes an estimate agree with a page, so that a caller who pages up to the total misses nothing."""
        if not self.is_estimate:
            return self
        if not is_last:
            return self._replace(number=max(self.number, skipped + seen))
        return (
            Total(skipped + seen) if seen or not skipped else self._replace(number=min(self.number, skipped))
        )


def total_of(connection: Connection, filters: Sequence[Filter], search: Search, where: Condition) -> Total:
    """`search` has made `where` from the filters. It estimates only a large number that needs a scan."""
    if search.is_tallied:
        return Total(_tallied(connection, search.over_tallies().where(filters)))
    if search.scans_labels and (estimate := _estimate(connection, where)) > FEW:
        return Total(estimate, is_estimate=True)
    return Total(connection.scalar(select(func.count()).where(where)) or 0)


def _tallied(connection: Connection, *conditions: Condition) -> int:
    return int(connection.scalar(select(func.sum(tallies.c.total)).where(*conditions)) or 0)


def _estimate(connection: Connection, where: Condition) -> int:
    """Returns 0 if it cannot tell. Ids are hashes, so the first in their order are a fair sample."""
    sample = (
        select(where.label("is_hit"))
        .select_from(executions)
        .order_by(executions.c.id)
        .limit(SAMPLE)
        .subquery()
    )
    size, hits = connection.execute(select(func.count(), func.count().filter(sample.c.is_hit))).one()
    return _tallied(connection) * hits // size if hits >= HITS_MIN else 0
