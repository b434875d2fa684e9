"""Files of rows in Ion, the form in which Kestra's tasks hand tables to each other."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from streams import exact_json
from streams.tasks.base_context import BaseContext
from streams.tasks.errors import TaskError
from streams.tasks.files.ion import encode_row
from streams.tasks.files.lines import MAX_LINE_LENGTH

MAX_NESTING = 100

_PLAIN = frozenset((str, int, float, bool, bytes, type(None)))
_JAVA_DATETIMES = frozenset(("LocalDateTime", "OffsetDateTime", "ZonedDateTime", "Instant"))
_NANOSECONDS = re.compile(r"\.\d{7}")  # Python cannot hold them, so such a time stays text.
_encode = exact_json.encoder(enc_hook=str)


def read_rows(context: BaseContext, uri: str) -> Iterator[Any]:
    """Yields JSON values, decimals, bytes, dates and datetimes. A file of JSON lines is Ion too."""
    from amazon.ion.exceptions import IonException
    from amazon.ion.simpleion import IonPyValueModel as Model
    from amazon.ion.simpleion import load

    model = Model.MAY_BE_BARE | Model.SYMBOL_AS_TEXT | Model.STRUCT_AS_STD_DICT
    number = 1
    with context.open(uri) as file:
        options = {"single_value": False, "parse_eagerly": False, "text_buffer_size_limit": MAX_LINE_LENGTH}
        try:
            for row in load(file, value_model=model, **options):
                context.check_cancelled()
                yield _from_ion(row, 0)
                number += 1
        except (IonException, ValueError, ArithmeticError, RecursionError) as error:
            raise TaskError(
                f"row {number} of {uri} is not Ion in UTF-8 ({str(error).strip()}); "
                "convert a CSV file with CsvToIon first"
            ) from None


def write_rows(context: BaseContext, rows: Iterable[Any]) -> dict[str, Any]:
    """Stores rows. Returns the outputs `uri` and `size`, the number of rows."""
    from amazon.ion.exceptions import IonException

    size = 0
    with context.create(uri := context.new_uri(".ion")) as file:
        for size, row in enumerate(rows, 1):
            context.check_cancelled()
            try:
                file.write(encode_row(context, _to_ion(row, 0)))
            except (IonException, ValueError) as error:
                raise TaskError(f"row {size} cannot be written as Ion: {error}") from None
    return {"uri": uri, "size": size}


def json_of(value: Any) -> bytes:
    """Encodes decimals as numbers, bytes as base64, dates as ISO 8601, and NaN and Infinity as text."""
    encoded = _encode(value)
    # msgspec writes null for a float that JSON lacks, and has no hook for it.
    return _encode(_with_named_floats(value)) if b"null" in encoded else encoded


def text_of(value: Any) -> str:
    """Text as it is, and any other value as JSON spells it, without quotes around a date or NaN."""
    return value if isinstance(value, str) else json_of(value).decode().strip('"')


def _with_named_floats(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else Decimal(value)
    if isinstance(value, dict):
        return {key: _with_named_floats(each) for key, each in value.items()}
    return [_with_named_floats(each) for each in value] if isinstance(value, list | tuple) else value


def _from_ion(value: Any, depth: int) -> Any:
    if type(value) in _PLAIN:
        return value
    _check_depth(depth)
    if isinstance(value, Mapping):
        return {str(key): _from_ion(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_from_ion(each, depth + 1) for each in value]
    if isinstance(value, datetime):
        has_time = value.precision.includes_minute  # type: ignore[attr-defined]
        return datetime.combine(value.date(), value.timetz()) if has_time else value.date()
    if isinstance(value, str) and any(each.text in _JAVA_DATETIMES for each in value.ion_annotations):  # type: ignore[attr-defined]
        text = value.partition("[")[0]  # The zone's name follows its offset.
        return text if _NANOSECONDS.search(text) else datetime.fromisoformat(text)
    # What is left is a decimal, a value with an annotation, or a null with a type.
    if isinstance(value, int) and value.ion_type.name == "BOOL":  # type: ignore[attr-defined]
        return bool(value)
    kinds: tuple[Any, ...] = (Decimal, str, int, float, bytes)
    return next((kind(value) for kind in kinds if isinstance(value, kind)), None)


def _to_ion(value: Any, depth: int) -> Any:
    if type(value) in _PLAIN or (isinstance(value, datetime) and value.tzinfo):
        return value
    if isinstance(value, datetime | time):
        return _as_java_time(value)
    _check_depth(depth)
    if isinstance(value, dict):
        return {str(key): _to_ion(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_to_ion(each, depth + 1) for each in value]
    if isinstance(value, Decimal):
        return value if value.is_finite() else float(value)
    if isinstance(value, date):
        from amazon.ion.core import Timestamp, TimestampPrecision

        return Timestamp(value.year, value.month, value.day, precision=TimestampPrecision.DAY)
    return msgspec.to_builtins(value) if isinstance(value, timedelta) else str(value)


def _as_java_time(value: datetime | time) -> Any:
    """Kestra's form for what Ion lacks. Its plugins would take a timestamp with no offset to be in UTC."""
    from amazon.ion.core import IonType
    from amazon.ion.simple_types import IonPyText

    kind = "LocalDateTime" if isinstance(value, datetime) else "OffsetTime" if value.tzinfo else "LocalTime"
    return IonPyText.from_value(IonType.STRING, msgspec.to_builtins(value), (kind,))


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"it is nested deeper than the limit of {MAX_NESTING}")
