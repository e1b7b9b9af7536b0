"""Bringing a project's regressions in line with its stored results and its commits.

This is the only way in which results open, narrow or close a regression. It does not matter how or
in what order they arrived. `docs/regressions.md` states the rule.
"""

from collections.abc import Sequence

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Commit, Job, Project, Run
from ulpwatch_service.db.tables.regressions import Regression, with_commits
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.regressions.bisection.progress import bisect
from ulpwatch_service.regressions.members import members_by_kind
from ulpwatch_service.regressions.records import is_to_be_closed, mark_fixed, of_pool, reopen
from ulpwatch_service.regressions.rule.comparisons import update_comparisons
from ulpwatch_service.regressions.rule.fixes import Fixes
from ulpwatch_service.regressions.rule.line import Line, load_line
from ulpwatch_service.regressions.rule.matching import by_range, match, move, open_regression
from ulpwatch_service.regressions.rule.ranges import Worsening, comes_after, find_worsenings
from ulpwatch_service.regressions.slowdowns import open_slowdown, watch_slowdowns
from ulpwatch_service.results.store import load_newly_wrong


def settle(session: Session, project_id: int, pool: str | None = None, wait: bool = True) -> bool:
    """Settles one pool, or all. The caller holds the project's lock.

    With `wait`, a regression whose commit has left the default branch stays until the commits that
    replaced it are judged, as they may well have the same fault. Whatever is left over is the
    sweeper's. False means that more can be done at once.
    """
    project = session.get_one(Project, project_id)
    ran = select(Job.pool).join(Job.run).where(Run.project_id == project_id).distinct()
    project.unsettled = project.unsettled and pool is not None
    is_done = True
    for name in [pool] if pool else session.scalars(ran).all():
        line = load_line(session, project_id, name)
        if not update_comparisons(session, line):
            project.unsettled, is_done = True, False
        elif (left := _follow(session, line)) and wait and _is_being_run(session, line):
            project.unsettled = True
        else:
            _close(session, line, left)
    return is_done


def settle_after(session: Session, job: Job) -> bool:
    """Settles the pool of a job that has just finished."""
    # Paired timing adds no results to its commit, so only the job itself shows what it found.
    good = job.baseline if job.run.purpose == "timing" and job.run.commit.mainline else None
    if good and (slower := members_by_kind(load_newly_wrong(session, job)).get("speed")):
        open_slowdown(session, good, job, slower)
    return settle(session, job.run.project_id, job.pool)


def settle_all(database: Database) -> None:
    """Finishes what earlier transactions left, a little at a time."""
    with database.read() as session:
        projects = session.scalars(select(Project.id).where(Project.unsettled)).all()
    for project_id in projects:
        is_done = False
        while not is_done:
            with database.write() as session:
                lock_project(session, project_id)
                is_done = settle(session, project_id)


def _follow(session: Session, line: Line) -> list[Regression]:
    """Opens, moves and fixes. It returns the regressions that no results show any longer."""
    found = find_worsenings(line)
    fixes = Fixes(session, line, found)
    matches, unknown = match(_regressions(session, line), found)
    moved = [part for one, own in matches.items() if own for part in move(session, one, own)]
    for group in by_range(unknown):
        # What a bisection only came across on its way, and is gone since, is of no interest.
        if group[0].bad.whole or not fixes.fate_of(group).fixed_at:
            moved.append(open_regression(session, line, group))
    bisect(session, line.project_id, line.pool, moved)
    if moved:  # Some may have been merged.
        matches, _ = match(_regressions(session, line), found)
    for regression, own in matches.items():
        if not own or regression.state == "accepted":
            continue
        if regression in moved or not _stays_fixed(line, regression, own):
            _watch(session, fixes, regression, own)
    left = [one for one, own in matches.items() if not own and is_to_be_closed(one)]
    return left + watch_slowdowns(session, line.project_id, line.pool)


def _regressions(session: Session, line: Line) -> Sequence[Regression]:
    query = of_pool(line.project_id, line.pool).where(Regression.kind != "speed")
    return session.scalars(query.options(*with_commits(Regression.job, Regression.good_job))).all()


def _stays_fixed(line: Line, regression: Regression, own: Sequence[Worsening]) -> bool:
    """Whether the job that showed the fix still counts, so that nothing need be read again."""
    if own[0].upgrade and _stays_undone(line, regression.fixed_job, own[0]):
        return True
    proof = line.links.get(regression.fixed_job_id or 0)
    if own[0].upgrade and (newest := line.newest) and newest.environment == own[0].bad.environment:
        return False  # The upgrade may have been undone, and then made again.
    return bool(proof and comes_after(proof.job, own[0]))


def _stays_undone(line: Line, proof: Job | None, upgrade: Worsening) -> bool:
    """An upgrade that was taken back is gone from every branch, whichever of them showed that."""
    if not (proof and proof.base_digest == upgrade.good.base != upgrade.bad.base):
        return False
    since = (link.job for link in line.links.values() if link.job.job_id > proof.id)
    return all(job.base == upgrade.good.base for job in since)


def _watch(session: Session, fixes: Fixes, regression: Regression, own: list[Worsening]) -> None:
    fixed_at, removed_at = (job and session.get_one(Job, job.job_id) for job in fixes.fate_of(own))
    regression.removed_job = removed_at and (regression.removed_job or removed_at)
    if fixed_at:
        mark_fixed(session, regression, fixed_at, f"It is gone at {fixed_at.run.commit.short}.")
    elif regression.state == "fixed":
        reopen(session, regression, "The newest results show it again.")


def _is_being_run(session: Session, line: Line) -> bool:
    unfinished = exists().where(Job.status != "finished", Job.pool == line.pool)
    posted = unfinished.where(Job.run_id == Run.id, Run.purpose == "commit")
    mainline = posted.where(Run.commit_id == Commit.id, Commit.project_id == line.project_id)
    return bool(session.scalar(select(mainline.where(Commit.mainline.is_(True)))))


def _close(session: Session, line: Line, left: Sequence[Regression]) -> None:
    for regression in left:
        newest, bad = line.newest, regression.first_bad
        why = (
            "Later runs do not show it."
            if bad.mainline
            else f"{bad.short} left the default branch."
        )
        regression.awaited_job = None
        mark_fixed(session, regression, newest and session.get_one(Job, newest.job_id), why)
