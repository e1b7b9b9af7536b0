"""Bringing a project's regressions in line with its stored results and its commits.

This is the only way in which results open, narrow or close a regression. It does not matter how or
in what order they arrived. `docs/internals.md` states the rule.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.bulk import PAUSE
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Commit, Job, Project, Run
from ulpwatch_service.db.tables.regressions import Regression, with_commits
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.regressions.acceptance import carry_acceptances
from ulpwatch_service.regressions.bisection.progress import advance_bisections, bisect
from ulpwatch_service.regressions.members import members_by_kind
from ulpwatch_service.regressions.records import is_to_be_closed, mark_fixed, of_pool, reopen
from ulpwatch_service.regressions.rule.allowance import Allowance
from ulpwatch_service.regressions.rule.comparisons import update_comparisons
from ulpwatch_service.regressions.rule.fixes import Fate, Fixes, KnownFates
from ulpwatch_service.regressions.rule.line import Line, load_line
from ulpwatch_service.regressions.rule.matching import by_range, match, move, open_regression
from ulpwatch_service.regressions.rule.ranges import Worsening, comes_after, find_worsenings
from ulpwatch_service.regressions.slowdowns import open_slowdown, watch_slowdowns
from ulpwatch_service.results.store import load_newly_wrong
from ulpwatch_service.runs.full_runs import run_in_full_if_due
from ulpwatch_service.runs.lifecycle import queue_baseline


@dataclass
class _Turn:
    """What one transaction may still read, and what was worked out for it beforehand."""

    known: KnownFates = field(default_factory=dict)
    allowance: Allowance = field(default_factory=Allowance)


def settle(session: Session, project_id: int, pool: str | None = None, wait: bool = True) -> None:
    """Settles one pool, or all. The caller holds the project's lock.

    With `wait`, a regression whose commit has left the default branch stays until the commits that
    replaced it are judged, as they may well have the same fault. Whatever is left over, or would
    hold the lock for long, is the sweeper's.
    """
    _settle(session, project_id, pool, wait, _Turn())


def settle_after(session: Session, job: Job) -> None:
    """Settles the pool of a job that has just finished."""
    # Paired timing adds no results to its commit, so only the job itself shows what it found.
    good = job.baseline if job.run.purpose == "timing" and job.run.commit.mainline else None
    if good and (slower := members_by_kind(load_newly_wrong(session, job)).get("speed")):
        open_slowdown(session, good, job, slower)
    _settle(session, job.run.project_id, job.pool, True, turn := _Turn())
    if not turn.allowance.put_off:
        advance_bisections(session, job)


def settle_all(database: Database) -> None:
    """Finishes what earlier transactions left, a little at a time."""
    with database.read() as session:
        projects = session.scalars(select(Project.id).where(Project.unsettled)).all()
    for project_id in projects:
        known: KnownFates = {}
        while True:
            with database.write() as session:
                lock_project(session, project_id)
                _settle(session, project_id, None, True, turn := _Turn(known))
            if not turn.allowance.put_off:
                break
            time.sleep(PAUSE)
            for work in turn.allowance.put_off:
                work(database)


def _settle(session: Session, project_id: int, pool: str | None, wait: bool, turn: _Turn) -> None:
    project = session.get_one(Project, project_id)
    ran = select(Job.pool).join(Job.run).where(Run.project_id == project_id).distinct()
    project.unsettled = project.unsettled and pool is not None
    for name in [pool] if pool else session.scalars(ran).all():
        line = load_line(session, project_id, name)
        if not update_comparisons(session, line, turn.allowance):
            continue
        if line.newest:
            run_in_full_if_due(session, session.get_one(Job, line.newest.job_id))
        if (left := _follow(session, line, turn)) and wait and _is_being_run(session, line):
            project.unsettled = True
        else:
            _close(session, line, left)
    project.unsettled |= bool(turn.allowance.put_off)
    carry_acceptances(session, project_id)


def _follow(session: Session, line: Line, turn: _Turn) -> list[Regression]:
    """Opens, moves and fixes. It returns the regressions that no results show any longer."""
    found = find_worsenings(line)
    fixes = Fixes(session, line, found)
    matches, unknown = match(_regressions(session, line), found)
    moved = [part for one, own in matches.items() if own for part in move(session, one, own)]
    for group in by_range(unknown):
        # What a bisection only came across on its way, and is gone since, is of no interest.
        fate = (
            Fate() if group[0].bad.whole else fixes.fate_within(group, turn.allowance, turn.known)
        )
        if fate and not fate.fixed_at:
            moved.append(open_regression(session, line, group))
    bisect(session, line.project_id, line.pool, moved)
    if moved:  # Some may have been merged.
        matches, _ = match(_regressions(session, line), found)
    watched = {
        one: own
        for one, own in matches.items()
        if own and one.state != "accepted" and (one in moved or not _stays_fixed(line, one, own))
    }
    fixes.prepare(watched.values())
    for regression, own in watched.items():
        if fate := fixes.fate_within(own, turn.allowance, turn.known):
            _apply(session, line, regression, fate)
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
    if not (proof and line.newest and comes_after(proof.job, own[0])):
        return False
    # The proof may be from after an upgrade, which has since been undone.
    return not line.newest.environment == own[0].bad.environment != proof.job.environment


def _stays_undone(line: Line, proof: Job | None, upgrade: Worsening) -> bool:
    """An upgrade that was taken back is gone from every branch, whichever of them showed that."""
    if not (proof and proof.base_digest == upgrade.good.base != upgrade.bad.base):
        return False
    since = (link.job for link in line.links.values() if link.job.job_id > proof.id)
    return all(job.base == upgrade.good.base for job in since)


def _apply(session: Session, line: Line, regression: Regression, fate: Fate) -> None:
    removed_at = fate.removed_at and session.get_one(Job, fate.removed_at.job_id)
    regression.removed_job = removed_at and (regression.removed_job or removed_at)
    if fate.fixed_at:
        proof = session.get_one(Job, fate.fixed_at.job_id)
        mark_fixed(session, regression, proof, f"It is gone at {proof.run.commit.short}.")
    elif regression.state == "fixed":
        reopen(session, regression, "The newest results show it again.")
    for base in fate.undecided_on:
        _run_newest_on(session, line, base)


def _run_newest_on(session: Session, line: Line, base: str) -> None:
    """Otherwise a fix would go unseen until such a worker happened to take a later commit."""
    assert line.newest
    newest = session.get_one(Job, line.newest.job_id)
    query = select(Job).join(Job.run).where(Run.commit_id == newest.run.commit_id)
    others = session.scalars(query.where(Job.pool == line.pool, Job.kind == "whole"))
    if not any(base in (other.base, other.meant_for) for other in others):
        queue_baseline(session, newest.run.commit, line.pool, base, newest.suite_sha)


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
