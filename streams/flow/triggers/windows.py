"""The span of time within which a trigger's preconditions must all be met."""

from datetime import UTC, datetime, time, timedelta

from streams.flow.model import TimeWindow
from streams.flow.properties import convert, parse_duration
from streams.flow.triggers.calendar import parse_zone

_MINUTE, _DAY = timedelta(minutes=1), timedelta(days=1)


def window_at(window: TimeWindow, at: datetime) -> tuple[datetime, datetime]:
    """The window that a match at `at` opens: its start, and its end, which is outside it.

    A daily window may not hold `at`; a match outside it counts for nothing.
    """
    zone = parse_zone(window.properties["timezone"]) if "timezone" in window.properties else UTC
    at = at.astimezone(zone).replace(microsecond=0)
    midnight = at.replace(hour=0, minute=0, second=0)

    def today_at(key: str) -> datetime:
        return datetime.combine(midnight, convert(window.properties[key], time), zone)

    if window.type == "DAILY_TIME_DEADLINE":
        return midnight, today_at("deadline")
    if window.type == "DAILY_TIME_WINDOW":
        start, end = today_at("startTime"), today_at("endTime")
        if start <= end:
            return start, end
        return (start - _DAY, end) if at < end else (start, end + _DAY)

    length = parse_duration(window.properties.get("window", _DAY))
    if window.type == "SLIDING_WINDOW":
        return at, at.astimezone(UTC) + length
    # As in Kestra, a window counts from the start of the current day, hour or second, by its length.
    origin = midnight if length >= _DAY else at.replace(minute=0, second=0) if length >= _MINUTE else at
    if length < _DAY:  # Only days follow the clock through its changes.
        at, origin = at.astimezone(UTC), origin.astimezone(UTC)
    origin += parse_duration(window.properties.get("windowAdvance", 0), signed=True)
    start = at - (at - origin) % length
    return start, start + length
