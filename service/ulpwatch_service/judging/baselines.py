"""Choosing the job that another is judged against. `docs/service.md` states the rules."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.runs.environments import describe_change
from ulpwatch_service.runs.lifecycle import queue_run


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


def choose_baseline(session: Session, job: Job) -> Baseline | Pending | Unobtainable:
    """Finds the job to judge this one against. It queues a run of the baseline if there is none."""
    run = job.run
    if run.purpose == "baseline":
        return Baseline(None, "This run was made to be another's baseline.")
    if run.purpose == "schedule" and (earlier := _earlier_run(session, job)):
        change = describe_change(earlier.environment, job.environment) if job.environment else ""
        since = f" Since then, the environment has changed: {change}." if change else ""
        return Baseline(earlier, f"The baseline is the same commit's last run.{since}")
    if run.commit.mainline:
        if (commit := _nearest_ancestor(session, job)) is None:
            return Baseline(None, "No earlier commit of the default branch has results.")
    elif (commit := run.merge_base) is None:
        return Baseline(None, "The commit shares no history with the default branch.")

    jobs = _jobs_of(session, commit, job)
    cancelled = [other for other in jobs if other.run.status == "cancelled"]
    jobs = [other for other in jobs if other not in cancelled]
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
            return Baseline(other)
    if job.environment is None and not run.commit.mainline and not in_doubt:
        return Baseline(None, "There was nothing to compare.")
    if any(other.status != "finished" for other in jobs):
        return Pending(commit)
    if any(other.run.purpose == "baseline" and other.id > job.id for other in cancelled):
        return Unobtainable(f"The run of the baseline, {commit.short}, was cancelled.")
    if _started_after(jobs, job):
        return _use_latest(jobs[0], job)
    if not complete and any(other.verdict == "fail" for other in jobs):
        return _without_results(commit)
    suite_sha = complete[0].suite_sha if complete else None
    queue_run(session, commit, commit.sha, "baseline", job.pool, suite_sha)
    return Pending(commit)


def foresee_baseline(session: Session, job: Job) -> Baseline | None:
    """What a job that is still running will be judged against, or None if that is not yet sure.

    Its environment is not known yet, so only a job that was built on the same base will do.
    """
    run = job.run
    commit = _nearest_ancestor(session, job) if run.commit.mainline else run.merge_base
    if commit is None:
        return Baseline(None)
    ready = (j for j in _jobs_of(session, commit, job) if j.complete and j.status == "finished")
    return next((Baseline(j) for j in ready if j.base_digest == job.base_digest), None)


def _jobs_of(session: Session, commit: Commit, job: Job) -> list[Job]:
    """Those of a commit that could be this job's baseline, newest first."""
    query = select(Job).join(Job.run).where(Run.commit_id == commit.id, Job.pool == job.pool)
    return list(session.scalars(query.where(_worth_waiting_for(job)).order_by(Job.id.desc())))


def _earlier_run(session: Session, job: Job) -> Job | None:
    jobs = _jobs_of(session, job.run.commit, job)
    return next((other for other in jobs if other.complete and other.status == "finished"), None)


def _worth_waiting_for(job: Job) -> ColumnElement[bool]:
    """Selects the whole jobs. A posted commit does not wait for a backfill, which may take days."""
    whole = Job.kind == "whole"
    if job.run.purpose == "backfill":
        return whole
    return whole & or_(Run.purpose != "backfill", Job.status == "finished")


def _nearest_ancestor(session: Session, job: Job) -> Commit | None:
    """The nearest earlier commit of the default branch that has results, or is about to."""
    commit = job.run.commit
    return session.scalar(
        select(Commit)
        .join(Run, Run.commit_id == Commit.id)
        .join(Run.jobs)
        .where(Commit.project_id == commit.project_id, Commit.mainline.is_(True))
        .where(Commit.depth < commit.depth, _worth_waiting_for(job))
        .where(Job.pool == job.pool, or_(Job.complete, Job.status != "finished"))
        .order_by(Commit.depth.desc())
        .limit(1)
    )


def _same_base(one: Job, other: Job) -> bool:
    return one.base_digest == other.base_digest


def _started_after(jobs: list[Job], job: Job) -> bool:
    started = jobs[0].started_at if jobs else None
    return bool(started and job.started_at and started >= job.started_at)


def _use_latest(latest: Job, job: Job) -> Baseline | Unobtainable:
    """The baseline has just been run, so running it again would change nothing."""
    commit = latest.run.commit
    if latest.verdict == "error":
        return Unobtainable(f"The baseline, {commit.short}, could not be run. {latest.reason}")
    if not latest.complete:
        return _without_results(commit)
    if job.environment is None or latest.environment_id == job.environment_id:
        return Baseline(latest)
    change = describe_change(latest.environment, job.environment)
    return Baseline(latest, f"The commit's own build or config changes the environment: {change}.")


def _without_results(commit: Commit) -> Baseline:
    return Baseline(None, f"The baseline's commit, {commit.short}, did not build or run.")
