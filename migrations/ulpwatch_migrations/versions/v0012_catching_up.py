"""Adds the time up to which a project's repository has been searched for missed events."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("projects", sa.Column("caught_up_at", sa.DateTime(), nullable=True))
    # The commands that were delivered so far are not known by their comments, so a search that
    # began any earlier would carry them out again.
    op.execute("UPDATE projects SET caught_up_at = (SELECT max(received_at) FROM deliveries)")
