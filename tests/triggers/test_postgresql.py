"""The PostgreSQL trigger against a real server."""

import psycopg
import pytest

from streams.agents.trigger_call import TriggerCall
from streams.tasks import Cancelled
from tests.support.postgres import Postgres
from tests.triggers.watching import flow_with


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def orders(postgres):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(
            "CREATE TABLE orders (id serial, name text, done bool DEFAULT false, "
            "at timestamptz DEFAULT clock_timestamp())"
        )
        yield Orders(url, connection)


class Orders:
    def __init__(self, url, connection):
        self.url, self.execute = url, connection.execute

    def add(self, *names):
        self.execute("INSERT INTO orders (name) SELECT unnest(%s::text[])", [list(names)])

    def waiting(self):
        return self.execute("SELECT count(*) FROM orders WHERE NOT done").fetchone()[0]

    def flow(self, sql, **more):
        trigger = {"type": "io.kestra.plugin.jdbc.postgresql.Trigger", "url": f"jdbc:{self.url}", "sql": sql}
        return flow_with(trigger | {"interval": "PT0.1S"} | more)


@pytest.mark.parametrize(("column", "first"), [("id", 0), ("at", "2000-01-01")])
def test_a_cursor_column_gives_each_row_once(engine, orders, column, first):
    orders.add("a", "b", "c")
    engine.add_triggers()
    engine.add_triggers()
    sql = f"SELECT name, {column} FROM orders WHERE {column} > :cursor ORDER BY {column} LIMIT 2"
    engine.deploy(orders.flow(sql, fetchType="FETCH", cursorColumn=column, parameters={"cursor": first}))
    engine.fired(2)
    orders.add("d")
    engine.fired(3)
    engine.let_poll()
    found = [(each["size"], [row["name"] for row in each["rows"]]) for each in engine.fired(3)]
    assert found == [(2, ["a", "b"]), (1, ["c"]), (1, ["d"])]


def test_rows_are_stored_by_default_and_an_empty_poll_stores_nothing(engine, orders):
    engine.add_triggers()
    engine.deploy(orders.flow("SELECT name FROM orders", stopAfter=["SUCCESS"]))
    engine.let_poll()
    assert not list(engine.directory.rglob("*.ion"))
    orders.add("a")
    [fired] = engine.fired(1)
    with engine.installation.services.files.open("main", fired["uri"]) as file:
        assert (fired["size"], file.read().strip()) == (1, b'{name:"a"}')
    engine.until(lambda: engine.cursor().disabled)
    assert len(engine.ids("flow")) == 1


def test_after_sql_counts_only_if_the_start_has_been_committed(engine, orders, monkeypatch):
    tries = []

    def refuse(*_):
        tries.append(1)
        raise Cancelled

    orders.add("a")
    with monkeypatch.context() as patch:
        patch.setattr(TriggerCall, "commit", refuse)
        engine.add_triggers()
        marking = {"fetchType": "FETCH_ONE", "afterSQL": "UPDATE orders SET done = true"}
        engine.deploy(orders.flow("SELECT name FROM orders WHERE NOT done", **marking))
        engine.until(lambda: len(tries) > 1)
        assert orders.waiting() == 1
    engine.until(lambda: orders.waiting() == 0)
    engine.let_poll()
    assert engine.fired(1) == [{"row": {"name": "a"}, "size": 1}]


@pytest.mark.parametrize(
    ("sql", "more", "words"),
    [
        ("SELECT * FROM odrers", {}, 'relation "odrers" does not exist'),
        ("SELECT 1 AS id", {"cursorColumn": "id"}, "needs the first value of `:cursor`"),
        (
            "SELECT 1 AS id",
            {"cursorColumn": "di", "parameters": {"cursor": 0}},
            "`cursorColumn` di; it has id",
        ),
        ("SELECT pg_sleep(600)", {"timeout": "PT1S"}, "Timeout after PT1S"),
    ],
)
def test_errors_name_their_cause(engine, orders, sql, more, words):
    engine.add_triggers()
    engine.deploy(orders.flow(sql, **more))
    assert words in engine.error()
    assert engine.ids("flow") == []
