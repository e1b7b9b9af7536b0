"""Taking what a worker hands in, and moving each job on as far as it can go."""

import logging

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from ulpwatch.codec import to_data
from ulpwatch.report import Report
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.judging.baselines import Baseline, Pending, choose_baseline
from ulpwatch_service.judging.partial_job import judge_partial_job
from ulpwatch_service.judging.whole_job import judge_whole_job
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.queue.assignments import ReusableJob
from ulpwatch_service.queue.leases import Lease, held_job
from ulpwatch_service.regressions.acceptance import carry_acceptances, stored_worsenings
from ulpwatch_service.regressions.bisection.progress import advance_bisections
from ulpwatch_service.regressions.fixes import notice_fixes
from ulpwatch_service.regressions.records import open_regressions
from ulpwatch_service.regressions.slow_creep import search_for_slow_creep
from ulpwatch_service.results.store import load_measured
from ulpwatch_service.runs.environments import record_environment
from ulpwatch_service.runs.lifecycle import finish_job
from ulpwatch_service.runs.rematches import next_rematch

logger = logging.getLogger(__name__)


def hand_in(database: Database, lease: Lease, work: Report | ReusableJob | Answer) -> None:
    """Judges the job, or keeps its report until its baseline or its rematch is ready.

    `work` is a report, the job whose report serves in its place, or the answer to a rematch.
    It ends the lease.
    """
    with database.write() as session:
        lock_project(session, lease.project.id)
        job = held_job(session, lease)
        job.status, job.lease, job.lease_expires_at = "waiting", None, None
        if isinstance(work, Answer):
            rematch = next_rematch(job)
            assert rematch, "the lease was for one"
            rematch.answer = to_data(work)
            _advance(session, job, None)
            return
        if isinstance(work, ReusableJob):
            reusable = session.get_one(Job, work.job_id)
            job.reused, work = reusable.reused or reusable, load_measured(session, reusable)
        job.errors = list(work.errors)
        whole = job.selection is None
        if any(result.status != "unsupported" or not whole for result in work.results):
            job.environment = record_environment(session, lease.project.id, work.environment)
            job.complete = whole and not work.errors
        session.flush()
        if not _advance(session, job, work):
            job.report = work


def judge_waiting(database: Database) -> None:
    """Judges every report whose baseline has become ready, and queues what follows."""
    query = select(Job.id, Run.project_id).join(Job.run).where(Job.status == "waiting")
    while True:
        with database.read() as session:
            waiting = session.execute(query.order_by(Job.id)).all()
        advanced = [_resume(database, job_id, project_id) for job_id, project_id in waiting]
        if not any(advanced):
            break
    _resume_bisections(database)
    search_for_slow_creep(database)


def join_mainline(database: Database, project_id: int, run_id: int) -> None:
    """Sees to a run that was judged on a branch, and whose commit has since landed as it was."""
    with database.write() as session:
        lock_project(session, project_id)
        for job in session.get_one(Run, run_id).jobs:
            if job.run.commit.mainline and job.verdict in ("pass", "fail"):
                open_regressions(session, job, stored_worsenings(session, job))
                _follow_up(session, job)


def _resume_bisections(database: Database) -> None:
    """Sees to those whose job ended with no report."""
    query = select(Job.id, Regression.project_id).join(Regression.awaited_job)
    with database.read() as session:
        stalled = session.execute(query.where(Job.status == "finished").distinct()).all()
    for job_id, project_id in stalled:
        with database.write() as session:
            lock_project(session, project_id)
            _follow_up(session, session.get_one(Job, job_id))


def _resume(database: Database, job_id: int, project_id: int) -> bool:
    with database.write() as session:
        lock_project(session, project_id)
        job = session.get_one(Job, job_id)
        if job.status != "waiting":
            return False
        try:
            with session.begin_nested():
                return _advance(session, job, None)
        except OperationalError:
            raise  # The database is away, and the sweeper will come back.
        except Exception as error:
            logger.exception("Job %d could not be judged", job_id)
            job.complete = False
            finish_job(job, "error", f"The report could not be judged: {error!r:.300}")
            return True


def _advance(session: Session, job: Job, report: Report | None) -> bool:
    """Finishes the job, unless it has to wait. Without `report`, it uses the one kept."""
    if job.selection is None:
        # A rematch was with the baseline of its time, so that one stays.
        pinned = Baseline(job.baseline, job.baseline_note)
        choice = pinned if job.rematches else choose_baseline(session, job)
        if isinstance(choice, Pending):
            job.progress = f"Waiting for the baseline, {choice.commit.short}"
            return False
        judge_whole_job(session, job, report or _stored_report(job), choice)
    elif not (next_rematch(job) and job.environment):
        judge_partial_job(session, job, report or _stored_report(job))
    if job.status != "finished":
        job.status, job.attempts, job.progress = "queued", 0, "Waiting to be measured again"
        return False
    if job.run.commit.mainline or job.selection is not None:
        _follow_up(session, job)
    return True


def _stored_report(job: Job) -> Report:
    assert job.report, "a job that waits has one"
    return job.report


def _follow_up(session: Session, job: Job) -> None:
    advance_bisections(session, job)
    notice_fixes(session, job)
    carry_acceptances(session, job.run.project_id)
