"""Marks the results that have findings. No earlier result has any."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("results", sa.Column("findings", sa.Text(), nullable=True))
