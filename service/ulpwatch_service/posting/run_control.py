"""Cancelling a run, and running one again."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, Rematch, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.errors import Conflict
from ulpwatch_service.posting.submission import run_again, submit_commit
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.regressions.bisection.progress import advance_bisections
from ulpwatch_service.runs.admin_commits import record_admin_commit
from ulpwatch_service.runs.lifecycle import CANCELLED, cancel_jobs, queue_run
from ulpwatch_service.runs.logs import append_log
from ulpwatch_service.runs.queries import find_run


def cancel_run(database: Database, project_id: int, run_id: int) -> None:
    with database.write() as session:
        lock_project(session, project_id)
        cancel(session, run_id)


def cancel(session: Session, run_id: int) -> None:
    """The caller holds the project's lock. A worker loses its lease, and so kills the job."""
    query = select(Job).where(Job.run_id == run_id, Job.status != "finished")
    jobs = session.scalars(query.with_for_update(key_share=True)).all()
    run = find_run(session, run_id)
    if run.status == "finished":
        raise Conflict(f"run {run_id} has finished, so it cannot be cancelled")
    for job in jobs:
        append_log(session, job.id, f"\n==> {CANCELLED}\n")
    cancel_jobs(run, jobs)
    for job in jobs:
        advance_bisections(session, job)


def rerun(database: Database, mirrors: Mirrors, run_id: int, by_admin: bool = False) -> int:
    """Queues the same work and returns its run's id, or that of a run that is at it already."""
    with database.read() as session:
        run = find_run(session, run_id)
        project, sha, ref, purpose = run.project, run.commit.sha, run.ref, run.purpose
        plain = all(job.kind == "whole" and job.suite_sha is None for job in run.jobs)
        if not run.finished_at and not (plain and purpose == "commit"):
            return run_id
    if plain:
        again = run_again(database, project.id, sha, ref, by_admin)
        return again or submit_commit(database, mirrors, project, ref, sha, by_admin=by_admin)
    with database.write() as session:
        lock_project(session, project.id)
        old = find_run(session, run_id).jobs[0]
        if by_admin:
            for posted in filter(None, (sha, old.suite_sha)):
                record_admin_commit(session, project.id, posted)
        query = select(Job).join(Job.run).where(Run.commit_id == old.run.commit_id)
        for other in session.scalars(query.where(Job.pool == old.pool, Job.status != "finished")):
            if (other.selection, other.suite_sha) == (old.selection, old.suite_sha):
                return other.run_id
        pool = None if purpose == "backfill" else old.pool
        job = queue_run(session, old.run.commit, ref, purpose, pool, old.suite_sha).jobs[0]
        if old.kind == "partial":
            job.kind, job.selection, job.baseline = old.kind, old.selection, old.baseline
            job.rematches = [Rematch(rival=r.rival, request=r.request) for r in old.rematches]
            for regression in session.scalars(select(Regression).filter_by(recheck_job=old)):
                regression.recheck_job = job
            advance_bisections(session, job)
        return job.run_id
