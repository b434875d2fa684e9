"""One contract on PostgreSQL, DuckDB and SQLite, and then what is particular to each."""

import json
import re
import sys
import time
from functools import partial
from types import SimpleNamespace

import psycopg
import pytest

from streams.tasks.families import sql
from streams.tasks.families.sql_text import statements
from tests.support.postgres import Postgres
from tests.support.waiting import until

JDBC = "io.kestra.plugin.jdbc."
TABLE = "CREATE TABLE t (id int PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'a'), (2, 'b');"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n"


@pytest.fixture(scope="module")
def server():
    with Postgres() as started:
        yield started


def tasks_on(worker, kind, **connection):
    def call(method, name, properties=None, **more):
        return getattr(worker, method)(f"{JDBC}{kind}.{name}", connection | (properties or {}), **more)

    def rows(text, **more):
        return call("outputs", "Query", sql=text, fetchType="FETCH", **more)["rows"]

    made = SimpleNamespace(outputs=partial(call, "outputs"), error=partial(call, "error"), rows=rows)
    made.kind, made.connection = kind, connection
    return made


@pytest.fixture
def postgres(worker, server):
    url = server.new_database().replace("test@", "")
    return tasks_on(worker, "postgresql", url=f"jdbc:{url}", username="test", password="unused")


@pytest.fixture(params=["postgresql", "duckdb", "sqlite"])
def database(request, worker, tmp_path):
    if request.param == "postgresql":
        made = request.getfixturevalue("postgres")
    else:
        made = tasks_on(worker, request.param, url=f"jdbc:{request.param}:{tmp_path}/data/test.db")
    made.outputs("Queries", sql=TABLE)
    return made


def test_the_four_ways_to_fetch(database, worker):
    def fetch(how, text="SELECT * FROM t ORDER BY id;"):
        outputs = database.outputs("Query", sql=text, **how)
        return {name: value for name, value in outputs.items() if name != "outputFiles"}

    first, second = {"id": 1, "name": "a"}, {"id": 2, "name": "b"}
    assert fetch({}) == {}
    assert fetch({"fetchType": "FETCH_ONE"}) == fetch({"fetchOne": True}) == {"row": first, "size": 1}
    assert fetch({"fetchType": "FETCH"}) == {"rows": [first, second], "size": 2}
    assert fetch({"fetchType": "FETCH"}, "SELECT * FROM t WHERE id = 3") == {"rows": [], "size": 0}
    assert fetch({"fetchType": "FETCH_ONE"}, "SELECT * FROM t WHERE id = 3") == {"size": 0}
    stored = fetch({"fetchType": "STORE"})
    assert (stored["size"], worker.read(stored["uri"])) == (2, '{id:1,name:"a"}\n{id:2,name:"b"}\n')


def test_queries_gives_an_output_for_each_result_set(database):
    text = """DELETE FROM t WHERE id = 1; SELECT ';' AS a; -- b;
        /* c; */ INSERT INTO t VALUES (3, 'c') RETURNING id;;"""
    outputs = database.outputs("Queries", sql=text, fetchType="FETCH_ONE")["outputs"]
    assert outputs == [{"row": {"a": ";"}, "size": 1}, {"row": {"id": 3}, "size": 1}]


def test_a_statement_runs_to_its_end_whatever_is_fetched(database):
    database.outputs("Query", sql="UPDATE t SET name = 'z' RETURNING id", fetchType="FETCH_ONE")
    assert database.rows("SELECT DISTINCT name FROM t") == [{"name": "z"}]


def test_parameters_are_bound(database, worker):
    worker.variables["name"] = name = "x'); DROP TABLE t; -- :id ? %s $1 {{ 1 }}"
    parameters = {"id": 3, "name": "{{ name }}"}
    database.outputs("Query", sql="INSERT INTO t VALUES (:id, :name)", parameters=parameters)
    text = "SELECT name, ':name 100%' AS kept FROM t WHERE id = :id AND :id > 0 -- :other"
    assert database.rows(text, parameters=parameters) == [{"name": name, "kept": ":name 100%"}]
    assert ":nope, which is not in `parameters`" in database.error(
        "Query", sql="SELECT :nope", parameters=parameters
    )


@pytest.mark.parametrize(("transaction", "left"), [(True, 2), (False, 3)])
def test_a_failure_undoes_the_transaction(database, transaction, left):
    text = "INSERT INTO t VALUES (3, 'c'); INSERT INTO missing VALUES (1)"
    assert "missing" in database.error("Queries", sql=text, transaction=transaction)
    assert database.rows("SELECT count(*) AS n FROM t") == [{"n": left}]


