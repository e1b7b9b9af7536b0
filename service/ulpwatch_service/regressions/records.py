"""Finding regressions, and changing their ranges and their states."""

from collections.abc import Collection, Sequence
from typing import get_args

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session, selectinload

from ulpwatch_service.db.columns import MAX_ID, now
from ulpwatch_service.db.tables.core import Commit, Environment, Job, Run
from ulpwatch_service.db.tables.regressions import (
    Regression,
    RegressionKind,
    RegressionState,
    StateChange,
    with_commits,
)
from ulpwatch_service.errors import NotFound
from ulpwatch_service.facts import is_a_detail
from ulpwatch_service.regressions.members import Member, keys_of, without
from ulpwatch_service.runs.announcements import announce_run
from ulpwatch_service.runs.environments import describe_change

#: The states of a regression that is still there, and that nobody has agreed to keep.
UNRESOLVED: tuple[RegressionState, ...] = ("open", "acknowledged")
#: Beside its packages and variables, a worker tells only these when a commit does not build.
_MAIN_VERSIONS = ("python", "torch", "triton", "compiler", "cuda", "driver")


def find_regression(session: Session, regression_id: int) -> Regression:
    if 0 < regression_id <= MAX_ID and (regression := session.get(Regression, regression_id)):
        return regression
    raise NotFound(f"unknown regression {regression_id}")


def list_regressions(
    session: Session,
    project_id: int,
    state: RegressionState | None,
    before: int | None,
    limit: int,
    kind: RegressionKind | None = None,
) -> list[Regression]:
    """Newest first."""
    jobs = (Regression.job, Regression.good_job, Regression.fixed_job)
    query = select(Regression).where(Regression.project_id == project_id)
    query = query.options(*with_commits(*jobs), selectinload(Regression.changes))
    if kind:
        query = query.where(Regression.kind == kind)
    if state:
        query = query.where(Regression.state == state)
    if before:
        query = query.where(Regression.id < before)
    return list(session.scalars(query.order_by(Regression.id.desc()).limit(limit)))


def count_open(session: Session) -> dict[int, int]:
    """How many regressions are open, by project."""
    query = select(Regression.project_id, func.count()).where(Regression.state == "open")
    return dict(session.execute(query.group_by(Regression.project_id)).all())


def blamed_on(session: Session, pool: str, commit_ids: Collection[int]) -> dict[int, list[int]]:
    """The regressions of which each of these commits is the culprit, if it is of any."""
    query = select(Commit.id, Regression.id).join(Regression.culprit).join(Regression.job)
    query = query.where(Job.pool == pool, Commit.id.in_(commit_ids))
    found: dict[int, list[int]] = {}
    for commit_id, id in session.execute(query.order_by(Regression.id)):
        found.setdefault(commit_id, []).append(id)
    return found


def unblamed_around(session: Session, commit: Commit, pool: str) -> list[Regression]:
    """The regressions with no culprit yet, whose ranges hold a commit."""
    unblamed = of_pool(commit.project_id, pool).where(Regression.culprit_id.is_(None))
    found = session.scalars(unblamed)
    return [one for one in found if one.last_good.depth < commit.depth < one.first_bad.depth]


def of_pool(project_id: int, pool: str) -> Select[Regression]:
    """The regressions of one pool of a project, joined to their first bad commits."""
    query = select(Regression).join(Regression.job).join(Job.run).join(Run.commit)
    query = query.where(Regression.project_id == project_id, Job.pool == pool)
    return query.order_by(Regression.id)


def since_baseline(session: Session, job: Job) -> list[Regression]:
    """The regressions that began between a mainline job's baseline and its commit, oldest first."""
    if not (job.baseline and job.run.commit.mainline):
        return []
    query = of_pool(job.run.project_id, job.pool).where(Commit.mainline)
    query = query.where(Commit.depth > job.baseline.run.commit.depth)
    query = query.where(Commit.depth <= job.run.commit.depth)
    return list(session.scalars(query.order_by(None).order_by(Commit.depth, Regression.id)))


def decisions_of(regression: Regression) -> list[StateChange]:
    """Its changes without the notes, oldest first."""
    states = ("open", *(change.state for change in regression.changes))
    pairs = zip(regression.changes, states, strict=False)
    return [change for change, before in pairs if change.state != before or not change.by]


