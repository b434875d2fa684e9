"""A schedule's dates, with its conditions applied as far as they can be without a worker."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, time
from functools import partial
from typing import Any

from streams.engine.context import RuleContext
from streams.engine.executions.variables import describe_flow, nest, server_variables
from streams.engine.questions.asking import USER_ERRORS, core_host
from streams.engine.times import to_datetime, to_millis
from streams.flow.model import Condition, Flow, Trigger
from streams.flow.triggers.calendar import next_date, previous_date
from streams.flow.triggers.conditions import Facts, depends_only_on_day, holds
from streams.pebble import NeedsWorker, render_value

# How many rejected dates one step passes over. After that a rejected date is ticked, and passed then.
# A flow's schedules are deployed in one step and may tick together, so they share this for their next date.
SEARCH_DATES_MAX = 1000


class Dates:
    def __init__(
        self, context: RuleContext, tenant: str, flow: Flow, revision: int, trigger: Trigger
    ) -> None:
        self._trigger = trigger
        self._now = to_datetime(context.now)
        self._share = max(1, SEARCH_DATES_MAX // len(flow.triggers))
        self._of_the_day = tuple(filter(depends_only_on_day, trigger.conditions))
        self._host = core_host(context.now, f"{flow.id}/{trigger.id}/{context.now}", flow.dialect)
        self._variables = server_variables(context.settings) | {
            "flow": describe_flow(tenant, flow, revision),
            "vars": flow.variables,
            **({"labels": nest(flow.labels)} if flow.dialect == "2.0" else {}),
        }

    def after(self, at: int) -> int | None:
        return _millis(self._search(next_date, to_datetime(at), self._share))

    def before(self, at: int) -> int | None:
        return _millis(self._search(previous_date, to_datetime(at)))

    def variables(self, at: int) -> dict[str, str] | None:
        """Returns `trigger.*` for the date, or None if the schedule or its conditions leave that date out."""
        date = self._step(next_date, to_datetime(at - 1))
        if date is None or to_millis(date) != at or self.verdict(date) is False:
            return None
        dates = {
            "date": date,
            "next": self._search(next_date, date),
            "previous": self._search(previous_date, date),
        }
        return {name: _written(each) for name, each in dates.items() if each}

    def verdict(self, date: datetime) -> bool | None:
        """Returns None if only the execution can tell: a condition needs a worker, or cannot be evaluated."""
        return self._all_hold(self._trigger.conditions, date)

    def verdict_at(self, at: int) -> bool | None:
        """Says whether a date from `after` will run. It may be only the date at which the search gave up."""
        date = self._step(next_date, to_datetime(at - 1))
        return date is not None and self.verdict(date)

    def _all_hold(self, conditions: Sequence[Condition], date: datetime) -> bool | None:
        if not conditions:
            return True
        dates: dict[str, datetime | None] = {"date": date}
        if not all(each in self._of_the_day for each in conditions):
            dates |= {"next": self._step(next_date, date), "previous": self._step(previous_date, date)}
        seen = {name: _written(each) for name, each in dates.items() if each}
        render = partial(self._render, self._variables | {"trigger": seen, "schedule": seen})
        self._host.set_now(max(self._now, date.astimezone(UTC)))  # as `now()` will be when the date comes
        try:
            return all(holds(each, Facts(render, self._host, date)) for each in conditions)
        except (NeedsWorker, *USER_ERRORS):
            return None
        finally:
            self._host.set_now(self._now)

    def _search(
        self, direction: Callable[..., datetime | None], start: datetime, tries: int = SEARCH_DATES_MAX
    ) -> datetime | None:
        date = self._step(direction, start)
        for _ in range(tries):
            # Then the rest of that day is out too.
            if date and self._all_hold(self._of_the_day, date) is False:
                edge = time.max.replace(fold=1) if direction is next_date else time.min
                date = datetime.combine(date.date(), edge, date.tzinfo)
            elif date is None or self.verdict(date) is not False:
                break
            date = self._step(direction, date)
        return date

    def _step(self, direction: Callable[..., datetime | None], start: datetime) -> datetime | None:
        return direction(self._trigger, start, partial(self._render, self._variables))

    def _render(self, variables: dict[str, Any], template: Any) -> Any:
        return render_value(template, variables, self._host)


def _millis(date: datetime | None) -> int | None:
    return None if date is None else to_millis(date)


def _written(date: datetime) -> str:
    return date.isoformat(timespec="seconds").replace("+00:00", "Z")
