"""Tells SQLite what a large history looks like, so that its plans are good ones and never change.

Left alone, it takes a tenant to have ten executions, and any index that starts with one for as good
as another. Each figure is a count of rows: in all, and then for one value of each longer key prefix.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

STATISTICS = [
    ("executions", "sqlite_autoindex_executions_1", "1000000 1"),
    ("executions", "executions_by_time", "1000000 1000000 1 1"),
    ("executions", "executions_by_flow", "1000000 1000000 20000 2000 1 1 1"),
    ("executions", "executions_by_state", "1000000 1000000 200000 1 1"),
    ("executions", "executions_by_trigger", "100000 2"),
    ("logs", "sqlite_autoindex_logs_1", "10000000 10 5 1"),
    ("logs", "logs_in_order", "10000000 10 1"),
    ("logs", "logs_by_time", "10000000 10000000 2"),
]


def upgrade() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.execute("ANALYZE sqlite_master")  # makes the table
        table = sa.table("sqlite_stat1", sa.column("tbl"), sa.column("idx"), sa.column("stat"))
        op.execute(table.insert().values(STATISTICS))
        op.execute("ANALYZE sqlite_master")  # reads it
