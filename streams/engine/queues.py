"""A first-in, first-out line of rows, in which every operation costs the same however long it is."""

from typing import Protocol, TypeVar

from streams.engine.effects import Rows
from streams.engine.records.jobs import Queue, Ranks

R = TypeVar("R")

COUNTED_MAX = 10_000  # Further back, a place is estimated.
PLACES_PER_MS = 1_000_000
LOWER_EVERY = 10  # One turn in this many goes to a lower priority.


def push(rows: Rows, prefix: str, queue: Queue, row: object) -> int:
    """Returns the row's place. The caller saves `queue`, here and below."""
    place = queue.next
    rows.put(key_of(prefix, place), row)
    queue.next += 1
    queue.size += 1
    return place


def place_at(time: int, offset: int) -> int:
    """Returns a place that sorts by time, and within a millisecond by a record's offset."""
    return time * PLACES_PER_MS + offset % PLACES_PER_MS


def insert(rows: Rows, prefix: str, queue: Queue, place: int, row: object) -> int:
    """Puts the row at the first free place from this one on, and returns that."""
    while queue.size and place < queue.next and rows.keys(key_of(prefix, place), "", 1):
        place += 1
    rows.put(key_of(prefix, place), row)
    queue.first = min(queue.first, place) if queue.size else place
    queue.next = max(queue.next, place + 1)
    queue.size += 1
    return place


def peek(rows: Rows, prefix: str, queue: Queue, limit: int, kind: type[R]) -> list[tuple[int, R]]:
    found = rows.scan(prefix, key_of(prefix, queue.first), min(limit, queue.size), kind)
    return [(int(key.removeprefix(prefix)), row) for key, row in found]


def pop(rows: Rows, prefix: str, queue: Queue, kind: type[R]) -> R:
    row = rows.get(key_of(prefix, queue.first), kind)
    if row is None:  # The first has left the line early.
        [(queue.first, row)] = peek(rows, prefix, queue, 1, kind)
    remove(rows, prefix, queue, queue.first)
    queue.first += 1
    return row


def remove(rows: Rows, prefix: str, queue: Queue, place: int) -> None:
    rows.delete(key_of(prefix, place))
    queue.size -= 1


def last_key(prefix: str, queue: Queue) -> str:
    return key_of(prefix, queue.next - 1)


def count_up_to(rows: Rows, prefix: str, queue: Queue, place: int) -> int:
    """Counts the rows at or before the place. Unlike the other operations, this looks at each."""
    if place - queue.first > COUNTED_MAX:
        return min(place - queue.first + 1, queue.size)
    ahead = rows.keys(prefix, key_of(prefix, queue.first), place - queue.first + 1)
    return sum(key <= key_of(prefix, place) for key in ahead)


def key_of(prefix: str, place: int) -> str:
    return f"{prefix}{place:012d}"


class Ranked(Protocol):
    ranks: Ranks | None


class RankedQueue:
    """A queue for each priority. The highest goes first, but every tenth turn goes round the others.

    `plain` is that of priority 0. The caller saves the `row` that has it.
    """

    def __init__(self, rows: Rows, prefix: str, plain: Queue, row: Ranked) -> None:
        self._rows, self._prefix, self._plain, self._row = rows, prefix, plain, row

    @property
    def size(self) -> int:
        ranks = self._row.ranks
        return self._plain.size + (sum(each.size for each in ranks.queues.values()) if ranks else 0)

    def push(self, priority: int, row: object) -> int:
        if priority:
            self._row.ranks = ranks = self._row.ranks or Ranks()
            ranks.queues.setdefault(str(priority), Queue())
        return push(self._rows, *self._line(priority), row)

    def pop(self, kind: type[R]) -> R:
        priority, *lower = self._priorities()
        if lower and (ranks := self._row.ranks):
            ranks.served += 1
            rounds, turn = divmod(ranks.served, LOWER_EVERY)
            priority = priority if turn else lower[rounds % len(lower)]
        row = pop(self._rows, *self._line(priority), kind)
        self._tidy(priority)
        return row

    def remove(self, priority: int, place: int) -> None:
        remove(self._rows, *self._line(priority), place)
        self._tidy(priority)

    def peek(self, limit: int, kind: type[R]) -> list[R]:
        found: list[R] = []
        for priority in self._priorities():
            found += (row for _, row in peek(self._rows, *self._line(priority), limit - len(found), kind))
        return found

    def count_up_to(self, priority: int, place: int) -> int:
        higher = sum(self._line(each)[1].size for each in self._priorities() if each > priority)
        return higher + count_up_to(self._rows, *self._line(priority), place)

    def _priorities(self) -> list[int]:
        others = map(int, self._row.ranks.queues) if self._row.ranks else ()
        return sorted([*others, *[0] * bool(self._plain.size)], reverse=True)

    def _line(self, priority: int) -> tuple[str, Queue]:
        if priority and self._row.ranks:
            return f"{self._prefix[:-1]}{priority:+}/", self._row.ranks.queues[str(priority)]
        return self._prefix, self._plain

    def _tidy(self, priority: int) -> None:
        if priority and (ranks := self._row.ranks) and not ranks.queues[str(priority)].size:
            del ranks.queues[str(priority)]
