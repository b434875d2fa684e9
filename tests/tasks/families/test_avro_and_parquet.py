import io
import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import SimpleNamespace

import avro.datafile
import avro.io
import duckdb
import pytest

from streams.tasks.files.rows import read_rows, write_rows

SERDES = "io.kestra.plugin.serdes."
MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
DAY = {"type": "int", "logicalType": "date"}
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
LOCAL = datetime.fromisoformat("2030-03-31T02:30:00.000001")


def schema_of(**types):
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    return json.dumps({"type": "record", "name": "Row", "fields": fields})


def form_of(worker, name):
    def call(method, rows, **more):
        uri = write_rows(worker.context(), rows)["uri"]
        return getattr(worker, method)(f"{SERDES}{name.lower()}.IonTo{name}", from_=uri, **more)

    def read(uri):
        outputs = worker.outputs(f"{SERDES}{name.lower()}.{name}ToIon", from_=uri)
        return list(read_rows(worker.context(), outputs["uri"]))

    return SimpleNamespace(
        name=name,
        read=read,
        write=lambda rows, **more: call("outputs", rows, **more),
        error=lambda rows, **more: call("error", rows, **more),
        trip=lambda rows, **more: read(call("outputs", rows, **more)["uri"]),
    )


@pytest.fixture(params=["Avro", "Parquet"])
def form(request, worker):
    return form_of(worker, request.param)


def test_an_inferred_schema_changes_no_value(form):
    full = {
        "id": 2**63 - 1,
        "huge": 10**37 + 1,
        "price": Decimal("12345678901234567890123456789.50"),
        "ratio": 0.1 + 0.2,
        "country": "NA",
        "empty": "",
        "yes": False,
        "raw": b"\xff",
        "day": date(1, 1, 1),
        "at": datetime.fromisoformat("2030-01-31T09:00:00.123456+05:30"),
        "local": LOCAL,
        "nested": {"tags": ["a", None], "deep": {"n": 1}},
        "never": None,
    }
    assert form.trip([{}] * 1500 + [full]) == [dict.fromkeys(full)] * 1500 + [full]
    assert form.trip([{"n": 2**53 + 1}, {"n": 0.5}]) == [{"n": 2**53 + 1}, {"n": Decimal("0.5")}]
    assert form.trip([{"n": 10**40}]) == [{"n": str(10**40)}]
    assert form.trip([]) == []
    assert "'a.b' is both number and string" in form.error([{"a": {"b": 1}}, {"a": {"b": "x"}}])


@pytest.mark.parametrize(
    ("kind", "text", "value", "spellings"),
    [
        ("int", " -7", -7, {}),
        ("double", "1,5", 1.5, {"decimalSeparator": ","}),
        (["null", "double"], "", None, {}),
        (["null", "string"], "NA", None, {}),
        (["null", "string"], "NA", "NA", {"nullValues": [""]}),
        (["string", "null"], "NA", "NA", {}),
        ("boolean", "Yes", True, {}),
        ("string", Decimal("1.50"), "1.50", {}),
        (MONEY, "1234.5", Decimal("1234.50"), {}),
        (MONEY, 12, Decimal("12.00"), {}),
        (DAY, "31/01/2030", date(2030, 1, 31), {"dateFormat": "dd/MM/yyyy"}),
        (DAY, "2030-01-31", date(2030, 1, 31), {"timeZoneId": "America/Chicago"}),
        (DAY, datetime(2030, 1, 30, 23, tzinfo=UTC), date(2030, 1, 31), {"timeZoneId": "Europe/Paris"}),
        ({"type": "long", "logicalType": "time-micros"}, "09:30:00.000001", str(time(9, 30, 0, 1)), {}),
        (MILLIS, "1893456000001", datetime(2030, 1, 1, 0, 0, 0, 1000, UTC), {}),
        (MILLIS, "2030-01-01T01:00+01:00", datetime(2030, 1, 1, tzinfo=UTC), {}),
        (
            MILLIS,
            "2030-07-01 02:00:00",
            datetime(2030, 7, 1, tzinfo=UTC),
            {"datetimeFormat": "yyyy-MM-dd' 'HH:mm:ss", "timeZoneId": "Europe/Paris"},
        ),
        ({"type": "long", "logicalType": "local-timestamp-micros"}, LOCAL.isoformat(), LOCAL, {}),
        ({"type": "enum", "name": "E", "symbols": ["A"]}, "A", "A", {}),
        ({"type": "map", "values": {"type": "array", "items": "long"}}, {"k": ["1"]}, {"k": [1]}, {}),
    ],
)
def test_text_becomes_what_the_schema_says(form, kind, text, value, spellings):
    assert form.trip([{"x": text}], schema=schema_of(x=kind), **spellings) == [{"x": value}]


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        ("int", 2**31, "32 bits"),
        ("long", "1.5", "whole number"),
        ("long", "1_000", "not a number"),
        ("float", "1e39", "range"),
        ("string", None, "no value"),
        (["null", MONEY], "0.125", "2 of them after the point"),
        (MONEY, 10000, "6 digits"),
        (MILLIS, "2030-01-01T00:00:00.0001Z", "whole milliseconds"),
        (MILLIS, "01/02/2030", "set `datetimeFormat`"),
        (DAY, "2030-01-31T09:00:00", "a date alone"),
        ("boolean", "maybe", "`trueValues`"),
    ],
)
def test_a_value_that_would_change_is_refused(form, kind, value, cause):
    error = form.error([{"x": value}], schema=schema_of(x=kind))
    assert error.startswith("row 1 does not fit the schema: 'x': ") and cause in error


