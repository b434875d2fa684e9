"""One call of a Kafka trigger, on one of the replicas that share its partitions."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from streams.client.requests import Client
from streams.engine.records.cursors import ReadCursor
from streams.engine.records.flows import Revision
from streams.engine.records.positions import POSITIONS_MAX, ClaimPositions, Move, TriggerPosition
from streams.flow.model import Trigger
from streams.tasks import TaskError, run_task
from streams.tasks.triggers.kafka import Source
from streams.tasks.triggers.plugin import Event
from streams.triggers.call import TriggerCall
from streams.triggers.kafka import reader
from streams.triggers.kafka.context import ReaderContext, Standing, Survey

LISTEN_SECONDS = 3.0  # A reader with nothing to commit asks this often whether it has been steered.


class Share(NamedTuple):
    """A replica's part of a trigger. A slot is a partition of `flow-command`, which the replicas divide."""

    slots: frozenset[int]
    size: int  # how many slots there are in all
    home: int  # the flow's own slot
    is_spread: bool

    @property
    def is_home(self) -> bool:
        return self.home in self.slots

    def slot_of(self, partition: tuple[str, int]) -> int:
        topic, number = partition
        return (self.home + (crc32(topic.encode()) + number) * self.is_spread) % self.size


WHOLE = Share(frozenset([0]), 1, 0, is_spread=True)


class KafkaCall(TriggerCall, ReaderContext):
    def __init__(
        self,
        client: Client,
        revision: Revision,
        trigger: Trigger,
        note_error: Callable[[str | None], None] = lambda _: None,
        share: Share = WHOLE,
        note_lag: Callable[[Mapping[int, int]], None] = lambda _: None,
    ) -> None:
        super().__init__(client, revision, trigger, note_error, exclusive=False)
        triggers = client.installation.catalog.compile(revision).triggers
        self.peers = [each for each in triggers if each.type == trigger.type and each.id != trigger.id]
        self.has_positions = share.is_spread
        self.steerings = 0  # as of the last `hold`
        self.is_reprocessing = False  # likewise
        self._share = share
        self._note_lag = note_lag
        self._heard_at = time.monotonic()

    def read(self, source: Source) -> None:
        reader.read(self, source)

    def look(self, times: Sequence[int] = ()) -> list[Standing]:
        """Surveys the partitions that this replica owns. Raises TaskError if the trigger cannot."""
        self.cursor = self._vault.reveal(self.read_cursor().value)
        self.survey = Survey(times)
        error = run_task(self._trigger.type, self.properties, self).error
        self.check_cancelled()
        if error:
            raise TaskError(error)
        return self.survey.found

    def owns(self, partition: tuple[str, int]) -> bool:
        return self._share.slot_of(partition) in self._share.slots

    def note_lag(self, lag: Mapping[tuple[str, int], int]) -> None:
        by_slot: dict[int, int] = {}
        for partition, records in lag.items():
            slot = self._share.slot_of(partition)
            by_slot[slot] = by_slot.get(slot, 0) + records
        self._note_lag(by_slot)

    def is_steered(self) -> bool:
        if self.has_positions and time.monotonic() > self._heard_at + LISTEN_SECONDS:
            self._row, self._heard_at = self._ask(ReadCursor(**self._address)), time.monotonic()
            if self._row.disabled:
                raise self._interrupted()
        return self.has_positions and self._row.steerings > self.steerings

    def claim(self, readers: Mapping[str, list[str]]) -> dict[str, TriggerPosition]:
        if len(readers) > POSITIONS_MAX:
            raise TaskError(f"a trigger reads fewer than {POSITIONS_MAX:,} partitions; divide its topics")
        # `_row` stays, since its version must be that of the cursor which was read.
        row = self._ask(
            ClaimPositions(**self._address, if_revision=self._revision.revision, readers=dict(readers))
        )
        self.steerings = row.steerings
        self.is_reprocessing = bool(row.reprocess and row.reprocess.is_running)
        return row.positions

    def move(
        self,
        moves: list[Move],
        events: Sequence[Event] = (),
        cursor: Any = None,
        reprocess: str | None = None,
    ) -> None:
        self.commit(events, cursor, moves=moves, reprocess=reprocess)
        self._heard_at = time.monotonic()
