"""`io.kestra.plugin.serdes.excel.IonToExcel`. Text stays text, and so does whatever Excel would change."""

from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from math import isfinite
from typing import Any

from streams.storage.extras import require_extra
from streams.tasks import Context, Refused, TaskError, task
from streams.tasks.families.sql.queries import zone_of
from streams.tasks.files.rows import read_rows, text_of

PREFIX = "io.kestra.plugin.serdes.excel."
NO_CHARSET = {"charset": "an Excel file names its own"}

# Excel's limits
_ROWS, _COLUMNS, _CHARACTERS, _DIGITS = 1_048_576, 16_384, 32_767, 15
_FIRST_DAY = (1900, 3, 1)  # Excel takes 1900 for a leap year, and other programs do not.


class _Exact(float):
    """XlsxWriter formats a number to 16 digits, and a double may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self))


@task(
    PREFIX + "IonToExcel",
    ignored=NO_CHARSET | {"timeFormat": Refused("a time of day is text in Ion")},
)
def ion_to_excel(
    context: Context,
    *,
    from_: dict[str, str] | str,
    sheets_title: str = "Sheet",
    header: bool = True,
    styles: bool = True,
    date_format: str = "yyyy-MM-dd",
    date_time_format: str = "yyyy-MM-dd HH:mm:ss",
    time_zone_id: str = "UTC",
) -> dict[str, Any]:
    """Converts an Ion file to a workbook, or a map of titles and files to one with several sheets."""
    require_extra("excel", "xlsxwriter")
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import XlsxWriterException

    sources, size = from_ if isinstance(from_, dict) else {sheets_title: from_}, 0
    options = {"constant_memory": True, "tmpdir": context.scratch_dir, "use_zip64": True}
    try:
        with context.create(uri := context.new_uri(".xlsx")) as file, Workbook(file, options) as book:
            patterns = {date: date_format, datetime: date_time_format} if styles else {}
            formats = {
                kind: book.add_format({"num_format": _for_excel(each)}) for kind, each in patterns.items()
            }
            for title, source in sources.items():
                size += _Sheet(book.add_worksheet(title), formats, time_zone_id).fill(
                    context, source.strip(), header
                )
    except XlsxWriterException as error:
        raise TaskError(f"the workbook cannot be written: {error}") from None
    return {"uri": uri, "size": size}


def _for_excel(pattern: str) -> str:
    """Excel's patterns are like Java's, but for quotes and fractions. They have no zones."""
    words = {"'": '"', "S": "0", "a": "AM/PM", "E": "d"} | dict.fromkeys("[]XxZzV", "")
    parts = pattern.split("'")
    return '"'.join(each if at % 2 else each.translate(str.maketrans(words)) for at, each in enumerate(parts))


class _Sheet:
    def __init__(self, sheet: Any, formats: dict[type[date], Any], time_zone_id: str) -> None:
        self._sheet, self._formats, self._zone = sheet, formats, zone_of(time_zone_id)
        self._row = 0

    def fill(self, context: Context, uri: str, header: bool) -> int:
        """Returns the number of rows, without the header."""
        # The file is read twice, since a row may leave out a field that is null.
        columns = dict.fromkeys(
            name for row in read_rows(context, uri) if isinstance(row, dict) for name in row
        )
        if header and columns:
            self._write(columns)
        size = 0
        for size, row in enumerate(read_rows(context, uri), 1):
            if not isinstance(row, dict) and (header or not isinstance(row, list)):
                raise TaskError(f"row {size} is not a map. Lists need `header: false`")
            self._write(map(row.get, columns) if isinstance(row, dict) else row)
        return size

    def _write(self, values: Iterable[Any]) -> None:
        for column, value in enumerate(values):
            if self._row >= _ROWS or column >= _COLUMNS:
                raise TaskError(f"a sheet holds at most {_ROWS:,} rows and {_COLUMNS:,} columns")
            if value is not None:
                self._write_cell((self._row, column), value)
        self._row += 1

    def _write_cell(self, place: tuple[int, int], value: Any) -> None:
        if isinstance(value, bool):
            self._sheet.write_boolean(*place, value)
        elif isinstance(value, int | float | Decimal) and _keeps_its_digits(value):
            self._sheet.write_number(*place, value if isinstance(value, int) else _Exact(value))
        elif isinstance(value, date) and value.timetuple()[:3] > _FIRST_DAY:
            kind = datetime if isinstance(value, datetime) else date
            if isinstance(value, datetime) and value.tzinfo:
                value = value.astimezone(self._zone).replace(tzinfo=None)
            self._sheet.write_datetime(*place, value, self._formats.get(kind))
        else:
            self._write_text(place, text_of(value))

    def _write_text(self, place: tuple[int, int], text: str) -> None:
        if len(text.encode("utf-16-le")) > 2 * _CHARACTERS:
            raise TaskError(
                f"a cell of row {place[0] + 1} is over Excel's limit of {_CHARACTERS:,} characters"
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would put this in the file as XML.
            self._sheet.write_rich_string(*place, text[0], text[1], text[2:])
        else:
            self._sheet.write_string(*place, text)


def _keeps_its_digits(number: float | Decimal) -> bool:
    if isinstance(number, float):
        return isfinite(number)
    exact = Decimal(number)
    digits = "".join(map(str, exact.as_tuple().digits))
    return (
        len(digits if isinstance(number, int) else digits.rstrip("0")) <= _DIGITS
        and abs(exact.adjusted()) < 308
    )
