"""Choosing the job that another is judged against. `docs/dashboard.md` states the rule."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, or_, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.runs.environments import describe_change
from ulpwatch_service.runs.lifecycle import queue_baseline

#: How many commits just before a merge base without results are run in the hope that one builds.
#: Each costs a build, and a branch that adds the config finds none however far back it looks.
MAX_RUN_BEFORE_MERGE_BASE = 2
_AFTER_A_MISS = "A full run of it showed a loss that the selection had missed."


@dataclass(frozen=True)
class Baseline:
    """The job to compare with, or None. The note says what a reviewer should know about it."""

    job: Job | None
    note: str = ""


@dataclass(frozen=True)
class Pending:
    """The baseline's job has not finished.

    Waits cannot form a cycle: a job waits only for an ancestor's, and a baseline run never waits.
    """

    commit: Commit


@dataclass(frozen=True)
class Unobtainable:
    """The service failed to run the baseline, so no verdict on the commit would be fair."""

    reason: str


@dataclass(frozen=True)
class OnAnotherBase:
    """No worker like the job's was left to run the baseline, so the job has to follow that one."""

    baseline: Job


Choice = Baseline | Pending | Unobtainable | OnAnotherBase


def choose_baseline(session: Session, job: Job) -> Choice:
    """Finds the job to judge this one against. It queues a run of the baseline if there is none."""
    run = job.run
    if run.purpose in ("baseline", "bisection"):
        if (earlier := _earlier_run(session, job)) and earlier.carried:
            return Baseline(earlier, "It checks what the same commit's last run carried over.")
        return Baseline(None, "This run was made to be another's baseline.")
    if run.purpose == "schedule" and (earlier := _earlier_run(session, job)):
        change = describe_change(earlier.environment, job.environment) if job.environment else ""
        since = f" Since then, the environment has changed: {change}." if change else ""
        return Baseline(earlier, f"The baseline is the same commit's last run.{since}")
    if run.commit.mainline:
        if (commit := _nearest_ancestor(session, job, run.commit)) is None:
            return Baseline(None, "No earlier commit of the default branch has results.")
        without_results = f"The baseline's commit, {commit.short}, did not build or run."
        return _baseline_at(session, job, commit) or Baseline(None, without_results)
    if run.merge_base is None:
        return Baseline(None, "The commit shares no history with the default branch.")
    at_merge_base = _baseline_at(session, job, run.merge_base)
    return at_merge_base or _baseline_before(session, job, run.merge_base)


def foresee_baseline(session: Session, job: Job) -> Baseline | None:
    """What a job that is still running will be judged against, or None if that is not yet sure.

    Its environment is not known yet, so only a job that was built on the same base will do.
    """
    run, commits = job.run, []
    if run.commit.mainline:
        if ancestor := _nearest_ancestor(session, job, run.commit):
            commits = [ancestor]
    elif run.merge_base:
        commits = [run.merge_base, *_commits_before(session, job, run.merge_base)]
    for commit in commits:
        if not _has_failed_to_run(jobs := _jobs_of(session, commit, job)):
            ready = (other for other in jobs if other.complete and other.status == "finished")
            return next((Baseline(other) for other in ready if _same_base(other, job)), None)
    return Baseline(None)


def has_run_since(other: Job, job: Job) -> bool:
    return bool(other.started_at and job.started_at and other.started_at >= job.started_at)


def _baseline_before(session: Session, job: Job, merge_base: Commit) -> Choice:
    """For a branch whose merge base has no results. With no baseline, any loss would pass."""
    cause = f"The merge base, {merge_base.short}, did not build or run"
    for commit in _commits_before(session, job, merge_base):
        choice = _baseline_at(session, job, commit)
        if isinstance(choice, Baseline):
            note = (
                f"{cause}, so the baseline is {commit.short}, from earlier on the default branch. "
                "A difference may come from a commit in between."
            )
            return Baseline(choice.job, f"{note} {choice.note}".strip())
        if choice:
            return choice
    return Baseline(None, f"{cause}, and no earlier commit of the default branch has results.")


def _commits_before(session: Session, job: Job, merge_base: Commit) -> Iterator[Commit]:
    """The commits that may stand in for a merge base, nearest first.

    The nearest are tried even if they have never run, and so is the last that a bisection ran. A
    branch is then not blamed for a regression that began before them, be it open or accepted.
    """
    if not merge_base.mainline:  # After a force push, a lesser depth no longer means an ancestor.
        return
    nearest = session.scalars(_ancestors(merge_base).limit(MAX_RUN_BEFORE_MERGE_BASE)).all()
    yield from nearest
    if not nearest:
        return
    ran = _ancestors_run(nearest[-1], job.pool).where(Job.environment_id.is_not(None))
    bisected = session.scalar(ran.where(Job.kind == "partial").limit(1))
    with_results = _nearest_ancestor(session, job, nearest[-1])
    if bisected and (with_results is None or bisected.depth > with_results.depth):
        yield bisected
    if with_results:
        yield with_results


