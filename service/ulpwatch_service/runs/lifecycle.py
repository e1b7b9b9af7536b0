"""Creating, finding and finishing runs."""

from collections.abc import Iterable

from sqlalchemy.orm import Session

from ulpwatch.report import Key
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.tables.core import Commit, Job, Project, Purpose, Run, Verdict
from ulpwatch_service.runs.announcements import announce_run
from ulpwatch_service.runs.queries import worst_job

# A baseline goes first, because a run that is already measured is waiting for it.
_PRIORITIES: dict[Purpose, int] = {
    "baseline": 1,
    "commit": 3,
    "bisection": 5,
    "timing": 5,
    "backfill": 7,
}


def queue_run(
    session: Session,
    commit: Commit,
    ref: str,
    purpose: Purpose,
    pool: str | None = None,
    suite_sha: str | None = None,
) -> Run:
    """It has a job on that pool, or else on each of its project's."""
    pools = [pool] if pool else session.get_one(Project, commit.project_id).pools
    jobs = [Job(pool=name, priority=_PRIORITIES[purpose], suite_sha=suite_sha) for name in pools]
    run = Run(project_id=commit.project_id, commit=commit, ref=ref, purpose=purpose, jobs=jobs)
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
    """It gets only these results, on the pool of `like` and with its suites."""
    [job] = queue_run(session, commit, commit.sha, purpose, like.pool, like.suite_sha).jobs
    job.selection, job.baseline = [list(key) for key in sorted(keys)], baseline
    return job


def finish_job(job: Job, verdict: Verdict | None, reason: str) -> None:
    """Ends a job, and its run too once every job has answered."""
    job.status, job.verdict, job.reason, job.finished_at = "finished", verdict, reason, now()
    job.lease, job.lease_expires_at, job.report, job.progress = None, None, None, ""
    run = job.run
    if all(sibling.status == "finished" for sibling in run.jobs):
        worst = worst_job(run)
        run.status, run.finished_at = "finished", job.finished_at
        run.verdict, run.reason = worst.verdict, worst.reason
        if len(run.jobs) > 1 and worst.verdict:
            run.reason = f"On {worst.pool}: {worst.reason}"
        announce_run(run)
