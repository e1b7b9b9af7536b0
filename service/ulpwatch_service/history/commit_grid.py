"""The default branch's commits, each with the job that shows what it changed."""

from collections.abc import Sequence

from sqlalchemy import exists, select
from sqlalchemy.orm import Session, contains_eager, undefer

from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.db.tables.regressions import MainlineComparison
from ulpwatch_service.outcomes import Tally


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
    """Ranks a commit's jobs. One that ran it again may show what an upgrade did instead."""
    run = job.run
    is_own = run.purpose not in ("baseline", "schedule")
    return run.status != "cancelled", job.kind == "whole", is_own, job.id


def grid_tallies(session: Session, jobs: Sequence[Job]) -> list[list[Tally]]:
    """What each job changed since the commit before it, which need not be its baseline."""
    query = select(MainlineComparison.job_id, MainlineComparison.tallies)
    ids = [job.id for job in jobs]
    compared = dict(session.execute(query.where(MainlineComparison.job_id.in_(ids))).all())
    return [compared.get(job.id) or _own_tallies(job) for job in jobs]


def _own_tallies(job: Job) -> list[Tally]:
    if job.run.purpose != "baseline":
        return job.tallies
    # It had no baseline, so its failures may be old ones.
    return [
        t._replace(mark="already_failing") if t.mark == "newly_wrong" else t for t in job.tallies
    ]
