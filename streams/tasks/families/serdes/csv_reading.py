"""`io.kestra.plugin.serdes.csv.CsvToIon`: from CSV to Ion, a row at a time. Every field read is text."""

import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, dropwhile, islice, tee
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from streams.tasks import Context, TaskError, task
from streams.tasks.files.lines import MAX_LINE_LENGTH
from streams.tasks.files.rows import json_of, write_rows
from streams.tasks.files.text import bounded_lines, known_charset_and_zone, open_text

BAD_LINES_LOGGED = 100

PREFIX = "io.kestra.plugin.serdes.csv."
_NULL = "\\N"
_SEPARATORS = ",;\t|"
_EXCEL_SEPARATOR = re.compile(r'("?)sep=(.)\1\2*\r?\n?', re.IGNORECASE)
_UNDER_A_TITLE = "If a title stands above the header, set `headerLine`"
_ONE_LIMIT = f"the limit is {MAX_LINE_LENGTH:,} characters"

Character = Annotated[str, msgspec.Meta(min_length=1, max_length=1)]
_Line = tuple[int, str]  # a line's number and its text


class _Record(NamedTuple):
    line: int
    fields: list[str]
    length: int  # in lines
    fault: str = ""

    @property
    def is_empty(self) -> bool:
        return not any(map(str.strip, self.fields))


@task(
    PREFIX + "CsvToIon",
    aliases=[PREFIX + "CsvReader"],
    rules=[known_charset_and_zone],
    ignored={"maxBufferSize": _ONE_LIMIT, "maxFieldSize": _ONE_LIMIT},
)
def csv_to_ion(
    context: Context,
    *,
    from_: str,
    header: bool = True,
    header_line: Annotated[int, msgspec.Meta(ge=1)] = 1,
    field_separator: Character | None = None,
    text_delimiter: Character = '"',
    charset: str = "UTF-8",
    skip_rows: Annotated[int, msgspec.Meta(ge=0)] = 0,
    skip_empty_rows: bool = False,
    on_bad_lines: Literal["ERROR", "WARN", "SKIP"] = "ERROR",
    on_empty_header: Literal["DROP", "RENAME"] = "DROP",
    allow_extra_chars_after_closing_quote: bool = False,
    error_on_different_field_count: bool = False,
) -> dict[str, Any]:
    """Converts CSV to Ion: a map for each row, or with `header: false` a list."""
    with open_text(context, from_, charset) as text:
        lines: Iterator[_Line] = enumerate(bounded_lines(text), 1)
        first = next(lines, (1, ""))
        if named := _EXCEL_SEPARATOR.fullmatch(first[1]):
            if field_separator not in (None, named[2]):
                raise TaskError(f"the file begins with {first[1].strip()!r}, which is not `fieldSeparator`")
            field_separator, skip_rows = named[2], skip_rows if header else max(0, skip_rows - 1)
        elif first[1]:
            lines = chain([first], lines)
        lines = dropwhile(lambda line: line[0] < header_line, lines)
        check_dialect(field_separator or ",", text_delimiter)
        if field_separator is None:
            lines = _refuse_other_separator(lines, text_delimiter)
        table = _Table(context, on_bad_lines, skip_rows, skip_empty_rows)
        records = _records(
            lines,
            delimiter=field_separator or ",",
            quotechar=text_delimiter,
            strict=not allow_extra_chars_after_closing_quote,
        )
        rows = (
            table.maps(records, on_empty_header)
            if header
            else table.lists(records, error_on_different_field_count)
        )
        return write_rows(context, rows)


def check_dialect(separator: str, quote: str) -> None:
    if len({separator, quote, "\r", "\n"}) < 4:
        raise TaskError("`fieldSeparator` and `textDelimiter` must differ, and neither can be a line end")


def _refuse_other_separator(lines: Iterator[_Line], quote: str) -> Iterator[_Line]:
    lines, ahead = tee(lines)
    first = next((text for _, text in ahead if text.strip()), "")
    if "\0" in first:
        raise TaskError("the first line holds NUL characters; if the file is UTF-16, set `charset`")
    counts = Counter(each for each in "".join(first.split(quote)[::2]) if each in _SEPARATORS)
    if counts and "," not in counts:
        found = json_of(counts.most_common(1)[0][0]).decode()
        raise TaskError(
            f"the file's first line has no comma, and seems to be separated by {found}; "
            f'set `fieldSeparator: {found}`, or "," if it has one column'
        )
    return lines


