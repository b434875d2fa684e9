"""One partition's commands, applied again by the executor itself, on a table of its own.

An execution is *partial* if its start lies before the first offset. None of its commands is applied,
not even a repeated start, which would look like the beginning of a new one.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from streams.agents.executor import Executor
from streams.engine.catalog import Catalog, Entry
from streams.engine.records.commands import Action, Command, Forget, Revive, SkipApplied, Start, Sweep, Unpark
from streams.engine.records.flows import Skipped
from streams.engine.records.rows import Execution
from streams.installation import Installation
from streams.ops.log_replay.reading import COMMANDS, batches, end_of, is_a, key_of, oldest_of, records
from streams.runtime.errors import SetupError
from streams.runtime.log import Record
from streams.runtime.restore import Checkpoint
from streams.runtime.shard import BATCH_BYTES_MAX, Shard
from streams.runtime.store import Store
from streams.runtime.transaction import TIMERS, Transaction

WHOLE, PARTIAL = b"whole", b"partial"
_EARLIER = b"earlier"  # marks an execution with commands before the first offset, and so far none after it
_MARKS = b"~mark/"


class ReplayCatalog(Catalog):
    """Ignores today's skip list, and stops just the steps that the log says the skip list stopped."""

    def __init__(self, plugin_defaults: Sequence[Mapping[str, Any]]) -> None:
        super().__init__(plugin_defaults)
        self.stopped: set[tuple[str, int | None]] = set()

    def apply(self, offset: int, entry: Entry) -> None:
        if not isinstance(entry, Skipped) or entry.skipped:
            super().apply(offset, entry)

    def skips(self, flow_key: str, execution_id: str = "") -> bool:
        return False

    def stops(self, head: Execution, offset: int | None) -> bool:
        return (head.id, offset) in self.stopped

    def ever_skipped(self, flow_key: str, execution_id: str) -> bool:
        return super().skips(flow_key, execution_id)


class ReplayInstallation(Installation):
    """An installation as a replay sees it. Closing it leaves the log open."""

    catalog: ReplayCatalog

    def __init__(self, present: Installation) -> None:
        super().__init__(present.log, present.settings, present.services, ReplayCatalog)
        self.codec.passed_over = present.codec.passed_over
        self.mirror.current()

    def close(self) -> None:
        self.mirror.close()


class Applied(NamedTuple):
    record: Record
    command: Command
    messages: list[Any]  # the messages that the command sent
    records: list[Record]  # the same, encoded
    rows: Mapping[str, bytes | None] = {}  # the changed rows, of those that history keeps
    is_partial: bool = False  # set once, in place of the execution's first command


class PartitionReplay:
    def __init__(self, installation: ReplayInstallation, partition: int, store: Store) -> None:
        self._installation = installation
        self._partition = partition
        self._store = store
        self._executor = _ObservedExecutor(installation, store)
        self._shard = Shard(self._executor, installation.codec, partition, store)

    def mark_of(self, execution_id: str) -> bytes | None:
        return self._store.get(_MARKS + execution_id.encode())

    def run(self, start: int, end: int, only: str | None = None) -> Iterator[list[Applied]]:
        """Yields the applied commands in batches. `only` restricts them to the execution with that id."""
        log, catalog, partition = self._installation.log, self._installation.catalog, self._partition
        if catalog.skip_list():  # A SkipApplied follows its step, and may lie after `end`.
            for record in records(log, COMMANDS, partition, start, end_of(log, COMMANDS, partition)):
                if is_a(record, SkipApplied):
                    skip = self._installation.codec.decode(record)
                    catalog.stopped.add((skip.execution_id, skip.offset))
        for batch in batches(log, COMMANDS, partition, oldest_of(log, COMMANDS, partition), end):
            batch = [each for each in batch if key_of(each) == only] if only else batch
            earlier = [each for each in batch if each.offset < start]
            self._store.write(
                {_MARKS + (each.key or b""): None if is_a(each, Forget) else _EARLIER for each in earlier}
            )
            yield from self._apply(batch[len(earlier) :])

    def _apply(self, commands: list[Record]) -> Iterator[list[Applied]]:
        shard = self._shard
        for record in commands:
            shard.take(record, 0, 0)
        while shard.backlog:
            # No timer fires: those that did are in the log.
            if (batch := shard.prepare(-1, 0, math.inf, BATCH_BYTES_MAX)) is None:
                raise SetupError(shard.stall_reason)
            kept = {key: row for key, row in batch.changes.items() if not key.startswith(TIMERS.encode())}
            batch.changes = kept | batch.transaction.notes.get("marks", {})
            shard.committed(batch, Checkpoint("", 0, 0))
            yield batch.transaction.notes.get("applied", [])


class _ObservedExecutor(Executor):
    def __init__(self, installation: ReplayInstallation, store: Store) -> None:
        super().__init__(installation)
        self._store = store

    def handle(self, command: Command, record: Record, transaction: Transaction) -> None:
        # A command without a stamp was sent round again, and counts when it returns.
        if command.execution_id and self._mirror.await_stamp(record) is not None:
            self._observe(super().handle, command, record, transaction)

    def handle_fault(self, command: Command, record: Record, transaction: Transaction, reason: str) -> None:
        if command.execution_id:
            self._observe(super().handle_fault, command, record, transaction, reason)

    def _check_outside(self, record: Record) -> None:
        """What the topic said is in the log, and nothing is written to it now."""

    def _observe(
        self,
        handle: Callable[..., None],
        command: Command,
        record: Record,
        transaction: Transaction,
        *more: str,
    ) -> None:
        applied = transaction.notes.setdefault("applied", [])
        marks = transaction.notes.setdefault("marks", {})
        key = _MARKS + command.execution_id.encode()
        mark = marks[key] if key in marks else self._store.get(key)
        if isinstance(command, Unpark | Sweep):  # These are the partition's; their effects are in the log.
            applied.append(Applied(record, command, [], []))
        elif mark == WHOLE or (mark is None and isinstance(command, Start)):
            marks[key] = WHOLE
            first_message, first_record = len(transaction.messages), len(transaction.records)
            handle(command, record, transaction, *more)
            sent = transaction.messages[first_message:], transaction.records[first_record:]
            applied.append(Applied(record, command, *sent, transaction.notes.pop("journal", {})))
        elif isinstance(command, Forget):
            marks[key] = None
        elif mark == _EARLIER or (mark is None and _shows_it_began(command)):
            marks[key] = PARTIAL
            applied.append(Applied(record, command, [], [], is_partial=True))


def _shows_it_began(command: Command) -> bool:
    """Whether the command proves that its execution exists. A person's action may name any id."""
    return isinstance(command, Revive) or not isinstance(command, Action)
