"""A line may carry a metric."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("logs", sa.Column("metric", sa.LargeBinary(), nullable=True))
