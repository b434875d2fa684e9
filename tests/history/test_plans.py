"""SQLite plans by fixed statistics, so a small database shows how it would search a large one."""

from contextlib import closing

from sqlalchemy import event

from streams.history import History
from streams.history.writing import apply
from tests.benchmarks.history import batch_of


def test_a_page_reads_the_rows_of_its_own_executions_only(tmp_path):
    plans = []

    def explain(_connection, cursor, statement, parameters, *_):
        if "FROM execution_rows" in statement:
            plans.extend(
                row[3] for row in cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
            )

    with closing(History(f"sqlite:///{tmp_path}/history.db")) as history:
        history.migrate()
        apply(history, batch_of(range(30), 30, whole=True))
        event.listen(history.database._engine, "before_cursor_execute", explain)
        page = history.search("main", size=25)
        assert len(history.execution("main", page.results[0].head.id).runs) == 2
    assert any("SEARCH execution_rows" in step for step in plans)
    assert not any("SCAN execution_rows" in step for step in plans)