def accepted_since_baseline(session: Session, job: Job) -> Sequence[Regression]:
    """What was accepted between a job's baseline and its commit, oldest first."""
    return [
        regression
        for regression in since_baseline(session, job)
        if regression.state == "accepted" and regression.job.environment_id == job.environment_id
    ]


def split_off(regression: Regression) -> Regression:
    """A new regression for some of its members. What was said of the whole holds for its parts."""
    part = Regression(
        project_id=regression.project_id, kind=regression.kind, state=regression.state
    )
    part.fixed_job, part.recheck_job = regression.fixed_job, regression.recheck_job
    part.notified = regression.notified
    part.trail, part.changes = regression.trail, [change.copy() for change in regression.changes]
    return part


def place(
    session: Session, regression: Regression, good: Job, bad: Job, members: list[Member]
) -> None:
    """Gives a regression its range, and its culprit if the range is one commit."""
    commit = bad.run.commit
    culprit = commit if commit.parent == good.run.commit.sha else None
    regression.good_job, regression.job, regression.culprit = good, bad, culprit
    regression.members = members
    session.add(regression)
    session.flush()


def merge_duplicates(session: Session, regression: Regression) -> None:
    """Merges regressions of one range and kind into the oldest, in the least resolved state."""
    if regression.by_upgrade:
        return
    query = of_pool(regression.project_id, regression.job.pool)
    query = query.where(Regression.kind == regression.kind, Regression.awaited_job_id.is_(None))
    same_end = session.scalars(query.where(Commit.id == regression.first_bad.id))
    kept, *duplicates = [other for other in same_end if other.last_good is regression.last_good]
    states = get_args(RegressionState)
    for duplicate in duplicates:
        kept.members = kept.members + without(duplicate.members, keys_of(kept.members))
        shared = {change.at for change in kept.changes}  # Both may be parts of one that was split.
        kept.changes += [change.copy() for change in duplicate.changes if change.at not in shared]
        if states.index(duplicate.state) < states.index(kept.state):
            change_state(
                session, kept, duplicate.state, None, "It was seen again, or in more results."
            )
        session.delete(duplicate)
    session.flush()


def mark_fixed(session: Session, regression: Regression, proof: Job | None, why: str) -> None:
    if regression.state != "fixed":
        change_state(session, regression, "fixed", None, why)
    regression.fixed_job = proof


def is_to_be_closed(regression: Regression) -> bool:
    """For one that no results show. An accepted one that stayed would excuse a later commit."""
    is_gone = regression.state == "accepted" and not regression.first_bad.mainline
    return is_gone or regression.state in UNRESOLVED


def reopen(session: Session, regression: Regression, why: str) -> None:
    """Gives it back the state that it had before it was closed."""
    states = (change.state for change in reversed(regression.changes) if change.state != "fixed")
    change_state(session, regression, next(states, "open"), None, why)


def change_state(
    session: Session, regression: Regression, state: RegressionState, by: str | None, why: str
) -> None:
    regression.state, regression.fixed_job = state, None
    regression.changes.append(StateChange(state=state, by=by, why=why, at=now()))
    if by is None:
        return
    # The run that it failed is the first at or after its commit, or now and then the next few.
    failed = select(Run).join(Run.commit).where(Run.project_id == regression.project_id)
    failed = failed.where(Run.purpose == "commit", Run.verdict == "fail", Commit.mainline)
    failed = failed.where(Commit.depth >= regression.first_bad.depth).order_by(Commit.depth)
    for run in session.scalars(failed.limit(5)).all():
        announce_run(run)


def upgrade_of(regression: Regression) -> str:
    """What changed in the environment, if that is the cause, as in "torch 2.13.0 → 2.14.0"."""
    if not regression.by_upgrade:
        return ""
    good, bad = regression.good_job, regression.job
    if regression.kind != "build":
        return describe_change(good.environment, bad.environment)
    old, new = (job.base_digest.partition(" ")[2] or "." for job in (good, bad))
    if old != new:
        return f"the project's subfolder {old} → {new}"
    before, after = _main_versions(good), _main_versions(bad)
    is_told = before.facts and after.facts and before.facts != after.facts
    change = describe_change(before, after) if is_told else ""
    return change or "the worker's packages or compilers changed"


def _main_versions(job: Job) -> Environment:
    facts = job.environment.facts if job.environment else job.base_versions or {}
    names = (name for name in facts if name in _MAIN_VERSIONS or is_a_detail(name))
    return Environment(facts={name: facts[name] for name in names})
