"""Keeps the audit of a job's tests beside its results."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("audit", sa.LargeBinary))
