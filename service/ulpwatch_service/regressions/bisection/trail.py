"""How a regression's range was narrowed, for people to read."""

from typing import Literal, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session, contains_eager

from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.regressions.bisection.evidence import affected_keys

Finding = Literal["good", "bad", "unclear", "queued", "running"]


class BisectionStep(NamedTuple):
    """One commit that a bisection tried, or an end of its range, with what was found there.

    Attributes:
        step: Its turn in the bisection, from 1. The two ends of the first range have none.
    """

    job: Job
    finding: Finding
    step: int | None


def trail_of(session: Session, regression: Regression) -> list[BisectionStep]:
    """The first range's ends and every commit that was tried between them, oldest commit first."""
    good, bad = (session.get_one(Job, id) for id in regression.trail[:2])
    query = select(Job).join(Job.run).join(Run.commit).order_by(Job.id)
    query = query.options(contains_eager(Job.run).contains_eager(Run.commit))
    inside = query.where(Commit.project_id == regression.project_id, Commit.mainline.is_(True))
    inside = inside.where(Commit.depth > good.run.commit.depth, Commit.depth < bad.run.commit.depth)
    inside = inside.where(Job.pool == bad.pool, Run.purpose == "bisection")
    keys = affected_keys(session, regression)
    tried = {
        job
        for job in session.scalars(inside)
        if job.kind == "whole" or (keys and keys <= job.selected)
    }
    tried.update(session.scalars(query.where(Job.id.in_(regression.trail[2:]))))
    steps = [BisectionStep(good, "good", None), BisectionStep(bad, "bad", None)]
    for step, job in enumerate(sorted(tried, key=lambda job: job.id), 1):
        steps.append(BisectionStep(job, _finding(regression, job), step))
    return sorted(steps, key=lambda tried: tried.job.run.commit.depth)


def _finding(regression: Regression, job: Job) -> Finding:
    if job.status != "finished":
        return "running" if job.status == "running" else "queued"
    depth = job.run.commit.depth
    if (
        job.id not in regression.trail
        or regression.last_good.depth < depth < regression.first_bad.depth
    ):
        return "unclear"
    return "good" if depth <= regression.last_good.depth else "bad"
