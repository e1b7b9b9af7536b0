"""Queueing the runs that narrow a regression's range.

A bisection keeps no state of its own: each step follows from the jobs inside the range, whoever
asked for them. Every caller holds the project's lock.
"""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.regressions.bisection.evidence import (
    affected_keys,
    division_by,
    jobs_inside,
    slower_directions,
    whole_good_job,
)
from ulpwatch_service.regressions.bisection.search import MAX_UNDIVIDING, Division, next_depth
from ulpwatch_service.regressions.records import (
    merge_duplicates,
    of_pool,
    place,
    split_off,
    unblamed_around,
)
from ulpwatch_service.runs.lifecycle import queue_baseline, queue_partial_job
from ulpwatch_service.runs.rematches import queue_timing


def advance_bisections(session: Session, job: Job) -> None:
    """Moves on every regression whose range holds a job's commit."""
    around = unblamed_around(session, job.run.commit, job.pool)
    bisect(session, job.run.project_id, job.pool, around)


def bisect(session: Session, project_id: int, pool: str, changed: Collection[Regression]) -> None:
    """Takes the next step for these regressions, and for each whose awaited job has ended."""
    waiting = session.scalars(
        of_pool(project_id, pool).where(Regression.awaited_job_id.is_not(None))
    )
    ended = (r for r in waiting if r.awaited_job and r.awaited_job.status == "finished")
    pending = list(dict.fromkeys((*changed, *ended)))
    for regression in pending:  # The list grows as slowdowns are narrowed and split.
        pending += _step(session, regression)
    # Two regressions with one range may have different culprits, so they are merged only once
    # their bisections have ended.
    for regression in pending:
        if regression in session and regression.awaited_job is None:
            merge_duplicates(session, regression)


def _step(session: Session, regression: Regression) -> list[Regression]:
    """Returns the regressions that it made of a slowdown, if it narrowed one."""
    regression.awaited_job = None
    if regression.culprit or not regression.first_bad.mainline:
        return []
    jobs = jobs_inside(session, regression)
    for job in jobs:
        if regression.kind == "speed" and (division := division_by(regression, job)):
            return _split(session, regression, job, division)
    regression.awaited_job = _next_job(session, regression, jobs)
    return []


def _split(
    session: Session, regression: Regression, middle: Job, division: Division
) -> list[Regression]:
    good, bad = regression.good_job, regression.job
    ranges = zip(((good, middle), (middle, bad), (good, bad)), division, strict=True)
    parts = [(ends, members) for ends, members in ranges if members]
    regression.trail = [*regression.trail, middle.id]
    made = [regression, *(split_off(regression) for _ in parts[1:])]
    for part, (ends, members) in zip(made, parts, strict=True):
        place(session, part, *ends, members)
    return made


def _next_job(session: Session, regression: Regression, jobs: list[Job]) -> Job | None:
    """The job to wait for, given that none of `jobs` has narrowed the range."""
    if unfinished := next((job for job in jobs if job.status != "finished"), None):
        return unfinished
    newest = next((job for job in jobs if job.run.purpose in ("bisection", "timing")), None)
    if newest and newest.run.status == "cancelled":
        return None
    stepped_over = [job.run.commit.depth for job in jobs if job.run.status == "finished"]
    depth = next_depth(regression.last_good.depth, regression.first_bad.depth, stepped_over)
    query = select(Commit).filter_by(project_id=regression.project_id, mainline=True, depth=depth)
    if depth is None or (commit := session.scalar(query)) is None:
        return None
    keys, good, bad = affected_keys(session, regression), regression.good_job, regression.job
    if regression.kind == "speed":
        if sum(bool(job.environment) for job in jobs) >= MAX_UNDIVIDING:
            return None
        directions = slower_directions(regression)
        return queue_timing(session, commit, "bisection", keys, (good, bad), bad, directions)
    # The selection may have missed that one case affects another, so chosen cases will not do.
    carrying = select(Job).join(Job.run).where(Run.commit_id == commit.id, Job.carried > 0)
    if own := session.scalar(carrying.where(Job.pool == bad.pool).limit(1)):
        return queue_baseline(session, commit, bad.pool, bad.base, own.suite_sha, "bisection")
    # One run serves every regression whose range holds the commit.
    for other in unblamed_around(session, commit, bad.pool):
        if other.kind != "speed" and other.first_bad.mainline:
            keys |= affected_keys(session, other)
    return queue_partial_job(session, commit, "bisection", keys, whole_good_job(regression), bad)
