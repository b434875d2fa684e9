from datetime import date, datetime
from decimal import Decimal

import pytest

from streams.tasks.files.rows import write_rows
from tests.tasks.families.databases import JDBC, TABLE, tasks_on
from tests.tasks.families.deliveries import Attempt


@pytest.fixture(params=["postgres", "mysql", "duckdb", "sqlite"])
def database(request, worker, tmp_path):
    if request.param in ("postgres", "mysql"):
        made = request.getfixturevalue(request.param)
    else:
        made = tasks_on(worker, request.param, url=f"jdbc:{request.param}:{tmp_path}/data/test.db")
    made.outputs("Queries", sql=TABLE)
    made.ion = lambda rows: write_rows(worker.context(), rows)["uri"]
    made.names = lambda: {row["id"]: row["name"] for row in made.rows("SELECT * FROM t")}
    return made


def counts(outputs):
    return outputs["rowCount"], outputs["updatedCount"]


def test_rows_go_to_a_table_or_through_a_statement(database):
    rows = [{"id": "3"}, {"name": "it's ?; %s", "id": 4}, {"id": 5, "name": 55}]
    assert counts(database.outputs("Batch", from_=database.ion(rows), table="t", chunk=2)) == (3, 3)
    database.outputs("Batch", from_=database.ion([[6, "f"]]), table="t")
    update = {"sql": "UPDATE t SET name = ? WHERE id = ? AND name <> '?';", "columns": ["name", "id"]}
    changes = database.ion([{"id": 1, "name": "A", "other": 0}, {"id": 99, "name": "Z"}])
    assert counts(database.outputs("Batch", update, from_=changes)) == (2, 1)
    assert database.names() == {1: "A", 2: "b", 3: None, 4: "it's ?; %s", 5: "55", 6: "f"}


def test_all_the_rows_are_written_or_none(database):
    for last in ({"id": 1}, {"id": 9, 'x") VALUES (1); --`': 1}):
        database.error("Batch", from_=database.ion([{"id": 7}, {"id": 8}, last]), table="t", chunk=1)
    insert = "INSERT INTO t (id) VALUES (?)"
    assert "row 2 has the field 'x'" in database.error(
        "Batch", from_=database.ion([{"id": 7}, {"x": 8}]), sql=insert
    )
    assert "row 1 has 2 values" in database.error("Batch", from_=database.ion([[7, 8]]), sql=insert)
    assert database.names() == {1: "a", 2: "b"}


def test_values_keep_their_digits_and_their_instants(database):
    binary, local = {"postgresql": ("bytea", "timestamp"), "mysql": ("blob", "datetime(6)")}.get(
        database.kind, ("blob", "timestamp")
    )
    money = "text" if database.kind == "sqlite" else "decimal(30,2)"
    database.outputs("Query", sql=f"CREATE TABLE v (n bigint, m {money}, b {binary}, d date, t {local})")
    price, noon = (
        Decimal("1234567890123456789012.34"),
        datetime.fromisoformat("2030-01-31T12:00:00.000001+01:00"),
    )
    rows = [[2**63 - 1, price, b"\xff\\", date(2030, 1, 31), noon], [1.0, 0.5, None, "2030-02-01", None]]
    database.outputs("Batch", from_=database.ion(rows), table="v", timeZoneId="+02:00")
    [row] = database.rows("SELECT * FROM v WHERE n > 1")
    assert (row["n"], Decimal(row["m"]), row["b"], row["d"]) == (2**63 - 1, price, "/1w=", "2030-01-31")
    assert row["t"].removesuffix("+02:00") == "2030-01-31T13:00:00.000001"


def test_postgresql_gives_the_outputs_of_a_batch_that_it_has_committed(postgres, worker):
    postgres.outputs("Query", sql="CREATE TABLE v (tags text[], more jsonb)")
    properties = {"table": "v", "from": worker.store('{tags:["a,b"], more:{n:1}}')}
    attempt = Attempt(worker, f"{JDBC}postgresql.Batch", postgres.connection | properties)
    attempt.lose(1, kept=True)
    assert attempt.deliver().outputs == attempt.deliver().outputs == {"rowCount": 1, "updatedCount": 1}
    assert postgres.rows("SELECT * FROM v") == [{"tags": ["a,b"], "more": {"n": 1}}]
