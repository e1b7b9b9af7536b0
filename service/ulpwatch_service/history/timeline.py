"""The commits along which a history is drawn, and the job whose figures are shown for each."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Commit, Environment, Job, Run
from ulpwatch_service.db.tables.results import SeriesPoint
from ulpwatch_service.runs.environments import describe_change

_JUDGED = Job.verdict.in_(("pass", "fail"))
_ROWS = (
    select(Commit.depth, Job.id, Job.complete, Job.kind, Job.pool, Job.environment_id, Job.run_id)
    .add_columns(Commit.sha, Commit.subject, Commit.committed_at, Job.carried)
    .select_from(Commit)
    .join(Run, Run.commit_id == Commit.id)
    .join(Run.jobs)
)


class PlottedCommit(NamedTuple):
    """One commit on one pool. A commit that ran before and after an upgrade is there twice.

    Attributes:
        place: The commit's position in the timeline, from 0.
        measured: False when the commit did not build, or nothing of it ran.
        upgrade: How the environment changed since the pool's previous commit, if it did.
        partial: Only some of its cases ran, for a bisection.
        carried: Some of its results were carried over, and those have no new times.
    """

    place: int
    depth: int
    mainline: bool
    pool: str
    job_id: int
    run_id: int
    sha: str
    subject: str
    committed_at: datetime
    measured: bool
    upgrade: str
    partial: bool = False
    carried: bool = False


def timeline(
    session: Session,
    project_id: int,
    pools: Sequence[str],
    length: int,
    until: Run | None = None,
    series_ids: Collection[int] = (),
    since: Run | None = None,
) -> list[PlottedCommit]:
    """The last judged commits of the default branch, oldest first.

    With `until`, they are the commits that lead to that run, which comes last on whatever branch.
    With `since`, they start no earlier than that run's commit.
    A commit that only a bisection ran is added if it has a point in one of the series.
    """
    on_pools = Job.pool.in_(pools)
    has_point = exists().where(SeriesPoint.job_id == Job.id, SeriesPoint.series_id.in_(series_ids))
    shown = _JUDGED | ((Job.kind == "partial") & has_point)
    window = [Commit.project_id == project_id, Commit.mainline.is_(True)]
    branch_run = until.id if until and not until.commit.mainline else None
    last = (
        session.execute(_ROWS.where(Run.id == branch_run, on_pools, shown)).all()
        if branch_run
        else []
    )
    if until:
        base_depth = until.merge_base.depth if until.merge_base else -1
        window.append(Commit.depth <= (base_depth if branch_run else until.commit.depth))
    if since:
        window.append(Commit.depth >= since.commit.depth)
    judged = exists().where(Run.commit_id == Commit.id, Job.run_id == Run.id, on_pools, _JUDGED)
    depths = select(Commit.depth).where(*window, judged).order_by(Commit.depth.desc())
    room = length - bool(last)
    all_fit = (session.scalar(select(func.max(Commit.depth)).where(*window)) or 0) < room
    if not all_fit and (too_old := session.scalar(depths.offset(room).limit(1))) is not None:
        window.append(Commit.depth > too_old)
    found = session.connection().execute(_ROWS.where(*window, on_pools, shown)).all()
    rows = _best_rows(map(tuple, found), until.id if until else None)

    plotted: list[PlottedCommit] = []
    places: dict[tuple[str, int], int] = {}
    previous: dict[str, tuple[str, int]] = {}
    environments: dict[str, int] = {}
    for row in (*rows, *last):
        depth, job_id, _, kind, pool, environment, run_id, sha, subject, time, carried = row
        upgrade, measured = "", environment is not None
        if measured and (old := environments.setdefault(pool, environment)) != environment:
            upgrade = describe_change(*(session.get(Environment, id) for id in (old, environment)))
            environments[pool] = environment
        last_sha, turn = previous.get(pool, ("", 0))
        previous[pool] = sha, turn + 1 if last_sha == sha else 0
        place = places.setdefault(previous[pool], len(places))
        commit = (place, depth, run_id != branch_run, pool, job_id, run_id, sha, subject, time)
        plotted.append(PlottedCommit(*commit, measured, upgrade, kind == "partial", carried > 0))
    return sorted(plotted)


def _best_rows(rows: Iterable[tuple[Any, ...]], run_id: int | None) -> Iterator[tuple[Any, ...]]:
    """For each commit and pool, one job of each environment, or any one if nothing ran."""
    for _, group in groupby(sorted(rows), key=itemgetter(0)):
        if len(jobs := list(group)) == 1:
            yield jobs[0]
            continue
        ran = {pool for _, _, _, _, pool, environment, *_ in jobs if environment}
        # The run that was asked for wins, and then the newest complete job.
        best = {job[4:6]: job for job in sorted(jobs, key=lambda j: (j[6] == run_id, j[2], j[1]))}
        firsts = dict.fromkeys(job[4:6] for job in jobs if job[5] or job[4] not in ran)
        yield from map(best.__getitem__, firsts)
