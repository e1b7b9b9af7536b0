"""Searching the timing histories for a slowdown that built up over many commits.

The search only picks suspects. A paired run then decides whether a regression is opened.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ulpwatch.names import PYTEST
from ulpwatch.report import Key
from ulpwatch.verdict.paired_stats import THRESHOLD
from ulpwatch_service.analysis import find_steps
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, Run
from ulpwatch_service.db.tables.results import Series, SeriesPoint
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.results.series import close_times
from ulpwatch_service.runs.queries import mainline_results
from ulpwatch_service.runs.rematches import queue_timing

#: How many of the last commits are searched.
WINDOW = 100


@dataclass(frozen=True)
class Rise:
    """A rise in a series of times, from an earlier level to the latest one.

    Attributes:
        level: The positions of the points at the earlier level.
        ratio: The latest level divided by the earlier one.
    """

    level: Sequence[int]
    ratio: float


def find_rise(values: Sequence[float | None]) -> Rise | None:
    """The largest rise up to the latest level. Steps that are each too small count together."""
    steps = find_steps(values)
    starts = [0, *(step.index for step in steps)]
    rises = [
        Rise(
            [i for i in range(starts[k], step.index) if values[i] is not None],
            math.prod(later.ratio for later in steps[k:]),
        )
        for k, step in enumerate(steps)
    ]
    return max((r for r in rises if r.ratio >= THRESHOLD), key=lambda r: r.ratio, default=None)


def search_for_slow_creep(database: Database) -> None:
    """Searches each pool that has new times. The search itself holds no lock."""
    with database.read() as session:
        query = select(Job.id, Run.project_id, Job.pool).join(Job.run).where(Job.unsearched)
        fresh = session.execute(query).all()
    for project_id, pool in {(row.project_id, row.pool) for row in fresh}:
        with database.read() as session:
            candidate = _search(session, project_id, pool)
        ids = [row.id for row in fresh if (row.project_id, row.pool) == (project_id, pool)]
        with database.write() as session:
            lock_project(session, project_id)
            searched = update(Job).where(Job.id.in_(ids), Job.unsearched).values(unsearched=False)
            # If none is left to mark, another thread made the same search meanwhile.
            if session.scalars(searched.returning(Job.id)).all() and candidate:
                old, new = (session.get_one(Job, id) for id in candidate[:2])
                queue_timing(session, new.run.commit, "timing", candidate[2], [old], new)
                close_times(session, new, candidate[2])


def _search(session: Session, project_id: int, pool: str) -> tuple[int, int, set[Key]] | None:
    """An earlier job, the newest, and the benchmarks that seem slower at the second."""
    recent = session.scalars(mainline_results(project_id, pool).limit(WINDOW)).all()
    alike = [job for job in reversed(recent) if job.environment_id == recent[0].environment_id]
    jobs = {job.run.commit.depth: job.id for job in alike}
    times = select(Series).filter_by(project_id=project_id, pool=pool, figure="time")
    times = times.where(Series.mode != PYTEST)  # A test's own timing cannot be paired.
    points = select(SeriesPoint.series_id, SeriesPoint.job_id, SeriesPoint.value).where(
        SeriesPoint.series_id.in_(times.with_only_columns(Series.id)),
        SeriesPoint.job_id.in_(jobs.values()),
    )
    values: dict[int, dict[int, float]] = defaultdict(dict)
    for series_id, job_id, value in session.execute(points):
        if value > 0:
            values[series_id][job_id] = value
    rises = []
    for series in session.scalars(times):
        own, since = values[series.id], series.settled_depth
        if recent and recent[0].id in own:
            history = [own.get(id) if depth >= since else None for depth, id in jobs.items()]
            if rise := find_rise(history):
                rises.append((rise, (series.case_name, series.mode)))
    if not rises:
        return None
    # Timing beside an earlier commit costs a build, so only one is chosen. Rises that began at
    # other commits are left for a later search.
    level = max((rise for rise, _ in rises), key=lambda rise: rise.ratio).level
    place = level[len(level) // 2]
    keys = {key for rise, key in rises if place in rise.level}
    return list(jobs.values())[place], recent[0].id, keys
