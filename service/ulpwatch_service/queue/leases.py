"""The queue. A worker claims a job, and may write to it only while it holds the job's lease."""

import secrets
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, Project, Run
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.queue.assignments import (
    MeasureAssignment,
    RematchAssignment,
    Source,
    assignment_for,
    source_of,
)
from ulpwatch_service.runs.announcements import announce_run
from ulpwatch_service.runs.lifecycle import finish_job
from ulpwatch_service.runs.logs import append_log

MAX_ATTEMPTS = 3


class LeaseLost(Exception):
    """The job is no longer this worker's. It must stop, and store nothing."""


@dataclass(frozen=True)
class Lease:
    """A worker's hold on a job, with all that it needs to do the job."""

    job_id: int
    token: str
    seconds: float
    project: Project
    source: Source
    assignment: MeasureAssignment | RematchAssignment


def has_work(database: Database, pool: str) -> bool:
    """An idle worker asks this, which takes no write lock."""
    with database.read() as session:
        return session.scalar(_most_urgent(pool)) is not None


def claim_job(
    database: Database, pool: str, worker: str, seconds: float, base_digest: str
) -> Lease | None:
    """Takes the pool's most urgent job, if it has any."""
    with database.write() as session:
        if (job := session.scalar(_most_urgent(pool).with_for_update(skip_locked=True))) is None:
            return None
        if job.run.status != "running":
            announce_run(job.run)
        job.status, job.run.status = "running", "running"
        job.worker, job.progress = worker, "Starting"
        job.attempts += 1
        if not job.has_report:  # Or else this is a rematch.
            job.started_at, job.base_digest = now(), base_digest
        job.lease = secrets.token_hex(16)
        job.lease_expires_at = now() + timedelta(seconds=seconds)
        project, assignment = job.run.project, assignment_for(session, job)
        return Lease(job.id, job.lease, seconds, project, source_of(job), assignment)


def _most_urgent(pool: str) -> Select[Job]:
    queued = select(Job).where(Job.status == "queued", Job.pool == pool)
    return queued.order_by(Job.priority, Job.id).limit(1)


def held_job(session: Session, lease: Lease) -> Job:
    """The job, locked until the transaction ends."""
    query = select(Job).where(Job.id == lease.job_id, Job.lease == lease.token)
    if job := session.scalar(query.with_for_update(key_share=True)):
        return job
    raise LeaseLost(f"job {lease.job_id} is no longer this worker's")


def heartbeat(database: Database, lease: Lease, progress: str, log: str) -> None:
    """Renews the lease, and adds to the job's log."""
    with database.write() as session:
        job = held_job(session, lease)
        job.lease_expires_at = now() + timedelta(seconds=lease.seconds)
        job.progress = progress
        append_log(session, job.id, log)


def release_job(database: Database, lease: Lease) -> None:
    """Puts a job back because its worker is shutting down, which costs it no attempt."""
    with database.write() as session:
        job = held_job(session, lease)
        job.attempts -= 1
        _requeue(session, job, "The worker was stopped.")


def abandon_job(database: Database, lease: Lease, cause: str) -> None:
    """Gives up an attempt that failed through no fault of the commit."""
    with database.write() as session:
        lock_project(session, lease.project.id)
        _retry(session, held_job(session, lease), cause)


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


def _retry(session: Session, job: Job, cause: str) -> None:
    if job.attempts < MAX_ATTEMPTS:
        _requeue(session, job, cause)
    else:
        reason = f"Gave up after {job.attempts} attempts. {cause}"
        append_log(session, job.id, f"\n==> {reason}\n")
        job.complete = False  # A report that waited for a rematch is dropped.
        finish_job(job, "error", reason)


def _requeue(session: Session, job: Job, cause: str) -> None:
    append_log(session, job.id, f"\n==> {cause} The job will start again.\n")
    job.status, job.lease, job.lease_expires_at, job.progress = "queued", None, None, ""
    if all(sibling.status == "queued" and not sibling.has_report for sibling in job.run.jobs):
        job.run.status = "queued"
