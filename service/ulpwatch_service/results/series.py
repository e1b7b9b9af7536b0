"""The points that a report adds to a project's series."""

import hashlib
import json
from collections.abc import Collection, Iterator
from typing import NamedTuple

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from ulpwatch.report import FAILING, INFINITE_ERROR, Key, Report, Result
from ulpwatch_service.db.bulk import insert_many
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.results import Figure, Series, SeriesPoint

#: The `case_name` of a series that holds the worst figure among a check's cases.
WHOLE_CHECK = ""


class SeriesKey(NamedTuple):
    """What tells one series from the others of its project and pool."""

    check_name: str
    case_name: str
    mode: str
    figure: Figure
    part: str


class PointValues(NamedTuple):
    """The numbers that are stored for one point of a series."""

    value: float
    plain: float | None = None
    budget: float | None = None
    bias: float | None = None
    changed: bool = False


def points_of(report: Report, before: Report | None) -> dict[SeriesKey, PointValues]:
    earlier = {result.key: result for result in before.results} if before else {}
    points: dict[SeriesKey, PointValues] = {}
    for result in report.results:
        case = result.case
        for figure, part, point in _figures(result, earlier.get((case, result.mode))):
            points[SeriesKey(result.check, case, result.mode, figure, part)] = point
            if figure in ("error", "failure"):
                whole = SeriesKey(result.check, WHOLE_CHECK, result.mode, figure, "")
                points[whole] = _worst(points.get(whole, point), point)
    return points


def _worst(one: PointValues, other: PointValues) -> PointValues:
    """Each figure's own worst, so that the guides do not jump when another case takes the lead."""
    plain, budget = (
        max((x for x in pair if x is not None), default=None)
        for pair in ((one.plain, other.plain), (one.budget, other.budget))
    )
    worst = other if other.value > one.value else one
    return PointValues(worst.value, plain, budget, worst.bias, one.changed or other.changed)


def _points_of_some_cases(report: Report, before: Report) -> dict[SeriesKey, PointValues]:
    """A whole check gets a point only if its worst case is among them."""
    points, ran = points_of(report, before), {result.key for result in report.results}
    rest = Report(results=tuple(result for result in before.results if result.key not in ran))
    for key, other in points_of(rest, None).items():
        if (
            key.figure == "error"
            and (point := points.pop(key, None))
            and point.value >= other.value
        ):
            points[key] = _worst(point, other)
    return points


def delete_points(session: Session, job: Job) -> None:
    series = select(Series.id).filter_by(project_id=job.run.project_id, pool=job.pool)
    points = delete(SeriesPoint).filter_by(job_id=job.id)
    session.execute(points.where(SeriesPoint.series_id.in_(series)))


def replace_points(session: Session, job: Job, report: Report, before: Report) -> None:
    delete_points(session, job)
    store_points(session, job, report, before)


def store_points(session: Session, job: Job, report: Report, before: Report | None) -> None:
    """Adds a report's points to the project's series. The caller holds the project's lock."""
    project_id = job.run.project_id
    found_by = _points_of_some_cases if job.kind == "partial" else points_of
    points = {
        _digest(job.pool, key): (key, value)
        for key, value in found_by(report, before or Report()).items()
        # A time that was only copied would pass for one that was measured twice alike.
        if not (job.reused and key.figure in ("time", "bandwidth", "compile"))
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
    rows = [
        {"series_id": ids[digest], "job_id": job.id, **point._asdict()}
        for digest, (_, point) in points.items()
    ]
    insert_many(session, SeriesPoint, rows)


def once_flaky(session: Session, job: Job) -> set[Key]:
    query = select(Series.case_name, Series.mode)
    query = query.filter_by(project_id=job.run.project_id, pool=job.pool, figure="flaky")
    return {(case, mode) for case, mode in session.execute(query)}


def close_times(session: Session, job: Job, keys: Collection[Key]) -> None:
    """Keeps these benchmarks' times from before the job's commit out of the search for steps."""
    if not keys:
        return
    depth = job.run.commit.depth
    query = select(Series).filter_by(project_id=job.run.project_id, pool=job.pool, figure="time")
    for series in session.scalars(query.where(Series.settled_depth < depth)):
        if (series.case_name, series.mode) in keys:
            series.settled_depth = depth


def _figures(result: Result, old: Result | None) -> Iterator[tuple[Figure, str, PointValues]]:
    if result.change == "removed":
        return
    bits = {output.name: output.digest for output in old.outputs} if old else {}
    for o in result.outputs:
        plain, changed = o.plain.rms if o.plain else None, bits.get(o.name, o.digest) != o.digest
        yield "error", o.name, PointValues(o.rms, plain, o.budget, o.bias, changed)
    for direction, timing in result.timings.items():
        plain = timing.reference_median
        yield "time", direction, PointValues(timing.median, plain)
        if (rate := timing.bytes_per_second) is not None:
            plain_rate = min(rate * timing.median / plain, INFINITE_ERROR) if plain else None
            yield "bandwidth", direction, PointValues(rate, plain_rate)
        if timing.peak_memory is not None:
            yield "memory", direction, PointValues(timing.peak_memory)
    if result.compile_seconds is not None:
        yield "compile", "", PointValues(result.compile_seconds)
    if result.flaky:
        yield "flaky", "", PointValues(1.0)
    if result.status in FAILING or result.status == "known":
        yield "failure", "", PointValues(1.0)


def _digest(pool: str, key: SeriesKey) -> str:
    return hashlib.blake2b(json.dumps([pool, *key]).encode(), digest_size=12).hexdigest()
