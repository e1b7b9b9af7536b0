"""The queue itself: the table of jobs. A worker may write to a job only while it has its lease."""

import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Select, select
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session

from ulpwatch.codec import clean_text
from ulpwatch.report import Report
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, Run
from ulpwatch_service.errors import NotFound
from ulpwatch_service.judging.advance import judge_waiting, take_answer, take_report, take_reused
from ulpwatch_service.judging.early_failures import take_failures
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.queue.assignments import assignment_for, source_of
from ulpwatch_service.queue.interface import (
    Abandoned,
    Claimant,
    Ending,
    Lease,
    LeaseLost,
    Progress,
    ProjectRepository,
    QueueUnavailable,
    Released,
    ReusableJob,
)
from ulpwatch_service.runs.lifecycle import drop_job, set_status
from ulpwatch_service.runs.logs import append_log

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class DatabaseQueue:
    """A `JobQueue` for a worker that can reach the database."""

    database: Database

    def claim(self, claimant: Claimant, base_digest: Callable[[], str]) -> Lease | None:
        query, seconds = _most_urgent(claimant.pool), claimant.lease_seconds
        with _reaching(), self.database.read() as session:
            if session.scalar(query) is None:  # So an idle worker takes no write lock.
                return None
        digest = base_digest()
        with _reaching(), self.database.write() as session:
            if (job := session.scalar(query.with_for_update(skip_locked=True))) is None:
                return None
            set_status(job, "running", "Starting")
            job.worker = claimant.name
            job.attempts += 1
            if not job.has_report:  # A job that has a report is being claimed for its rematch.
                job.started_at, job.early_failures = now(), None
                # With the subfolder, so that the results of another one are never reused.
                job.base_digest = f"{digest} {job.run.project.subfolder}".rstrip()
            job.lease = secrets.token_hex(16)
            job.lease_expires_at = now() + timedelta(seconds=seconds)
            project, assignment = job.run.project, assignment_for(session, job)
            repository = ProjectRepository(project.id, project.url, project.github)
            return Lease(job.id, job.lease, seconds, repository, source_of(job), assignment)

    def heartbeat(self, lease: Lease, progress: Progress) -> None:
        with _reaching(), self.database.write() as session:
            job = _held_job(session, lease)
            job.lease_expires_at = now() + timedelta(seconds=lease.seconds)
            job.progress = progress.stage
            job.progress_done, job.progress_total = progress.done, progress.total
            take_failures(session, job, progress.failures)

    def log(self, lease: Lease, text: str) -> None:
        with _reaching(), self.database.write() as session:
            append_log(session, _held_job(session, lease).id, text)

    def finish(self, lease: Lease, ending: Ending) -> None:
        with _reaching(), self.database.write() as session:
            try:
                lock_project(session, lease.project.id)
            except NotFound as removed:
                raise LeaseLost(str(removed)) from None
            job = _held_job(session, lease)
            match ending:
                case Report():
                    take_report(session, job, ending)
                case ReusableJob():
                    take_reused(session, job, session.get_one(Job, ending.job_id))
                case Answer():
                    take_answer(session, job, ending)
                case Released():
                    job.attempts -= 1
                    _requeue(session, job, "The worker was stopped.")
                case Abandoned():
                    _retry(session, job, clean_text(ending.cause))
        try:
            judge_waiting(self.database)
        except Exception:  # The lease has ended, so the worker can do nothing about it.
            logger.exception("The jobs that waited for job %d are left to the sweeper", job.id)


def expire_leases(database: Database) -> None:
    """Takes jobs back from workers that stopped answering."""
    expired = (Job.status == "running", Job.lease_expires_at < now())
    with database.read() as session:
        found = session.execute(select(Job.id, Run.project_id).join(Job.run).where(*expired)).all()
    for job_id, project_id in found:
        with database.write() as session:
            lock_project(session, project_id)
            query = select(Job).where(Job.id == job_id, *expired)
            if job := session.scalar(query.with_for_update(key_share=True)):
                _retry(session, job, "The worker stopped answering.")


@contextmanager
def _reaching() -> Iterator[None]:
    """Tells a database that is away or busy from one that refuses what it was given."""
    try:
        yield
    except PoolTimeout as error:
        raise QueueUnavailable("every connection to the database is in use") from error
    except DBAPIError as error:
        if error.connection_invalidated or isinstance(error, OperationalError):
            raise QueueUnavailable(str(error.orig).partition("\n")[0]) from error
        raise


def _most_urgent(pool: str) -> Select[Job]:
    queued = select(Job).where(Job.status == "queued", Job.pool == pool)
    return queued.order_by(Job.priority, Job.id).limit(1)


def _held_job(session: Session, lease: Lease) -> Job:
    """The job, locked until the transaction ends."""
    query = select(Job).where(Job.id == lease.job_id, Job.lease == lease.token)
    if job := session.scalar(query.with_for_update(key_share=True)):
        return job
    raise LeaseLost(f"job {lease.job_id} is no longer this worker's")


def _retry(session: Session, job: Job, cause: str) -> None:
    if job.attempts < MAX_ATTEMPTS:
        _requeue(session, job, cause)
    else:
        reason = f"Gave up after {job.attempts} attempts. {cause}"
        append_log(session, job.id, f"\n==> {reason}\n")
        drop_job(job, "error", reason)


def _requeue(session: Session, job: Job, cause: str) -> None:
    append_log(session, job.id, f"\n==> {cause} The job will start again.\n")
    set_status(job, "queued")
