"""What the calendar says of a day, for templates and for the conditions of triggers."""

from calendar import monthrange
from datetime import date
from functools import lru_cache

WEEKDAYS = ("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY")
POSITIONS = ("FIRST", "SECOND", "THIRD", "FOURTH", "LAST")


def days_left_in_month(day: date) -> int:
    return monthrange(day.year, day.month)[1] - day.day


def is_at_position(day: date, position: str) -> bool:
    """Whether it is, say, the FIRST or the LAST of its weekday in its month."""
    return (
        days_left_in_month(day) < 7 if position == "LAST" else (day.day - 1) // 7 == POSITIONS.index(position)
    )


def is_holiday(day: date, country: str, subdivision: str) -> bool:
    """Raises ValueError for an unknown country or subdivision."""
    country = country.strip().upper()
    return day in _holidays(
        country, subdivision.strip().upper().removeprefix(f"{country}-") or None, day.year
    )


@lru_cache(maxsize=64)
def _holidays(country: str, subdivision: str | None, year: int) -> frozenset[date]:
    import holidays

    observed = country in ("US", "GB")  # There, Kestra's calendar moves a holiday off a weekend.
    try:
        return frozenset(holidays.country_holidays(country, subdivision, year, observed=observed))
    except NotImplementedError as error:
        raise ValueError(f"{error}; use ISO 3166 codes such as DE and BY") from None
