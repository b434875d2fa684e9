"""The positions of triggers that read ordered logs, such as a topic's partitions. They belong to the flow."""

from typing import Annotated, Any

from msgspec import Meta

from streams.engine.records.base import Part, Row
from streams.engine.records.flows import FlowRequest

POSITIONS_MAX = 5000  # This many of one trigger still fit in a record.
REPROCESS_LABEL = "system.reprocess"  # Its value is the id of the reprocess, or SOUGHT.
SOUGHT = "seek"

LogName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9]{1,40}\Z")]
Offset = Annotated[int, Meta(ge=0)]


class Progress(Part, kw_only=True):
    """How far a reprocess has got, in one log or in all. `total`, `left` and `lost` count offsets."""

    id: str
    at: int
    total: int
    left: int
    started: int = 0  # executions
    lost: int = 0  # The log no longer had these when their turn came.
    cancelled: bool = False

    @property
    def is_running(self) -> bool:
        return self.left > 0 and not self.cancelled


class Span(Part, kw_only=True):
    """What a reprocess has yet to read of one log."""

    offset: Offset
    end: Offset
    only: list[int] | None = None  # The offsets that are wanted, in order, unless all are.
    version: int = 0
    progress: Progress | None = None  # The flow agent sets this.

    @property
    def left(self) -> int:
        return self.end - self.offset if self.only is None else len(self.only)


class TriggerPosition(Part, kw_only=True):
    """Where one trigger stands in one log."""

    trigger_id: str
    definition: str = ""  # A digest of the trigger's properties, by which it is known after a rename.
    revision: int = 0  # The last in which a trigger held it.
    version: int = 0
    offset: int | None = None  # None until the trigger has chosen where to begin.
    furthest: int = 0  # A seek has gone back from here.
    note: Any = None  # The trigger's own.
    span: Span | None = None


class Positions(Row, kw_only=True):
    """A flow's positions in one log. No deploy removes one, and neither does the flow's deletion."""

    claimed: dict[str, TriggerPosition] = {}  # by trigger
    free: list[TriggerPosition] = []  # Their triggers have gone, or read something else now.


class Move(Part, kw_only=True):
    """It counts only if the position, or the span, is still at `version`."""

    name: LogName
    version: int
    offset: Offset
    note: Any = None
    is_reset: bool = False  # The log has lost records, so it may go back.


class ClaimPositions(FlowRequest, kw_only=True):
    """Gives a position in each of these logs to each trigger that reads it. The reply has this trigger's."""

    trigger_id: str
    readers: Annotated[dict[LogName, list[str]], Meta(max_length=POSITIONS_MAX)]


class SteerPositions(FlowRequest, kw_only=True):
    """Seeks, starts a reprocess, or cancels one."""

    trigger_id: str
    if_steerings: int | None = None
    seek: dict[LogName, Offset] = {}
    reprocess: dict[LogName, Span] = {}
    cancel: bool = False
