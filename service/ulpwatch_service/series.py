"""The points that a report adds to a project's series."""

import hashlib
import json
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from ulpwatch.report import FAILING, Report, Result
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
            if figure != "time":
                whole = SeriesKey(result.check, WHOLE_CHECK, result.mode, figure, "")
                points[whole] = max(value, points.get(whole, value))
    return points


def store_points(session: Session, job: Job, report: Report) -> None:
    """The caller holds the project's lock, so nobody else is adding the same series."""
    project_id = job.run.project_id
    points = {_digest(job.pool, key): (key, value) for key, value in points_of(report).items()}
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


def _figures(result: Result) -> Iterator[tuple[Figure, str, float]]:
    if result.change == "removed":
        return
    for output in result.outputs:
        yield "error", output.name, output.rms
    for direction, timing in result.timings.items():
        yield "time", direction, timing.median
    if result.status in FAILING or result.status == "known":
        yield "failure", "", 1.0


def _digest(pool: str, key: SeriesKey) -> str:
    return hashlib.blake2b(json.dumps([pool, *key]).encode(), digest_size=12).hexdigest()
