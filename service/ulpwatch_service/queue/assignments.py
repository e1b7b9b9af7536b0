"""Working out what a worker has to do for the job that it claims."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.codec import from_data
from ulpwatch.verdict.rematch_records import Request
from ulpwatch_service.db.tables.core import Commit, Job, JobShard, Rematch, Run
from ulpwatch_service.queue.bisection_inputs import inputs_to_bisect
from ulpwatch_service.queue.carrying import may_serve
from ulpwatch_service.queue.interface import (
    LastTime,
    MeasureAssignment,
    RematchAssignment,
    ReusableJob,
    Source,
    commits_of,
)
from ulpwatch_service.queue.sharding import may_split, shard_to_run
from ulpwatch_service.results.store import cases_marked
from ulpwatch_service.runs.full_runs import reason_to_run_all
from ulpwatch_service.runs.queries import mainline_results
from ulpwatch_service.runs.rematches import next_rematch


def source_of(job: Job) -> Source:
    """What to build for a job. If it reused results, that is the commit that they came from."""
    job = job.reused or job
    return Source(job.run.commit.sha, job.suite_sha, job.run.fork, job.run.project.subfolder)


def rematch_due(job: Job) -> Rematch | None:
    """The rematch that the job is claimed for, unless it has yet to be measured at all."""
    return next_rematch(job) if job.has_report else None


def commits_needed(job: Job) -> set[str]:
    """All that the job's worker may check out."""
    rival = rematch.rival if (rematch := rematch_due(job)) else None
    return commits_of(source_of(job), source_of(rival) if rival else None)


def assignment_for(
    session: Session, job: Job, shard: JobShard | None
) -> MeasureAssignment | RematchAssignment:
    if rematch := rematch_due(job):
        rival = source_of(rematch.rival) if rematch.rival else None
        return RematchAssignment(from_data(Request, rematch.request), rival)
    selection, last_time = frozenset(job.selected), _last_time(session, job)
    earlier = job.earlier.run.commit.sha if job.earlier else None
    if shard is None:
        reusable, steps = _reusable_job(session, job), inputs_to_bisect(session, job)
        return MeasureAssignment(
            selection, reusable, last_time, may_split(job), earlier=earlier, steps=steps
        )
    part, build_key = shard_to_run(session, shard), f"{job.id} {job.started_at}"
    return MeasureAssignment(
        selection, None, last_time, shard=part, build_key=build_key, earlier=earlier
    )


def last_job(session: Session, job: Job) -> Job | None:
    """The newest with results of the same ref, commit or parent, or else the default branch's."""
    run, commit = job.run, job.run.commit
    query = select(Job).join(Job.run).join(Run.commit).where(Run.project_id == run.project_id)
    query = query.where(Job.pool == job.pool, Job.complete, Job.status == "finished")
    related = (Run.ref == run.ref) | Commit.sha.in_([commit.sha, commit.parent])
    last = session.scalar(query.where(related).order_by(Job.id.desc()).limit(1))
    return last or session.scalar(mainline_results(run.project_id, job.pool).limit(1))


def _last_time(session: Session, job: Job) -> LastTime | None:
    if (last := last_job(session, job)) is None:
        return None
    failed = cases_marked(session, last, ("newly_wrong", "flaky"))
    changed = cases_marked(session, last, ("already_failing", "improved", "changed", "new"))
    return LastTime(last.run.commit.sha, failed, changed)


def _reusable_job(session: Session, job: Job) -> ReusableJob | None:
    """The parent's job, or else the nearest ancestor's on the default branch."""
    run, commit = job.run, job.run.commit
    if job.kind == "partial" or reason_to_run_all(session, job):
        return None
    parents = select(Job).join(Job.run).join(Run.commit).where(Job.pool == job.pool)
    parents = parents.where(Commit.project_id == commit.project_id, Commit.sha == commit.parent)
    parents = parents.where(Job.complete, Job.status == "finished").order_by(Job.id.desc())
    below = run.merge_base.depth + 1 if run.merge_base else commit.depth
    ancestors = mainline_results(commit.project_id, job.pool).where(Commit.depth < below)
    found = session.scalar(parents.limit(1)) or session.scalar(ancestors.limit(1))
    if not (found and may_reuse(session, job, found)):
        return None
    return ReusableJob(found.id, source_of(found).sha)


def may_reuse(session: Session, job: Job, other: Job) -> bool:
    query = select(Job.id).join(Job.run).where(Job.id == other.id, may_serve(job), ~Job.doubted)
    return job.kind == "whole" and session.scalar(query) is not None
