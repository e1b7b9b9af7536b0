"""Adds a job's code digest and its early failures. No earlier job has either."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("code_digest", sa.Text(), nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("early_failures", sa.LargeBinary(), nullable=True))
