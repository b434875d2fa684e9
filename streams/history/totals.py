"""How many executions match a search."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from streams.history.filters import FEW, RANGES_MAX, Condition, Filter, Search, names_within
from streams.history.tables import executions, tallies

SAMPLE = 5000
HITS_MIN = 50  # With this many, an estimate is seldom wrong by more than a quarter.

_BY_NAMESPACE = select(tallies.c.namespace, func.sum(tallies.c.total)).group_by(tallies.c.namespace)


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


def matches_of(connection: Connection, tenant: str, filters: Sequence[Filter]) -> tuple[Condition, Total]:
    """Returns the filters' condition, and the total. It estimates only a large one that needs a scan."""
    search, wide = Search(connection, executions, tenant), next(filter(_is_wide, filters), None)
    others = [each for each in filters if each is not wide]
    where = search.where(others)
    if search.is_tallied:
        tallied = search.over_tallies().where(others)
        if wide is None:
            return where, Total(_tallied(connection, tallied))
        # The one query gives both the total and the names that the condition must list.
        totals = dict(connection.execute(_BY_NAMESPACE.where(tallied)).all())
        found = names_within(frozenset(wide.value), totals)
        return where & search.listed("namespace", found), Total(int(sum(totals[each] for each in found)))
    where = where & search.where([wide]) if wide else where
    if search.scans_labels and (estimate := _estimate(connection, where)) > FEW:
        return where, Total(estimate, is_estimate=True)
    return where, Total(connection.scalar(select(func.count()).where(where)) or 0)


def _is_wide(given: Filter) -> bool:
    return (given.field, given.operation) == ("namespace", "WITHIN") and len(given.value) > RANGES_MAX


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
