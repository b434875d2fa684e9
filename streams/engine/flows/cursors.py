"""Triggers that watch the outside world. The `trigger` role does the watching; these rules keep its cursors.

An Advance names the version of the cursor that it was worked out from. Of two that name the same, only the
first counts, so a stale or doubled replica starts nothing.
"""

from streams.engine.context import RuleContext
from streams.engine.effects import Count, Effect, Refused
from streams.engine.flows.starts import serve_purpose, triggered_start
from streams.engine.records.cursors import Advance, Cursor
from streams.engine.records.flows import Revision, SteerTrigger, Unlock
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

    def advance(self, command: Advance) -> list[Effect]:
        row, trigger, revision = self.row, self._trigger, self._revision
        # A trigger that is removed and added again counts its versions anew, but never under one revision.
        if (command.revision, command.version) != (revision.revision, row.version):
            raise Refused("conflict", "The trigger has moved on")
        is_off = row.disabled or trigger.disabled or self._flow.disabled
        if is_off or self._context.catalog.skips(revision.flow):
            raise Refused("conflict", "The trigger is disabled")
        row.version, row.at, row.error = row.version + 1, self._context.now, command.error
        if command.value is not None:
            row.value = command.value
        self._context.rows.put(self._key, row)
        effects: list[Effect] = [Count("triggers_fired", len(command.firings))]
        for firing in command.firings:
            start = triggered_start(revision, trigger, firing.execution_id, firing.variables)
            if not serve_purpose(self._context, start, firing.purpose, effects):
                continue
            row.holders += [firing.execution_id] * command.exclusive
            start.gated = firing.gated
            start.locks = trigger.id if command.exclusive or trigger.stop_after else None
            effects.append(start)
        return effects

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
        return []


def cursor_key(flow: str, trigger_id: str) -> str:
    return f"{flow}/cursor/{trigger_id}"
