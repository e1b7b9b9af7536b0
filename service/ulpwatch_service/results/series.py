"""The points that a report adds to a project's series."""

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from ulpwatch.report import FAILING, INFINITE_ERROR, Key, Report, Result
from ulpwatch_service.db.bulk import insert_many
from ulpwatch_service.db.columns import MAX_NAMED
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.results import Figure, Series, SeriesPoint
from ulpwatch_service.results.metric import WHOLE_CHECK

#: A result that was carried over adds none of these, or one time would pass for several alike.
TIMES: tuple[Figure, ...] = ("time", "bandwidth", "compile")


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


class Point(NamedTuple):
    """A point, with the key of its series and the hash of that."""

    digest: str
    key: SeriesKey
    values: PointValues


def points_of(report: Report, before: Report | None) -> dict[SeriesKey, PointValues]:
    earlier = {result.key: result for result in before.results} if before else {}
    points: dict[SeriesKey, PointValues] = {}
    for result in report.results:
        case = result.case
        for figure, part, point in _figures(result, earlier.get((case, result.mode))):
            points[SeriesKey(result.check, case, result.mode, figure, part)] = point
            # A known failure would hide what the check's other cases do, on every commit.
            if figure in ("error", "failure") and result.status != "known":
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


def points_to_store(job: Job, report: Report, before: Report | None) -> list[Point]:
    found_by = _points_of_some_cases if job.kind == "partial" else points_of
    carried = {result.key for result in report.results if result.carried}
    return [
        Point(_digest(job.pool, key), key, values)
        for key, values in found_by(report, before or Report()).items()
        if key.figure not in TIMES or not (job.reused or (key.case_name, key.mode) in carried)
    ]


def delete_points_of_whole_checks(session: Session, job: Job) -> None:
    """Which of these a partial job has depends on the results before it."""
    series = select(Series.id).filter_by(project_id=job.run.project_id, case_name=WHOLE_CHECK)
    points = delete(SeriesPoint).filter_by(job_id=job.id)
    session.execute(points.where(SeriesPoint.series_id.in_(series)))


def store_points(session: Session, job: Job, points: Sequence[Point]) -> None:
    """Adds or replaces some of a job's points. The caller holds the project's lock."""
    for start in range(0, len(points), MAX_NAMED):
        _store_points(session, job, points[start : start + MAX_NAMED])


def _store_points(session: Session, job: Job, points: Sequence[Point]) -> None:
    project_id = job.run.project_id
    known = select(Series.digest, Series.id).where(Series.project_id == project_id)
    known = known.where(Series.digest.in_([point.digest for point in points]))
    ids = dict(session.connection().execute(known).all())
    if ids:
        own = (SeriesPoint.job_id == job.id, SeriesPoint.series_id.in_(ids.values()))
        session.connection().execute(delete(SeriesPoint).where(*own))
    new = [
        {"project_id": project_id, "digest": point.digest, "pool": job.pool, "settled_depth": 0}
        | point.key._asdict()
        for point in points
        if point.digest not in ids
    ]
    if new:
        insert_many(session, Series, new)
        ids = dict(session.connection().execute(known).all())
    rows = [
        {"series_id": ids[point.digest], "job_id": job.id, **point.values._asdict()}
        for point in points
    ]
    insert_many(session, SeriesPoint, rows)


def once_flaky(session: Session, job: Job) -> set[Key]:
    query = select(Series.case_name, Series.mode)
    query = query.filter_by(project_id=job.run.project_id, pool=job.pool, figure="flaky")
    return {(case, mode) for case, mode in session.execute(query)}


def flaky_in(session: Session, job: Job) -> set[Key]:
    query = select(Series.case_name, Series.mode).filter_by(project_id=job.run.project_id)
    query = query.where(Series.figure == "flaky").join(SeriesPoint).filter_by(job_id=job.id)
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
    if result.change == "removed" or result.is_call:  # A test's call has no figure to follow.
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
