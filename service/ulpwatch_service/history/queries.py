"""Reading one figure of one case back along the commits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import null, select
from sqlalchemy.orm import Session

from ulpwatch.names import is_test
from ulpwatch_service.db.tables.core import Project, Run
from ulpwatch_service.db.tables.results import Series, SeriesPoint
from ulpwatch_service.errors import NotFound
from ulpwatch_service.history.timeline import PlottedCommit, timeline
from ulpwatch_service.results.series import WHOLE_CHECK
from ulpwatch_service.runs.queries import find_run

DEFAULT_COMMITS = 60
MAX_COMMITS = 5000
#: What a history can show. A bias is kept beside its error, in that series.
Shown = Literal["error", "bias", "time", "bandwidth", "memory", "compile"]
SHOWN: tuple[Shown, ...] = get_args(Shown)

_MOST_LOOKED_UP = 300  # Beyond so many jobs, reading their whole range is quicker.


class Metric(NamedTuple):
    """What a history shows: one figure of one case, such as the error of its output.

    Attributes:
        part: The output of an error or a bias, or the direction of a benchmark's figure.
    """

    check: str
    case: str
    figure: Shown
    part: str


class Point(NamedTuple):
    """A figure's value at one commit.

    Attributes:
        plain: The same figure of the reference, run in plain PyTorch.
        changed: Whether the bits differ from the baseline's.
    """

    value: float
    plain: float | None = None
    budget: float | None = None
    changed: bool = False


@dataclass(frozen=True)
class Line:
    """One mode on one pool. Both collections are keyed by job."""

    pool: str
    mode: str
    points: dict[int, Point] = field(default_factory=dict)
    failures: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class History:
    """One metric along the commits, with a line for each mode and pool."""

    metric: Metric
    plotted: Sequence[PlottedCommit]
    lines: Sequence[Line]


def list_checks(session: Session, project_id: int) -> list[str]:
    """Every check and benchmark that has a history."""
    query = select(Series.check_name).filter_by(project_id=project_id)
    return sorted(session.scalars(query.distinct()))


def list_modes(session: Session, project_id: int, check: str) -> list[str]:
    query = select(Series.mode).filter_by(project_id=project_id, check_name=check)
    return list(session.scalars(query.distinct()))


def list_metrics(session: Session, project: Project, check: str) -> list[Metric]:
    """All that can be shown of a check, by figure, and then in the order of first running."""
    query = select(Series.case_name, Series.figure, Series.part).order_by(Series.id)
    rows = session.execute(query.filter_by(project_id=project.id, check_name=check)).all()
    if not rows:
        raise NotFound(f"{project.name} has no history of a check named {check[:200]!r}")
    metrics = [
        Metric(check, case, shown, part)
        for shown in SHOWN
        for case, figure, part in rows
        if figure == _series_figure(shown) and not (shown == "bias" and is_test(check))
    ]
    # A case that only ever crashed has no figure, and still has its failures to show.
    drawn = {metric.case for metric in metrics}
    metrics += [Metric(check, case, "error", "") for case, _, _ in rows if case not in drawn]
    return list(dict.fromkeys(metrics))


def of_case(metrics: Sequence[Metric], case: str) -> list[Metric]:
    if found := [metric for metric in metrics if metric.case == case]:
        return found
    raise NotFound(f"{metrics[0].check} has no history of a case named {case[:200]!r}")


def run_to_end_at(session: Session, project: Project, run_id: int | None) -> Run | None:
    run = None if run_id is None else find_run(session, run_id)
    if run and run.project_id != project.id:
        raise NotFound(f"unknown run {run_id}")
    return run


def load_history(
    session: Session,
    project: Project,
    metric: Metric,
    commits: int = DEFAULT_COMMITS,
    run_id: int | None = None,
    pool: str = "",
    mode: str = "",
) -> History:
    """With no `pool` or `mode`, it has them all. With `run_id`, it ends at that run."""
    pools = [pool] if pool else project.pools
    until = run_to_end_at(session, project, run_id)
    query = select(Series).filter_by(project_id=project.id, check_name=metric.check)
    query = query.filter_by(case_name=metric.case).where(Series.pool.in_(pools))
    wanted = ((_series_figure(metric.figure), metric.part), ("failure", ""))
    series = [
        one
        for one in session.scalars(query.order_by(Series.id))
        if (one.figure, one.part) in wanted and mode in ("", one.mode)
    ]
    plotted = timeline(session, project.id, pools, commits, until, [one.id for one in series])
    points = _points(session, series, {commit.job_id for commit in plotted}, metric.figure)
    lines: dict[tuple[str, str], Line] = {}
    for one in (one for one in series if one.id in points):
        line = lines.setdefault((one.pool, one.mode), Line(one.pool, one.mode))
        if one.figure == "failure":
            line.failures.update(points[one.id])
        else:
            line.points.update(points[one.id])
    return History(metric, plotted, list(lines.values()))


def leading_metrics(session: Session, job_id: int, project_id: int, most: int) -> list[Metric]:
    """The error of a job's worst few checks, and the time of its first few benchmarks."""
    value = (
        select(SeriesPoint.value).filter_by(job_id=job_id, series_id=Series.id).scalar_subquery()
    )
    query = select(Series.check_name, Series.case_name, Series.figure, Series.part, value)
    query = query.filter_by(project_id=project_id).order_by(Series.id)
    query = query.where((Series.case_name == WHOLE_CHECK) | (Series.figure == "time"))
    rows = [row for row in session.execute(query) if row[-1] is not None]
    timed: dict[str, Metric] = {}
    for check, case, figure, part, _ in rows:
        if figure == "time":
            timed.setdefault(check, Metric(check, case, "time", part))
    ranked = sorted((figure != "failure", -value, check) for check, _, figure, _, value in rows)
    checks = list(dict.fromkeys(check for _, _, check in ranked if check not in timed))
    errors = [Metric(check, WHOLE_CHECK, "error", "") for check in checks or timed]
    return errors[:most] + list(timed.values())[:most]


def _series_figure(shown: Shown) -> str:
    return "error" if shown == "bias" else shown


def _points(
    session: Session, series: Iterable[Series], jobs: set[int], shown: Shown
) -> dict[int, dict[int, Point]]:
    """By series, and then by job."""
    figures: tuple[Any, ...] = (SeriesPoint.value, SeriesPoint.plain, SeriesPoint.budget)
    value, plain, budget = (SeriesPoint.bias, null(), null()) if shown == "bias" else figures
    query = select(SeriesPoint.job_id, value, plain, budget, SeriesPoint.changed)
    if len(jobs) <= _MOST_LOOKED_UP:
        query = query.where(SeriesPoint.job_id.in_(jobs))
    else:
        query = query.where(SeriesPoint.job_id.between(min(jobs), max(jobs)))
    points: dict[int, dict[int, Point]] = {}
    for one in series:
        rows = session.connection().execute(query.where(SeriesPoint.series_id == one.id)).all()
        if found := {row[0]: Point._make(row[1:]) for row in rows if row[0] in jobs}:
            points[one.id] = found
    return points