def _records(lines: Iterator[_Line], **dialect: Any) -> Iterator[_Record]:
    """Parses lines into records. A stray quote swallows the lines below, so a fault rereads them."""
    import csv

    csv.field_size_limit(MAX_LINE_LENGTH)
    again, taken = deque[_Line](), list[_Line]()

    def take() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            yield line[1]
        if taken:  # A reader that is not strict would take the rest of the file for one field.
            raise csv.Error("a quote is never closed")

    while True:
        try:
            for fields in csv.reader(take(), **dialect):
                yield _Record(taken[0][0], fields, len(taken))
                taken.clear()
            return
        except csv.Error as error:
            yield _Record(taken[0][0], [], 1, f"the row at line {taken[0][0]} is not CSV ({error})")
            again.extendleft(reversed(taken[1:]))
            taken.clear()


@dataclass
class _Table:
    """Turns records into rows, and passes over those that the task's properties leave out."""

    context: Context
    on_bad_lines: str
    skip_rows: int
    skip_empty_rows: bool
    bad_lines: int = 0

    def lists(self, records: Iterator[_Record], have_one_width: bool) -> Iterator[list[Any]]:
        width = 0
        for line, fields, length, _ in self._wanted(records, keeps_blank_lines=True):
            fields = fields or [""]
            width = width or len(fields)
            if have_one_width and len(fields) != width:
                fault = f"line {line} has {len(fields)} fields, and the first row has {width}"
                self._pass_over(fault, length, "remove `errorOnDifferentFieldCount`")
            else:
                yield _with_nulls(fields)

    def maps(self, records: Iterator[_Record], on_empty_header: str) -> Iterator[dict[str, Any]]:
        header = next((each for each in records if each.fault or not each.is_empty), _Record(1, [], 1))
        if header.fault:
            raise TaskError(f"{header.fault}; check its quotes")
        names = header.fields
        if on_empty_header == "RENAME":
            names = [name or f"col_{number}" for number, name in enumerate(names)]
        width, columns, count = len(names), _columns(names), 0
        # Under several columns a blank line cannot be a row. Under one it is a row with a blank field.
        for line, fields, length, _ in self._wanted(records, keeps_blank_lines=width == 1):
            fields = fields or [""]
            if len(fields) != width:
                fault = f"line {line} has {len(fields)} fields, and the header has {width}"
                self._pass_over(fault, length, f"check `fieldSeparator`. {_UNDER_A_TITLE}")
            elif any(fields[len(columns) :]):
                fault = f"line {line} has a value in a column that the header does not name"
                self._pass_over(fault, length, f"name it. {_UNDER_A_TITLE}")
            else:
                count += 1
                yield dict(zip(columns, _with_nulls(fields), strict=False))
        if len(columns) == 1 and self.bad_lines > max(count, 1):
            raise TaskError(f"most lines do not fit the header, {columns[0][:80]!r}. {_UNDER_A_TITLE}")

    def _wanted(self, records: Iterator[_Record], *, keeps_blank_lines: bool) -> Iterator[_Record]:
        if self.skip_empty_rows or not keeps_blank_lines:  # `skipRows` does not count blank lines.
            records = (each for each in records if each.fields or each.fault)
        for record in islice(records, self.skip_rows, None):
            self.context.check_cancelled()
            if record.fault:
                self._pass_over(record.fault, record.length, "check its quotes")
            elif not record.is_empty or not (
                self.skip_empty_rows or (len(record.fields) == 1 and not keeps_blank_lines)
            ):
                yield record
        if self.bad_lines:
            level = "WARN" if self.on_bad_lines == "WARN" else "INFO"
            self.context.log(level, f"Bad lines skipped: {self.bad_lines:,}")

    def _pass_over(self, fault: str, length: int, way_out: str) -> None:
        if self.on_bad_lines == "ERROR":
            raise TaskError(f"{fault}; set `onBadLines` to skip it, or {way_out}")
        if self.on_bad_lines == "WARN" and self.bad_lines < BAD_LINES_LOGGED:
            self.context.log("WARN", f"{fault}, so it is skipped")
        self.bad_lines += length


def _columns(names: list[str]) -> list[str]:
    columns = list(names)
    while columns and not columns[-1]:  # A spreadsheet writes a separator for each cell ever touched.
        columns.pop()
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise TaskError(
            f"the header has two columns named {repeated[0]!r}; rename one, or set `header: false`. "
            + _UNDER_A_TITLE
        )
    return columns


def _with_nulls(fields: list[str]) -> list[Any]:
    return [None if field == _NULL else field for field in fields] if _NULL in fields else fields
