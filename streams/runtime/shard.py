"""One partition that a replica owns: its store, its position and the records that wait for it."""

import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice

import msgspec

from streams.runtime.agent import Agent
from streams.runtime.codec import JSON_HEADERS, Codec
from streams.runtime.errors import SetupError, StoreError, Unavailable, Unreadable
from streams.runtime.log import Record
from streams.runtime.messages import Position
from streams.runtime.restore import CHECKPOINT, Checkpoint
from streams.runtime.store import Store
from streams.runtime.table import Table
from streams.runtime.topics import changelog_of
from streams.runtime.transaction import NEVER, Transaction

logger = logging.getLogger(__name__)

POSITION = "~position"
BATCH_RECORDS_MAX = 2000

Handler = Callable[[Record, Transaction], None]


class Batch(msgspec.Struct):
    """A shard's part of a transaction, worked out and not yet committed."""

    transaction: Transaction
    taken: int
    position: int
    changes: dict[bytes, bytes | None]


class Shard:
    def __init__(self, agent: Agent, codec: Codec, partition: int, store: Store) -> None:
        self.partition = partition
        self.store = store
        stored = Table(store).get(POSITION, Position)
        self.position = stored.offset if stored else None
        self.backlog: deque[Record] = deque()  # kept until committed, so an abort needs no seek
        self.next_due = 0 if stored else NEVER
        self.is_behind = False
        self._backlog_due = NEVER
        self._is_new = stored is not None
        self._agent = agent
        self._codec = codec
        self._batch_size = BATCH_RECORDS_MAX

    @property
    def work_due(self) -> int:
        return min(self.next_due, self._backlog_due)

    def take(self, record: Record, patient_until: int) -> None:
        self.backlog.append(record)
        if self._backlog_due:
            self._backlog_due = min(self._backlog_due, patient_until) if self._agent.can_wait(record) else 0

    def prepare(self, now: int, read_up_to: int, deadline: float) -> Batch:
        """Runs the agent over the backlog. A record that makes it raise is found by halving."""
        handle: Handler = self._handle
        remedies: list[Callable[[str, Record, Transaction], None]] = [self._handle_fault, _give_up]
        while True:
            try:
                return self._run(now, read_up_to, deadline, handle)
            except (SetupError, StoreError, Unavailable):
                raise
            except Exception as error:
                if not (self.backlog and remedies):
                    raise
                self._batch_size = min(self._batch_size, len(self.backlog))
                if self._batch_size > 1:
                    self._batch_size //= 2
                else:
                    logger.exception("%s cannot process offset %d", self._agent.name, self.backlog[0].offset)
                    handle = partial(remedies.pop(0), f"{type(error).__name__}: {error}")

    def changelog(self, batch: Batch) -> list[Record]:
        topic = changelog_of(self._agent.name)
        return [
            Record(topic, self.partition, key, value, JSON_HEADERS) for key, value in batch.changes.items()
        ]

    def committed(self, batch: Batch, checkpoint: Checkpoint) -> None:
        batch.changes[CHECKPOINT] = msgspec.json.encode(checkpoint)
        self.store.write(batch.changes)
        for _ in range(batch.taken):
            self.backlog.popleft()
        self.position, self._is_new = batch.position, False
        self._backlog_due = 0 if self.backlog else NEVER
        self.next_due = batch.transaction.next_due
        self._batch_size = min(2 * self._batch_size, BATCH_RECORDS_MAX)

    def _run(self, now: int, read_up_to: int, deadline: float, handle: Handler) -> Batch:
        transaction = Transaction(self._codec, Table(self.store), self.partition, self.next_due)
        transaction.is_behind = self.is_behind
        if self._is_new:
            self._agent.take_over(now, transaction)
        if self.next_due <= now:
            transaction.fire_timers(
                now, self._agent.timer_topic or self._agent.topic, self._agent.timer_headers()
            )
        taken = 0
        for record in islice(self.backlog, self._batch_size):
            handle(record, transaction)
            taken += 1
            if taken % 8 == 0 and time.thread_time() > deadline:  # reading that clock is a system call
                break
        self._agent.finish(transaction)
        position = self.backlog[taken].offset if taken < len(self.backlog) else read_up_to
        transaction.table.put(POSITION, Position(position))
        return Batch(transaction, taken, position, transaction.table.changes())

    def _handle(self, record: Record, transaction: Transaction) -> None:
        if self._agent.ignores(record):
            return
        if record.value is None:
            self._agent.handle_tombstone(record, transaction)
            return
        try:
            message = self._codec.decode(record)
        except Unreadable as error:
            transaction.dead_letter(record, str(error))
            return
        if self._codec.partition(record.topic, message.route) == record.partition:
            self._agent.handle(message, record, transaction)
        else:  # kcat and librdkafka choose partitions by another hash unless told
            transaction.send(message, [])

    def _handle_fault(self, reason: str, record: Record, transaction: Transaction) -> None:
        self._agent.handle_fault(self._codec.decode(record), record, transaction, reason)


def _give_up(reason: str, record: Record, transaction: Transaction) -> None:
    transaction.dead_letter(record, reason)
