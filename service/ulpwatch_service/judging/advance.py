"""Taking what a worker hands in, and moving each job on as far as it can go.

Whoever passes a session holds the project's lock.
"""

import logging
from contextlib import suppress

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from ulpwatch.codec import to_data
from ulpwatch.report import Report
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, ReportPart, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.errors import NotFound
from ulpwatch_service.judging.baselines import (
    Baseline,
    OnAnotherBase,
    Pending,
    Unobtainable,
    choose_baseline,
)
from ulpwatch_service.judging.hold import HoldLost, JudgingHold, discard_rows, is_held, take_hold
from ulpwatch_service.judging.partial_job import judge_partial_job
from ulpwatch_service.judging.whole_job import judge_whole_job, store_unjudged
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.regressions.settling import settle_after
from ulpwatch_service.regressions.slow_creep import search_for_slow_creep
from ulpwatch_service.results.waiting_reports import waiting_report
from ulpwatch_service.runs.environments import record_environment
from ulpwatch_service.runs.lifecycle import drop_job, forget_measurements, queue_again, set_status
from ulpwatch_service.runs.rematches import next_rematch

logger = logging.getLogger(__name__)

#: A worker whose base changed with every job would otherwise measure one commit for ever.
MAX_RESTARTS = 3


def take_report(session: Session, job: Job, report: Report, parts: list[ReportPart]) -> None:
    """Leaves a running job waiting to be judged. `parts` are those of the report.

    If the job's shards have recorded its environment, `report` need not have their results.
    """
    set_status(job, "waiting")
    job.errors, job.error_code = list(report.errors), report.error_code
    job.report_parts, job.not_carried = parts, report.not_carried or job.not_carried
    job.acceptances = report.acceptances or None
    whole = job.kind == "whole"
    if any(result.status != "unsupported" or not whole for result in report.results):
        job.environment = record_environment(session, job.run.project_id, report.environment)
    if job.environment:
        job.complete = whole and not report.errors
    else:
        job.base_versions = report.environment or None


def take_answer(job: Job, answer: Answer) -> None:
    """The same, for a job whose worker has carried out its rematch."""
    set_status(job, "waiting")
    rematch = next_rematch(job)
    assert rematch, "the job was claimed for one"
    rematch.answer = to_data(answer)


def judge_waiting(database: Database, at_hand: dict[int, Report] | None = None) -> None:
    """Judges every report whose baseline is ready, and queues what follows.

    `at_hand` has the reports that need not be unpacked, by job.
    """
    query = select(Job.id, Run.project_id).join(Job.run).where(Job.status == "waiting")
    at_hand = dict(at_hand or {})
    while True:
        with database.read() as session:
            waiting = session.execute(query.order_by(Job.id)).all()
        moved = [_advance(database, project, id, at_hand.pop(id, None)) for id, project in waiting]
        if not any(moved):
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
            settle_after(session, session.get_one(Job, job_id))


def _advance(database: Database, project_id: int, job_id: int, report: Report | None) -> bool:
    """Says whether that may let a waiting job go on."""
    with suppress(NotFound):  # The project has been removed.
        with database.write() as session:
            lock_project(session, project_id)
            job = session.get_one(Job, job_id)
            if job.status != "waiting" or is_held(job) or not (choice := _prepare(session, job)):
                return job.status == "finished"
            hold = take_hold(database, session, job)
        try:
            with hold.kept():
                _judge(hold, report, choice)
        except HoldLost:
            hold.clean_up()
        return True
    return False


def _prepare(session: Session, job: Job) -> Baseline | Unobtainable | None:
    """Gives the job its baseline. If it cannot be judged yet, this sees to what it lacks."""
    if next_rematch(job) and (job.kind == "whole" or job.environment):
        queue_again(job, job.base)
        return None
    if job.kind == "partial" or job.rematches:  # Once measured beside a baseline, it keeps that.
        return Baseline(job.baseline, job.baseline_note)
    match choice := choose_baseline(session, job):
        case Baseline(other, note):
            job.baseline, job.baseline_note = other, note
            return choice
        case Unobtainable(reason):
            job.baseline, job.baseline_note = None, reason
            return choice
        case Pending(commit):
            job.progress = f"Waiting for the baseline, {commit.short}"
        case OnAnotherBase(other) if job.restarts < MAX_RESTARTS:
            forget_measurements(job)
            queue_again(job, other.base)
        case OnAnotherBase():
            reason = "The workers' environment kept changing, so no baseline was comparable."
            drop_job(job, "error", reason)
    return None


def _judge(hold: JudgingHold, report: Report | None, choice: Baseline | Unobtainable) -> None:
    try:
        with hold.read() as (session, job):
            report, kind = report or waiting_report(session, job), job.kind
        if isinstance(choice, Unobtainable):
            store_unjudged(hold, report, choice.reason)
        elif kind == "whole":
            judge_whole_job(hold, report)
        else:
            judge_partial_job(hold, report)
    except (OperationalError, HoldLost, NotFound):
        raise  # If the database is away, the sweeper will come back.
    except Exception as error:
        logger.exception("Job %d could not be judged", hold.job_id)
        with hold.write() as (session, job):
            discard_rows(session, job)
            drop_job(job, "error", f"The report could not be judged: {error!r:.300}")
