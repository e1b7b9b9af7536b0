"""Keeps the code that each job's results reached, and which results were carried over."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.create_table(
        "records",
        sa.Column("job_id", sa.Integer, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_records_job_id"),
        sa.PrimaryKeyConstraint("job_id", name="pk_records"),
    )
    op.add_column("results", sa.Column("measured_by", sa.Integer))
    op.add_column("runs", _flag("runs_all"))
    op.add_column("jobs", sa.Column("earlier_id", sa.Integer))
    op.add_column("jobs", sa.Column("carried", sa.Integer, nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("not_carried", sa.Text, nullable=False, server_default=""))
    op.add_column("jobs", _flag("doubted"))
    op.add_column("jobs", _flag("found_a_miss"))
    op.add_column("jobs", sa.Column("meant_for", sa.Text, nullable=False, server_default=""))
    op.drop_column("jobs", "code_digest")
    baselines = "SELECT id FROM runs WHERE purpose = 'baseline'"
    op.execute(f"UPDATE jobs SET meant_for = wanted_base WHERE run_id IN ({baselines})")


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())
