"""Asking for what showed an open regression, where a commit's own run does not have it.

A later commit may have changed the check, and a run may not give a test its derived inputs.
"""

from collections.abc import Iterator
from dataclasses import replace

from sqlalchemy import ColumnElement
from sqlalchemy.orm import Session

from ulpwatch.report import Key, Report, Result
from ulpwatch.verdict.compare import compare
from ulpwatch.verdict.confirm import TRIES
from ulpwatch.verdict.mending import BeforeAndAfter, before_and_after, has_its_check, inputs_to_try
from ulpwatch.verdict.rematch_records import Request, Retry
from ulpwatch_service.db.tables.core import Commit, Job
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.regressions.members import place_of
from ulpwatch_service.regressions.records import UNRESOLVED, of_pool
from ulpwatch_service.results.store import find_at


def rechecks_for(session: Session, job: Job, report: Report) -> list[tuple[int | None, Request]]:
    """The rematches that can show whether such a regression is fixed, each with its rival's id."""
    if not (job.run.commit.mainline and job.complete) or job.run.purpose == "backfill":
        return []
    own = {result.key: result for result in report.results}
    ours: dict[int, list[Key]] = {}
    theirs: dict[int, list[Key]] = {}
    lost: dict[Key, tuple[str, ...]] = {}
    for owner, bad, sides in _losses(session, job, Commit.depth < job.run.commit.depth):
        if not has_its_check(now := own.get(bad.key), sides):
            theirs.setdefault(owner, []).append(bad.key)
            if now and not bad.with_baseline_check:
                ours.setdefault(owner, []).append(bad.key)
        elif now and now.status == "pass" and set(inputs := inputs_to_try(sides)) - {*now.derived}:
            lost[bad.key] = tuple(dict.fromkeys(lost.get(bad.key, ()) + inputs))
    requests: list[tuple[int | None, Request]] = [
        (owner, Request(our_checks=tuple(ours.get(owner, ())), their_checks=tuple(keys)))
        for owner, keys in theirs.items()
    ]
    if retries := tuple(Retry(*key, 1, inputs=inputs) for key, inputs in lost.items()):
        requests.append((None, Request(retries)))
    return requests


def with_lost_inputs(
    session: Session, job: Job, report: Report, before: Report, request: Request
) -> Request:
    """A bisection's step tries the inputs that were lost, where its baseline's result lacks them.

    The step would otherwise pass for good, whatever its code does with them.
    """
    olds = {old.key: old for old in before.results if old.status == "pass"}
    results = compare(report, before).results
    passed = {r.key for r in results if r.status == "pass" and not r.newly_wrong} & olds.keys()
    lost: dict[Key, tuple[str, ...]] = {}
    for _, bad, sides in _losses(session, job, Commit.depth > job.run.commit.depth):
        if bad.key in passed and set(inputs := inputs_to_try(sides)) - {*olds[bad.key].derived}:
            lost[bad.key] = tuple(dict.fromkeys(lost.get(bad.key, ()) + inputs))
    others = (retry for retry in request.retries if (retry.case, retry.mode) not in lost)
    retries = (Retry(*key, TRIES, inputs=inputs, explores=True) for key, inputs in lost.items())
    return replace(request, retries=(*others, *retries))


def _losses(
    session: Session, job: Job, where: ColumnElement[bool]
) -> Iterator[tuple[int, Result, BeforeAndAfter]]:
    """Each check of an unresolved regression, with the id of the job whose commit has that check.

    One that is being bisected counts too, since each step asks anew whether it is fixed.
    `where` is a condition on the regression's first bad commit.
    """
    is_watched = Regression.state.in_(UNRESOLVED) | Regression.awaited_job_id.is_not(None)
    query = of_pool(job.run.project_id, job.pool).where(is_watched)
    query = query.where(Regression.kind.in_(("failure", "accuracy")), Commit.mainline)
    ends = [
        (place_of(one.good_job_id, member), place_of(one.job_id, member))
        for one in session.scalars(query.where(where))
        for member in one.members
    ]
    stored = find_at(session, [place for pair in ends for place in pair])
    for at_good, at_bad in ends:
        if (bad := stored.get(at_bad)) and bad.kind == "check":
            owner = at_good.job_id if bad.with_baseline_check else at_bad.job_id
            yield owner, bad, before_and_after(bad, stored.get(at_good))
