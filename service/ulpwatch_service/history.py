"""Reading series back along the commits."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from ulpwatch_service.environments import describe_change
from ulpwatch_service.series import WHOLE_CHECK
from ulpwatch_service.tables import Commit, Environment, Job, Measurement, Run, Series


@dataclass(frozen=True)
class Stop:
    """One commit of a timeline, and the job that speaks for it.

    Attributes:
        measured: False when the commit did not build, or nothing of it ran.
        upgrade: How the environment changed since the previous stop, if it did.
    """

    job_id: int
    run_id: int
    sha: str
    subject: str
    measured: bool
    upgrade: str


def timeline(
    session: Session, project_id: int, pool: str, length: int, until: Job | None = None
) -> list[Stop]:
    """The last judged commits of the default branch, oldest first.

    With `until`, they are the commits that lead to that job, which comes last on whatever branch.
    """
    columns = (
        select(Job.id, Job.run_id, Job.complete, Job.environment_id)
        .add_columns(Commit.sha, Commit.subject, Commit.depth)
        .select_from(Commit)
        .join(Run, Run.commit_id == Commit.id)
        .join(Run.jobs)
    )
    judged = (Job.pool == pool, Job.verdict.in_(("pass", "fail")))
    window = select(Commit.id).where(Commit.project_id == project_id, Commit.mainline.is_(True))
    if until:
        run = until.run
        base_depth = run.merge_base.depth if run.merge_base else -1
        newest = run.commit.depth - 1 if run.commit.mainline else base_depth
        window = window.where(Commit.depth <= newest)
    window = window.where(exists().where(Run.commit_id == Commit.id, Job.run_id == Run.id, *judged))
    ids = session.scalars(window.order_by(Commit.depth.desc()).limit(length - bool(until))).all()
    found = session.execute(columns.where(Commit.id.in_(ids), *judged)).all()
    # Of a commit's jobs the newest complete one sorts last, and so is the one kept.
    by_commit = {row.sha: row for row in sorted(found, key=lambda r: (r.depth, r.complete, r.id))}
    rows = list(by_commit.values())
    if until:
        rows.append(session.execute(columns.where(Job.id == until.id)).one())

    stops, last = [], None
    for row in rows:
        upgrade, measured = "", row.environment_id is not None
        if measured and last not in (None, row.environment_id):
            old, new = session.get(Environment, last), session.get(Environment, row.environment_id)
            upgrade = describe_change(old, new)
        last = row.environment_id or last
        stops.append(Stop(row.id, row.run_id, row.sha, row.subject, measured, upgrade))
    return stops


def list_checks(session: Session, project_id: int, pool: str) -> list[str]:
    """Every check and benchmark that has a history."""
    query = select(Series.check_name).filter_by(project_id=project_id, pool=pool)
    return sorted(session.scalars(query.distinct()))


def list_cases(session: Session, project_id: int, pool: str, check: str) -> list[str]:
    """A check's cases, in the order in which they first ran."""
    query = select(Series.case_name).filter_by(project_id=project_id, pool=pool, check_name=check)
    names = dict.fromkeys(session.scalars(query.order_by(Series.id)))
    return [name for name in names if name != WHOLE_CHECK]


def timed_cases(session: Session, job_id: int) -> dict[str, str]:
    """The first case of each benchmark that a job timed, by the benchmark's name."""
    job = session.get_one(Job, job_id)
    query = select(Series.check_name, Series.case_name).order_by(Series.id)
    query = query.filter_by(project_id=job.run.project_id, pool=job.pool, figure="time")
    query = query.join(Measurement).where(Measurement.job_id == job_id)
    first: dict[str, str] = {}
    for check, case in session.execute(query):
        first.setdefault(check, case)
    return first


def measured_checks(session: Session, job_id: int) -> list[str]:
    """A job's checks: those that fail, then the others from the largest error down."""
    job = session.get_one(Job, job_id)
    query = select(Series.check_name)
    query = query.filter_by(project_id=job.run.project_id, pool=job.pool, case_name=WHOLE_CHECK)
    query = query.join(Measurement).where(Measurement.job_id == job_id)
    query = query.order_by(Series.figure != "failure", Measurement.value.desc(), Series.id)
    return list(dict.fromkeys(session.scalars(query)))


def load_series(
    session: Session, project_id: int, pool: str, check: str, case: str, stops: Sequence[Stop]
) -> list[tuple[Series, dict[int, float]]]:
    """A case's series that have points among the stops, each with its values by job."""
    query = select(Series).filter_by(project_id=project_id, pool=pool, check_name=check)
    series = session.scalars(query.filter_by(case_name=case).order_by(Series.id)).all()
    points = select(Measurement.series_id, Measurement.job_id, Measurement.value).where(
        Measurement.series_id.in_([one.id for one in series]),
        Measurement.job_id.in_([stop.job_id for stop in stops]),
    )
    values: dict[int, dict[int, float]] = defaultdict(dict)
    for series_id, job_id, value in session.execute(points):
        values[series_id][job_id] = value
    return [(one, values[one.id]) for one in series if one.id in values]
