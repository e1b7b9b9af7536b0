"""Gives each result its caveats, and counts the findings that are stored in the tallies.

It also takes the known failures off the histories of whole checks, which now leave them out.
"""

import json
import zlib
from collections import Counter, defaultdict
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

#: By job, how many results of each check, mode and status have a finding.
_Findings = dict[int, Counter[tuple[str, ...]]]


def upgrade() -> None:
    op.add_column("results", sa.Column("caveats", sa.Text(), nullable=False, server_default=""))
    connection = op.get_bind()
    marked = connection.execute(
        sa.text(
            "UPDATE results SET caveats = 'finding', outline = NULL"
            " WHERE findings IN ('new', 'old') RETURNING job_id, check_name, mode, status"
        )
    )
    findings: _Findings = defaultdict(Counter)
    for job_id, *kind in marked:
        findings[job_id][tuple(kind)] += 1
    _count_findings(connection, "jobs", "id", findings)
    _count_findings(connection, "mainline_comparisons", "job_id", findings)
    _drop_known_failures(connection)


def _count_findings(connection: sa.Connection, table: str, key: str, findings: _Findings) -> None:
    read = sa.text(f"SELECT tallies FROM {table} WHERE {key} = :id")
    write = sa.text(f"UPDATE {table} SET tallies = :tallies WHERE {key} = :id")
    for job_id, counts in findings.items():
        if not (packed := connection.scalar(read, {"id": job_id})):
            continue
        left, tallies = counts.copy(), []
        for check, mode, status, mark, results in _unpacked(packed):
            found = min(results, left[check, mode, status])
            left[check, mode, status] -= found
            for count, caveats in ((found, "finding"), (results - found, "")):
                if count:
                    tallies.append([check, mode, status, mark, count, caveats])
        packed = zlib.compress(json.dumps(tallies).encode())
        connection.execute(write, {"id": job_id, "tallies": packed})


def _drop_known_failures(connection: sa.Connection) -> None:
    whole = "SELECT project_id, pool, check_name, mode, id FROM series"
    rows = connection.execute(sa.text(f"{whole} WHERE case_name = '' AND figure = 'failure'"))
    series = {tuple(key): id for *key, id in rows}
    jobs = "SELECT jobs.id, project_id, pool, tallies FROM jobs JOIN runs ON runs.id = run_id"
    points = []
    for job_id, project_id, pool, packed in connection.execute(sa.text(jobs)):
        statuses = defaultdict(set)
        for check, mode, status, *_ in _unpacked(packed):
            statuses[project_id, pool, check, mode].add(status)
        for key in statuses.keys() & series.keys():
            if statuses[key] - {"unsupported"} == {"pass", "known"}:
                points.append({"series": series[key], "job": job_id})
    if points:
        delete = "DELETE FROM measurements WHERE series_id = :series AND job_id = :job"
        connection.execute(sa.text(delete), points)


def _unpacked(tallies: bytes) -> Any:
    return json.loads(zlib.decompress(tallies))
