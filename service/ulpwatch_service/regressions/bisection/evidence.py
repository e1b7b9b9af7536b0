"""What the jobs inside a regression's range say about it."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.names import call_of
from ulpwatch.report import Key
from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.regressions.bisection.search import Division, divide_slowdown
from ulpwatch_service.regressions.members import keys_of
from ulpwatch_service.results.store import list_summaries
from ulpwatch_service.runs.lifecycle import suite_between
from ulpwatch_service.runs.rematches import answer_against, rematches_against


def whole_good_job(regression: Regression) -> Job:
    """The good end's job, or the whole one that it was judged against."""
    job = regression.good_job
    while job.kind == "partial" and job.baseline:
        job = job.baseline
    return job


def affected_keys(session: Session, regression: Regression) -> set[Key]:
    """The results that a bisection's jobs must run.

    For a broken build that is all of them, since it may break only when all are run.
    """
    if regression.kind != "build":
        return keys_of(regression.members)
    summaries = list_summaries(session, whole_good_job(regression))
    return {summary.key for summary in summaries if summary.outcome != "removed"}


def jobs_inside(session: Session, regression: Regression) -> list[Job]:
    """The jobs in a regression's range that cover all of its affected results, newest first."""
    query = select(Job).join(Job.run).join(Run.commit).where(Job.pool == regression.job.pool)
    query = query.where(Commit.project_id == regression.project_id, Commit.mainline.is_(True))
    query = query.where(Commit.depth > regression.last_good.depth)
    query = query.where(Commit.depth < regression.first_bad.depth)
    keys = affected_keys(session, regression)
    suite_sha = suite_between(regression.good_job, regression.job)
    jobs = [
        job
        for job in session.scalars(query.order_by(Job.id.desc()))
        if (job.kind == "whole" or (keys and keys <= job.selected))
        and not (job.errors and suite_sha and not job.suite_sha)  # It may only have lacked suites.
    ]
    if regression.kind == "build":
        return jobs
    if regression.kind != "speed":  # Had one of these measured them, it would be an end by now.
        return [job for job in jobs if not job.carried]
    # A job's times count only if they were paired with both ends of the range. A commit that does
    # not build counts too, so that it is stepped over.
    ends = regression.good_job, regression.job
    return [
        job
        for job in jobs
        if (not job.environment and job.errors) or all(rematches_against(job, end) for end in ends)
    ]


def slower_directions(slowdown: Regression) -> tuple[tuple[str, ...], ...]:
    """Each key and direction that was slower when the ends of the range were paired."""
    good, bad, keys = slowdown.good_job, slowdown.job, keys_of(slowdown.members)
    speeds = [s for s in answer_against(bad, good).speeds if s.paired.pace == "slower"]
    speeds += [s for s in answer_against(good, bad).speeds if s.paired.pace == "faster"]
    return tuple(sorted({(*s.key, call_of(s.direction)) for s in speeds if s.key in keys}))


def division_by(slowdown: Regression, job: Job) -> Division | None:
    """How a job's pairings divide a slowdown, or None if they say nothing of it."""
    if job.run.status != "finished" or job.verdict == "error":
        return None
    speeds = (answer_against(job, end).speeds for end in (slowdown.good_job, slowdown.job))
    division = divide_slowdown(slowdown.members, *speeds)
    return division if division.before or division.after else None
