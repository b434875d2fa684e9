"""Fits a row to an Avro schema, for Avro and Parquet alike. A value that would lose digits is refused."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context as DecimalContext
from decimal import Decimal
from functools import cache, cached_property, partial
from itertools import chain, count
from typing import Any, TypeVar
from uuid import UUID

from streams.tasks.families.serdes.csv_reading import Character
from streams.tasks.families.sql.queries import zone_of
from streams.tasks.files.rows import text_of

Schema = Any  # as fastavro has parsed it
Fit = Callable[[Any], Any]  # It raises ValueError for a value that does not fit.

NULL_WORDS = ["", "#N/A", "#N/A N/A", "#NA", "-NaN", "NA", "n/a", "nan", "null"]
NULL_WORDS += ["-1.#IND", "-1.#QNAN", "1.#IND", "1.#QNAN"]

_T = TypeVar("_T")
_Clock = TypeVar("_Clock", time, datetime)

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECONDS = {"millis": 1000, "micros": 1}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?|Infinity)|NaN", re.ASCII)
_FLOAT_MAX = 3.4028235e38


@dataclass(kw_only=True)
class Spellings:
    """How text spells the other types."""

    true_values: list[str] = field(default_factory=lambda: ["t", "true", "enabled", "1", "on", "yes"])
    false_values: list[str] = field(default_factory=lambda: ["f", "false", "disabled", "0", "off", "no", ""])
    null_values: list[str] | None = None
    date_format: str | None = None
    time_format: str | None = None
    datetime_format: str | None = None
    decimal_separator: Character = "."
    time_zone_id: str = "UTC"
    strict_schema: bool = False


class Fitter:
    """Makes the function for each type of a schema. `named` has the types that others refer to by name."""

    def __init__(self, spellings: Spellings, null_words: list[str], named: dict[str, Schema]) -> None:
        self._spellings, self._named = spellings, named
        self._null_words = {word.lower() for word in null_words}
        self._zone = zone_of(spellings.time_zone_id)

    def of(self, schema: Schema) -> Fit:
        if isinstance(schema, list):
            return self._union(schema)
        if isinstance(schema, str):
            if schema in self._named:  # A record may hold itself, so this is made when a value comes.
                made = cache(lambda: self.of(self._named[schema]))
                return lambda value: made()(value)
            schema = {"type": schema}
        return self._logical(schema) or self._plain(schema)

    def _logical(self, schema: Schema) -> Fit | None:
        match schema.get("logicalType", "").split("-"):
            case ["decimal"]:
                return partial(self._decimal, schema["precision"], schema.get("scale", 0))
            case ["uuid"]:
                return lambda value: str(UUID(_expect(value, str, "a UUID")))
            case ["date"]:
                return self._date
            case ["time", "millis" | "micros" as unit]:
                return partial(self._time, unit)
            case [*local, "timestamp", "millis" | "micros" as unit]:
                return partial(self._timestamp, unit, bool(local))
        return None

    def _plain(self, schema: Schema) -> Fit:
        match schema["type"]:
            case "record":
                return self._record(schema["fields"])
            case "array":
                item = self.of(schema["items"])
                return lambda value: list(map(item, _expect(value, list, "a list")))
            case "map":
                item = self.of(schema["values"])
                return lambda value: {key: item(each) for key, each in _expect(value, dict, "a map").items()}
            case "enum":
                return lambda value: _only_if(value in schema["symbols"], value, "one of the enum's symbols")
            case "fixed":
                size = schema["size"]
                return lambda value: _only_if(len(raw := _bytes(value)) == size, raw, f"{size} bytes")
        simple: dict[str, Fit] = {
            "null": self._null,
            "boolean": self._boolean,
            "int": partial(self._whole, 32),
            "long": partial(self._whole, 64),
            "float": partial(self._float, _FLOAT_MAX),
            "double": partial(self._float, sys.float_info.max),
            "string": _text,
            "bytes": _bytes,
        }
        return simple[schema["type"]]

    def _record(self, fields: list[Schema]) -> Fit:
        fits = {_expect(each["name"], str, "a field's name"): self.of(each["type"]) for each in fields}
        aliases = {alias: each["name"] for each in fields for alias in each.get("aliases", ())}

        def fit(row: Any) -> dict[str, Any]:
            if isinstance(row, list):
                row = dict(zip(chain(fits, count(len(fits) + 1)), row, strict=False))
            row = _expect(row, dict, "a map")
            if self._spellings.strict_schema and (extra := row.keys() - fits.keys() - aliases.keys()):
                raise ValueError(f"the schema lacks its field {next(iter(extra))!r}")
            row = row | {
                aliases[each]: row[each] for each in aliases.keys() & row if row.get(aliases[each]) is None
            }
            fitted = {}
            for name, fit_field in fits.items():
                try:
                    fitted[name] = fit_field(row.get(name))
                except ValueError as error:
                    reason = "it has no value" if row.get(name) is None else error
                    raise ValueError(f"{name!r}: {reason}") from None
            return fitted

        return fit

    def _union(self, branches: list[Schema]) -> Fit:
        """As in Kestra, the first branch that takes the value has it."""
        takes_null, must_name = "null" in branches, len(branches) - branches.count("null") > 1
        fits = [(_branch_name(each), self.of(each)) for each in branches]

        def fit(value: Any) -> Any:
            if value is None and takes_null:
                return None
            fault = "it fits none of its types"
            for name, fit_branch in fits:
                try:
                    # Without the name, fastavro would choose a branch of its own.
                    return (name, fit_branch(value)) if must_name else fit_branch(value)
                except ValueError as error:
                    fault = fault if name == "null" or must_name else str(error)
            raise ValueError(fault)

        return fit

    def _null(self, value: Any) -> None:
        _only_if(
            value is None or (isinstance(value, str) and value.lower() in self._null_words), value, "null"
        )

    @cached_property
    def _truths(self) -> dict[str, bool]:
        false, true = self._spellings.false_values, self._spellings.true_values
        return {word.lower(): False for word in false} | {word.lower(): True for word in true}

    def _boolean(self, value: Any) -> bool:
        truth = self._truths.get(value.lower()) if isinstance(value, str) else value
        return bool(_only_if(truth in (0, 1), truth, "one of `trueValues` or `falseValues`"))

    def _number(self, value: Any) -> Decimal:
        if isinstance(value, str):
            separator = self._spellings.decimal_separator
            value = value.strip().translate({ord("."): separator, ord(separator): "."})
            return Decimal(_only_if(bool(_NUMBER.fullmatch(value)), value, "a number"))
        return Decimal(str(_only_if(type(value) in (int, float, Decimal), value, "a number")))

    def _whole(self, bits: int, value: Any) -> int:
        number, bound = self._number(value), 2 ** (bits - 1)
        fits = number.is_finite() and -bound <= number < bound and number == int(number)
        return int(_only_if(fits, number, f"a whole number of {bits} bits"))

    def _float(self, largest: float, value: Any) -> float:
        number = self._number(value)
        return float(
            _only_if(not number.is_finite() or abs(float(number)) <= largest, number, "in the type's range")
        )

    def _decimal(self, precision: int, scale: int, value: Any) -> Decimal:
        number = self._number(value)
        with suppress(ArithmeticError):
            if (
                fitted := number.quantize(Decimal(1).scaleb(-scale), context=DecimalContext(precision))
            ) == number:
                return fitted
        raise ValueError(f"it does not fit a decimal of {precision} digits, {scale} of them after the point")

    def _parsed(self, text: str, pattern: str | None, name: str) -> datetime:
        from streams.pebble.dates.reading import parse_date

        try:
            moment = parse_date(text.strip(), pattern, self._zone)
        except ValueError:  # Its message quotes a part of the text, in which a secret would not be masked.
            raise ValueError(f"it is not of the form {pattern or 'of ISO 8601'}; set `{name}`") from None
        microsecond, rest = divmod(moment.nanosecond, 1000)
        return moment.time.replace(microsecond=_only_if(not rest, microsecond, "in whole microseconds"))

    def _date(self, value: Any) -> date:
        if isinstance(value, str):
            value = self._parsed(value, pattern := self._spellings.date_format, "dateFormat")
            _only_if(bool(pattern) or value.time() == time(), value, "a date alone; set `dateFormat`")
        elif isinstance(value, datetime) and value.utcoffset() == timedelta():
            value = value.astimezone(self._zone)  # An instant's day depends on the zone.
        return value.date() if isinstance(value, datetime) else _expect(value, date, "a date")

    def _time(self, unit: str, value: Any) -> time:
        text, pattern = _expect(value, str, "a time of day"), self._spellings.time_format
        clock = self._parsed(f"1970-01-01T{text}", pattern and f"yyyy-MM-dd'T'{pattern}", "timeFormat").time()
        return _in_unit(clock, unit)

    def _timestamp(self, unit: str, is_local: bool, value: Any) -> datetime:
        if type(value) is int or (isinstance(value, str) and re.fullmatch(r"-?\d{9,}", value)):
            try:
                value = _EPOCH + timedelta(microseconds=int(value) * _MICROSECONDS[unit])
            except OverflowError:
                raise ValueError(f"as {unit} since 1970, it is past the year 9999") from None
        elif isinstance(value, str):
            value = self._parsed(value, self._spellings.datetime_format, "datetimeFormat")
        elif type(value) is date:
            value = datetime.combine(value, time())
        moment = _in_unit(_expect(value, datetime, "a date and time"), unit)
        if not is_local:
            return moment if moment.tzinfo else moment.replace(tzinfo=self._zone)
        return moment.astimezone(self._zone).replace(tzinfo=None) if moment.tzinfo else moment


def _branch_name(schema: Schema) -> str:
    return schema if isinstance(schema, str) else str(schema.get("name", schema["type"]))


def _only_if(fits: bool, value: _T, wanted: str) -> _T:
    if not fits:
        raise ValueError(f"it is not {wanted}")
    return value


def _expect(value: Any, kind: type[_T], wanted: str) -> _T:
    checked: _T = _only_if(isinstance(value, kind), value, wanted)
    return checked


def _in_unit(moment: _Clock, unit: str) -> _Clock:
    return _only_if(
        moment.microsecond % _MICROSECONDS[unit] == 0, moment, "in whole milliseconds; use micros"
    )


def _text(value: Any) -> str:
    return text_of(_only_if(value is not None, value, "text"))


def _bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else _text(value).encode()
