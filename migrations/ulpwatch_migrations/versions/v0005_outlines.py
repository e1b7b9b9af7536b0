"""Adds a result's outline. An earlier result has none, and is compared by its fingerprint."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("results", sa.Column("outline", sa.LargeBinary(), nullable=True))
