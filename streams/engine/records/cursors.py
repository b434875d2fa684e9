"""What passes between the flow agent and the triggers that watch the outside world."""

from typing import Annotated, Any

from msgspec import Meta

from streams.engine.records.base import Part, Row
from streams.engine.records.commands import ExecutionId, Trace
from streams.engine.records.flows import FlowRequest
from streams.engine.records.positions import ClaimPositions, Move, Progress, SteerPositions, TriggerPosition

FIRINGS_MAX = 1000


class Cursor(Row, kw_only=True):
    """All that is known of an outside trigger."""

    trigger_type: str
    version: int = 0
    value: Any = None  # How far the plugin has got, in its own terms.
    at: int | None = None  # When it last advanced.
    error: str | None = None
    holders: list[str] = []  # The executions that lock it.
    disabled: bool = False
    cut_over: list[str] = []  # As in a Schedule.
    steerings: int = 0  # How many times its positions have been steered. Its readers watch this.
    reprocess: Progress | None = None  # The latest.
    positions: dict[str, TriggerPosition] = {}  # Only the reply to ClaimPositions has them.


class Firing(Part, kw_only=True):
    execution_id: ExecutionId
    variables: Any = None
    gated: bool = False  # The trigger's conditions could not be evaluated, and the execution will say why.
    purpose: dict[str, Any] = {}  # The trigger's `event` or `deduplication`, rendered.
    trace: Trace | None = None
    is_repeat: bool = False  # A seek has gone back over its event.


class ReadCursor(FlowRequest, kw_only=True):
    trigger_id: str


class Advance(FlowRequest, kw_only=True):
    """Moves a cursor and starts executions, or does neither if the cursor is no longer at `version`.

    With `moves`, it is their versions that count, and the cursor's only if it has a `value` too.
    """

    trigger_id: str
    revision: int
    version: int
    value: Any = None  # None leaves it as it is.
    firings: Annotated[list[Firing], Meta(max_length=FIRINGS_MAX)] = []
    exclusive: bool = False  # These executions lock the trigger until they are over.
    error: str | None = None
    moves: list[Move] | None = None
    reprocess: str | None = None  # The moves are of the spans of this reprocess.


CursorRequest = ReadCursor | Advance | ClaimPositions | SteerPositions
