"""Counts the executions that are still at work under each hold, so that `status` can say when all is quiet.

No row lists them, since that would cost every execution a write. So while there is a hold, an executor
goes through its heads, a few at a time.
"""

import time
from collections import Counter
from contextlib import suppress
from typing import cast

from msgspec import DecodeError

from streams.engine.records.base import flow_key
from streams.engine.records.holds import Hold, scopes_of
from streams.engine.records.rows import Execution, Marker, Stage
from streams.engine.records.unstarted import Parked
from streams.installation import Installation
from streams.runtime.loop import Loop
from streams.runtime.table import Table

SETTLE_MS = 1000  # By then, whatever was sent in ignorance of a new hold has reached its topic.
SLICE_SECONDS, SLICE_PAUSE_SECONDS, ROUND_PAUSE_SECONDS = 0.01, 0.1, 1.0
HOLDS_COUNTED_MAX = 5000

Head = Execution | Marker | Parked

_HEAD = cast(type[Head], Head)
_BEGUN = (Stage.ACTIVE, Stage.STOPPING, Stage.AFTER)
_FIRST_ID, _PAST_IDS = "0", "{"


class HoldCensus:
    """It runs on the executor's thread, which alone may read its tables."""

    def __init__(self, installation: Installation, loop: Loop) -> None:
        self.busy: dict[str, int] = {}  # by the hold's id
        self._installation = installation
        self._loop = loop
        self._partitions: list[int] = []
        self._holds: dict[str, Hold] = {}
        self._counts = Counter[str]()
        self._cursors: list[str] = []  # where the round has come to in each partition
        self._commits = -1
        self._due = 0.0
        loop.on_turn.append(self._go_on)

    def _go_on(self) -> None:
        if (partitions := list(self._loop.shards)) != self._partitions:
            self.busy, self._partitions, self._cursors, self._commits = {}, partitions, [], -1
        if time.monotonic() < self._due:
            return
        if self._cursors or self._begin_round():
            cursors, deadline = iter(self._cursors), time.monotonic() + SLICE_SECONDS
            self._cursors = self._loop.inspect_tables(lambda rows: self._count(rows, next(cursors), deadline))
            if self._cursors == [_PAST_IDS] * len(partitions):
                self.busy = {hold.id: self._counts[hold.id] for hold in self._holds.values()}
                self._cursors = []
        self._due = time.monotonic() + (SLICE_PAUSE_SECONDS if self._cursors else ROUND_PAUSE_SECONDS)

    def _begin_round(self) -> bool:
        installation, commits = self._installation, self._loop.counts["transactions"]
        found = installation.catalog.holds(None, installation.mirror.refresh())[:HOLDS_COUNTED_MAX]
        holds = {each.scope: each for each in found if each.at + SETTLE_MS <= installation.log.now()}
        if (holds, commits) == (self._holds, self._commits):
            return False
        self._holds, self._commits, self._counts = holds, commits, Counter()
        self._cursors = [_FIRST_ID if holds else _PAST_IDS] * len(self._partitions)
        return True

    def _count(self, rows: Table, cursor: str, deadline: float) -> str:
        while cursor < _PAST_IDS and time.monotonic() < deadline:
            key = min([*rows.keys("", cursor, 1), _PAST_IDS])
            execution_id, is_below, _ = key.partition("/")
            if is_below or key == _PAST_IDS:
                cursor = min(f"{execution_id}0", _PAST_IDS)  # "0" follows "/", so this jumps over its rows.
                continue
            cursor = f"{key}\0"
            with suppress(DecodeError):
                self._counts.update(self._kept_busy_by(rows.get(key, _HEAD)))
        return cursor

    def _kept_busy_by(self, head: Head | None) -> list[str]:
        if isinstance(head, Parked):  # It will start as of its own time, when there may have been no hold.
            holds = self._over(flow_key(head.start.tenant, head.start.namespace, head.start.flow_id))
            return [hold.id for hold in holds if head.at < hold.at + SETTLE_MS]
        if not isinstance(head, Execution) or head.stage not in _BEGUN:
            return []
        # Under a hold that drains, even a paused execution may go on at any moment.
        is_working, may_go_on = head.open_jobs or head.continuing, head.held_at is None
        return [hold.id for hold in self._over(head.flow_key) if is_working or (hold.drains and may_go_on)]

    def _over(self, flow: str) -> list[Hold]:
        return [self._holds[scope] for scope in scopes_of(flow) if scope in self._holds]
