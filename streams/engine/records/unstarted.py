"""The executor's index of executions that were accepted and have not started.

ID                  Parked, in the place of its head
!parking            Parking
!turn/PLACE         Turn of a flow that has parked starts
!lane/FLOW          ParkedQueue
!page/FLOW/PLACE    Values: the ids of parked starts, oldest first
!unstarted/ID       Unstarted, for an execution that is CREATED or QUEUED
"""

from typing import cast

from msgspec import field

from streams.engine.records.base import Row
from streams.engine.records.commands import Start
from streams.engine.records.jobs import Queue
from streams.engine.records.rows import Execution, Marker


class Parked(Row, kw_only=True):
    """A start that has been put aside, with the time and the stamp that it will be applied as of."""

    start: Start
    at: int
    catalog: int


class Parking(Row, kw_only=True):
    """A partition has one for as long as any flow has a ParkedQueue."""

    route: str  # An id that leads a command to this partition.
    turns: Queue = field(default_factory=Queue)
    attempt: int = 1  # It rises with each takeover.
    taken_over: int = 0  # When the last one was.
    size: int = 0  # How many starts are parked.


class ParkedQueue(Row, tag="Lane", kw_only=True):
    """The parked starts of one flow, as pages of ids."""

    pages: Queue = field(default_factory=Queue, name="jobs")


class Unstarted(Row, kw_only=True):
    """An entry of the index. `head` is a copy without values, enough to fail it if the real one is lost."""

    head: Execution
    attempt: int = 0  # The attempt of the last recover command that claimed it.


HEAD = cast(type[Execution | Marker | Parked], Execution | Marker | Parked)  # Whatever is under an id.
