"""Noticing that a regression is gone, or that nothing checks for it any longer."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.compare import compare
from ulpwatch.report import Result
from ulpwatch_service.regressions import UNRESOLVED, change_state, of_pool
from ulpwatch_service.results import load_report
from ulpwatch_service.tables import Commit, Job, Regression, Run
from ulpwatch_service.worsenings import keys_of, only


def notice_recoveries(session: Session, job: Job) -> None:
    """Holds the regressions of a job's pool against the newest commit that has results."""
    if (newest := _newest_complete(session, job)) is None:
        return
    for regression in session.scalars(of_pool(job).where(Regression.state.in_(UNRESOLVED))).all():
        if not _is_later(newest, regression):
            continue
        present = _members_at(session, regression, newest)
        if regression.members and not present:
            regression.removed_job = regression.removed_job or newest
            continue
        regression.removed_job = None
        if all(result.status == "pass" and not result.newly_wrong for result in present):
            change_state(regression, "fixed", None, f"It is gone at {newest.run.commit.short}.")
            regression.fixed_job = newest


def _is_later(job: Job, regression: Regression) -> bool:
    bad = regression.first_bad
    if not bad.mainline:  # A force push removed it.
        return job.id > regression.job_id
    return (job.run.commit.depth, job.id) > (bad.depth, regression.job_id)


def _members_at(session: Session, regression: Regression, job: Job) -> list[Result]:
    """The members that the suite still has."""
    report = only(load_report(session, job, regression.checks), keys_of(regression.members))
    if regression.kind == "accuracy":
        report = compare(report, load_report(session, regression.good_job, regression.checks))
    return [result for result in report.results if result.change != "removed"]


def _newest_complete(session: Session, job: Job) -> Job | None:
    return session.scalar(
        select(Job)
        .join(Job.run)
        .join(Run.commit)
        .where(Commit.project_id == job.run.project_id, Commit.mainline.is_(True))
        .where(Job.pool == job.pool, Job.complete, Job.status == "finished")
        .order_by(Commit.depth.desc(), Job.id.desc())
        .limit(1)
    )
