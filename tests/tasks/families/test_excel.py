import io
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pytest

from streams.tasks.families.serdes import excel_reading, excel_writing
from streams.tasks.files.rows import read_rows, write_rows

WRITE, READ = (f"io.kestra.plugin.serdes.excel.{name}" for name in ("IonToExcel", "ExcelToIon"))
NOON = datetime.fromisoformat("2030-01-31T12:00:00.123")


def ion(worker, rows):
    return write_rows(worker.context(), rows)["uri"]


def sheets(worker, uri, **more):
    uris = worker.outputs(READ, from_=uri, **more)["uris"]
    return {title: list(read_rows(worker.context(), each)) for title, each in uris.items()}


def workbook(worker, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(file := io.BytesIO())
    return worker.store(file.getvalue())


def test_values_come_back_as_they_were(worker):
    texts = [
        "=1+1",
        "Formula:1+1",
        "{=A1}",
        "00123",
        " a\r\nb\x01 ",
        "_x000D_",
        "<r><t>x</t></r>",
        "http://a.b",
        "😀",
    ]
    values = [*texts, 0.1 + 0.2, -(10**15) + 1, True, False, None, date(2030, 1, 31), NOON]
    row = {f"c{at}": value for at, value in enumerate(values)}
    uri = worker.outputs(WRITE, from_=ion(worker, [row]))["uri"]
    assert sheets(worker, uri) == {"Sheet": [row]}
    assert b"<f>" not in zipfile.ZipFile(io.BytesIO(worker.read_bytes(uri))).read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        (4111111111111111, "4111111111111111"),
        (Decimal("0.1234567890123456"), "0.1234567890123456"),
        (Decimal("1.500000000000000000"), 1.5),
        (2.0, 2),
        (float("nan"), "NaN"),
        (date(1899, 12, 31), "1899-12-31"),
        ({"a": [1]}, '{"a":[1]}'),
        (datetime.fromisoformat("2030-01-31T11:00:00.123Z"), NOON),
    ],
)
def test_what_excel_cannot_hold_is_text_and_an_instant_is_in_the_zone(worker, value, cell):
    uri = worker.outputs(WRITE, from_=ion(worker, [[value]]), header=False, timeZoneId="Europe/Paris")["uri"]
    assert repr(sheets(worker, uri, header=False)) == repr({"Sheet": [[cell]]})


def test_several_sheets_whose_rows_have_different_fields(worker):
    sources = {"One": ion(worker, [{"a": 1}, {"b": 2, "a": 3}]), "None": ion(worker, [])}
    outputs = worker.outputs(WRITE, from_=sources)
    assert outputs["size"] == 2
    assert sheets(worker, outputs["uri"]) == {"One": [{"a": 1, "b": None}, {"a": 3, "b": 2}], "None": []}
    assert list(sheets(worker, outputs["uri"], sheetsTitle=["None"])) == ["None"]
    assert "no sheet 'Two'; it has 'One', 'None'" in worker.error(
        READ, from_=outputs["uri"], sheetsTitle=["Two"]
    )


def test_a_java_pattern_becomes_the_cells_format(worker):
    outputs = worker.outputs(
        WRITE, from_=ion(worker, [{"at": NOON}]), dateTimeFormat="dd/MM/yyyy'T'HH:mm:ss.SSS[XXX]"
    )
    cell = openpyxl.load_workbook(io.BytesIO(worker.read_bytes(outputs["uri"]))).active["A2"]
    assert cell.number_format == 'dd/MM/yyyy"T"HH:mm:ss.000'


def test_what_does_not_fit_a_sheet_is_refused(worker, monkeypatch):
    assert "32,767 characters" in worker.error(WRITE, from_=ion(worker, [{"a": "x" * 32768}]))
    assert "cannot be written" in worker.error(WRITE, from_=ion(worker, []), sheetsTitle="a/b")
    assert "`header: false`" in worker.error(WRITE, from_=ion(worker, [[1]]))
    monkeypatch.setattr(excel_writing, "_ROWS", 2)
    assert "at most 2 rows" in worker.error(WRITE, from_=ion(worker, [{"a": 1}] * 2))


def test_a_sheet_as_people_lay_it_out(worker):
    table = [[None, "id", None, 2030], [None, 1, "x", "#N/A"], [], [None, date(1970, 1, 1)], [None, None]]
    rows = [{"id": 1, "Column2": "x", "2030": None}, {"id": date(1970, 1, 1), "Column2": None, "2030": None}]
    assert sheets(worker, workbook(worker, [], *table))["Sheet"] == [rows[0], dict.fromkeys(rows[0]), rows[1]]
    titled = workbook(worker, ["Report"], [], *table)
    assert "set `skipRows`" in worker.error(READ, from_=titled)
    assert sheets(worker, titled, skipRows=1, skipEmptyRows=True)["Sheet"] == rows
    assert sheets(worker, titled, skipRows=1, dateTimeRender="SERIAL_NUMBER")["Sheet"][-1]["id"] == 25569
    assert "two columns named 'a'" in worker.error(READ, from_=workbook(worker, ["a", "a"]))


def test_what_is_no_workbook_or_too_large_is_refused(worker, monkeypatch):
    assert "cannot be read as an .xlsx workbook" in worker.error(READ, from_=worker.store("a,b\n"))
    monkeypatch.setattr(excel_reading, "MAX_HELD_BYTES", 100)
    assert "over the limit" in worker.error(READ, from_=workbook(worker, ["a"]))
