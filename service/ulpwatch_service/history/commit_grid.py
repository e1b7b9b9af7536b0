"""The default branch's commits, each with the job that shows what it changed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from sqlalchemy import exists, select
from sqlalchemy.orm import Session, contains_eager, undefer

from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.db.tables.regressions import MainlineComparison
from ulpwatch_service.outcomes import Tally
from ulpwatch_service.results.cells import Cell, K, gather


class GridRow(NamedTuple):
    """One commit's row in the grid of commits by checks."""

    job: Job
    cells: dict[str, Cell]


class OpenFault(NamedTuple):
    """A result of a regression that is still open. `depth` is that of its first bad commit."""

    regression_id: int
    depth: int
    check: str
    case: str
    mode: str


def grid_jobs(
    session: Session, project_id: int, pool: str, below: int | None, limit: int
) -> list[Job]:
    """One job for each commit that has any, newest first, starting below a depth."""
    ran = exists().where(Run.commit_id == Commit.id, Job.run_id == Run.id, Job.pool == pool)
    commits = select(Commit.id).where(Commit.project_id == project_id, Commit.mainline.is_(True))
    if below is not None:
        commits = commits.where(Commit.depth < below)
    ids = session.scalars(commits.where(ran).order_by(Commit.depth.desc()).limit(limit)).all()
    query = select(Job).join(Job.run).join(Run.commit).where(Commit.id.in_(ids), Job.pool == pool)
    query = query.options(contains_eager(Job.run).contains_eager(Run.commit), undefer(Job.tallies))
    jobs = sorted(session.scalars(query), key=_preference)
    # A culprit's own run shows nothing of a loss that the selection missed.
    if misses := [job.id for job in jobs if job.found_a_miss]:
        worse = select(Job).join(MainlineComparison).where(MainlineComparison.worse.is_not(None))
        jobs += session.scalars(worse.where(Job.id.in_(misses)))
    best = {job.run.commit_id: job for job in jobs}
    return [best[id] for id in ids]


def _preference(job: Job) -> tuple[bool, bool, bool, int]:
    """Ranks a commit's jobs. One that ran it again may show what an upgrade did instead."""
    run = job.run
    is_own = run.purpose not in ("baseline", "bisection", "schedule")
    return run.status != "cancelled", job.kind == "whole", is_own, job.id


def grid_rows(session: Session, jobs: Sequence[Job], faults: Sequence[OpenFault]) -> list[GridRow]:
    """The jobs are newest first. The last one's row lacks what only the row before it can tell."""
    rows = [
        GridRow(job, gather(tallies, lambda tally: tally.check))
        for job, tallies in zip(jobs, _changes(session, jobs), strict=True)
    ]
    for row, before in pairwise(rows):
        _doubt_new_bits(row, before)
    for row in rows:
        depth = row.job.run.commit.depth
        mark_faults(row.cells, (one for one in faults if one.depth < depth), lambda one: one.check)
    return rows


def mark_faults(
    cells: Mapping[K, Cell], faults: Iterable[OpenFault], key: Callable[[OpenFault], K]
) -> None:
    """A result that is in several regressions counts once."""
    for fault in {(one.case, one.mode): one for one in faults}.values():
        if cell := cells.get(key(fault)):
            cell.add(("unresolved",), 1)
            cell.regression_id = fault.regression_id


def _doubt_new_bits(row: GridRow, before: GridRow) -> None:
    """New bits are a commit's own only if its parent ran all the cases of that check."""
    is_parent = row.job.run.commit.parent == before.job.run.commit.sha
    for check, cell in row.cells.items():
        ran = before.job.complete or before.cells.get(check, Cell()).total >= cell.total
        if cell.mark == "changed" and not (is_parent and ran):
            cell.mark = "changed_earlier"
            cell.marks["changed_earlier"] = cell.marks.pop("changed")


def _changes(session: Session, jobs: Sequence[Job]) -> list[list[Tally]]:
    """What each job changed since the commit before it, which need not be its baseline."""
    query = select(MainlineComparison.job_id, MainlineComparison.tallies)
    ids = [job.id for job in jobs]
    compared = dict(session.execute(query.where(MainlineComparison.job_id.in_(ids))).all())
    return [compared.get(job.id) or _own_tallies(job) for job in jobs]


def _own_tallies(job: Job) -> list[Tally]:
    if job.run.purpose != "baseline":
        return job.tallies
    # It had no baseline, so its failures may be old ones.
    return [
        t._replace(mark="already_failing") if t.mark == "newly_wrong" else t for t in job.tallies
    ]
