"""Adds what workers that come over HTTP need, and the versions of a job in which nothing ran."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("logged", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("base_versions", sa.JSON(), nullable=True))
    with op.batch_alter_table("workers") as workers:
        workers.add_column(
            sa.Column("remote", sa.Boolean(), nullable=False, server_default=sa.false())
        )
        workers.add_column(sa.Column("project_id", sa.Integer(), nullable=True))
        workers.create_foreign_key("fk_workers_project_id", "projects", ["project_id"], ["id"])
