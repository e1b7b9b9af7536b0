"""The default branch's commits, each with the job that shows what it changed."""

from sqlalchemy import exists, select
from sqlalchemy.orm import Session, contains_eager, undefer

from ulpwatch_service.db.tables.core import Commit, Job, Run


def grid_jobs(
    session: Session, project_id: int, pool: str, below: int | None, limit: int
) -> list[Job]:
    """One job for each commit that has any, newest first, starting below a depth."""
    ran = exists().where(Run.commit_id == Commit.id, Job.run_id == Run.id, Job.pool == pool)
    commits = select(Commit.id).where(Commit.project_id == project_id, Commit.mainline.is_(True))
    if below is not None:
        commits = commits.where(Commit.depth < below)
    ids = session.scalars(commits.where(ran).order_by(Commit.depth.desc()).limit(limit)).all()
    query = select(Job).join(Job.run).join(Run.commit).where(Commit.id.in_(ids), Job.pool == pool)
    query = query.options(contains_eager(Job.run).contains_eager(Run.commit), undefer(Job.tallies))
    best = {job.run.commit_id: job for job in sorted(session.scalars(query), key=_preference)}
    return [best[id] for id in ids]


def _preference(job: Job) -> tuple[bool, bool, bool, int]:
    """Ranks a commit's jobs. A baseline run is judged against nothing, so it shows no change."""
    run = job.run
    return run.status != "cancelled", job.kind == "whole", run.purpose != "baseline", job.id
