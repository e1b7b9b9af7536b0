"""Gives jobs a kind, an error code and counted progress, and gives regressed results their causes.

The first schema held these only implicitly or as English, so they are filled in from that. The
sentences matched here are the ones that its release wrote, and must not follow later wording.
"""

import json
import zlib
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_ERROR_CODES = {
    "no case matches ": "no_such_case",
    "none of these cases runs in ": "no_such_case",
    "the suite is empty: ": "empty_suite",
}

_jobs = sa.table(
    "jobs",
    sa.column("id"),
    sa.column("kind"),
    sa.column("selection"),
    sa.column("errors", sa.JSON()),
    sa.column("error_code"),
)
_results = sa.table(
    "results",
    sa.column("job_id"),
    sa.column("position"),
    sa.column("status"),
    sa.column("outcome"),
    sa.column("data", sa.LargeBinary()),
)


def upgrade() -> None:
    op.add_column("jobs", sa.Column("kind", sa.Text(), nullable=False, server_default="whole"))
    op.add_column("jobs", sa.Column("error_code", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("progress_done", sa.Integer(), nullable=True))
    op.add_column("jobs", sa.Column("progress_total", sa.Integer(), nullable=True))
    op.execute(_jobs.update().where(_jobs.c.selection.is_not(None)).values(kind="partial"))
    _fill_error_codes(op.get_bind())
    _fill_causes(op.get_bind())


def _fill_error_codes(connection: sa.Connection) -> None:
    for id, errors in connection.execute(sa.select(_jobs.c.id, _jobs.c.errors)).all():
        for start, code in _ERROR_CODES.items():
            if len(errors) == 1 and errors[0].startswith(start):
                connection.execute(_jobs.update().where(_jobs.c.id == id).values(error_code=code))


def _fill_causes(connection: sa.Connection) -> None:
    regressed = _results.select().where(
        _results.c.outcome == "newly_wrong", _results.c.status == "pass"
    )
    for row in connection.execute(regressed).all():
        result = json.loads(zlib.decompress(row.data))
        data = zlib.compress(json.dumps(result | {"causes": _causes(result)}).encode())
        same_row = (_results.c.job_id == row.job_id, _results.c.position == row.position)
        connection.execute(_results.update().where(*same_row).values(data=data))


def _causes(result: dict[str, Any]) -> list[dict[str, str]]:
    reason, names = result["reason"], [output["name"] for output in result["outputs"]]
    found = [(kind, loss.partition(":")[0]) for kind, loss in result["losses"].items()]
    found += [("accuracy", name) for name in names if reason.startswith(f"{name}: ")]
    found += [("gradient", name) for name in names if reason == f"{name} lost its gradient"]
    found += [("stress", name) for name in result["stress"] if reason.startswith(f"with {name}, ")]
    return [{"kind": kind, "part": part} for kind, part in found]
