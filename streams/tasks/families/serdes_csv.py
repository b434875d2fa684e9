"""`io.kestra.plugin.serdes.csv.*`: between CSV and Ion, a row at a time. Every field read is text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime
from itertools import chain, islice, repeat
from typing import Annotated, Any, Literal

import msgspec

from streams.tasks.context import Context
from streams.tasks.errors import TaskError
from streams.tasks.families.rows import json_of, read_rows, write_rows
from streams.tasks.families.text_files import bounded_lines, create_text, open_text
from streams.tasks.lines import MAX_LINE_LENGTH
from streams.tasks.registry import task

BAD_LINES_LOGGED = 100

_PREFIX = "io.kestra.plugin.serdes.csv."
_NULL = "\\N"
_SEPARATORS = ",;\t|"
_ONE_LIMIT = f"the limit is {MAX_LINE_LENGTH:,} characters"

Character = Annotated[str, msgspec.Meta(min_length=1, max_length=1)]
_Record = tuple[int, list[str]]  # with the number of its first line


@task(
    _PREFIX + "CsvToIon",
    aliases=[_PREFIX + "CsvReader"],
    ignored={
        "maxBufferSize": _ONE_LIMIT,
        "maxFieldSize": _ONE_LIMIT,
        "errorOnDifferentFieldCount": "use `onBadLines`",
    },
)
def csv_to_ion(
    context: Context,
    *,
    from_: str,
    header: bool = True,
    field_separator: Character | None = None,
    text_delimiter: Character = '"',
    charset: str = "UTF-8",
    skip_rows: Annotated[int, msgspec.Meta(ge=0)] = 0,
    skip_empty_rows: bool = False,
    on_bad_lines: Literal["ERROR", "WARN", "SKIP"] = "ERROR",
    allow_extra_chars_after_closing_quote: bool = False,
) -> dict[str, Any]:
    """Converts CSV to Ion: a map for each row, or with `header: false` a list."""
    _check_dialect(field_separator or ",", text_delimiter)
    with open_text(context, from_, charset) as text:
        lines = bounded_lines(text)
        if field_separator is None:
            lines = _refuse_other_separator(lines, text_delimiter)
        dialect = {"delimiter": field_separator or ",", "quotechar": text_delimiter}
        records = _records(lines, strict=not allow_extra_chars_after_closing_quote, **dialect)
        if not header:
            kept = (fields or [""] for _, fields in records if fields or not skip_empty_rows)
            return write_rows(context, map(_with_nulls, islice(kept, skip_rows, None)))
        names = next((fields for _, fields in records if fields), [])
        # Under several columns an empty line cannot be a row. Under one it is a row with an empty field.
        keeps_empty = len(names) == 1 and not skip_empty_rows
        rows = ((line, fields or [""]) for line, fields in records if fields or keeps_empty)
        return write_rows(context, _named(context, names, islice(rows, skip_rows, None), on_bad_lines))


def _check_dialect(separator: str, quote: str) -> None:
    if len({separator, quote, "\r", "\n"}) < 4:
        raise TaskError("`fieldSeparator` and `textDelimiter` must differ, and neither can be a line end")


def _refuse_other_separator(lines: Iterator[str], quote: str) -> Iterator[str]:
    blanks, first = next(((n, line) for n, line in enumerate(lines) if line.strip("\r\n")), (0, ""))
    if "\0" in first:
        raise TaskError("the first line holds NUL characters; if the file is UTF-16, set `charset`")
    counts = Counter(each for each in "".join(first.split(quote)[::2]) if each in _SEPARATORS)
    if counts and "," not in counts:
        found = json_of(counts.most_common(1)[0][0]).decode()
        raise TaskError(
            f"the file's first line has no comma, and seems to be separated by {found}; "
            f'set `fieldSeparator: {found}`, or "," if it has one column'
        )
    return chain(repeat("\n", blanks), [first], lines) if first else lines


def _records(lines: Iterable[str], **dialect: Any) -> Iterator[_Record]:
    import csv

    csv.field_size_limit(MAX_LINE_LENGTH)
    reader, line = csv.reader(lines, **dialect), 1
    try:
        for fields in reader:
            yield line, fields
            line = reader.line_num + 1
    except csv.Error as error:
        raise TaskError(f"the row at line {line} is not CSV ({error}); check its quotes") from None


def _named(context: Context, names: list[str], records: Iterable[_Record], on_bad: str) -> Iterator[Any]:
    columns = list(names)
    while columns and not columns[-1]:  # a spreadsheet writes a separator for each cell that was ever touched
        columns.pop()
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise TaskError(
            f"the header has two columns named {repeated[0]!r}; rename one, or set `header: false`"
        )
    bad = 0
    for line, fields in records:
        context.check_cancelled()
        if len(fields) != len(names):
            fault = f"line {line} has {len(fields)} fields, and the header has {len(names)}"
        elif any(fields[len(columns) :]):
            fault = f"line {line} has a value in a column that the header does not name"
        else:
            yield dict(zip(columns, _with_nulls(fields), strict=False))
            continue
        if on_bad == "ERROR":
            raise TaskError(
                f"{fault}; check `fieldSeparator` and that no title is above the header, or set `onBadLines`"
            )
        if (bad := bad + 1) <= BAD_LINES_LOGGED and on_bad == "WARN":
            context.log("WARN", f"{fault}, so it is skipped")
    if bad:
        context.log("WARN" if on_bad == "WARN" else "INFO", f"Bad lines skipped: {bad:,}")


def _with_nulls(fields: list[str]) -> list[Any]:
    return [None if field == _NULL else field for field in fields] if _NULL in fields else fields


@task(
    _PREFIX + "IonToCsv", aliases=[_PREFIX + "CsvWriter"], ignored={"timeFormat": "a time is stored as text"}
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
    date_time_format: str = "yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
    time_zone_id: str = "UTC",
    escape_formulas: bool = False,
) -> dict[str, Any]:
    """Converts Ion to CSV. The first row names the columns."""
    _check_dialect(field_separator, text_delimiter)
    mode = quote_mode or ("ALWAYS" if always_delimit_text else "REQUIRED")
    as_field = _field_writer(mode, field_separator, text_delimiter, escape_formulas)
    as_text = _text_writer(date_format, date_time_format, time_zone_id)
    columns, size = None, 0
    with create_text(context, uri := context.new_uri(".csv"), charset) as text:

        def write(values: Iterable[Any]) -> None:
            line = field_separator.join([as_field(as_text(value)) for value in values])
            text.write((line or text_delimiter * 2) + line_delimiter)  # readers skip an empty line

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
    """Python's own writer cannot leave a null bare while it quotes the rest, nor text that is a number."""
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


def _text_writer(date_format: str, date_time_format: str, zone_name: str) -> Callable[[Any], str | None]:
    from streams.pebble.dates.moments import Moment, zone_named
    from streams.pebble.dates.writing import format_date

    zone, utc = zone_named(zone_name), zone_named("Z")

    def write(value: Any) -> str | None:
        if value is None or isinstance(value, str):
            return value
        if isinstance(value, datetime):
            time = value.astimezone(zone) if value.tzinfo else value.replace(tzinfo=utc)
            return format_date(
                Moment(time.replace(microsecond=0), time.microsecond * 1000), date_time_format, "en"
            )
        if isinstance(value, date):
            return format_date(Moment(datetime(*value.timetuple()[:3], tzinfo=utc), 0), date_format, "en")
        return repr(value) if isinstance(value, float) else json_of(value).decode().strip('"')

    return write
