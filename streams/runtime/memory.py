"""A log in memory, with groups, transactions and a clock that can be moved."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from threading import Condition
from typing import TypeVar
from uuid import uuid4

from msgspec.structs import replace

from streams.runtime.errors import Aborted, Unwritable
from streams.runtime.log import OUTSIDE, Owner, Record
from streams.runtime.topics import Topics

T = TypeVar("T")

INSPECTED = ("dead-letter", "replica-report", "audit")  # These are read on demand, so their tails are kept.
TAIL_RECORDS = 1000


class Clock:
    """Follows the real time or, given a start, stands still. Either way it can be moved forward."""

    def __init__(self, start: int | None = None) -> None:
        self._start = start
        self._moved = 0

    def now(self) -> int:
        return (time.time_ns() // 1_000_000 if self._start is None else self._start) + self._moved

    def move_to(self, when: int) -> None:
        self._moved += max(0, when - self.now())


class _Partition:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.start = 0
        self.end = 0


class MemoryLog:
    """Unless told to `retain`, it keeps a record only until every open reader has read it.

    `tails` says for a topic how many of each partition's last records stay even then.
    """

    def __init__(
        self,
        topics: Topics,
        partitions: int = 1,
        clock: Clock | None = None,
        *,
        retain: bool = False,
        tails: Mapping[str, int] = {},
    ):
        self.clock = clock or Clock()
        self.schemas = None
        self.changed = Condition()  # It guards everything here, and is notified of every write.
        self.writes = 0
        self.committed: defaultdict[str, dict[int, int]] = defaultdict(dict)  # input offsets, by topic
        self.outside: dict[str, list[Record]] = {}  # A test may make users' topics here.
        self._retain = retain
        self._tails = tails
        self._identity = uuid4().hex
        self._topics = {
            name: [_Partition() for _ in range(topic.partitions or partitions)]
            for name, topic in topics.items()
        }
        self._readers: defaultdict[str, list[MemoryReader]] = defaultdict(list)
        self._groups: defaultdict[str, list[MemoryMember]] = defaultdict(list)

    def now(self) -> int:
        return self.clock.now()

    def skew(self) -> int:
        return 0

    def partitions(self, topic: str) -> int:
        return len(self._topics[topic])

    def identity(self, topic: str) -> str:
        return f"{self._identity}/{topic}"

    def ends(self, topic: str, partitions: Iterable[int]) -> dict[int, int]:
        with self.changed:
            return {partition: self._topics[topic][partition].end for partition in partitions}

    def stable_end(self, topic: str, partition: int) -> int:
        return self.ends(topic, [partition])[partition]

    def offset_at(self, topic: str, partition: int, time: int) -> int:
        with self.changed:
            kept = self._topics[topic][partition]
            return kept.start + bisect_left(kept.records, time, key=lambda record: record.time)

    def write(self, records: Sequence[Record]) -> None:
        with self.changed:
            now = self.now()
            for record in records:
                if record.partition == OUTSIDE:
                    self.outside[record.topic].append(record)
                    continue
                partition = self._topics[record.topic][record.partition]
                if record.topic in INSPECTED and not self._retain:
                    partition.records.append(replace(record, offset=partition.end, time=now))
                    del partition.records[:-TAIL_RECORDS]
                    partition.start = partition.records[0].offset
                elif self._retain or self._readers[record.topic]:
                    partition.records.append(replace(record, offset=partition.end, time=now))
                else:
                    partition.records.clear()
                    partition.start = partition.end + 1
                partition.end += 1
            self.writes += 1
            self.changed.notify_all()

    def check_outside(self, record: Record) -> None:
        if record.topic not in self.outside:
            raise Unwritable(f"There is no topic `{record.topic}`, since this run has no Kafka cluster")

    def reader(self, topic: str, positions: Mapping[int, int | None]) -> "MemoryReader":
        return MemoryReader(self, topic, positions)

    def join(self, group: str, topic: str, owner: Owner) -> "MemoryMember":
        return MemoryMember(self, topic, self._groups[group], owner)

    def settle(self, group: str, topic: str, partition: int) -> None:
        """A transaction here is never left open."""

    def in_background(self, work: Callable[[], T]) -> Future[T]:
        """Does the work at once, which keeps a run repeatable."""
        future: Future[T] = Future()
        future.set_result(work())
        return future

    def close(self) -> None:
        pass

    def _take(self, topic: str, number: int, position: int, limit: int) -> list[Record]:
        partition = self._topics[topic][number]
        first = max(0, position - partition.start)
        return partition.records[first : first + limit]

    def _forget_read(self, topic: str, number: int) -> None:
        if not self._retain and topic not in INSPECTED:
            partition = self._topics[topic][number]
            read = min(reader._needs_from(number, partition) for reader in self._readers[topic])
            read = min(read, partition.end - self._tails.get(topic, 0))
            if 2 * (read - partition.start) >= len(partition.records):  # This keeps trimming linear.
                del partition.records[: read - partition.start]
                partition.start = read


class MemoryReader:
    def __init__(self, log: MemoryLog, topic: str, positions: Mapping[int, int | None]) -> None:
        self._log = log
        self._topic = topic
        self.positions = {partition: position or 0 for partition, position in positions.items()}
        self._paused: set[int] = set()
        with log.changed:
            log._readers[topic].append(self)

    def poll(self, timeout: float, limit: int = 10_000) -> list[Record]:
        with self._log.changed:
            return self._log.changed.wait_for(lambda: self._read(limit), timeout)

    def close(self) -> None:
        with self._log.changed:
            self._log._readers[self._topic].remove(self)

    def _needs_from(self, number: int, partition: _Partition) -> int:
        return self.positions.get(number, partition.end)

    def _read(self, limit: int) -> list[Record]:
        records: list[Record] = []
        for partition, position in self.positions.items():
            room = 0 if partition in self._paused else limit - len(records)
            if found := self._log._take(self._topic, partition, position, room):
                records += found
                self.positions[partition] = found[-1].offset + 1
                self._log._forget_read(self._topic, partition)
        return records


class MemoryMember(MemoryReader):
    """A partition moves the moment the group changes; its old owner finds out at its next poll."""

    def __init__(self, log: MemoryLog, topic: str, group: list["MemoryMember"], owner: Owner) -> None:
        super().__init__(log, topic, {})
        self._group = group
        self._owner = owner
        self._granted: set[int] = set()
        self._assigned: set[int] = set()  # The owner has been told of these.
        self._lost: set[int] = set()
        self._told = False
        self._enter()

    def poll(self, timeout: float, limit: int = 10_000) -> list[Record]:
        if self not in self._group:
            self._enter()
        if lost := self._lost & self._assigned:
            self._assigned -= lost
            for partition in lost:
                self.positions.pop(partition, None)
            self._owner.revoked(sorted(lost))
        self._lost.clear()
        if (gained := self._granted - self._assigned) or not self._told:
            self._assigned |= gained
            self._told = True
            self._owner.assigned(sorted(gained))
            return []
        return super().poll(timeout, limit)

    def seek(self, partition: int, offset: int | None) -> None:
        self._paused.discard(partition)
        self.positions[partition] = offset or 0

    def pause(self, partition: int) -> None:
        self._paused.add(partition)

    def commit(
        self, records: Sequence[Record], rows: Sequence[Record], offsets: Mapping[int, int]
    ) -> dict[int, int]:
        with self._log.changed:
            if not offsets.keys() <= self._granted - self._lost:
                raise Aborted("this replica no longer owns its partitions")
            self._log.write([*records, *rows])
            self._log.committed[self._topic].update(offsets)
            return self._log.ends(rows[0].topic, offsets)

    def evict(self) -> None:
        """Removes it from the group, as a broker does to a member that has been silent for too long."""
        with self._log.changed:
            if self in self._group:
                self._group.remove(self)
                self._grant(set())
                self._rebalance()

    def close(self) -> None:
        self.evict()
        super().close()

    def _needs_from(self, number: int, partition: _Partition) -> int:
        return self.positions.get(number, partition.start)  # It may yet be given the partition.

    def _enter(self) -> None:
        with self._log.changed:
            self._group.append(self)
            self._rebalance()

    def _rebalance(self) -> None:
        for index, member in enumerate(self._group):
            member._grant(set(range(index, self._log.partitions(self._topic), len(self._group))))

    def _grant(self, partitions: set[int]) -> None:
        self._lost |= self._granted - partitions
        self._granted = partitions
