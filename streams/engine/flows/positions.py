"""A trigger's positions: one ordered number for each log that it reads, under a name that it chooses.

They are rows of the flow, so a trigger that is renamed, or removed and added again, goes on where the flow
was. A move names the version of its position alone, so replicas that read different logs do not conflict.
Only a request moves one back. A reprocess has a span beside each position, which moves in the same way.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import product

from msgspec.structs import replace

from streams import exact_json
from streams.engine.context import RuleContext
from streams.engine.effects import Refused
from streams.engine.ids import derived_id
from streams.engine.records.cursors import Advance, Cursor
from streams.engine.records.flows import Revision
from streams.engine.records.positions import (
    POSITIONS_MAX,
    Move,
    Positions,
    Progress,
    Span,
    SteerPositions,
    TriggerPosition,
)
from streams.flow.model import Flow

LOGS_MAX = 20 * POSITIONS_MAX  # of one flow


class PositionKeeper:
    """The rules for one trigger's positions. Its caller saves the `cursor`, which sums up the reprocess."""

    def __init__(self, context: RuleContext, revision: Revision, trigger_id: str, cursor: Cursor) -> None:
        self._context = context
        self._revision = revision
        self._trigger_id = trigger_id
        self._cursor = cursor
        self._prefix = f"{revision.flow}/position/"

    def claim(self, flow: Flow, readers: Mapping[str, Sequence[str]]) -> dict[str, TriggerPosition]:
        definitions = {each.id: derived_id(exact_json.encode(each.properties)) for each in flow.triggers}
        own = {}
        for name, ids in readers.items():
            row, wanted = self._row(name), {self._trigger_id, *ids}
            _share(row, {each: digest for each, digest in definitions.items() if each in wanted})
            for position in row.claimed.values():
                position.revision = self._revision.revision
            self._context.rows.put(self._prefix + name, row)
            own[name] = row.claimed[self._trigger_id]
        self._cursor.reprocess = _summed(each.span for each in own.values())
        return own

    def move(self, command: Advance) -> None:
        moves = command.moves or []
        positions = [self._position(each.name) for each in moves]
        for move, position in zip(moves, positions, strict=True):
            _check(move, position, command.reprocess)
        started = len(command.firings)
        for move, position in zip(moves, positions, strict=True):
            if command.reprocess and position.span:
                self._move_span(position.span, move, started)
                started = 0
            else:
                position.version, position.offset, position.note = move.version + 1, move.offset, move.note
                position.furthest = 0 if move.is_reset else position.furthest
            self._save(move.name)

    def steer(self, command: SteerPositions) -> None:
        cursor = self._cursor
        if command.if_steerings not in (None, cursor.steerings):
            raise Refused("conflict", "The trigger has had another seek or reprocess meanwhile")
        positions = {name: self._position(name) for name in (*command.seek, *command.reprocess)}
        is_running = cursor.reprocess and cursor.reprocess.is_running
        if command.reprocess and is_running:
            raise Refused("conflict", "The trigger has a reprocess under way. Wait for it, or cancel it")
        if command.cancel and not is_running:
            raise Refused("conflict", "The trigger has no reprocess under way")
        cursor.steerings += 1
        for name, offset in command.seek.items():
            position = positions[name]
            position.furthest = max(position.furthest, position.offset or 0)
            position.version, position.offset, position.note = position.version + 1, offset, None
        if command.reprocess:
            now = self._context.now
            reprocess_id = derived_id(command.key, command.trigger_id, cursor.steerings, now)
            for name, span in command.reprocess.items():
                progress = Progress(id=reprocess_id, at=now, total=span.left, left=span.left)
                positions[name].span = replace(span, progress=progress)
            cursor.reprocess = _summed(positions[name].span for name in command.reprocess)
        for name in positions:
            self._save(name)
        if command.cancel:
            self._cancel()

    def _move_span(self, span: Span, move: Move, started: int) -> None:
        before = span.left
        span.version, span.offset = move.version + 1, move.offset
        if span.only:
            span.only = span.only[bisect_left(span.only, move.offset) :]
        for progress in filter(None, (span.progress, self._cursor.reprocess)):
            progress.left -= before - span.left
            progress.lost += (before - span.left) * move.is_reset
            progress.started += started

    def _cancel(self) -> None:
        for key, row in self._context.rows.scan(self._prefix, "", LOGS_MAX, Positions):
            position = row.claimed.get(self._trigger_id)
            if position and (span := position.span) and span.progress and span.progress.is_running:
                span.progress.cancelled, span.only = True, []
                self._context.rows.put(key, row)
        if self._cursor.reprocess:
            self._cursor.reprocess.cancelled = True

    def _row(self, name: str) -> Positions:
        return self._context.rows.get(self._prefix + name, Positions) or Positions()

    def _save(self, name: str) -> None:
        self._context.rows.put(self._prefix + name, self._row(name))

    def _position(self, name: str) -> TriggerPosition:
        if (position := self._row(name).claimed.get(self._trigger_id)) is None:
            raise Refused("conflict", "The trigger no longer holds that position")
        return position


def _share(row: Positions, definitions: Mapping[str, str]) -> None:
    """Leaves a position with each of these triggers, and with no other.

    One that has none takes over a free one, or else begins where the flow has got to. That is decided for
    all of them at once, so none misses the records that another is quicker to read.
    """
    leaving = [row.claimed.pop(each) for each in list(row.claimed) if each not in definitions]
    row.free += (each for each in leaving if each.offset is not None)
    newcomers = [each for each in definitions if each not in row.claimed]

    def fit(pair: tuple[str, TriggerPosition]) -> tuple[int, ...]:
        trigger_id, free = pair
        is_alike = free.definition == definitions[trigger_id]
        return free.revision, free.trigger_id == trigger_id, is_alike, free.offset or 0

    while newcomers and row.free:
        trigger_id, position = max(product(newcomers, row.free), key=fit)
        newcomers.remove(trigger_id)
        row.free.remove(position)
        row.claimed[trigger_id] = position
    leader = max(
        row.claimed.values(), key=lambda each: each.offset or 0, default=TriggerPosition(trigger_id="")
    )
    row.claimed |= {each: replace(leader, span=None) for each in newcomers}
    for trigger_id, position in row.claimed.items():
        position.trigger_id, position.definition = trigger_id, definitions[trigger_id]


def _check(move: Move, position: TriggerPosition, reprocess_id: str | None) -> None:
    if reprocess_id is None:
        is_fresh = move.version == position.version
        is_forward = move.is_reset or move.offset >= (position.offset or 0)
    elif (span := position.span) and span.progress and span.progress.id == reprocess_id:
        is_fresh = move.version == span.version and span.progress.is_running
        is_forward = span.offset <= move.offset <= span.end
    else:
        is_fresh = is_forward = False
    if not is_fresh:
        raise Refused("conflict", "The position has moved on")
    if not is_forward:
        raise Refused("invalid", "Only a seek moves a position back")


def _summed(spans: Iterable[Span | None]) -> Progress | None:
    """The progress of the latest reprocess that any of these spans is part of."""
    parts = [each.progress for each in spans if each and each.progress]
    if (latest := max(parts, key=lambda each: (each.at, each.is_running), default=None)) is None:
        return None
    parts = [each for each in parts if each.id == latest.id]
    counts = ("total", "left", "started", "lost")
    sums = {name: sum(getattr(each, name) for each in parts) for name in counts}
    return replace(latest, **sums, cancelled=any(each.cancelled for each in parts))