def test_after_sql_shares_the_transaction(database):
    assert "missing" in database.error("Query", sql="DELETE FROM t", afterSQL="DELETE FROM missing")
    assert len(database.rows("SELECT * FROM t", afterSQL="DELETE FROM t")) == 2
    assert database.rows("SELECT * FROM t") == []


def test_sql_may_hold_its_own_transaction(database):
    database.outputs("Queries", sql="BEGIN; DELETE FROM t; COMMIT;")
    assert database.rows("SELECT * FROM t") == []


def test_fetched_rows_have_a_limit(database, monkeypatch):
    monkeypatch.setattr(sql, "MAX_FETCH_BYTES", 30)
    assert "use `fetchType: STORE`" in database.error("Query", sql="SELECT * FROM t", fetchType="FETCH")


def test_a_cancel_stops_a_statement_even_if_it_comes_just_before_it(database, worker, monkeypatch):
    context, query = worker.context(), sql.Sql.query

    def cancelled_first(self, context, connected, after):
        def run(statement):
            context.cancel()
            time.sleep(0.05)
            return connected.run(statement)

        return query(self, context, connected._replace(run=run), after)

    with monkeypatch.context() as patch:
        patch.setattr(sql.Sql, "query", cancelled_first)
        outcome = worker.run(f"{JDBC}{database.kind}.Query", database.connection, context, sql=ENDLESS)
    assert re.search("(?i)interrupt|canceling statement", outcome.error)
    assert len(database.rows("SELECT * FROM t")) == 2


@pytest.mark.parametrize(
    "text",
    [
        "SELECT 'it''s;', E'\\';', \"a;b\", $$;$$, $x$ $$; $x$",
        "SELECT 1 /* a /* b; */ c; */ + 1",
        "SELECT a::int, b[1:n], b[m:n], {'k':v} FROM t",
        "CREATE TRIGGER g AFTER INSERT ON t BEGIN UPDATE t SET a = CASE WHEN b THEN 1 END; SELECT 1; END",
        "CREATE RULE r AS ON INSERT TO t DO (DELETE FROM u; DELETE FROM v)",
    ],
)
def test_only_a_bare_semicolon_or_colon_counts(text):
    found = statements(f"-- first;\n{text};\nselect :a", {"a": 5}, "${}".format)
    assert [(each.text, each.values) for each in found] == [(text, []), ("select $1", [5])]


def test_postgresql_values_keep_their_meaning(postgres, worker):
    text = """SELECT 1.5::numeric AS n, 'NaN'::numeric AS nan, date '2030-01-31' AS d, time '09:30' AS t,
        timestamptz '2030-01-31 09:00+01' AS at, interval '1 month 2 hours' AS i, ARRAY[1, 2] AS a,
        :j::jsonb AS j, 'x'::bytea AS b, inet '10.0.0.1' AS ip, NULL AS nothing"""
    expected = {
        "n": 1.5,
        "nan": None,
        "d": "2030-01-31",
        "t": "09:30:00",
        "at": "2030-01-31T08:00:00Z",
        "i": "P1MT2H",
        "a": [1, 2],
        "j": {"k": 1},
        "b": "eA==",
        "ip": "10.0.0.1",
        "nothing": None,
    }
    given = {"sql": text, "parameters": {"j": {"k": 1}}}
    assert postgres.outputs("Query", given, fetchType="FETCH_ONE")["row"] == expected
    stored = postgres.outputs("Query", given, fetchType="STORE")["uri"]
    as_json = worker.outputs("io.kestra.plugin.serdes.json.IonToJson", from_=stored)["uri"]
    assert json.loads(worker.read(as_json)) == expected


def test_a_cancel_reaches_the_server(postgres, worker):
    with psycopg.connect(
        postgres.connection["url"].removeprefix("jdbc:"), user="test", autocommit=True
    ) as own:

        def is_sleeping():
            return own.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").fetchone()

        outcome = worker.cancel_when(
            is_sleeping, f"{JDBC}postgresql.Query", postgres.connection, sql="SELECT pg_sleep(999)"
        )
        assert outcome.state == "FAILED"
        until(lambda: not is_sleeping())


def test_a_url_carries_a_schema_and_a_user(postgres):
    url = postgres.connection["url"] + "?currentSchema=sales&user=test&reWriteBatchedInserts=true"
    assert postgres.rows("SHOW search_path", url=url, username=None) == [{"search_path": "sales"}]


