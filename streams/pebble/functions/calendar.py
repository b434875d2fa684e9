"""Functions about the day of a date, which they read as it is written, with no change of zone."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from streams.pebble.dates import days
from streams.pebble.filters.dates import DATE_STEPS
from streams.pebble.renderer import Renderer
from streams.pebble.signatures import FUNCTIONS, as_text, optional

_HOLIDAY_STEPS = 200


def _date(renderer: Renderer, value: Any) -> datetime:
    from streams.pebble.dates.reading import parse_date

    written = as_text(renderer, value)
    renderer.spend(DATE_STEPS)
    try:
        return parse_date(written, None, UTC).time
    except ValueError as error:
        raise ValueError(f"is wrong: {error}") from None


def _date_and_time(renderer: Renderer, value: Any) -> datetime:
    if "T" not in as_text(renderer, value).upper():
        raise ValueError("must have a time of day, as 2030-01-31T09:00 has")
    return _date(renderer, value)


def _one_of(names: Sequence[str], written: str) -> str:
    if written.upper() not in names:
        raise ValueError(f"`{written}` is not one of {', '.join(names)}")
    return written.upper()


FUNCTIONS.add("isWeekend", date=_date)(lambda _, date: date.isoweekday() >= 6)
FUNCTIONS.add("dayOfWeek", date=_date)(lambda _, date: days.WEEKDAYS[date.weekday()])
FUNCTIONS.add("dayOfMonth", date=_date)(lambda _, date: date.day)
FUNCTIONS.add("monthOfYear", date=_date)(lambda _, date: date.month)
FUNCTIONS.add("hourOfDay", date=_date_and_time)(lambda _, date: date.hour)


@FUNCTIONS.add("isDayWeekInMonth", date=_date, dayOfWeek=as_text, position=as_text)
def _is_day_week_in_month(_: Renderer, date: datetime, weekday: str, position: str) -> bool:
    weekday, position = _one_of(days.WEEKDAYS, weekday), _one_of(days.POSITIONS, position)
    return days.WEEKDAYS[date.weekday()] == weekday and days.is_at_position(date, position)


@FUNCTIONS.add("isLastWorkingDay", date=_date, workingDays=optional(as_text, ""))
def _is_last_working_day(_: Renderer, date: datetime, listed: str) -> bool:
    names = listed.replace(",", " ").split() if listed.strip() else days.WEEKDAYS[:5]
    if not (working := {days.WEEKDAYS.index(_one_of(days.WEEKDAYS, name)) for name in names}):
        raise ValueError("`workingDays` names no day")
    later = {(date.weekday() + ahead + 1) % 7 for ahead in range(days.days_left_in_month(date))}
    return date.weekday() in working and working.isdisjoint(later)


@FUNCTIONS.add("isPublicHoliday", date=_date, countryCode=as_text, subDivision=optional(as_text, ""))
def _is_public_holiday(renderer: Renderer, date: datetime, country: str, subdivision: str) -> bool:
    renderer.spend(_HOLIDAY_STEPS)
    return days.is_holiday(date.date(), country, subdivision)
