"""Asking for the check that showed an open regression, once a later commit has changed it."""

from sqlalchemy.orm import Session

from ulpwatch.report import Key, Report
from ulpwatch.verdict.mending import before_and_after, has_its_check
from ulpwatch.verdict.rematch_records import Request
from ulpwatch_service.db.tables.core import Commit, Job
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.regressions.members import place_of
from ulpwatch_service.regressions.records import UNRESOLVED, of_pool
from ulpwatch_service.results.store import find_at


def rechecks_for(session: Session, job: Job, report: Report) -> list[tuple[int, Request]]:
    """The rematches that can show whether such a regression is fixed, each with its rival's id."""
    if not (job.run.commit.mainline and job.complete) or job.run.purpose == "backfill":
        return []
    query = of_pool(job.run.project_id, job.pool).where(Regression.state.in_(UNRESOLVED))
    query = query.where(Regression.kind.in_(("failure", "accuracy")), Commit.mainline)
    ends = [
        (place_of(one.good_job_id, member), place_of(one.job_id, member))
        for one in session.scalars(query.where(Commit.depth < job.run.commit.depth))
        for member in one.members
    ]
    stored = find_at(session, [place for pair in ends for place in pair])
    own = {result.key: result for result in report.results}
    ours: dict[int, list[Key]] = {}
    theirs: dict[int, list[Key]] = {}
    for at_good, at_bad in ends:
        if (bad := stored.get(at_bad)) is None or bad.kind != "check":
            continue
        if not has_its_check(own.get(bad.key), before_and_after(bad, stored.get(at_good))):
            owner = at_good.job_id if bad.with_baseline_check else at_bad.job_id
            theirs.setdefault(owner, []).append(bad.key)
            if bad.key in own and not bad.with_baseline_check:
                ours.setdefault(owner, []).append(bad.key)
    return [
        (owner, Request(our_checks=tuple(ours.get(owner, ())), their_checks=tuple(keys)))
        for owner, keys in theirs.items()
    ]
