"""The commits along which a history is drawn, and the job whose figures are shown for each."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Commit, Environment, Job, Run
from ulpwatch_service.runs.environments import describe_change

_JUDGED = Job.verdict.in_(("pass", "fail"))
_ROWS = (
    select(Commit.depth, Job.complete, Job.id, Job.pool, Job.environment_id, Job.run_id)
    .add_columns(Commit.sha, Commit.subject, Commit.committed_at)
    .select_from(Commit)
    .join(Run, Run.commit_id == Commit.id)
    .join(Run.jobs)
)


class PlottedCommit(NamedTuple):
    """One commit on one pool.

    Attributes:
        place: The commit's position in the timeline, from 0.
        measured: False when the commit did not build, or nothing of it ran.
        upgrade: How the environment changed since the pool's previous commit, if it did.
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


def timeline(
    session: Session, project_id: int, pools: Sequence[str], length: int, until: Run | None = None
) -> list[PlottedCommit]:
    """The last judged commits of the default branch, oldest first.

    With `until`, they are the commits that lead to that run, which comes last on whatever branch.
    """
    judged = [Job.pool.in_(pools), _JUDGED]
    window = [Commit.project_id == project_id, Commit.mainline.is_(True)]
    last = session.execute(_ROWS.where(Run.id == until.id, *judged)).all() if until else []
    if until:
        base_depth = until.merge_base.depth if until.merge_base else -1
        newest = until.commit.depth - bool(last) if until.commit.mainline else base_depth
        window.append(Commit.depth <= newest)
    has_results = exists().where(Run.commit_id == Commit.id, Job.run_id == Run.id, *judged)
    depths = select(Commit.depth).where(*window, has_results).order_by(Commit.depth.desc())
    room = length - bool(last)
    all_fit = (session.scalar(select(func.max(Commit.depth)).where(*window)) or 0) < room
    if not all_fit and (too_old := session.scalar(depths.offset(room).limit(1))) is not None:
        window.append(Commit.depth > too_old)
    found = session.connection().execute(_ROWS.where(*window, *judged)).all()
    # Of a commit's jobs the newest complete one sorts last, and so is the one kept.
    rows = {(row[0], row[3]): row for row in sorted(map(tuple, found))}

    branch_run = until.id if until and not until.commit.mainline else None
    plotted: list[PlottedCommit] = []
    places: dict[str, int] = {}
    environments: dict[str, int] = {}
    for depth, _, job_id, pool, environment, run_id, sha, subject, time in (*rows.values(), *last):
        upgrade, measured = "", environment is not None
        if measured and (old := environments.setdefault(pool, environment)) != environment:
            upgrade = describe_change(*(session.get(Environment, id) for id in (old, environment)))
            environments[pool] = environment
        place = places.setdefault(sha, len(places))
        mainline = run_id != branch_run
        plotted.append(
            PlottedCommit(
                place, depth, mainline, pool, job_id, run_id, sha, subject, time, measured, upgrade
            )
        )
    return plotted
