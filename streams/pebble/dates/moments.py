"""Instants with a zone, to the nanosecond."""

import re
from calendar import monthrange
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from streams.pebble.errors import excerpt

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND = 10**9
_NANOSECONDS = {
    "NANOS": 1,
    "MICROS": 10**3,
    "MILLIS": 10**6,
    "SECONDS": _SECOND,
    "MINUTES": 60 * _SECOND,
    "HOURS": 3600 * _SECOND,
    "HALF_DAYS": 12 * 3600 * _SECOND,
}
_DAYS = {"DAYS": 1, "WEEKS": 7}
_MONTHS = {"MONTHS": 1, "YEARS": 12, "DECADES": 120, "CENTURIES": 1200, "MILLENNIA": 12000}
_OFFSET = re.compile(r"(UTC|GMT|UT|)([-+])(?:([0-9])|([0-9]{2})(?:(:?)([0-5][0-9])(?:\5([0-5][0-9]))?)?)")


class Moment(NamedTuple):
    time: datetime  # to the second
    nanosecond: int

    def epoch_nanoseconds(self) -> int:
        return (self.time - _EPOCH) // timedelta(seconds=1) * _SECOND + self.nanosecond

    def in_zone(self, zone: tzinfo | None) -> "Moment":
        return Moment(self.time.astimezone(UTC).astimezone(zone), self.nanosecond)

    def plus(self, amount: int, unit: str) -> "Moment":
        """Days and longer units keep the time of day; shorter ones move the instant."""
        time = self.time
        if unit in _NANOSECONDS:
            return _at(self.epoch_nanoseconds() + amount * _NANOSECONDS[unit], time.tzinfo)
        if unit in _DAYS:
            moved = time + timedelta(days=amount * _DAYS[unit])
        elif unit in _MONTHS:
            year, month = divmod(time.year * 12 + time.month - 1 + amount * _MONTHS[unit], 12)
            moved = time.replace(year, month + 1, min(time.day, monthrange(year, month + 1)[1]))
        else:
            raise ValueError(f"the unit must be one of {', '.join([*_NANOSECONDS, *_DAYS, *_MONTHS])}")
        # In an hour that comes twice, keep the same offset. `in_zone` steps out of a skipped hour.
        first, second = moved.replace(fold=0), moved.replace(fold=1)
        keeps_offset = offset_seconds(first) > offset_seconds(second) == offset_seconds(time)
        return Moment(second if keeps_offset else first, self.nanosecond).in_zone(time.tzinfo)


def _at(epoch_nanoseconds: int, zone: tzinfo | None) -> Moment:
    seconds, nanosecond = divmod(epoch_nanoseconds, _SECOND)
    return Moment((_EPOCH + timedelta(seconds=seconds)).astimezone(zone), nanosecond)


def from_epoch(number: int, zone: tzinfo) -> Moment:
    """Kestra tells the unit by the digits: 13 are milliseconds, 19 are finer, the rest seconds."""
    length = digits if (digits := len(str(abs(number)))) in (13, 19) else len(str(number))
    if length == 19 and number % 1000:
        # Kestra reads the last six digits of such a number as the microseconds.
        return _at(number // _SECOND * _SECOND + number % 10**6 * 1000, zone)
    return _at(number * {13: 10**6, 19: 1}.get(length, _SECOND), zone)


def offset_seconds(time: datetime) -> int:
    return int((time.utcoffset() or timedelta()).total_seconds())


def offset_text(seconds: int, separator: str = ":", least: int = 2, most: int = 3) -> str:
    """Writes an offset's hours, minutes and seconds: always `least` parts, and up to `most` if not zero."""
    parts = [abs(seconds) // 3600, abs(seconds) // 60 % 60, abs(seconds) % 60][:most]
    while len(parts) > least and not parts[-1]:
        parts.pop()
    return ("-" if seconds < 0 and any(parts) else "+") + separator.join(f"{part:02}" for part in parts)


@lru_cache(maxsize=256)
def zone_named(name: str) -> tzinfo:
    """The zone whose `str` is its Java id: a region, or an offset such as `+02:00` or `UTC+02:00`."""
    if name in ("Z", "UTC", "GMT", "UT"):
        return timezone(timedelta(), name)
    if match := _OFFSET.fullmatch(name):
        prefix, sign, hour, hours, _, minutes, seconds = match.groups()
        total = int(sign + "1") * (int(hour or hours) * 3600 + int(minutes or 0) * 60 + int(seconds or 0))
        if abs(total) <= 18 * 3600:
            return timezone(timedelta(seconds=total), prefix + offset_text(total) if total else prefix or "Z")
    elif re.fullmatch(r"[A-Z][A-Za-z0-9_+-]{1,30}(?:/[A-Za-z0-9_+-]{1,30}){0,2}", name):
        with suppress(ZoneInfoNotFoundError, OSError, ValueError):
            return ZoneInfo(name)
    raise ValueError(f"unknown time zone `{excerpt(name)}`")


def is_bare_offset(zone: tzinfo | None) -> bool:
    return str(zone) == "Z" or str(zone).startswith(("+", "-"))
