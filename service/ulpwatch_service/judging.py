"""From a worker's report to a verdict."""

import logging

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from ulpwatch.codec import from_data, to_data
from ulpwatch.compare import compare, judge
from ulpwatch.report import Report
from ulpwatch_service.baselines import Baseline, Pending, Unobtainable, choose_baseline
from ulpwatch_service.bisection.partial_runs import finish_partial_job
from ulpwatch_service.bisection.progress import advance_bisections
from ulpwatch_service.database import Database
from ulpwatch_service.environments import record_environment
from ulpwatch_service.leases import Lease, held_job
from ulpwatch_service.projects import lock_project
from ulpwatch_service.recovery import notice_recoveries
from ulpwatch_service.regressions import open_regressions
from ulpwatch_service.results import load_report, store_results
from ulpwatch_service.runs import finish_job
from ulpwatch_service.series import store_points
from ulpwatch_service.tables import Job, Regression, Run
from ulpwatch_service.triage import with_accepted_levels

logger = logging.getLogger(__name__)


def hand_in(database: Database, lease: Lease, report: Report) -> None:
    """Stores and judges a report, or keeps it until its baseline is ready. It ends the lease."""
    with database.write() as session:
        lock_project(session, lease.project_id)
        job = held_job(session, lease)
        job.status, job.lease, job.lease_expires_at = "waiting", None, None
        job.errors = list(report.errors)
        whole = job.selection is None
        if any(result.status != "unsupported" or not whole for result in report.results):
            job.environment = record_environment(session, lease.project_id, report.environment)
            job.complete = whole and not report.errors
        session.flush()
        if not _settle(session, job, report):
            job.report = to_data(report)


def judge_waiting(database: Database) -> None:
    """Judges every report whose baseline has become ready, and resumes bisections."""
    query = select(Job.id, Run.project_id).join(Job.run).where(Job.status == "waiting")
    while True:
        with database.read() as session:
            waiting = session.execute(query.order_by(Job.id)).all()
        settled = [_resume(database, job_id, project_id) for job_id, project_id in waiting]
        if not any(settled):
            break
    _resume_bisections(database)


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
                return _settle(session, job, None)
        except OperationalError:
            raise  # The database is away, and the sweeper will come back.
        except Exception as error:
            logger.exception("Job %d could not be judged", job_id)
            job.complete = False
            finish_job(job, "error", f"The report could not be judged: {error!r:.300}")
            return True


def _settle(session: Session, job: Job, report: Report | None) -> bool:
    """Finishes the job, unless it has to wait. Without `report`, it uses the one kept."""
    if job.selection is not None:
        assert report, "a bisection's job never waits"
        finish_partial_job(session, job, report)
        _follow_up(session, job)
        return True
    choice = choose_baseline(session, job)
    if isinstance(choice, Pending):
        job.progress = f"Waiting for the baseline, {choice.commit.short}"
        return False
    report = report or from_data(Report, job.report)
    if isinstance(choice, Unobtainable):
        _store(session, job, report, Baseline(None, choice.reason))
        finish_job(job, "error", choice.reason)
        return True
    report = _store(session, job, report, choice)
    judgement = judge(report)
    finish_job(job, "pass" if judgement.passed else "fail", judgement.reason)
    if job.run.commit.mainline:
        open_regressions(session, job, report)
        _follow_up(session, job)
    return True


def _follow_up(session: Session, job: Job) -> None:
    advance_bisections(session, job)
    notice_recoveries(session, job)


def _store(session: Session, job: Job, report: Report, baseline: Baseline) -> Report:
    job.baseline, job.baseline_note = baseline.job, baseline.note
    # When nothing ran, listing all of the baseline's results as removed would only hide the cause.
    before = load_report(session, baseline.job) if baseline.job and job.environment else None
    report = compare(report, before and with_accepted_levels(session, job, before))
    store_results(session, job, report)
    store_points(session, job, report)
    return report
