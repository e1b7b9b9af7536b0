"""The points that a report adds to a project's series."""

import hashlib
import json
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from ulpwatch.report import FAILING, Key, Report, Result
from ulpwatch_service.tables import Figure, Job, Measurement, Series

#: The `case_name` of a series that holds the worst figure among a check's cases.
WHOLE_CHECK = ""


class SeriesKey(NamedTuple):
    check_name: str
    case_name: str
    mode: str
    figure: Figure
    subject: str


def points_of(report: Report) -> dict[SeriesKey, float]:
    points: dict[SeriesKey, float] = {}
    for result in report.results:
        case = result.case
        for figure, subject, value in _figures(result):
            points[SeriesKey(result.check, case, result.mode, figure, subject)] = value
            if figure in ("error", "failure"):
                whole = SeriesKey(result.check, WHOLE_CHECK, result.mode, figure, "")
                points[whole] = max(value, points.get(whole, value))
    return points


def store_points(session: Session, job: Job, report: Report) -> None:
    """The caller holds the project's lock, so nobody else is adding the same series."""
    project_id = job.run.project_id
    points = {
        _digest(job.pool, key): (key, value)
        for key, value in points_of(report).items()
        # A time that was only copied would pass for one that was measured twice alike.
        if not (job.reused and key.figure in ("time", "compile"))
    }
    known = select(Series.digest, Series.id).where(Series.project_id == project_id)
    ids = dict(session.execute(known).all())
    new = [
        {"project_id": project_id, "digest": digest, "pool": job.pool, **key._asdict()}
        for digest, (key, _) in points.items()
        if digest not in ids
    ]
    if new:
        session.execute(insert(Series), new)
        ids = dict(session.execute(known).all())
    if points:
        rows = [{"series_id": ids[d], "job_id": job.id, "value": v} for d, (_, v) in points.items()]
        session.execute(insert(Measurement), rows)


def once_flaky(session: Session, job: Job) -> set[Key]:
    query = select(Series.case_name, Series.mode)
    query = query.filter_by(project_id=job.run.project_id, pool=job.pool, figure="flaky")
    return {(case, mode) for case, mode in session.execute(query)}


def settle_times(session: Session, job: Job, keys: Collection[Key]) -> None:
    """Keeps these benchmarks' times from before the job's commit out of the search for steps."""
    depth = job.run.commit.depth
    query = select(Series).filter_by(project_id=job.run.project_id, pool=job.pool, figure="time")
    for series in session.scalars(query.where(Series.settled_depth < depth)) if keys else ():
        if (series.case_name, series.mode) in keys:
            series.settled_depth = depth


def _figures(result: Result) -> Iterator[tuple[Figure, str, float]]:
    if result.change == "removed":
        return
    for output in result.outputs:
        yield "error", output.name, output.rms
    for direction, timing in result.timings.items():
        yield "time", direction, timing.median
        if timing.peak_memory is not None:
            yield "memory", direction, timing.peak_memory
    if result.compile_seconds is not None:
        yield "compile", "", result.compile_seconds
    if result.flaky:
        yield "flaky", "", 1.0
    if result.status in FAILING or result.status == "known":
        yield "failure", "", 1.0


def _digest(pool: str, key: SeriesKey) -> str:
    return hashlib.blake2b(json.dumps([pool, *key]).encode(), digest_size=12).hexdigest()
