"""Narrowing regressions, and queueing the runs that narrow them further.

A bisection keeps no state of its own: each step follows from the jobs inside the range, whoever
asked for them. Every caller holds the project's lock.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Commit, Job
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.regressions.bisection.evidence import (
    affected_keys,
    division_by,
    jobs_inside,
    whole_good_job,
)
from ulpwatch_service.regressions.bisection.search import MAX_UNDIVIDING, Division, next_depth
from ulpwatch_service.regressions.records import merge_duplicates, of_pool, place
from ulpwatch_service.runs.lifecycle import queue_partial_job
from ulpwatch_service.runs.rematches import queue_timing


def advance_bisections(session: Session, job: Job) -> None:
    """Moves on every regression that waited for this job, or whose range holds its commit."""
    depth = job.run.commit.depth
    pending = [
        regression
        for regression in session.scalars(of_pool(job).where(Regression.culprit_id.is_(None)))
        if regression.awaited_job_id == job.id
        or regression.last_good.depth < depth <= regression.first_bad.depth
    ]
    for regression in pending:  # The list grows as regressions are narrowed and split.
        pending += _step(session, regression)
    # Two regressions with one range may have different culprits, so they are merged only once
    # their bisections have ended.
    for regression in pending:
        if regression in session and regression.awaited_job is None:
            merge_duplicates(session, regression)


def _step(session: Session, regression: Regression) -> list[Regression]:
    """Returns the regressions that it made of this one, if it narrowed it."""
    regression.awaited_job = None
    if regression.culprit or not regression.first_bad.mainline:
        return []
    jobs = jobs_inside(session, regression)
    for job in jobs:
        if division := division_by(session, regression, job):
            return _split(session, regression, job, division)
    regression.awaited_job = _next_job(session, regression, jobs)
    return []


def _split(
    session: Session, regression: Regression, middle: Job, division: Division
) -> list[Regression]:
    kind, good, bad = regression.kind, regression.good_job, regression.job
    parts = [(k, good, middle, members) for k, members in division.before.items()]
    parts += [(k, middle, bad, members) for k, members in division.after.items()]
    if division.undecided:
        parts.append((kind, good, bad, division.undecided))
    parts.sort(key=lambda part: part[0] != kind)  # The first of its own kind keeps its number.
    made = [regression]
    for part_kind, *_ in parts[1:]:
        part = Regression(project_id=regression.project_id, kind=part_kind, state="open")
        if part_kind == kind:  # What was said of the whole holds for its parts.
            part.state, part.fixed_job = regression.state, regression.fixed_job
            part.recheck_job = regression.recheck_job
            part.changes = [change.copy() for change in regression.changes]
        made.append(part)
    trail = [*regression.trail, middle.id]
    for part, (_, part_good, part_bad, members) in zip(made, parts, strict=True):
        part.trail = trail
        place(session, part, part_good, part_bad, members)
    return made


def _next_job(session: Session, regression: Regression, jobs: list[Job]) -> Job | None:
    """The job to wait for, given that none of `jobs` has narrowed the range."""
    if unfinished := next((job for job in jobs if job.status != "finished"), None):
        return unfinished
    newest = next((job for job in jobs if job.kind == "partial"), None)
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
        return queue_timing(session, commit, "bisection", keys, (good, bad), bad)
    # One run serves every regression whose range holds the commit.
    others = of_pool(bad).where(Regression.culprit_id.is_(None), Regression.kind != "speed")
    for other in session.scalars(others):
        if other.first_bad.mainline and other.last_good.depth < depth < other.first_bad.depth:
            keys |= affected_keys(session, other)
    return queue_partial_job(session, commit, "bisection", keys, whole_good_job(regression), bad)
