"""Which storage, encryption key and database are the installation's, as the topic `layout` records it.

A record counts only if it is the first of its generation. So of two processes that claim a part at once, both
come to see the same winner.
"""

import secrets
import time
from contextlib import closing, suppress

from streams.engine.records.reports import Identity, PassOver
from streams.runtime.codec import Codec, RecordId
from streams.runtime.errors import TooNew, Unavailable, Unreadable
from streams.runtime.log import Log
from streams.runtime.topics import shipped_topics

TOPIC = "layout"
READ_SECONDS = 30  # A start ends if this read fails, so it has to outlast a busy broker.


class Identities:
    """It is not thread-safe."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._codec = Codec({TOPIC: shipped_topics()[TOPIC]}, (Identity, PassOver), log.partitions)
        self._current: dict[str, Identity] = {}
        self._position = 0
        self.passed_over: set[RecordId] = set()  # `headrace skip record` writes these to the same topic.

    def read(self) -> dict[str, Identity]:
        """Returns the current identity of each part."""
        if (end := self._log.ends(TOPIC, [0])[0]) > self._position:
            deadline = time.monotonic() + READ_SECONDS
            with closing(self._log.reader(TOPIC, {0: self._position or None})) as reader:
                while self._position < end:
                    if time.monotonic() > deadline:
                        raise Unavailable(f"Kafka did not serve {TOPIC} within {READ_SECONDS} s")
                    for record in reader.poll(0.1):
                        with suppress(Unreadable, TooNew):
                            self._apply(self._codec.decode(record))
                    self._position = reader.positions[0]
        return dict(self._current)

    def record(self, part: str, value: str, place: str = "") -> Identity:
        """Replaces what was last read. Returns the winning claim, which may be another process's."""
        generation, claim = self._next_generation(part), secrets.token_hex(8)
        identity = Identity(part=part, value=value, place=place, generation=generation, claim=claim)
        self._log.write([self._codec.encode(identity, [])])
        return self.read()[part]

    def adopt(self, part: str, value: str, place: str = "") -> None:
        """Replaces whatever is recorded."""
        self.read()
        if self.record(part, value, place).value != value:
            raise Unavailable(f"Another process has just changed the installation's {part}. Try again.")

    def _apply(self, found: object) -> None:
        if isinstance(found, Identity) and found.generation == self._next_generation(found.part):
            self._current[found.part] = found
        elif isinstance(found, PassOver):
            self.passed_over.add((found.topic, found.partition, found.offset, found.time))

    def _next_generation(self, part: str) -> int:
        return self._current[part].generation + 1 if part in self._current else 1
