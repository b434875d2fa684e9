"""Triggers that watch the outside world. The `trigger` role does the watching; these rules keep its cursors.

An Advance names the version of the cursor that it was worked out from. Of two that name the same, only the
first counts, so a stale or doubled replica starts nothing.
"""

from streams.engine.context import RuleContext
from streams.engine.effects import Count, Effect, Refused
from streams.engine.flows.positions import PositionKeeper
from streams.engine.flows.starts import serve_purpose, triggered_start
from streams.engine.records.cursors import Advance, Cursor
from streams.engine.records.flows import Revision, SteerTrigger, Unlock
from streams.engine.records.holds import Switched
from streams.engine.records.positions import (
    REPROCESS_LABEL,
    SOUGHT,
    ClaimPositions,
    SteerPositions,
    TriggerPosition,
)
from streams.flow.model import Flow, Trigger


class CursorKeeper:
    """The rules for one outside trigger of a flow's latest revision."""

    def __init__(self, context: RuleContext, revision: Revision, flow: Flow, trigger: Trigger) -> None:
        self._context = context
        self._revision = revision
        self._flow = flow
        self._trigger = trigger
        self._key = cursor_key(revision.flow, trigger.id)
        self.row = context.rows.get(self._key, Cursor) or Cursor(trigger_type=trigger.type)
        self.is_outside = trigger.kind == "outside"  # The row of any other has only its switch.
        self._positions = PositionKeeper(context, revision, trigger.id, self.row)

    def advance(self, command: Advance) -> list[Effect]:
        row, trigger, revision = self.row, self._trigger, self._revision
        moves_cursor = command.moves is None or command.value is not None
        # A trigger that is removed and added again counts its versions anew, but never under one revision.
        if command.revision != revision.revision or (moves_cursor and command.version != row.version):
            raise Refused("conflict", "The trigger has moved on")
        is_held = self._context.catalog.stops_polling(revision.flow, trigger, self._context.as_of)
        is_off = row.disabled or trigger.disabled or self._flow.disabled or is_held
        # A cursor that only turns into positions may do so while the trigger is off, so that they can be set.
        is_takeover = command.moves is not None and moves_cursor and not command.firings
        if (is_off or self._context.catalog.skips(revision.flow)) and not is_takeover:
            raise Refused("conflict", "The trigger is disabled")
        self._positions.move(command)
        row.version, row.at = row.version + moves_cursor, self._context.now
        if not command.moves:  # The error may be that of a replica with other positions.
            row.error = command.error
        if command.value is not None:
            row.value = command.value
        self._context.rows.put(self._key, row)
        effects: list[Effect] = [Count("triggers_fired", len(command.firings))]
        for firing in command.firings:
            start = triggered_start(revision, trigger, firing.execution_id, firing.variables)
            if command.reprocess:  # It is meant to run again what has run. An event keeps its id.
                firing.purpose.pop("deduplication", None)
            if command.reprocess or firing.is_repeat:
                start.labels[REPROCESS_LABEL] = command.reprocess or SOUGHT
            if not serve_purpose(self._context, start, firing.purpose, effects):
                continue
            row.holders += [firing.execution_id] * command.exclusive
            start.gated, start.trace = firing.gated, firing.trace
            start.locks = trigger.id if command.exclusive or trigger.stop_after else None
            effects.append(start)
        return effects

    def claim(self, command: ClaimPositions) -> dict[str, TriggerPosition]:
        positions = self._positions.claim(self._flow, command.readers)
        self._context.rows.put(self._key, self.row)
        return positions

    def steer_positions(self, command: SteerPositions) -> None:
        self._positions.steer(command)
        self._context.rows.put(self._key, self.row)

    def unlock(self, unlock: Unlock) -> list[Effect]:
        row = self.row
        if unlock.execution_id in row.holders:
            row.holders.remove(unlock.execution_id)
            row.holders += filter(None, [unlock.successor])
        if unlock.state in self._trigger.stop_after:
            row.disabled = True
        self._context.rows.put(self._key, row)
        return []

    def steer(self, command: SteerTrigger) -> list[Effect]:
        row = self.row
        if command.backfill or command.pause_backfill is not None or command.drop_backfill:
            raise Refused("invalid", "Only a schedule has backfills")
        if command.unlock and not row.holders:
            raise Refused("conflict", "The trigger is not locked")
        if command.if_holder not in (None, *row.holders):
            raise Refused("conflict", f"The trigger is no longer locked by {command.if_holder}")
        if command.unlock:
            row.holders = []
        if command.disabled is not None:
            row.disabled = command.disabled
        self._context.rows.put(self._key, row)
        return [] if self.is_outside else switch(self._context, command.key, self._trigger.id, row.disabled)


def switch(context: RuleContext, flow: str, trigger_id: str, disabled: bool) -> list[Effect]:
    """Webhooks and Flow triggers fire elsewhere, so the catalog must say that they are off."""
    version = f"{context.now}.{context.offset}"
    return [Switched(flow=flow, trigger_id=trigger_id, disabled=disabled, version=version)]


def cursor_key(flow: str, trigger_id: str) -> str:
    return f"{flow}/cursor/{trigger_id}"
