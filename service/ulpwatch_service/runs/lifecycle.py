"""Creating runs and their jobs, and every change of their status."""

from collections.abc import Iterable

from sqlalchemy.orm import Session

from ulpwatch.report import Key
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.tables.core import Commit, Job, JobStatus, Project, Purpose, Run, Verdict
from ulpwatch_service.projects.numbering import next_id
from ulpwatch_service.runs.announcements import announce_run
from ulpwatch_service.runs.queries import worst_job

CANCELLED = "The run was cancelled."

# A baseline goes first, because a run that is already measured is waiting for it.
_PRIORITIES: dict[Purpose, int] = {
    "baseline": 1,
    "commit": 3,
    "schedule": 4,
    "bisection": 5,
    "timing": 5,
    "backfill": 7,
}

#: The statuses that a job may go to from each status.
_NEXT: dict[JobStatus, tuple[JobStatus, ...]] = {
    "queued": ("running", "finished"),  # It finishes at once if its run is cancelled.
    "running": ("waiting", "queued", "finished"),  # It is queued again if its worker is lost.
    "waiting": ("queued", "finished"),  # It is queued again for a rematch.
    "finished": (),
}


def queue_run(
    session: Session,
    commit: Commit,
    ref: str,
    purpose: Purpose,
    pool: str | None = None,
    suite_sha: str | None = None,
) -> Run:
    """Adds a run with one job on `pool`, or by default a job on each of the project's pools."""
    pools = [pool] if pool else session.get_one(Project, commit.project_id).pools
    jobs = [Job(pool=name, priority=_PRIORITIES[purpose], suite_sha=suite_sha) for name in pools]
    run = Run(id=next_id(session, Run), project_id=commit.project_id, ref=ref, purpose=purpose)
    run.commit, run.jobs = commit, jobs
    session.add(run)
    session.flush()
    announce_run(run)
    return run


def queue_partial_job(
    session: Session,
    commit: Commit,
    purpose: Purpose,
    keys: Iterable[Key],
    baseline: Job | None,
    like: Job,
) -> Job:
    """Adds a run whose job gets only these results, with the pool, base and suites of `like`."""
    suite_sha = suite_between(baseline, like)
    [job] = queue_run(session, commit, commit.sha, purpose, like.pool, suite_sha).jobs
    job.kind, job.wanted_base = "partial", like.base
    job.selection, job.baseline = [list(key) for key in sorted(keys)], baseline
    return job


def queue_baseline(
    session: Session,
    commit: Commit,
    pool: str,
    base: str,
    suite_sha: str | None,
    purpose: Purpose = "baseline",
) -> Job:
    """Adds a whole run for the sake of its results, which is meant for a worker with this base."""
    [job] = queue_run(session, commit, commit.sha, purpose, pool, suite_sha).jobs
    job.wanted_base = job.meant_for = base
    return job


def suite_between(earlier: Job | None, later: Job) -> str | None:
    """The suites for a commit between two. If the earlier had to borrow some, it may have to."""
    return later.suite_sha or (earlier.suite_sha if earlier else None)


def set_status(job: Job, status: JobStatus, progress: str = "") -> None:
    """The one place where a job's status changes. Its run's status follows."""
    if status not in _NEXT[job.status]:
        raise ValueError(f"job {job.id} is {job.status}, so it cannot become {status}")
    run, was_running = job.run, job.status == "running"
    job.status, job.progress, job.progress_done, job.progress_total = status, progress, None, None
    job.lease, job.lease_expires_at = None, None
    if status == "running" and run.status != "running":
        announce_run(run)
        run.status = "running"
    elif was_running and all(_is_unstarted(one) for one in run.jobs):
        run.status = "queued"
    elif all(one.status == "finished" for one in run.jobs):
        _finish_run(run, job)


def queue_again(job: Job, wanted_base: str) -> None:
    """Puts a waiting job back in the queue, for its rematch or to be measured anew."""
    set_status(job, "queued", "Waiting to be measured again")
    job.attempts, job.wanted_base = 0, wanted_base


def forget_measurements(job: Job) -> None:
    """For a job that no worker with its base is left to go on with."""
    job.report_parts, job.environment, job.reused, job.complete = [], None, None, False
    job.shards, job.restarts = [], job.restarts + 1
    if job.kind == "whole":
        job.rematches, job.baseline = [], None
    for rematch in job.rematches:
        rematch.answer = None


def finish_job(job: Job, verdict: Verdict | None, reason: str) -> None:
    """Ends a job, and its run too if this was the last of its jobs."""
    job.verdict, job.reason, job.finished_at = verdict, reason, now()
    job.early_failures, job.report_parts, job.shards = None, [], []
    set_status(job, "finished")


def drop_job(job: Job, verdict: Verdict | None, reason: str) -> None:
    """Ends a job without judging it. A report that it kept is lost, so it is no baseline."""
    job.complete = False
    finish_job(job, verdict, reason)


def cancel_jobs(run: Run, unfinished: Iterable[Job]) -> None:
    for job in unfinished:
        drop_job(job, None, CANCELLED)
    run.status, run.verdict, run.reason = "cancelled", None, CANCELLED


def _is_unstarted(job: Job) -> bool:
    return job.status == "queued" and not (job.has_report or job.shards)


def _finish_run(run: Run, last: Job) -> None:
    worst = worst_job(run)
    run.status, run.finished_at = "finished", last.finished_at
    run.verdict, run.reason = worst.verdict, worst.reason
    if len(run.jobs) > 1 and worst.verdict:
        run.reason = f"On {worst.pool}: {worst.reason}"
    announce_run(run)
