"""A hold on a waiting job, so that one process can judge it over many short transactions.

On SQLite every writer waits for every other, and judging a large report takes many seconds. So the
judge reads and compares with no lock, and takes the project's only to write a batch of rows.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, exists, select, update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from ulpwatch.impact.coverage import coverage
from ulpwatch.output.audit import by_line
from ulpwatch.report import Report
from ulpwatch_service.db.bulk import batches, insert_many
from ulpwatch_service.db.columns import now, pack
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.results import StoredRecord, StoredResult
from ulpwatch_service.loops import background
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.regressions.settling import settle_after
from ulpwatch_service.results.series import Point, delete_points, store_points
from ulpwatch_service.results.store import counts_of, rows_of, sources_of

#: How long a job waits if the process that was judging it dies.
_LEASE = timedelta(seconds=15)


class HoldLost(Exception):
    """The job was cancelled, or another process is judging it."""


@dataclass(frozen=True)
class JudgingHold:
    """The right to judge one job. Any change of the job's status ends it."""

    database: Database
    project_id: int
    job_id: int
    token: str

    @contextmanager
    def read(self) -> Iterator[tuple[Session, Job]]:
        with self.database.read() as session:
            yield session, self._job(session)

    @contextmanager
    def write(self) -> Iterator[tuple[Session, Job]]:
        with self.database.write() as session:
            lock_project(session, self.project_id)
            yield session, self._job(session)

    @contextmanager
    def storing(self, report: Report, points: list[Point]) -> Iterator[tuple[Session, Job]]:
        """Writes the job's results and points. They count once the block has finished the job."""
        with self.read() as (session, job):
            sources = sources_of(session, job, report)
        for rows in batches(rows_of(self.job_id, report, sources)):
            with self.write() as (session, _):
                insert_many(session, StoredResult, rows)
        for some in batches(points):
            with self.write() as (session, job):
                store_points(session, job, some)
        counts, tallies = counts_of(report)
        audit = by_line(report.results) or None
        record = report.record and pack(StoredRecord.data, report.record)
        kernels = report.record and coverage(report.record, report.results)
        covered = pack(StoredRecord.coverage, kernels or [])
        with self.write() as (session, job):
            job.counts, job.tallies, job.audit, job.carried = counts, tallies, audit, len(sources)
            if record:
                session.add(StoredRecord(job_id=job.id, data=record, coverage=covered))
            yield session, job
            if job.run.commit.mainline or job.kind == "partial":
                settle_after(session, job)

    def clean_up(self) -> None:
        """After the hold was lost: a cancelled job keeps none of its results."""
        with self.database.write() as session:
            lock_project(session, self.project_id)
            job = session.get_one(Job, self.job_id)
            if job.status == "finished" and not job.counts:
                discard_rows(session, job)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renews the hold for the length of the block."""
        with background([self._renew]):
            yield

    def _renew(self, stop: threading.Event) -> None:
        held = update(Job).filter_by(id=self.job_id, lease=self.token)
        while not stop.wait(_LEASE.total_seconds() / 5):
            with suppress(DBAPIError), self.database.write() as session:
                session.execute(held.values(lease_expires_at=now() + _LEASE))

    def _job(self, session: Session) -> Job:
        if job := session.scalar(select(Job).filter_by(id=self.job_id, lease=self.token)):
            return job
        raise HoldLost


def is_held(job: Job) -> bool:
    return bool(job.lease_expires_at and job.lease_expires_at > now())


def take_hold(database: Database, session: Session, job: Job) -> JudgingHold:
    """The caller holds the project's lock."""
    discard_rows(session, job)
    token = secrets.token_hex(16)
    job.lease, job.lease_expires_at, job.progress = token, now() + _LEASE, "Judging"
    return JudgingHold(database, job.run.project_id, job.id, token)


def discard_rows(session: Session, job: Job) -> None:
    """Deletes what a judge wrote that did not get to finish the job."""
    if session.scalar(select(exists().where(StoredResult.job_id == job.id))):
        session.execute(delete(StoredResult).filter_by(job_id=job.id))
        delete_points(session, job)
