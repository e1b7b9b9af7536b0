"""Adds a project's subfolder and its id on GitHub, and the comparisons along the default branch.

Every project starts as unsettled, so the server fills in its comparisons from its stored results.
"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for column in (
        sa.Column("subfolder", sa.Text(), nullable=False, server_default=""),
        sa.Column("github_id", sa.BigInteger(), nullable=True),
        sa.Column("unsettled", sa.Boolean(), nullable=False, server_default=sa.true()),
    ):
        op.add_column("projects", column)
    op.create_table(
        "mainline_comparisons",
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("basis", sa.Text(), nullable=False),
        sa.Column("reach", sa.Integer(), nullable=False),
        sa.Column("builds", sa.Boolean(), nullable=True),
        sa.Column("worse", sa.LargeBinary(), nullable=True),
        sa.Column("levels_digest", sa.Text(), nullable=False),
        sa.Column("levels", sa.LargeBinary(), nullable=True),
        sa.Column("tallies", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_mainline_comparisons_job_id"),
        sa.PrimaryKeyConstraint("job_id", name="pk_mainline_comparisons"),
    )
