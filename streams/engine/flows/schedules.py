"""Schedules. Only a Tick starts an execution, and a schedule has one timer at most.

The timer is a row beside the schedule's, so through any failover one date gives one Tick. While an
execution holds the lock there is no timer; its Unlock sets the next.
"""

from datetime import datetime, timedelta

from streams.engine.context import RuleContext
from streams.engine.effects import CancelTimer, Count, Effect, Refused, SetTimer
from streams.engine.flows.dates import Dates
from streams.engine.flows.starts import triggered_start
from streams.engine.ids import derived_id
from streams.engine.records.commands import Start
from streams.engine.records.flows import Backfill, Revision, Schedule, SteerTrigger, Tick, Unlock
from streams.engine.records.holds import HoldTick, gate_of
from streams.engine.times import iso_date, to_millis
from streams.flow.model import Flow, Trigger
from streams.flow.properties import convert

# A date is missed, and follows `recoverMissedSchedules`, once it is this late.
MISSED_AFTER_MS = 10_000


class Scheduler:
    """The rules for one schedule of a flow's latest revision."""

    def __init__(self, context: RuleContext, revision: Revision, flow: Flow, trigger: Trigger) -> None:
        self._context = context
        self._revision = revision
        self._flow = flow
        self._trigger = trigger
        self._key = schedule_key(revision.flow, trigger.id)
        self.dates = Dates(context, revision.flow.partition(":")[0], flow, revision.revision, trigger)
        self.row = context.rows.get(self._key, Schedule) or Schedule(definition="")

    def deploy(self) -> list[Effect]:
        """A schedule that is new, changed or switched on again starts at its next date."""
        trigger, row = self._trigger, self.row
        timing = [trigger.properties.get(name) for name in ("cron", "withSeconds", "timezone", "dates")]
        definition = derived_id(timing, trigger.conditions, self._flow.variables, self._is_off)
        if definition != row.definition:
            row.definition, row.next = definition, self.dates.after(self._context.now)
            # A position that was imported under the old timing may lie beyond the next dates of the new.
            row.last = min(row.last, self._context.now) if row.last and row.fired else None
        return self._arm()

    def tick(self, tick: Tick) -> list[Effect]:
        row = self.row
        if tick.due != row.due:
            return []
        for hold in self._context.catalog.holds(self._revision.flow, self._context.as_of):
            if hold.id not in tick.passed_holds:
                # It comes again on the release, and then finds its dates missed.
                tick.passed_holds = [*tick.passed_holds, hold.id]
                return [HoldTick(flow=gate_of(hold.scope), tick=tick)]
        row.due = None
        now = max(self._context.now, tick.due)
        backfill = self._running_backfill
        date = self._take_backfill_date(backfill) if backfill else self._take_date(now)
        variables = None if date is None else self.dates.variables(date)
        if variables is None or self._context.catalog.skips(self._revision.flow):
            return self._arm()
        return [self._start(variables, backfill), Count("triggers_fired"), *self._arm()]

    def unlock(self, unlock: Unlock) -> list[Effect]:
        row = self.row
        if row.holder == unlock.execution_id:
            row.holder = unlock.successor
            if not self._running_backfill:
                self._pass_missed(self._context.now, grace=0)
        if unlock.state in self._trigger.stop_after:
            row.disabled = True
        return self._arm()

    def steer(self, command: SteerTrigger) -> list[Effect]:
        row, now = self.row, self._context.now
        if command.unlock and row.holder is None:
            raise Refused("conflict", "The trigger is not locked")
        if command.if_holder not in (None, row.holder):
            raise Refused("conflict", f"The trigger is no longer locked by {command.if_holder}")
        self._check_backfill_meant(command)
        if backfill := command.backfill:
            self._plan(backfill, is_disabled=row.disabled if command.disabled is None else command.disabled)
            row.backfills = backfill.number = row.backfills + 1
            row.backfill = backfill
        if command.unlock:
            row.holder = None
        if command.disabled is not None and command.disabled != row.disabled:
            row.disabled, row.next = command.disabled, self.dates.after(now)
        # An imported position only moves on, or dates that either engine has run would run again.
        if command.last_date is not None and command.last_date >= (row.last or 0):
            row.last, row.next = command.last_date, self.dates.after(command.last_date)
        if row.backfill and command.pause_backfill is not None:
            row.backfill.paused = command.pause_backfill
        if command.drop_backfill:
            row.backfill = None
        return self._arm()

    @property
    def _is_off(self) -> bool:
        return self._flow.disabled or self._trigger.disabled or not self._context.settings.schedules

    @property
    def _running_backfill(self) -> Backfill | None:
        """The schedule's own dates wait for a backfill, but not while that is paused."""
        return self.row.backfill if self.row.backfill and not self.row.backfill.paused else None

    def _check_backfill_meant(self, command: SteerTrigger) -> None:
        backfill = self.row.backfill
        if command.if_backfill not in (None, self.row.backfills):
            raise Refused("conflict", "Another backfill has been started since. It may have ended already")
        if backfill is None and command.pause_backfill is not None:
            raise Refused("conflict", "The trigger has no backfill")
        if backfill and command.backfill and command.if_backfill is None:
            span = f"{iso_date(backfill.start)} to {iso_date(backfill.end or 0)}"
            raise Refused(
                "conflict", f"The trigger already has a backfill, from {span}. Delete that one first"
            )

    def _plan(self, backfill: Backfill, *, is_disabled: bool) -> None:
        now = self._context.now
        if backfill.start > (backfill.end or now):
            raise Refused("invalid", "A backfill cannot start after its end")
        if self._is_off or is_disabled:
            raise Refused("conflict", "The flow or its trigger is disabled, so a backfill would not run")
        backfill.end, backfill.next = min(backfill.end or now, now), self.dates.after(backfill.start - 1)
        if backfill.next is None or backfill.next > backfill.end:
            raise Refused("invalid", "The schedule has no date in that range")

    def _take_date(self, now: int) -> int | None:
        row = self.row
        self._pass_missed(now, MISSED_AFTER_MS)
        if (date := row.next) is None or date > now:
            return None
        row.last, row.next = date, self.dates.after(date)
        return date

    def _take_backfill_date(self, backfill: Backfill) -> int | None:
        date = backfill.next
        if date is None or date > (backfill.end or 0):
            self.row.backfill = None
            return None
        backfill.next = self.dates.after(date)
        return date

    def _pass_missed(self, now: int, grace: int) -> None:
        """Moves `next` past the dates that are too late to run."""
        row, properties = self.row, self._trigger.properties
        if row.next is not None and "lateMaximumDelay" in properties:
            earliest = now - to_millis(convert(properties["lateMaximumDelay"], timedelta))
            if row.next < earliest:
                row.next = self.dates.after(earliest - 1)
        if row.next is None or row.next >= now - grace:
            return
        recover = properties.get("recoverMissedSchedules", "ALL")
        if recover == "LAST":
            row.next = max(row.next, self.dates.before(now + 1) or row.next)
        elif recover == "NONE":
            row.next = self.dates.after(now - grace - 1)

    def _start(self, variables: dict[str, str], backfill: Backfill | None) -> Start:
        row, trigger, revision = self.row, self._trigger, self._revision
        row.fired += 1
        execution_id = derived_id(self._key, revision.revision, row.fired, variables["date"])
        row.holder = None if trigger.allow_concurrent else execution_id
        start = triggered_start(revision, trigger, execution_id, variables)
        start.gated = self.dates.verdict(datetime.fromisoformat(variables["date"])) is None
        start.locks = trigger.id if row.holder or trigger.stop_after else None
        if backfill:
            start.inputs, start.priority = backfill.inputs, backfill.priority
            start.labels |= backfill.labels
        return start

    def _arm(self) -> list[Effect]:
        row = self.row
        due = row.next
        if self._is_off or row.disabled or row.holder:
            due = None
        elif self._running_backfill or (due is not None and due < self._context.now):
            # A timer that was set for a missed date would count as late.
            due = row.due if row.due is not None and row.due <= self._context.now else self._context.now
        self._context.rows.put(self._key, row)
        if due == row.due:
            return []
        effects = cancel_timer(self._key, row)
        row.due = due
        if due is not None:
            effects.append(
                SetTimer(due, self._key, Tick(flow=self._revision.flow, trigger_id=self._trigger.id, due=due))
            )
        return effects


def schedule_key(flow: str, trigger_id: str) -> str:
    return f"{flow}/schedule/{trigger_id}"


def cancel_timer(key: str, row: Schedule) -> list[Effect]:
    return [] if row.due is None else [CancelTimer(row.due, key)]
