"""The MySQL tasks, against MariaDB."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from urllib.parse import urlsplit

import pymysql
import pytest

from tests.support.servers import PASSWORD
from tests.support.waiting import until
from tests.tasks.families.databases import JDBC, TABLE
from tests.tasks.families.deliveries import Attempt

INSERT = "INSERT INTO t VALUES (3, 'c')"
LOAD = "LOAD DATA LOCAL INFILE '{}' INTO TABLE t FIELDS TERMINATED BY ','"


@pytest.fixture
def mysql(mysql):
    mysql.outputs("Queries", sql=TABLE)
    mysql.ids = lambda: [row["id"] for row in mysql.rows("SELECT id FROM t ORDER BY id")]
    return mysql


@pytest.mark.parametrize(
    ("kind", "literal", "value"),
    [
        ("bigint unsigned", "18446744073709551615", 2**64 - 1),
        ("decimal(40,2)", "12345678901234567890123456789.50", Decimal("12345678901234567890123456789.50")),
        ("double", "0.1e0 + 0.2e0", 0.1 + 0.2),
        ("boolean", "TRUE", True),
        ("boolean", "7", 7),
        ("bit(1)", "0", False),
        ("blob", "X'FB00'", "+wA="),
        ("text", "'😀'", "😀"),
        ("int", "NULL", None),
        ("date", "'0000-00-00'", "0000-00-00"),
        ("datetime(6)", "'2030-03-31 02:30:00.000001'", "2030-03-31T02:30:00.000001"),
        ("timestamp", "FROM_UNIXTIME(1893456000)", "2030-01-01T00:00:00Z"),
        ("time", "'09:30:00'", "09:30:00"),
        ("time", "'-838:59:59'", "-838:59:59"),
        ("time", "'100:00:00'", "100:00:00"),
    ],
)
def test_a_value_is_read_as_it_is(mysql, kind, literal, value):
    [row] = mysql.rows(f"CREATE TABLE v (x {kind}); INSERT INTO v VALUES ({literal}); SELECT x FROM v")
    assert repr(row["x"]) == repr(value)


def test_the_session_is_in_the_tasks_zone(mysql):
    mysql.outputs("Query", sql="CREATE TABLE v (x timestamp); INSERT INTO v VALUES ('2030-01-01 00:00')")
    assert mysql.rows("SELECT x FROM v", timeZoneId="+05:30") == [{"x": "2030-01-01T05:30:00+05:30"}]
    assert "load its zone tables" in mysql.error("Query", sql="SELECT 1", timeZoneId="Europe/Paris")


@pytest.mark.parametrize("mode", ["", "NO_BACKSLASH_ESCAPES"])
def test_parameters_stay_values(mysql, mode):
    text = "\\' OR 1; -- %s ? :n"
    sql = f"""SET sql_mode = '{mode}'; # a ; comment's
        SELECT :text AS a, 1-:n AS b, '%:n;?' AS c, :map AS d
        FROM t WHERE id IN (:ids) AND id NOT IN (:none)"""
    parameters = {"text": text, "n": -0.1, "map": {"k": [1]}, "ids": [2, 9], "none": []}
    assert mysql.rows(sql, parameters=parameters) == [{"a": text, "b": 1.1, "c": "%:n;?", "d": '{"k":[1]}'}]


def test_a_routine_is_one_statement(mysql):
    sql = """CREATE DEFINER = CURRENT_USER PROCEDURE p() BEGIN
        IF TRUE THEN SELECT 'a\\';' AS x; END IF; CASE 1 WHEN 1 THEN DO 1; END CASE; END;
        /*!40101 SET @n = 1 */; BEGIN NOT ATOMIC SET @n = @n + 1; END; CALL p(); SELECT @n AS n"""
    results = mysql.outputs("Queries", sql=sql, fetchType="FETCH_ONE")["outputs"]
    assert [each["row"] for each in results] == [{"x": "a';"}, {"n": 2}]


def test_a_failure_undoes_the_transaction_even_after_a_statement_that_commits(mysql):
    for sql in (INSERT, f"CREATE TABLE u (n int); {INSERT}"):
        assert "Duplicate entry" in mysql.error("Queries", sql=f"{sql}; {INSERT}")
    assert "cannot set autocommit" in mysql.error("Query", sql=f"SET autocommit = 0; {INSERT}; ROLLBACK")
    assert mysql.ids() == [1, 2]


def test_after_sql_cannot_reach_a_row_that_came_after_the_query(mysql):
    def waiting(start):
        return mysql.rows(f"SELECT 1 FROM information_schema.processlist WHERE info LIKE '{start}%'")

    mysql.outputs("Query", sql="CREATE TABLE gate (n int PRIMARY KEY)")
    login = {"user": "test", "password": PASSWORD, "port": urlsplit(mysql.connection["url"][5:]).port}
    [row] = mysql.rows("SELECT DATABASE() AS name")
    with (
        ThreadPoolExecutor() as pool,
        pymysql.connect(host="127.0.0.1", database=row["name"], **login) as gate,
    ):
        gate.query("INSERT INTO gate VALUES (1)")
        sql = "SELECT id FROM t; INSERT INTO gate VALUES (1)"
        query = pool.submit(mysql.outputs, "Query", sql=sql, afterSQL="DELETE FROM t")
        until(lambda: waiting("INSERT INTO gate"))
        insert = pool.submit(mysql.outputs, "Query", sql=INSERT)
        until(lambda: insert.done() or waiting("INSERT INTO t"))
    assert (query.result(), insert.result(), mysql.ids()) == ({}, {}, [3])


def test_load_data_reads_the_input_file_and_no_other(mysql, worker, tmp_path):
    (other := tmp_path / "other.csv").write_text("9,z\n")
    assert "can read only" in mysql.error("Query", sql=LOAD.format(other), inputFile="3,c")
    mysql.outputs("Query", sql=LOAD.format("{{ inputFile }}"), inputFile=worker.store("\ufeff3,c\n4,d\n"))
    assert mysql.ids() == [1, 2, 3, 4]
    repeated = worker.run(
        f"{JDBC}mysql.Query", mysql.connection, sql=LOAD.format("{{ inputFile }}"), inputFile="3,c"
    )
    assert repeated.state == "WARNING" and "Duplicate entry" in worker.messages("WARN")[0]


def test_rows_are_streamed_and_a_kill_ends_the_statement(mysql, worker):
    endless = "SELECT seq, repeat('x', 10000) AS x FROM seq_1_to_9999999999"
    assert "over the limit" in mysql.error("Query", sql=endless, fetchType="FETCH")

    def running():
        return mysql.rows("SELECT 1 FROM information_schema.processlist WHERE info LIKE 'UPDATE t%'")

    busy = "UPDATE t SET id = id + 10 + BENCHMARK(5000000000, MD5(name))"
    outcome = worker.cancel_when(running, f"{JDBC}mysql.Query", mysql.connection, sql=busy)
    until(lambda: not running())
    assert (outcome.error, mysql.ids()) == ("the task was cancelled", [1, 2])


def test_tls_and_the_url(mysql, mariadb, worker, monkeypatch):
    url, sql = f"jdbc:mariadb://127.0.0.1:{mariadb[0]}/?", "SHOW STATUS LIKE 'Ssl_cipher'"
    assert "CERTIFICATE_VERIFY_FAILED" in mysql.error("Query", url=f"{url}sslMode=VERIFY_CA", sql=sql)
    monkeypatch.setenv("SSL_CERT_FILE", str(mariadb[1]))
    for option in ("", "requireSSL=true", "sslMode=verify-full", "sslMode=DISABLED"):
        [row] = mysql.rows(sql, url=url + option)
        assert bool(row["Value"]) == ("DISABLED" not in option)
    assert "Access denied" in worker.error(
        f"{JDBC}mariadb.Query", mysql.connection, password="wrong", sql=sql
    )
    assert "cannot have the parameter localSocket" in mysql.error("Query", url=f"{url}localSocket=x", sql=sql)
    assert "must be of the form" in mysql.error("Query", url="jdbc:mysql:///db", sql=sql)


@pytest.mark.parametrize("name", ["Query", "Queries", "Batch"])
@pytest.mark.parametrize(
    ("at_note", "kept", "state", "rows"),
    [(1, False, "SUCCESS", 1), (1, True, "FAILED", 0), (2, False, "FAILED", 1), (2, True, "SUCCESS", 1)],
)
def test_a_lost_worker_never_doubles_a_change(mysql, worker, name, at_note, kept, state, rows):
    mysql.outputs("Query", sql="CREATE TABLE events (n int)")
    properties = {"sql": "INSERT INTO events VALUES (1)", "from": worker.store("[]")}
    attempt = Attempt(worker, f"{JDBC}mysql.{name}", mysql.connection | properties)
    attempt.lose(at_note, kept=kept)
    outcome = attempt.deliver()
    assert (outcome.state, len(mysql.rows("SELECT n FROM events"))) == (state, rows)
    assert state == "SUCCESS" or "may have committed, and MySQL keeps no record" in outcome.error


@pytest.mark.parametrize(
    ("setup", "name", "sql"),
    [
        ("ALTER TABLE t ENGINE MyISAM", "Query", INSERT),
        ("ALTER TABLE t ENGINE MyISAM", "Batch", INSERT),
        ("DO 1", "Queries", f"{INSERT}; CREATE TABLE u (n int)"),
        ("DO 1", "Query", f"BEGIN; {INSERT}; BEGIN; COMMIT"),
        (f"CREATE PROCEDURE p() BEGIN {INSERT}; COMMIT; END", "Queries", "CALL p()"),
        (f"CREATE FUNCTION f() RETURNS int BEGIN {INSERT}; RETURN 1; END", "Query", "SELECT f()"),
    ],
)
def test_nothing_lasts_before_the_note_is_kept(mysql, worker, setup, name, sql):
    mysql.outputs("Query", sql=setup)
    attempt = Attempt(
        worker, f"{JDBC}mysql.{name}", mysql.connection | {"sql": sql, "from": worker.store("[]")}
    )
    attempt.lose(1, kept=False)
    assert mysql.ids() == [1, 2]
    assert (attempt.deliver().state, mysql.ids()) == ("SUCCESS", [1, 2, 3])


def test_a_read_leaves_no_note(mysql, worker):
    attempt = Attempt(worker, f"{JDBC}mysql.Queries", mysql.connection | {"sql": "SELECT count(*) FROM t"})
    assert (attempt.deliver().state, attempt.notes) == ("SUCCESS", [])
