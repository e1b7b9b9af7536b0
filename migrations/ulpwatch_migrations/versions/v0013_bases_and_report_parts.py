"""Ties jobs to workers with one base, and keeps a waiting report in parts.

A report that is waiting becomes one part.
"""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("workers", sa.Column("base", sa.Text, nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("wanted_base", sa.Text, nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("restarts", sa.Integer, nullable=False, server_default="0"))
    op.create_index("ix_results_job_id_check_name", "results", ["job_id", "check_name"])
    op.create_table(
        "report_parts",
        sa.Column("job_id", sa.Integer, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_report_parts_job_id"),
        sa.PrimaryKeyConstraint("job_id", "position", name="pk_report_parts"),
    )
    op.execute(
        "INSERT INTO report_parts (job_id, position, data) "
        "SELECT id, 0, report FROM jobs WHERE report IS NOT NULL"
    )
    op.drop_column("jobs", "report")
