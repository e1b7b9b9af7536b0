"""Reading one figure of one case back along the commits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sqlalchemy import null, select
from sqlalchemy.orm import Session

from ulpwatch.names import is_test
from ulpwatch_service.db.tables.core import Project, Run
from ulpwatch_service.db.tables.results import Series, SeriesPoint, StoredResult
from ulpwatch_service.errors import NotFound
from ulpwatch_service.history.timeline import PlottedCommit, timeline
from ulpwatch_service.results.metric import SHOWN, WHOLE_CHECK, Metric, Shown
from ulpwatch_service.runs.queries import find_run

DEFAULT_COMMITS = 60
MAX_COMMITS = 5000

#: The history of an input unpacks a result for each point, so it goes back no further than this.
MAX_INPUT_COMMITS = 40

_MOST_LOOKED_UP = 300  # Beyond so many jobs, reading their whole range is quicker.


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


def run_of(session: Session, project: Project, run_id: int | None) -> Run | None:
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
    since_id: int | None = None,
) -> History:
    """With no `pool` or `mode`, it has them all. It ends at the run `run_id`, if one is given.

    With `since_id`, it starts at that run, however many commits lie between.
    """
    pools = [pool] if pool else project.pools
    until, since = run_of(session, project, run_id), run_of(session, project, since_id)
    commits = MAX_COMMITS if since else commits
    query = select(Series).filter_by(project_id=project.id, check_name=metric.check)
    query = query.filter_by(case_name=metric.case).where(Series.pool.in_(pools))
    if metric.figure == "input":
        ids = list(session.scalars(query.with_only_columns(Series.id)))
        commits = min(commits, MAX_INPUT_COMMITS)
        plotted = timeline(session, project.id, pools, commits, until, ids, since)
        return History(metric, plotted, _lines_of_input(session, metric, plotted, mode))
    wanted = ((_series_figure(metric.figure), metric.part), ("failure", ""))
    series = [
        one
        for one in session.scalars(query.order_by(Series.id))
        if (one.figure, one.part) in wanted and mode in ("", one.mode)
    ]
    ids = [one.id for one in series]
    plotted = timeline(session, project.id, pools, commits, until, ids, since)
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
    carried = select(StoredResult.case_name).filter_by(job_id=job_id)
    carried = carried.where(StoredResult.measured_by.is_not(None))
    has_an_older_time = (Series.figure == "time") & Series.case_name.in_(carried)
    query = select(Series.check_name, Series.case_name, Series.figure, Series.part, value)
    query = query.filter_by(project_id=project_id).order_by(Series.id)
    query = query.where((Series.case_name == WHOLE_CHECK) | (Series.figure == "time"))
    rows = session.execute(query.where(value.is_not(None) | has_an_older_time)).all()
    timed: dict[str, Metric] = {}
    for check, case, figure, part, _ in rows:
        if figure == "time":
            timed.setdefault(check, Metric(check, case, "time", part))
    ranked = sorted(
        (figure != "failure", -(worst or 0), check) for check, _, figure, _, worst in rows
    )
    checks = list(dict.fromkeys(check for _, _, check in ranked if check not in timed))
    errors = [Metric(check, WHOLE_CHECK, "error", "") for check in checks or timed]
    return errors[:most] + list(timed.values())[:most]


def _series_figure(shown: Shown) -> str:
    return "error" if shown == "bias" else shown


def _lines_of_input(
    session: Session, metric: Metric, plotted: Sequence[PlottedCommit], mode: str
) -> list[Line]:
    pools = {commit.job_id: commit.pool for commit in plotted}
    query = select(StoredResult.job_id, StoredResult.data).filter_by(case_name=metric.case)
    lines: dict[tuple[str, str], Line] = {}
    for job_id, result in session.execute(query.where(StoredResult.job_id.in_(pools))):
        outcome = (result.derived | result.probed).get(metric.part)
        if outcome is None or mode not in ("", result.mode):
            continue
        line = lines.setdefault((pools[job_id], result.mode), Line(pools[job_id], result.mode))
        if outcome in ("wrong", "refused"):
            line.failures.add(job_id)
        if metric.part in result.ratios:
            line.points[job_id] = Point(result.ratios[metric.part], budget=1.0)
        elif result.method and outcome == "right":  # Earlier releases stored no ratios.
            line.points[job_id] = Point(0.0, budget=1.0)
    return list(lines.values())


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
