"""Drops a result's gist, and gives a series' part the name that it has in the code.

Outlines replaced gists. A result that was stored before them has none, and is compared in full.
"""

from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.drop_column("results", "gist")
    op.alter_column("series", "subject", new_column_name="part")
