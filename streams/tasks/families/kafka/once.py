"""Sends a task's records in one transaction, which no later delivery of the task repeats.

A delivery notes its transactional id before it sends, and a receipt before it commits. A delivery that has
been replaced can leave no note, so only the noted transaction can ever commit. The next delivery fences that
id, which settles the transaction for good, and sends the records only if it is known to be aborted.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from streams.tasks import Context, TaskError
from streams.tasks.families.kafka.cluster import Cluster, Fenced
from streams.tasks.families.kafka.connection import producer_settings
from streams.tasks.families.kafka.receipts import Receipt, was_committed

if TYPE_CHECKING:
    from confluent_kafka import Producer

# A broker keeps an id for a week. So a process has only as many as it has had transactions open at once.
_free_ids: deque[str] = deque()


class Sent(NamedTuple):
    records: int
    receipt: Receipt | None


class Note(msgspec.Struct):
    transactional_id: str
    records: int = 0  # This is set only when the commit may follow.
    receipt: Receipt | None = None


@dataclass
class Once:
    """One delivery of a task. `send` writes all of its records, from the first, each time it is called."""

    context: Context
    properties: Mapping[str, str]
    send: Callable[["Producer"], Sent]

    def run(self) -> int:
        """Returns the number of records."""
        context = self.context
        note = msgspec.convert(context.note, Note) if context.note else None
        if note and self._settle(note, "an earlier delivery"):
            context.log("INFO", "the records are not sent again: an earlier delivery has committed them")
            return note.records
        try:
            return self._transact()
        except Fenced:
            # The successor of a task that had this id before may fence it only now.
            context.log("WARN", "the transaction was fenced off and aborted, so the records are sent again")
            return self._transact()

    def _transact(self) -> int:
        with self._borrowed_id() as name:
            note = Note(producer_settings(self.properties, name)["transactional.id"])
            self.context.leave_note(msgspec.to_builtins(note))
            try:
                with self._producer(name) as (cluster, producer), cluster.transaction():
                    note.records, note.receipt = self.send(producer)
                    self.context.leave_note(msgspec.to_builtins(note))
            except TaskError as error:
                # Only the answer to the commit may have been lost, and then a retry would send them twice.
                if not (note.records and self._settle(note, f"the commit failed ({error}); it")):
                    raise
                self.context.log("WARN", f"the commit got no answer, but it has taken effect: {error}")
            return note.records

    def _settle(self, note: Note, who: str) -> bool:
        """Ends the noted transaction if it is still open, and returns whether it was committed."""
        try:
            with self._producer(note.transactional_id):
                pass
            if note.records and note.receipt is None:
                raise TaskError("Kafka gave none of its records an offset")
            return note.receipt is not None and was_committed(self.context, self.properties, note.receipt)
        except TaskError as reason:
            if not note.records:
                raise
            advice = "The records are not sent again; check the topic before you restart the task"
            raise TaskError(f"{who} may have committed, and {reason}. {advice}") from None

    @contextmanager
    def _producer(self, name: str) -> Iterator[tuple[Cluster, "Producer"]]:
        """A producer that has fenced every earlier one with its id, and so ended their transactions."""
        from confluent_kafka import Producer

        cluster = Cluster(self.context, self.properties)
        with cluster.client(Producer, producer_settings(self.properties, name)) as producer:
            cluster.retrying(producer.init_transactions)
            yield cluster, producer

    @contextmanager
    def _borrowed_id(self) -> Iterator[str]:
        try:
            name = _free_ids.popleft()
        except IndexError:
            name = f"headrace-{os.urandom(12).hex()}"
        try:
            yield name
        finally:
            if not self.context.is_let_go:  # The next delivery will fence it, whoever has it by then.
                _free_ids.append(name)
