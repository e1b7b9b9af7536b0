"""Taking a project's unfinished jobs off the pools that it no longer lists."""

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, Project, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.runs.announcements import announce_run
from ulpwatch_service.runs.lifecycle import cancel_jobs, drop_job
from ulpwatch_service.runs.logs import append_log

_UNFINISHED = Job.status.in_(("queued", "running", "waiting"))
#: The purposes of the runs that have a job on every pool. Any other run serves one pool's history.
_ON_EVERY_POOL = ("commit", "schedule", "backfill")


def leave_dropped_pools(database: Database) -> None:
    """Moves each such job to the project's present pools, or else cancels it."""
    in_use = select(Run.project_id, Job.pool).join(Job.run).where(_UNFINISHED).distinct()
    with database.read() as session:
        listed = dict(session.execute(select(Project.id, Project.pools)).all())
        due = {id for id, pool in session.execute(in_use) if pool not in listed.get(id, [pool])}
    for project_id in due:
        with database.write() as session:
            project = lock_project(session, project_id)
            query = select(Job).join(Job.run).where(Run.project_id == project_id, _UNFINISHED)
            query = query.where(Job.pool.not_in(project.pools)).order_by(Job.id)
            jobs = session.scalars(query.with_for_update(key_share=True, of=Job)).all()
            for run in dict.fromkeys(job.run for job in jobs):
                _leave(session, run, [job for job in jobs if job.run is run])


def _leave(session: Session, run: Run, stranded: list[Job]) -> None:
    awaiting = Regression.awaited_job_id.in_([job.id for job in stranded])
    session.execute(update(Regression).where(awaiting).values(awaited_job_id=None))
    if run.purpose in _ON_EVERY_POOL:
        stranded = _move(run, stranded)
    for job in stranded:
        append_log(session, job.id, f"\n==> {_why(job)}\n")
    if all(job in stranded or job.is_cancelled for job in run.jobs):
        cancel_jobs(run, stranded)
        run.reason = _why(stranded[0])
    else:
        for job in stranded:
            drop_job(job, None, _why(job))
    announce_run(run)


def _move(run: Run, stranded: list[Job]) -> list[Job]:
    """Gives the run a job on each pool that it lacks, and returns the jobs that are left over."""
    unstarted = [job for job in stranded if job.started_at is None]
    for pool in run.project.pools:
        if any(job.pool == pool for job in run.jobs):
            continue
        if unstarted:
            unstarted.pop(0).pool = pool
        else:
            like = stranded[0]
            run.jobs.append(
                Job(pool=pool, status="queued", priority=like.priority, suite_sha=like.suite_sha)
            )
    return [job for job in stranded if job.is_on_a_dropped_pool]


def _why(job: Job) -> str:
    return f"The job was cancelled, as the project no longer has the pool {job.pool}."
