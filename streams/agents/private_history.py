"""History for a process that has no indexer: a temporary database, filled when a task asks for it."""

from contextlib import ExitStack, closing
from threading import Event, Lock
from typing import TYPE_CHECKING

from streams.runtime.log import Log, Reader

if TYPE_CHECKING:
    from streams.agents.indexer import Indexer
    from streams.history import History

_TOPICS = ("execution-journal", "task-log")


class PrivateHistory:
    """It knows what is written from now on. Call it for the database, with all that has come so far."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._starts = {topic: log.ends(topic, range(log.partitions(topic))) for topic in _TOPICS}
        self._readers: dict[str, Reader] = {}
        self._indexer: Indexer | None = None
        self._closing = ExitStack()
        self._closed = Event()
        self._lock = Lock()

    def hold_records(self) -> None:
        """The in-memory log keeps only what some reader has yet to read."""
        for topic in self._starts.keys() - self._readers.keys():
            reader = self._log.reader(topic, self._starts[topic])
            self._readers[topic] = self._closing.enter_context(closing(reader))

    def __call__(self) -> "History":
        from streams.agents.indexer import RECORDS_AT_ONCE, Fetch, Indexer
        from streams.history import History

        with self._lock:
            if self._indexer is None:
                self.hold_records()
                history = self._closing.enter_context(closing(History("sqlite://")))
                history.migrate()
                self._indexer = Indexer(self._log, history)
            identities = self._indexer.identities()
            for topic, reader in self._readers.items():
                while not self._closed.is_set():
                    records = reader.poll(0, RECORDS_AT_ONCE[topic])
                    # With no records too, since a transaction's marker moves the position.
                    reached = {(topic, number): offset for number, offset in reader.positions.items()}
                    self._indexer.index(Fetch(identities, records, reached), self._closed)
                    if len(records) < RECORDS_AT_ONCE[topic]:
                        break
            return self._indexer.history

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._closing.close()