def _baseline_at(session: Session, job: Job, commit: Commit) -> Choice | None:
    """Queues a run of the commit if it needs one. None means that it does not build or run."""
    jobs = _jobs_of(session, commit, job)
    suite_sha = next((o.suite_sha for o in jobs if o.complete and o.status == "finished"), None)
    cancelled = [other for other in jobs if other.run.status == "cancelled"]
    jobs = [other for other in jobs if other not in cancelled and not other.doubted]
    complete = [other for other in jobs if other.complete and other.status == "finished"]
    # If the commit broke on another base than the baseline had, the upgrade may be the cause.
    in_doubt = bool(job.errors and complete) and not any(_same_base(o, job) for o in complete)
    broken = [o for o in jobs if o.errors and o.status == "finished" and _same_base(o, job)]
    if in_doubt and broken:
        return Unobtainable(
            f"Since the worker's environment changed, the baseline, {commit.short}, cannot be "
            f"checked either: {broken[0].cause}"
        )
    for other in () if in_doubt else complete:
        if other.environment_id == job.environment_id or job.environment is None:
            return Baseline(other, _AFTER_A_MISS if other.found_a_miss else "")
    if job.environment is None and not job.run.commit.mainline and not in_doubt:
        return Baseline(None, "There was nothing to compare.")
    if any(other.status != "finished" for other in jobs):
        return Pending(commit)
    if any(other.run.purpose == "baseline" and other.id > job.id for other in cancelled):
        return Unobtainable(f"The run of the baseline, {commit.short}, was cancelled.")
    since = [other for other in jobs if has_run_since(other, job)]
    if alike := next((other for other in since if _same_base(other, job)), None):
        return _use_latest(alike, job)
    if unlike := next((other for other in since if other.meant_for == job.base), None):
        return OnAnotherBase(unlike)
    if _has_failed_to_run(jobs):
        return None
    queue_baseline(session, commit, job.pool, job.base, suite_sha)
    return Pending(commit)


def _has_failed_to_run(jobs: list[Job]) -> bool:
    """Whether a commit's jobs show that it has no results, and that none are to come."""
    has_ended = all(job.status == "finished" and not job.complete for job in jobs)
    return has_ended and any(job.verdict == "fail" for job in jobs)


def _jobs_of(session: Session, commit: Commit, job: Job) -> list[Job]:
    """Those of a commit that could be this job's baseline, newest first."""
    query = select(Job).join(Job.run).where(Run.commit_id == commit.id, Job.pool == job.pool)
    return list(session.scalars(query.where(_worth_waiting_for(job)).order_by(Job.id.desc())))


def _earlier_run(session: Session, job: Job) -> Job | None:
    """The newest of the job's own commit, and from the same environment if there is one."""
    jobs = _jobs_of(session, job.run.commit, job)
    ready = [other for other in jobs if other.complete and other.status == "finished"]
    return max(ready, key=lambda other: other.environment_id == job.environment_id, default=None)


def _worth_waiting_for(job: Job) -> ColumnElement[bool]:
    """Selects the whole jobs. A posted commit does not wait for a backfill, which may take days."""
    whole = Job.kind == "whole"
    if job.run.purpose == "backfill":
        return whole
    return whole & or_(Run.purpose != "backfill", Job.status == "finished")


def _nearest_ancestor(session: Session, job: Job, commit: Commit) -> Commit | None:
    """The nearest earlier commit of the default branch that has results, or is about to."""
    query = _ancestors_run(commit, job.pool).where(_worth_waiting_for(job))
    return session.scalar(query.where(or_(Job.complete, Job.status != "finished")).limit(1))


def _ancestors(commit: Commit) -> Select[Commit]:
    """The default branch's commits before this one, nearest first."""
    query = select(Commit).filter_by(project_id=commit.project_id, mainline=True)
    return query.where(Commit.depth < commit.depth).order_by(Commit.depth.desc())


def _ancestors_run(commit: Commit, pool: str) -> Select[Commit]:
    """As `_ancestors`, joined to each one's jobs on a pool."""
    query = _ancestors(commit).join(Run, Run.commit_id == Commit.id).join(Run.jobs)
    return query.where(Job.pool == pool)


def _same_base(one: Job, other: Job) -> bool:
    return one.base_digest == other.base_digest


def _use_latest(latest: Job, job: Job) -> Baseline | Unobtainable | None:
    """The baseline has just been run, so running it again would change nothing."""
    commit = latest.run.commit
    if latest.verdict == "error":
        return Unobtainable(f"The baseline, {commit.short}, could not be run. {latest.reason}")
    if not latest.complete:
        return None
    if job.environment is None or latest.environment_id == job.environment_id:
        return Baseline(latest)
    change = describe_change(latest.environment, job.environment)
    return Baseline(latest, f"The commit's own build or config changes the environment: {change}.")
