"""Adds whether a project is public, a hook's name, and what became of a hook's events."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column(
        "projects", sa.Column("public", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("hooks", sa.Column("name", sa.Text(), nullable=False, server_default=""))
    op.add_column("hooks", sa.Column("sent_at", sa.DateTime(), nullable=True))
    op.add_column("hooks", sa.Column("dropped", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("hooks", sa.Column("dropped_at", sa.DateTime(), nullable=True))
    op.add_column("hooks", sa.Column("dropped_text", sa.Text(), nullable=False, server_default=""))
