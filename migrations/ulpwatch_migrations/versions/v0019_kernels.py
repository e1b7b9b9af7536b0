"""Keeps each job's notes on kernels, and which checks reach each kernel."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("kernel_notes", sa.LargeBinary))
    op.add_column("records", sa.Column("coverage", sa.LargeBinary))