def test_rows_that_do_not_fit(form, worker):
    rows, schema = [{"x": "1", "y": 0}, {"x": "bad"}, ["3"]], schema_of(x="int")
    assert form.trip(rows, schema=schema, onBadLines="WARN") == [{"x": 1}, {"x": 3}]
    assert worker.messages("WARN")[-1] == "Bad rows skipped: 1"
    assert "lacks its field 'y'" in form.error(rows, schema=schema, strictSchema=True)
    for wrong in (
        "",
        "{",
        schema_of(x="int").replace('"x"', "null"),
        '"int"',
        schema_of(x="integer"),
        '{"type": "record"}',
    ):
        assert "not an Avro schema" in form.error(rows, schema=wrong)


def test_a_damaged_file_is_refused(form, worker):
    whole = worker.read_bytes(form.write([{"n": n} for n in range(99)])["uri"])
    for broken in (whole[:-20], b"a,b\n1,2\n", b""):
        error = worker.error(f"{SERDES}{form.name.lower()}.{form.name}ToIon", from_=worker.store(broken))
        assert f"cannot be read as {form.name}" in error


def test_apaches_library_reads_unions_aliases_and_records_that_hold_themselves(worker):
    form = form_of(worker, "Avro")
    schema = json.loads(schema_of(x=["null", "float", "long"], y=["int", "string"], next=["null", "Row"]))
    schema["fields"][1]["aliases"] = ["order date"]
    uri = form.write([{"x": "", "order date": "a", "next": {"x": 1, "y": "2"}}], schema=json.dumps(schema))[
        "uri"
    ]
    with avro.datafile.DataFileReader(io.BytesIO(worker.read_bytes(uri)), avro.io.DatumReader()) as reader:
        assert list(reader) == [{"x": None, "y": "a", "next": {"x": 1.0, "y": 2, "next": None}}]
    assert "no field name such as 'order date'" in form.error([{"order date": 1}])
    assert "can only add null" in form_of(worker, "Parquet").error([], schema=json.dumps(schema))


def test_duckdb_reads_and_writes_the_same_parquet(worker, tmp_path):
    form, path = form_of(worker, "Parquet"), tmp_path / "t.parquet"
    rows = [{"order id": n, "price": Decimal("1.50")} for n in range(2500)]
    path.write_bytes(worker.read_bytes(form.write(rows, compressionCodec="ZSTD", rowGroupSize=1)["uri"]))
    with duckdb.connect() as database:
        assert database.sql(f"SELECT count(*), sum(price) FROM '{path}'").fetchall() == [(2500, 3750)]
        assert database.sql(f"SELECT num_row_groups FROM parquet_file_metadata('{path}')").fetchall() == [
            (3,)
        ]
        columns = """['2030-01-01 00:00:00.000000001'::TIMESTAMP_NS] AS fine, MAP {'a': 1} AS m,
            {'at': '2030-03-31 02:30:00.000001'::TIMESTAMP_NS} AS coarse, 18446744073709551615::UBIGINT AS u,
            '00000000-0000-0000-0000-000000000001'::UUID AS id"""
        database.sql(f"COPY (SELECT {columns}) TO '{path}'")
    assert form.read(worker.store(path.read_bytes())) == [
        {
            "fine": ["2030-01-01 00:00:00.000000001"],
            "m": {"a": 1},
            "coarse": {"at": LOCAL},
            "u": 2**64 - 1,
            "id": "00000000-0000-0000-0000-000000000001",
        }
    ]
