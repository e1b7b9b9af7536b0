"""Dropping what nobody will look at again. The default branch's results and series stay."""

from datetime import datetime, timedelta

from sqlalchemy import delete, exists, func, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.access import Login
from ulpwatch_service.db.tables.core import Commit, Job, LiveWorker, LogChunk, Project, Rematch, Run
from ulpwatch_service.db.tables.github import Delivery, Head, PullRequest
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.db.tables.results import StoredRecord, StoredResult
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.results.series import delete_points
from ulpwatch_service.runs.queries import mainline_results

_AT_ONCE = 20  # Jobs, so that no writer waits long.


def prune(database: Database, keep: timedelta) -> bool:
    """Deletes one batch of old data, and says whether there may be more."""
    before = now() - keep
    logged = select(Job.id).where(
        Job.finished_at < before, exists().where(LogChunk.job_id == Job.id)
    )
    closed = select(Job.id, Run.project_id).join(Job.run).join(Run.commit)
    closed = closed.join(Head, (Head.project_id == Run.project_id) & (Head.sha == Commit.sha))
    closed = closed.join(
        PullRequest,
        (PullRequest.project_id == Run.project_id) & (PullRequest.number == Head.pull_number),
    )
    closed = closed.where(PullRequest.closed_at < before, Job.finished_at < before, ~Job.pruned)
    # An accepted run's results say what was accepted.
    closed = closed.where(~Commit.mainline, Run.accepted_by.is_(None))
    with database.read() as session:
        old_logs = session.scalars(logged.limit(_AT_ONCE)).all()
        old_jobs = session.execute(closed.limit(_AT_ONCE)).all()
        old_records = _spent_records(session, before)
    with database.write() as session:
        session.execute(delete(StoredRecord).where(StoredRecord.job_id.in_(old_records)))
        session.execute(delete(LogChunk).where(LogChunk.job_id.in_(old_logs)))
        session.execute(
            delete(Delivery).where(Delivery.received_at < before, Delivery.due_at.is_(None))
        )
        session.execute(delete(Login).where(Login.expires_at < now()))
        session.execute(delete(LiveWorker).where(LiveWorker.until < before))
    for job_id, project_id in old_jobs:
        with database.write() as session:
            lock_project(session, project_id)
            _drop_details(session, session.get_one(Job, job_id))
    return bool(old_logs or old_jobs or old_records)


def _spent_records(session: Session, before: datetime) -> list[int]:
    """Old ones stay for the default branch's newest results, and for the ends of a regression."""
    newest = (
        session.scalar(mainline_results(project.id, pool).limit(1))
        for project in session.scalars(select(Project)).all()
        for pool in project.pools
    )
    ends = select(Regression.job_id).union(select(Regression.good_job_id))
    in_use = (Job.finished_at >= before) | Job.id.in_([job.id for job in newest if job])
    kept = select(func.coalesce(Job.reused_id, Job.id)).where(in_use | Job.id.in_(ends))
    spent = select(StoredRecord.job_id).except_(kept)
    return list(session.scalars(spent.limit(_AT_ONCE)))


def _drop_details(session: Session, job: Job) -> None:
    if job.run.commit.mainline:  # It may have landed a moment ago.
        return
    delete_points(session, job)
    session.execute(delete(StoredResult).filter_by(job_id=job.id))
    session.execute(delete(Rematch).filter_by(job_id=job.id))
    job.pruned, job.complete, job.tallies, job.audit = True, False, [], None
