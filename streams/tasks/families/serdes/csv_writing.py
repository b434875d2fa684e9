"""`io.kestra.plugin.serdes.csv.IonToCsv`: from Ion to CSV, a row at a time."""

import re
from collections.abc import Callable, Iterable
from datetime import date, datetime
from typing import Any, Literal

from streams.tasks import Context, Refused, TaskError, task
from streams.tasks.families.serdes.csv_reading import PREFIX, Character, check_dialect
from streams.tasks.files.rows import json_of, read_rows
from streams.tasks.files.text import create_text, known_charset_and_zone


@task(
    PREFIX + "IonToCsv",
    aliases=[PREFIX + "CsvWriter"],
    rules=[known_charset_and_zone],
    ignored={"timeFormat": Refused("a time of day is text in Ion")},
)
def ion_to_csv(
    context: Context,
    *,
    from_: str,
    header: bool = True,
    field_separator: Character = ",",
    text_delimiter: Character = '"',
    line_delimiter: str = "\n",
    quote_mode: Literal["REQUIRED", "ALWAYS", "NON_NUMERIC"] | None = None,
    always_delimit_text: bool = False,
    charset: str = "UTF-8",
    date_format: str = "yyyy-MM-dd",
    date_time_format: str | None = None,
    time_zone_id: str = "UTC",
    escape_formulas: bool = False,
) -> dict[str, Any]:
    """Converts Ion to CSV. The first row names the columns."""
    check_dialect(field_separator, text_delimiter)
    mode = quote_mode or ("ALWAYS" if always_delimit_text else "REQUIRED")
    as_field = _field_writer(mode, field_separator, text_delimiter, escape_formulas)
    as_text = _text_writer(date_format, date_time_format, time_zone_id)
    columns, size = None, 0
    with create_text(context, uri := context.new_uri(".csv"), charset) as text:

        def write(values: Iterable[Any]) -> None:
            line = field_separator.join([as_field(as_text(value)) for value in values])
            text.write((line or text_delimiter * 2) + line_delimiter)  # Readers skip an empty line.

        for size, row in enumerate(read_rows(context, from_), 1):
            if isinstance(row, list) and not header:
                write(row)
                continue
            if not isinstance(row, dict):
                raise TaskError(
                    f"row {size} is not a map. Lists need `header: false`, and a JSON array `newLine: false` "
                    "in JsonToIon"
                )
            if columns is None:
                columns = dict.fromkeys(row)
                if header:
                    write(columns)
            if extra := row.keys() - columns:
                raise TaskError(f"row {size} has the field {min(extra)!r}, which the first row lacks")
            write(map(row.get, columns))
    return {"uri": uri, "size": size}


def _field_writer(
    mode: str, separator: str, quote: str, escape_formulas: bool
) -> Callable[[str | None], str]:
    """Replaces `csv.writer`, which cannot leave nulls or numeric text bare while it quotes the rest."""
    is_number = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII).fullmatch
    is_special = re.compile(f"[\r\n{re.escape(separator + quote)}]").search

    def write(text: str | None) -> str:
        if text is None:
            return ""
        if escape_formulas and text.startswith(tuple("=+-@\t\r")) and not is_number(text):
            text = f"'{text}"
        if mode == "ALWAYS" or is_special(text) or (mode == "NON_NUMERIC" and not is_number(text)):
            return quote + text.replace(quote, quote * 2) + quote
        return text

    return write


def _whole_format(time: datetime) -> str:
    """Kestra's default format, except that it keeps microseconds and gives a local time no offset."""
    fraction = "SSSSSS" if time.microsecond % 1000 else "SSS"
    return f"yyyy-MM-dd'T'HH:mm:ss.{fraction}{'XXX' if time.tzinfo else ''}"


def _text_writer(
    date_format: str, date_time_format: str | None, zone_name: str
) -> Callable[[Any], str | None]:
    from streams.pebble.dates.moments import Moment, zone_named
    from streams.pebble.dates.writing import format_date

    zone, utc = zone_named(zone_name), zone_named("Z")

    def write(value: Any) -> str | None:
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, datetime):
            time = value.astimezone(zone) if value.tzinfo else value.replace(tzinfo=utc)
            moment = Moment(time.replace(microsecond=0), time.microsecond * 1000)
            return format_date(moment, date_time_format or _whole_format(value), "en")
        if isinstance(value, date):
            return format_date(Moment(datetime(*value.timetuple()[:3], tzinfo=utc), 0), date_format, "en")
        return repr(value) if isinstance(value, float) else json_of(value).decode().strip('"')

    return write
