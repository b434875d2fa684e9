"""`io.kestra.plugin.serdes.excel.ExcelToIon`: each sheet of a workbook to Ion, a row at a time."""

import re
import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import datetime, time, timedelta
from itertools import chain, dropwhile, islice, zip_longest
from typing import IO, Annotated, Any, Literal

import msgspec

from streams.storage.extras import require_extra
from streams.tasks import Context, TaskError, task
from streams.tasks.families.compress.files import MAX_GROWTH
from streams.tasks.families.serdes.excel_writing import NO_CHARSET, PREFIX
from streams.tasks.files.damage import reading
from streams.tasks.files.rows import text_of, write_rows

MAX_HELD_BYTES = 256 * 2**20  # of the parts that are not sheets, such as the texts that the sheets share

_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F)_")  # This is how the file spells what XML cannot hold.


@task(PREFIX + "ExcelToIon", ignored=NO_CHARSET)
def excel_to_ion(
    context: Context,
    *,
    from_: str,
    sheets_title: list[str] | None = None,
    header: bool = True,
    skip_rows: Annotated[int, msgspec.Meta(ge=0)] = 0,
    skip_empty_rows: bool = False,
    value_render: Literal[
        "UNFORMATTED_VALUE", "FORMULA"
    ] = "UNFORMATTED_VALUE",  # In Kestra both give results.
    date_time_render: Literal["UNFORMATTED_VALUE", "SERIAL_NUMBER"] = "UNFORMATTED_VALUE",
) -> dict[str, Any]:
    """Converts each sheet of an .xlsx workbook to an Ion file. A formula gives its last result."""
    require_extra("excel", "openpyxl")
    with context.open(from_) as file, closing(_open(file, from_)) as book:
        sheets = {each.title: each for each in book.worksheets}
        if missing := [title for title in sheets_title or () if title not in sheets]:
            raise TaskError(
                f"the workbook has no sheet {missing[0]!r}; it has {', '.join(map(repr, sheets))}"
            )
        stored = {}
        for title in sheets_title or sheets:
            with closing(_rows(context, from_, sheets[title], date_time_render == "SERIAL_NUMBER")) as cells:
                rows = (row for row in islice(cells, skip_rows, None) if row or not skip_empty_rows)
                stored[title] = write_rows(context, _maps(title, rows) if header else _lists(rows))
    uris = {title: each["uri"] for title, each in stored.items()}
    return {"uris": uris, "size": sum(each["size"] for each in stored.values())}


def _open(file: IO[bytes], uri: str) -> Any:
    from zipfile import ZipFile

    from openpyxl import load_workbook

    # It warns of each style or extension that it would lose if it saved the workbook.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    with reading(uri, "an .xlsx workbook"), ZipFile(file) as parts:
        held = (each for each in parts.infolist() if not re.match(r"xl/(worksheets|media)/", each.filename))
        if sum(each.file_size for each in held) > MAX_HELD_BYTES:
            raise ValueError(f"its texts and styles are over the limit of {MAX_HELD_BYTES >> 20} MiB")
        unpacked = sum(each.file_size for each in parts.infolist())
        if unpacked > max(MAX_HELD_BYTES, MAX_GROWTH * file.seek(0, 2)):
            raise ValueError(f"it unpacks to over {MAX_GROWTH} times its size")
        return load_workbook(file, read_only=True, data_only=True, keep_links=False)


def _rows(context: Context, uri: str, sheet: Any, as_serial: bool) -> Generator[list[Any], None, None]:
    """Yields rows without their last empty cells. Those after the last row that has a value are left out."""
    sheet.reset_dimensions()  # Some programs record a size that is too small, and reading would stop there.
    empty_rows = 0
    with reading(uri, "an .xlsx workbook"):
        for cells in sheet.iter_rows():
            context.check_cancelled()
            values = [_value(cell, sheet.parent.epoch if as_serial else None) for cell in cells]
            while values and values[-1] is None:
                values.pop()
            if values:
                yield from ([] for _ in range(empty_rows))
                yield values
            empty_rows = 0 if values else empty_rows + 1


def _value(cell: Any, epoch: datetime | None) -> Any:
    """With an `epoch`, dates are the days since then."""
    value = cell.value
    if isinstance(value, str):
        return None if cell.data_type == "e" else _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)  # Excel has one kind of number, which some programs save as `1.0`.
    if epoch and isinstance(value, datetime | time | timedelta):
        from openpyxl.utils.datetime import to_excel

        return to_excel(value, epoch)  # type: ignore[no-untyped-call]
    if isinstance(value, datetime) and value.time() == time() and "h" not in cell.number_format.lower():
        return value.date()
    return value


def _lists(rows: Iterator[list[Any]]) -> Iterator[list[Any]]:
    width = 0
    for row in dropwhile(lambda row: not row, rows):
        width = width or len(row)
        yield row + [None] * (width - len(row))


def _maps(title: str, rows: Iterator[list[Any]]) -> Iterator[dict[str, Any]]:
    header = next(filter(None, rows), [])
    # Empty columns before the table are no part of it.
    first = next((at for at, name in enumerate(header) if name is not None), 0)
    names = [f"Column{at}" if name is None else text_of(name) for at, name in enumerate(header)][first:]
    advice = "If a title stands above the header, set `skipRows`"
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise TaskError(f"the sheet {title!r} has two columns named {repeated[0]!r}. {advice}")
    for number, row in enumerate(rows, 1):
        if any(each is not None for each in chain(row[:first], row[len(header) :])):
            raise TaskError(
                f"in the sheet {title!r}, row {number} after the header has a value under no name. {advice}"
            )
        yield dict(zip_longest(names, row[first:]))
