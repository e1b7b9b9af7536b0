"""Taking what a worker hands in, and moving each job on as far as it can go.

Whoever passes a session holds the project's lock.
"""

import logging

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from ulpwatch.codec import to_data
from ulpwatch.report import Report
from ulpwatch.verdict.compare import compare
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.judging.baselines import Baseline, Pending, choose_baseline
from ulpwatch_service.judging.partial_job import judge_partial_job
from ulpwatch_service.judging.whole_job import judge_whole_job
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.regressions.acceptance import carry_acceptances
from ulpwatch_service.regressions.bisection.progress import advance_bisections
from ulpwatch_service.regressions.settling import settle_after
from ulpwatch_service.regressions.slow_creep import search_for_slow_creep
from ulpwatch_service.results.store import load_report
from ulpwatch_service.runs.environments import record_environment
from ulpwatch_service.runs.lifecycle import drop_job, set_status
from ulpwatch_service.runs.rematches import next_rematch

logger = logging.getLogger(__name__)


def take_report(session: Session, job: Job, report: Report) -> None:
    """Judges a running job, or keeps its report until its baseline or its rematch is ready."""
    set_status(job, "waiting")
    job.errors, job.error_code = list(report.errors), report.error_code
    job.code_digest = report.code_digest
    whole = job.kind == "whole"
    if any(result.status != "unsupported" or not whole for result in report.results):
        job.environment = record_environment(session, job.run.project_id, report.environment)
        job.complete = whole and not report.errors
    else:
        job.base_versions = report.environment or None
    session.flush()
    if not _advance(session, job, report):
        job.report = report


def take_reused(session: Session, job: Job, other: Job) -> None:
    """Judges a running job by the measurements of an earlier job that it reuses."""
    job.reused = other.reused or other
    take_report(session, job, compare(load_report(session, other), None))


def take_answer(session: Session, job: Job, answer: Answer) -> None:
    """Judges a running job whose worker has carried out its rematch."""
    set_status(job, "waiting")
    rematch = next_rematch(job)
    assert rematch, "the job was claimed for one"
    rematch.answer = to_data(answer)
    _advance(session, job, None)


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


def _resume_bisections(database: Database) -> None:
    """Advances each bisection whose last job was cancelled or failed before it stored a report."""
    query = select(Job.id, Regression.project_id).join(Regression.awaited_job)
    with database.read() as session:
        stalled = session.execute(query.where(Job.status == "finished").distinct()).all()
    for job_id, project_id in stalled:
        with database.write() as session:
            lock_project(session, project_id)
            _follow_up(session, session.get_one(Job, job_id))


def _resume(database: Database, job_id: int, project_id: int) -> bool:
    """Tries again to judge a waiting job, and says whether it is now finished."""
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
            drop_job(job, "error", f"The report could not be judged: {error!r:.300}")
            return True


def _advance(session: Session, job: Job, report: Report | None) -> bool:
    """Finishes the job, unless it has to wait. Without `report`, it uses the one kept."""
    if job.kind == "whole":
        # Once a job has been measured beside a baseline, it keeps that one.
        pinned = Baseline(job.baseline, job.baseline_note)
        choice = pinned if job.rematches else choose_baseline(session, job)
        if isinstance(choice, Pending):
            job.progress = f"Waiting for the baseline, {choice.commit.short}"
            return False
        judge_whole_job(session, job, report or _stored_report(job), choice)
    elif not (next_rematch(job) and job.environment):
        judge_partial_job(session, job, report or _stored_report(job))
    if job.status != "finished":
        set_status(job, "queued", "Waiting to be measured again")
        job.attempts = 0
        return False
    if job.run.commit.mainline or job.kind == "partial":
        _follow_up(session, job)
    return True


def _stored_report(job: Job) -> Report:
    assert job.report, "a job that waits has one"
    return job.report


def _follow_up(session: Session, job: Job) -> None:
    """Updates the project's regressions with what a finished job shows."""
    if settle_after(session, job):
        advance_bisections(session, job)
    carry_acceptances(session, job.run.project_id)
