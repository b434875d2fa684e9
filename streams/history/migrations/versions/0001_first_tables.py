"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "deletions",
        sa.Column("execution_id", NAME, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("execution_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "execution_rows",
        sa.Column("execution_id", NAME, nullable=False),
        sa.Column("key", NAME, nullable=False),
        sa.Column("long_key", sa.Text(), nullable=True),
        sa.Column("value", sa.LargeBinary(), nullable=False),
        sa.Column("stamp", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("execution_id", "key"),
    )
    op.create_table(
        "executions",
        sa.Column("id", NAME, nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("namespace", NAME, nullable=False),
        sa.Column("flow_id", NAME, nullable=False),
        sa.Column("state", NAME, nullable=False),
        sa.Column("started", sa.BigInteger(), nullable=False),
        sa.Column("ended", sa.BigInteger(), nullable=True),
        sa.Column("is_over", sa.Boolean(), nullable=False),
        sa.Column("trigger_execution_id", NAME, nullable=True),
        sa.Column("labels", sa.Text(), nullable=False),
        sa.Column("stamp", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "executions_by_flow", "executions", ["tenant", "namespace", "flow_id", "started", "id", "state"]
    )
    op.create_index("executions_by_state", "executions", ["tenant", "state", "started", "id"])
    op.create_index("executions_by_time", "executions", ["tenant", "started", "id"])
    op.create_index(
        "executions_by_trigger",
        "executions",
        ["trigger_execution_id"],
        sqlite_where=sa.text("trigger_execution_id IS NOT NULL"),
        postgresql_where=sa.text("trigger_execution_id IS NOT NULL"),
    )
    op.create_table(
        "labels",
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("execution_id", NAME, nullable=False),
        sa.PrimaryKeyConstraint("digest", "execution_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "logs",
        sa.Column("execution_id", NAME, nullable=False),
        sa.Column("source", NAME, nullable=False),
        sa.Column("line", sa.BigInteger(), nullable=False),
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("namespace", NAME, nullable=False),
        sa.Column("flow_id", NAME, nullable=False),
        sa.Column("task_id", NAME, nullable=True),
        sa.Column("task_run_id", NAME, nullable=True),
        sa.Column("attempt", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("level", NAME, nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("stamp", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("execution_id", "source", "line"),
    )
    op.create_index("logs_by_time", "logs", ["tenant", "at"])
    op.create_index("logs_in_order", "logs", ["execution_id", "stamp"])
    op.create_table(
        "positions",
        sa.Column("topic", sa.Integer(), nullable=False),
        sa.Column("partition", sa.Integer(), nullable=False),
        sa.Column("next_offset", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("topic", "partition"),
    )
    op.create_table(
        "tallies",
        sa.Column("tenant", NAME, nullable=False),
        sa.Column("namespace", NAME, nullable=False),
        sa.Column("flow_id", NAME, nullable=False),
        sa.Column("state", NAME, nullable=False),
        sa.Column("is_child", sa.Boolean(), nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("tenant", "namespace", "flow_id", "state", "is_child"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "topics",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("identity", NAME, nullable=False),
        sa.PrimaryKeyConstraint("number"),
    )
    op.create_index("topics_by_identity", "topics", ["identity"], unique=True)
