"""When a job must run everything, so that a change which the selection missed comes to light."""

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Commit, Job, Purpose, Run
from ulpwatch_service.runs.lifecycle import queue_baseline

#: The default branch has a full run at least once in so many commits.
FULL_RUN_EVERY = 10

_BY_PURPOSE: dict[Purpose, str] = {
    "schedule": "it is a scheduled run",
    "baseline": "it is a baseline run",
    "bisection": "it is a step of a bisection",
}


def reason_to_run_all(session: Session, job: Job) -> str:
    """For a whole job. It is a clause, or "" if results may be carried over."""
    run = job.run
    if run.runs_all:
        return "that was asked for"
    if run.purpose in _BY_PURPOSE:
        return _BY_PURPOSE[run.purpose]
    if session.scalar(select(exists().where(Run.commit_id == run.commit_id, Run.id < run.id))):
        return "the commit is being run again"
    if _is_due(session, job):
        return f"the default branch has a full run every {FULL_RUN_EVERY} commits"
    return ""


def run_in_full_if_due(session: Session, newest: Job) -> None:
    """For the default branch's newest job. It may be overdue, if it ran before it was merged."""
    if not (newest.carried and (newest.doubted or _is_due(session, newest))):
        return
    later = exists().where(Job.run_id == Run.id, Run.commit_id == newest.run.commit_id)
    later = later.where(Job.pool == newest.pool, Job.kind == "whole", Job.id > newest.id)
    if not session.scalar(select(later)):
        queue_baseline(session, newest.run.commit, newest.pool, newest.base, newest.suite_sha)


def _is_due(session: Session, job: Job) -> bool:
    if not (commit := job.run.commit).mainline:
        return False
    ran_all = (Job.status == "finished") & Job.complete & (Job.carried == 0)
    runs_all = (Job.status != "finished") & Job.earlier_id.is_(None) & (Job.id != job.id)
    query = select(func.max(Commit.depth)).select_from(Job).join(Job.run).join(Run.commit)
    query = query.where(Commit.project_id == commit.project_id, Commit.mainline.is_(True))
    query = query.where(Commit.depth <= commit.depth, Job.kind == "whole", ran_all | runs_all)
    last = session.scalar(query.where(Job.pool == job.pool, Job.base_digest == job.base_digest))
    return last is not None and commit.depth - last >= FULL_RUN_EVERY
