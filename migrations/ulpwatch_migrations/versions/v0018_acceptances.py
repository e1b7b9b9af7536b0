"""Keeps the lines by which each job's config accepts losses."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("acceptances", sa.LargeBinary))
