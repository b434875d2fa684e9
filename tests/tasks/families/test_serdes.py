import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streams.tasks.families.serdes import json as serdes_json
from streams.tasks.files import text
from tests.support.properties import QUICK

CSV_TO_ION = "io.kestra.plugin.serdes.csv.CsvToIon"
ION_TO_CSV = "io.kestra.plugin.serdes.csv.IonToCsv"
JSON_TO_ION = "io.kestra.plugin.serdes.json.JsonToIon"
ION_TO_JSON = "io.kestra.plugin.serdes.json.IonToJson"

ROWS = [{"id": "1", "note": "é, and\nmore"}, {"id": "2", "note": 'say "hi"'}]
CSV = 'id,note\n1,"é, and\nmore"\n2,"say ""hi"""\n'


def converted(worker, type, content, **properties):
    return worker.read(worker.outputs(type, properties, from_=worker.store(content))["uri"])


def rows(worker, type, content, **properties):
    lines = converted(worker, ION_TO_JSON, converted(worker, type, content, **properties)).split("\n")
    return [json.loads(line) for line in lines[:-1]]


def error(worker, type, content, **properties):
    return worker.error(type, properties, from_=worker.store(content))


@pytest.mark.parametrize(
    ("content", "properties"),
    [
        (CSV, {}),
        ("\ufeff" + CSV, {}),
        ('\ufeff"id","note"\r\n1,"é, and\nmore"\r\n2,"say ""hi"""', {}),
        ('id,note\r1,"é, and\nmore"\r2,"say ""hi"""\r', {}),
        ("\n" + CSV.replace("\n2", "\n\n2") + "\n\n", {}),
        ('id,note,,\n1,"é, and\nmore",,\n2,"say ""hi""",,\n', {}),
        ('id;note\n1;"é, and\nmore"\n2;"say ""hi"""\n', {"fieldSeparator": ";"}),
        (CSV.encode("utf-16"), {"charset": "UTF-16"}),
        (CSV.encode("cp1252"), {"charset": "windows-1252"}),
        (CSV.replace("note\n", "note\nnumber,text\n"), {"skipRows": 1}),
        ("  \n,\n" + CSV.replace("\n2", "\n \t\n2") + "  ", {}),
        (CSV.replace("\n2", '\n,\n"", \n,,,\n2'), {"skipEmptyRows": True}),
        ('\ufeffsep=;\r\nid;note\n1;"é, and\nmore"\n2;"say ""hi"""\n', {}),
        ("sep=,\n" + CSV, {"fieldSeparator": ","}),
        ('"Sales; 2030\n\n' + CSV, {"headerLine": 3}),
        (CSV.replace("\n1", '\n0,"stray\n1') + '3,"x"y\n4,"stray', {"onBadLines": "SKIP"}),
    ],
)
def test_a_csv_file_reads_the_same_however_it_was_saved(worker, content, properties):
    assert rows(worker, CSV_TO_ION, content, **properties) == ROWS


def test_csv_gives_a_row_of_ion_on_each_line(worker):
    outputs = worker.outputs(
        "io.kestra.plugin.serdes.csv.CsvReader", from_=worker.store("a b,c\n007,\\N\n,\n")
    )
    assert (outputs["size"], worker.read(outputs["uri"])) == (
        2,
        '{\'a b\':"007",c:null}\n{\'a b\':"",c:""}\n',
    )
    assert rows(worker, CSV_TO_ION, "a,b\n\n1\n", header=False, skipEmptyRows=True) == [["a", "b"], ["1"]]
    assert rows(worker, CSV_TO_ION, "a;b\n1\n\n", fieldSeparator=",") == [{"a;b": "1"}, {"a;b": ""}]
    assert rows(worker, CSV_TO_ION, "") == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id;price\n1;2,5\n", 'set `fieldSeparator: ";"`'),
        ('"id, really"\tprice\n1\t2\n', 'set `fieldSeparator: "\\t"`'),
        ("id|price\n1|2\n", 'set `fieldSeparator: "|"`'),
        ('a,b\n1,"x\ny"\n2\n', "line 4 has 1 fields, and the header has 2"),
        ("\n\na,b\n1,2,3\n", "line 4 has 3 fields"),
        ("a,\n1,2\n", "line 2 has a value in a column that the header does not name"),
        ('a,b\n1,"never closed\n2,3\n', "the row at line 2 is not CSV"),
        ("Sales\n\na,b\n1,2\n", "set `headerLine`"),
        ("Sales,\na,b\n1,2\n", "set `headerLine`"),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a,b\né,1\n".encode("cp1252"), "set `charset`"),
        ("a,b\n".encode("utf-16"), "set `charset`"),
        ("a,b\n".encode("utf-16-le"), "set `charset`"),
    ],
)
def test_a_csv_file_that_would_be_misread_is_refused(worker, content, message):
    assert message in error(worker, CSV_TO_ION, content)
    assert worker.files.list("main", "kestra:///") == ["kestra:///given/file.txt"]