def test_a_connection_that_cannot_be_made_says_why(postgres):
    assert 'role "nobody" does not exist' in postgres.error("Query", sql="SELECT 1", username="nobody")
    assert "does not support SSL" in postgres.error("Query", sql="SELECT 1", sslMode="REQUIRE")
    refusal = postgres.error("Query", sql="SELECT 1", url="jdbc:mysql://db?password=hunter2")
    assert refusal == "`url` must be of the form jdbc:postgresql://host:5432/database"


def test_the_workers_own_password_is_not_lent(postgres, monkeypatch):
    from streams.tasks.families.postgres_connection import Postgres as Connection

    monkeypatch.setenv("PGPASSWORD", "the worker's")
    with Connection(url=postgres.connection["url"], username="test").connect() as connection:
        assert connection.info.password == ""


def test_copy_in_and_out(postgres, worker):
    postgres.outputs("Query", sql='CREATE TABLE "My T" (id int, "the note" text)')
    csv = {"format": "CSV", "table": 'public."My T"', "columns": ["id", "the note"], "nullString": "'"}
    given = worker.store('\ufeff1,"a\r\nb"\r\n2,\'\r\n')
    assert postgres.outputs("CopyIn", csv, from_=given) == {"rowCount": 2}
    assert postgres.rows('SELECT "the note" AS n FROM "My T"') == [{"n": "a\r\nb"}, {"n": None}]
    out = postgres.outputs("CopyOut", csv, header=True, delimiter=";")
    assert (out["rowCount"], worker.read(out["uri"])) == (2, 'id;the note\n1;"a\r\nb"\n2;\'\n')
    assert worker.read(postgres.outputs("CopyOut", sql="SELECT 1, '5%' -- one\n;")["uri"]) == "1\t5%\n"


def test_a_copy_that_fails_loads_nothing(postgres, worker):
    postgres.outputs("Queries", sql=TABLE)
    bad = worker.store("3,c\nfour,d\n")
    assert "line 2, column id" in postgres.error("CopyIn", table="t", format="CSV", from_=bad)
    assert "`table` must be a name" in postgres.error(
        "CopyIn", table="t FROM STDIN; DROP TABLE t --", from_=bad
    )
    assert "does not exist" in postgres.error("CopyIn", table="t", columns=["id) FROM STDIN --"], from_=bad)
    assert len(postgres.rows("SELECT * FROM t")) == 2


def test_duckdb_reads_and_writes_files(worker):
    text = """CREATE TABLE t AS FROM 'in.csv';
        COPY (SELECT sum(n) AS total FROM read_csv('{{ workingDir }}/in.csv'))
        TO '{{ outputFiles.out }}' (HEADER)"""
    duckdb = tasks_on(worker, "duckdb")
    files = {"in.csv": worker.store("n\n1\n2\n")}
    outputs = duckdb.outputs("Queries", sql=text, inputFiles=files, outputFiles=["out"], outputDbFile=True)
    assert worker.read(outputs["outputFiles"]["out"]) == "total\n3\n"
    again = duckdb.rows(
        "SELECT max(n) AS n, TIMESTAMPTZ '2030-01-31 09:00+01' AS t FROM t",
        databaseUri=outputs["databaseUri"],
    )
    assert again == [{"n": 2, "t": "2030-01-31T08:00:00Z"}]
    assert "did not write 'out'" in duckdb.error("Query", sql="SELECT 1", outputFiles=["out"])


def test_a_sqlite_file_goes_from_task_to_task(worker):
    sqlite = tasks_on(worker, "sqlite", url="jdbc:sqlite:my.db")
    uri = sqlite.outputs("Queries", sql=TABLE, outputDbFile=True)["databaseUri"]
    assert len(sqlite.rows("SELECT * FROM t", sqliteFile=uri)) == 2


@pytest.mark.parametrize(
    "properties",
    [{"outputFiles": ["../out"]}, {"inputFiles": {"../in": "x"}}, {"url": "jdbc:duckdb:../my.db"}],
)
def test_no_name_leaves_the_working_directory(worker, properties):
    assert "inside the working directory" in tasks_on(worker, "duckdb").error(
        "Query", properties, sql="SELECT 1"
    )


def test_a_missing_extra_gives_its_command(worker, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    refusal = tasks_on(worker, "duckdb").error("Query", sql="SELECT 1")
    assert refusal.endswith("-m pip install -c requirements.lock -e '.[duckdb]'")
