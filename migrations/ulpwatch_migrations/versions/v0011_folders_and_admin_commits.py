"""Gives each project a name for its folders, and adds the table of commits that an admin posted.

An existing project's folders are named by its id, and keep that name.
"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("projects", sa.Column("folder", sa.Text(), nullable=False, server_default=""))
    op.execute("UPDATE projects SET folder = CAST(id AS TEXT)")
    op.create_table(
        "admin_commits",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("sha", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("project_id", "sha", name="pk_admin_commits"),
        sa.ForeignKeyConstraint(
            ["project_id"], ["projects.id"], name="fk_admin_commits_project_id"
        ),
    )
