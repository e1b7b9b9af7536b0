"""Asking for the check that showed an open regression, once a later commit has changed it."""

from sqlalchemy.orm import Session

from ulpwatch.report import Key, Report
from ulpwatch.verdict.mending import before_and_after, has_its_check
from ulpwatch.verdict.rematch_records import Request
from ulpwatch_service.db.tables.core import Commit, Job
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.regressions.members import keys_of
from ulpwatch_service.regressions.records import UNRESOLVED, of_pool
from ulpwatch_service.results.store import find_results
from ulpwatch_service.runs.rematches import add_rematch


def add_rechecks(session: Session, job: Job, report: Report) -> None:
    """Adds the rematches by which a whole job can show whether such a regression is fixed."""
    if not (job.run.commit.mainline and job.complete) or job.run.purpose == "backfill":
        return
    query = of_pool(job.run.project_id, job.pool).where(Regression.state.in_(UNRESOLVED))
    query = query.where(Regression.kind.in_(("failure", "accuracy")), Commit.mainline)
    own = {result.key: result for result in report.results}
    for regression in session.scalars(query.where(Commit.depth < job.run.commit.depth)).all():
        keys = keys_of(regression.members)
        goods = find_results(session, regression.good_job, keys)
        requests: dict[Job, list[Key]] = {}
        for key, bad in find_results(session, regression.job, keys).items():
            if bad.kind == "check" and not has_its_check(
                own.get(key), before_and_after(bad, goods.get(key))
            ):
                owner = regression.good_job if bad.with_baseline_check else regression.job
                requests.setdefault(owner, []).append(key)
        for owner, changed in requests.items():
            present = tuple(key for key in changed if key in own and owner is regression.job)
            add_rematch(job, owner, Request(our_checks=present, their_checks=tuple(changed)))
