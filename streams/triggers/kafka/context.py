"""What the reader has besides a cursor: positions, a share of the partitions, and a way to tell its lag."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streams.engine.records.positions import Move, TriggerPosition
from streams.flow.model import Trigger
from streams.tasks.triggers.kafka import KafkaContext
from streams.tasks.triggers.plugin import Event


class RecordEvent(dict[str, Any]):
    """An event with what its execution is to know besides its variables."""

    trace: str | None = None
    is_repeat: bool = False


class Standing(NamedTuple):
    """A partition, and where the trigger stands in it."""

    topic: str
    partition: int
    name: str  # of its position
    offset: int | None  # None until the trigger has read it
    oldest: int
    end: int
    offsets_at: Mapping[int, int]  # for each of the survey's times, the first offset that is not earlier
    replaced_at: int  # Offsets that were read before this time were of another topic of that name.

    @property
    def lag(self) -> int:
        return 0 if self.offset is None else max(0, self.end - self.offset)


@dataclass
class Survey:
    """Asks the trigger to look at its partitions, and start nothing."""

    times: Sequence[int]
    found: list[Standing] = field(default_factory=list)


class ReaderContext(KafkaContext):
    """The defaults are those of a trigger that runs alone, and keeps its offsets in its cursor."""

    has_positions = False  # It has none while a replica of the first release may be running.
    peers: Sequence[Trigger] = ()  # the flow's other triggers of this type
    survey: Survey | None = None

    def owns(self, partition: tuple[str, int]) -> bool:
        """Whether this replica is the one to read it."""
        return True

    def note_lag(self, lag: Mapping[tuple[str, int], int]) -> None:
        pass

    def is_steered(self) -> bool:
        """Whether a seek or a reprocess has changed the positions since `hold`."""
        return False

    def claim(self, readers: Mapping[str, list[str]]) -> dict[str, TriggerPosition]:
        """Returns the trigger's position of each name. `readers` has the peers that read the same."""
        raise NotImplementedError

    def move(
        self,
        moves: list[Move],
        events: Sequence[Event] = (),
        cursor: Any = None,
        reprocess: str | None = None,
    ) -> None:
        """Does as `commit`, and makes the moves with it."""
        raise NotImplementedError