def test_bad_lines_can_be_skipped(worker):
    assert rows(worker, CSV_TO_ION, "a,b\n1\n2,3\n", onBadLines="WARN") == [{"a": "2", "b": "3"}]
    assert worker.messages("WARN")[0] == "line 2 has 1 fields, and the header has 2, so it is skipped"
    stray = 'a,b\n1,"x\n2,3\n4,5\n'
    assert rows(worker, CSV_TO_ION, stray, onBadLines="WARN", header=False) == [
        ["a", "b"],
        ["2", "3"],
        ["4", "5"],
    ]
    assert "the row at line 2 is not CSV" in worker.messages("WARN")[-2]


def test_a_lenient_reader_does_not_take_the_rest_of_the_file_for_a_field(worker):
    lenient = {"allowExtraCharsAfterClosingQuote": True}
    assert rows(worker, CSV_TO_ION, 'a,b\n1,"x"y', **lenient) == [{"a": "1", "b": "xy"}]
    assert "never closed" in error(worker, CSV_TO_ION, 'a,b\n1,"x\n2,3\n', **lenient)


def test_rows_without_a_header_can_be_held_to_one_width(worker):
    strict = {"header": False, "errorOnDifferentFieldCount": True}
    assert rows(worker, CSV_TO_ION, "1,2\n3\n", header=False) == [["1", "2"], ["3"]]
    assert "line 2 has 1 fields, and the first row has 2" in error(worker, CSV_TO_ION, "1,2\n3\n", **strict)


def test_skipping_bad_lines_does_not_take_a_title_for_the_header(worker):
    assert "set `headerLine`" in error(worker, CSV_TO_ION, "Sales\na,b\n1,2\n", onBadLines="SKIP")


def test_columns_with_no_name_can_be_given_one(worker):
    found = rows(worker, CSV_TO_ION, ",a,\n1,2,3\n", onEmptyHeader="RENAME")
    assert found == [{"col_0": "1", "a": "2", "col_2": "3"}]


def test_skip_rows_counts_excels_separator_line_and_bare_commas(worker):
    properties = {"header": False, "skipEmptyRows": True, "skipRows": 3}
    assert rows(worker, CSV_TO_ION, "sep=;\nSales;\n;\n1;2\n;\n", **properties) == [["1", "2"]]
    assert "'sep=;'" in error(worker, CSV_TO_ION, "sep=;\na;b\n", fieldSeparator=",")


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({}, 'a,b,c,d\n1.50,"x,y",,true\n-2,=1+1,"{""k"":[1]}",\n'),
        ({"quoteMode": "ALWAYS", "header": False}, '"1.50","x,y",,"true"\n"-2","=1+1","{""k"":[1]}",\n'),
        ({"quoteMode": "NON_NUMERIC", "header": False}, '1.50,"x,y",,"true"\n-2,"=1+1","{""k"":[1]}",\n'),
        (
            {"fieldSeparator": ";", "lineDelimiter": "\r\n", "escapeFormulas": True, "textDelimiter": "~"},
            'a;b;c;d\r\n1.50;x,y;;true\r\n-2;\'=1+1;{"k":[1]};\r\n',
        ),
    ],
)
def test_ion_is_written_as_csv_by_column_name(worker, properties, expected):
    ion = '{a:1.50,b:"x,y",c:null,d:true}\n{c:{k:[1]},b:"=1+1",a:-2}\n'
    assert converted(worker, ION_TO_CSV, ion, **properties) == expected


def test_dates_keep_their_kind(worker):
    ion = (
        '{day:2030-01-31,at:2030-01-31T09:00:00.5Z,local:2030-01-31T09:00-00:00,old:LocalDate::"2030-01-31"}'
    )
    assert converted(
        worker, ION_TO_CSV, ion, header=False, dateFormat="dd/MM/yyyy", timeZoneId="Europe/Oslo"
    ) == ("31/01/2030,2030-01-31T10:00:00.500+01:00,2030-01-31T09:00:00.000,2030-01-31\n")
    fine = "2030-01-31T09:00:00.123456Z"
    assert converted(worker, ION_TO_CSV, f"[{fine}]", header=False) == fine + "\n"
    assert json.loads(converted(worker, ION_TO_JSON, ion)) == {
        "day": "2030-01-31",
        "at": "2030-01-31T09:00:00.500000Z",
        "local": "2030-01-31T09:00:00",
        "old": "2030-01-31",
    }
    in_tokyo = json.loads(converted(worker, ION_TO_JSON, ion, timeZoneId="Asia/Tokyo"))
    assert (in_tokyo["at"], in_tokyo["local"]) == ("2030-01-31T18:00:00.500000+09:00", "2030-01-31T09:00:00")


