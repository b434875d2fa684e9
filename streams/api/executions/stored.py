"""An execution's rows from history, read as the executor reads its table."""

from bisect import bisect_left
from itertools import count, takewhile
from math import inf
from typing import Any, cast

from streams.api.http.route_call import Call
from streams.engine.effects import Rows
from streams.engine.executions.runs import Runs
from streams.engine.journal import decode_row
from streams.engine.records.rows import Execution
from streams.history import HistoryUnavailable
from streams.pebble import NeedsWorker


async def stored_runs(
    call: Call, execution_id: str, sequence: int, reads_max: float = inf
) -> tuple[Execution, Runs]:
    """Returns the head and the task runs, as of that step or a later one. `reads_max` bounds a template."""
    has_caught_up = await call.history.reaches(call.tenant, execution_id, sequence)
    rows = await call.history.query(lambda history: _Rows(history.rows(call.tenant, execution_id), reads_max))
    if not (has_caught_up and (head := rows.get(execution_id))):
        raise behind(execution_id)
    return head, Runs(cast(Rows, rows), head, {})


def behind(execution_id: str) -> HistoryUnavailable:
    return HistoryUnavailable(f"History is too far behind to have the task runs of {execution_id}")


class _Rows:
    def __init__(self, rows: dict[str, bytes], reads_max: float) -> None:
        self._rows = rows
        self._keys = sorted(rows)
        self._reads, self._reads_max = count(), reads_max

    def get(self, key: str, _kind: type | None = None) -> Any:
        if next(self._reads) > self._reads_max:
            raise NeedsWorker("so many task runs")
        return decode_row(self._rows[key]) if key in self._rows else None

    def keys(self, prefix: str, start: str, limit: int) -> list[str]:
        first = bisect_left(self._keys, max(prefix, start))
        return list(takewhile(lambda key: key.startswith(prefix), self._keys[first : first + limit]))

    def scan(self, prefix: str, start: str, limit: int, _kind: type) -> list[tuple[str, Any]]:
        return [(key, self.get(key)) for key in self.keys(prefix, start, limit)]