@pytest.mark.parametrize(
    ("content", "properties", "message"),
    [
        ("{a:1}\n{a:2,b:3}", {}, "row 2 has the field 'b', which the first row lacks"),
        ("[1,2]", {}, "row 1 is not a map"),
        ("{a:1}\n{a:", {}, "row 2 of kestra:///given/file.txt is not Ion"),
        ("[" * 100_000, {}, "row 1 of kestra:///given/file.txt is not Ion"),
        ('{a:"é"}', {"charset": "US-ASCII"}, "US-ASCII cannot hold 'é'"),
        ("{a:1}", {"charset": "zlib"}, "not a known charset"),
        ("{a:1}", {"fieldSeparator": '"'}, "must differ"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_ion_that_csv_cannot_hold_is_refused(worker, content, properties, message):
    assert message in error(worker, ION_TO_CSV, content, **properties)


@QUICK
@given(st.lists(st.fixed_dictionaries({"a": st.text(st.sampled_from('x,;"\r\n é😀\0'))}), min_size=1))
def test_any_text_survives_csv(worker, table):
    written = converted(worker, ION_TO_CSV, converted(worker, JSON_TO_ION, json.dumps(table), newLine=False))
    assert rows(worker, CSV_TO_ION, written) == table


def test_json_lines_and_documents(worker):
    lines = "".join(json.dumps(row) + "\r\n" for row in ROWS)
    assert rows(worker, JSON_TO_ION, f"\ufeff{lines}\r\n") == ROWS
    assert rows(worker, JSON_TO_ION, "\ufeff" + json.dumps(ROWS, indent=2), newLine=False) == ROWS
    assert rows(worker, JSON_TO_ION, json.dumps(ROWS[0]), newLine=False) == ROWS[:1]
    assert rows(worker, JSON_TO_ION, '{"n": 123456789012345678901234567890}') == [
        {"n": 123456789012345678901234567890}
    ]
    arrays = [converted(worker, ION_TO_JSON, ion, newLine=False) for ion in ("", "{a:1}", "{a:1} {a:0.10} 3")]
    assert arrays == ["[]", '{"a":1}', '[{"a":1},{"a":0.10},3]']


@QUICK
@given(
    st.lists(
        st.recursive(
            st.none()
            | st.booleans()
            | st.integers()
            | st.floats(allow_nan=False, allow_infinity=False)
            | st.text(),
            lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("a $'é"), inner, max_size=3),
            max_leaves=5,
        )
    ),
    st.integers(1, 9),
)
def test_an_array_reads_the_same_wherever_it_is_cut(worker, monkeypatch, values, read_ahead):
    monkeypatch.setattr(serdes_json, "_READ_AHEAD", read_ahead)
    assert rows(worker, JSON_TO_ION, json.dumps(values, indent=1), newLine=False) == values


@pytest.mark.parametrize("new_line", [True, False])
def test_json_numbers_keep_their_digits(worker, new_line):
    row = '{"id":1234567890123456789,"sum":12500000.50,"rate":0.1234567890123456789012345678901234567891}'
    ion = converted(worker, JSON_TO_ION, row, newLine=new_line)
    assert converted(worker, ION_TO_JSON, ion) == row + "\n"


@pytest.mark.parametrize(
    ("content", "new_line", "message"),
    [
        ('[\n {"a": 1}\n]', True, "set `newLine: false`"),
        ('{"a": 1}\n{"a": 2}', False, "line 2 is not valid JSON: more follows the document"),
        ('[\n{"a": 1},\n{"a": }]', False, "line 3 is not valid JSON"),
        ("[1, 2", False, "expected `,` or `]`"),
        ("", False, "line 1 is not valid JSON"),
        ("[" * 200 + "]" * 200, True, "deeper than the limit of 100"),
        ("[" * 100_000, False, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_json_is_refused(worker, content, new_line, message):
    assert message in error(worker, JSON_TO_ION, content, newLine=new_line)


def test_one_row_has_a_limit_and_a_file_has_none(worker, monkeypatch):
    for module in (text, serdes_json):
        monkeypatch.setattr(module, "MAX_LINE_LENGTH", 100)
    monkeypatch.setattr(serdes_json, "_READ_AHEAD", 10)
    assert "limit of 100 characters" in error(worker, CSV_TO_ION, "a," * 100)
    assert "limit of 100 characters" in error(worker, JSON_TO_ION, json.dumps(["a" * 500]), newLine=False)
    assert len(rows(worker, JSON_TO_ION, json.dumps(["a"] * 500), newLine=False)) == 500
