"""Giving each worsening its regression, so that numbers and decisions outlast a change of range."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy.orm import Session

from ulpwatch.report import Key
from ulpwatch.verdict.compare import compare, only
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.regressions import Regression, RegressionKind
from ulpwatch_service.regressions.members import keys_of
from ulpwatch_service.regressions.records import change_state, place, split_off
from ulpwatch_service.regressions.rule.line import Line
from ulpwatch_service.regressions.rule.ranges import BUILD, Worsening
from ulpwatch_service.results.store import load_report

#: The worsenings of each regression. One that has none is no longer shown by any results.
Matches = dict[Regression, list[Worsening]]


def match(
    regressions: Sequence[Regression], found: Sequence[Worsening]
) -> tuple[Matches, list[Worsening]]:
    """Also returns the worsenings that are on no record."""
    candidates: dict[tuple[RegressionKind, Key], list[Regression]] = defaultdict(list)
    for regression in regressions:
        for key in keys_of(regression.members) or [BUILD]:
            candidates[regression.kind, key].append(regression)
    matches: Matches = {regression: [] for regression in regressions}
    unknown = []
    for one in found:
        fits = [(fit, r) for r in candidates[one.kind, one.key] if (fit := _fit(r, one))]
        if fits:
            matches[max(fits, key=lambda pair: pair[0])[1]].append(one)
        else:
            unknown.append(one)
    return matches, unknown


def _fit(regression: Regression, one: Worsening) -> int:
    """How well a regression with the same kind and result fits. 0 means not at all."""
    good, bad = regression.good_job, regression.job
    if regression.by_upgrade or one.upgrade:
        pairs = (good.base_digest, bad.base_digest), (good.environment_id, bad.environment_id)
        return 3 * (regression.by_upgrade and one.upgrade in pairs)
    if not regression.first_bad.mainline:  # It may be back in an amended or a rebased commit.
        return int(regression.state != "fixed")
    low, high = regression.last_good.depth, regression.first_bad.depth
    if high == one.bad.depth:
        return 3
    return 2 * (one.good.depth < high and low < one.bad.depth)


def by_range(found: Sequence[Worsening]) -> list[list[Worsening]]:
    groups: dict[object, list[Worsening]] = defaultdict(list)
    for one in found:
        groups[one.kind, one.good.depth, one.bad.depth, one.upgrade].append(one)
    return list(groups.values())


def open_regression(session: Session, line: Line, found: Sequence[Worsening]) -> Regression:
    first = found[0]
    regression = Regression(project_id=line.project_id, kind=first.kind, state="open")
    regression.trail = [first.good.job_id, first.bad.job_id]
    _place(session, regression, found)
    return regression


def move(session: Session, regression: Regression, found: Sequence[Worsening]) -> list[Regression]:
    """Gives a regression its worsenings' range, and splits it if they have several.

    It returns the parts, or nothing if all is as it was.
    """
    groups = by_range(found)
    ends = {(one.good.job_id, one.bad.job_id) for one in found}
    same_keys = {one.key for one in found} == (keys_of(regression.members) or {BUILD})
    if len(groups) == 1 and same_keys and (regression.good_job_id, regression.job_id) in ends:
        return []
    old_good, old_bad, trail = regression.good_job, regression.job, regression.trail
    parts = [regression, *(split_off(regression) for _ in groups[1:])]
    for part, group in zip(parts, groups, strict=True):
        _place(session, part, group)
        if _is_inside(part, old_good, old_bad):
            tried = {old_good.run.commit_id, old_bad.run.commit_id}
            ends_now = (job for job in (part.good_job, part.job) if job.run.commit_id not in tried)
            part.trail = [*trail, *(job.id for job in ends_now)]
            continue
        part.trail = [part.good_job.id, part.job.id]
        if part.state == "accepted" and _is_worse(session, part, old_bad):
            why = f"At {part.first_bad.short} it is worse than what was accepted."
            change_state(session, part, "open", None, why)
    return parts


def _place(session: Session, regression: Regression, found: Sequence[Worsening]) -> None:
    good, bad = (session.get_one(Job, job.job_id) for job in (found[0].good, found[0].bad))
    place(session, regression, good, bad, [one.member for one in found if one.member])


def _is_inside(regression: Regression, good: Job, bad: Job) -> bool:
    low, high = good.run.commit, bad.run.commit
    inside = low.depth <= regression.last_good.depth and regression.first_bad.depth <= high.depth
    return high.mainline and inside


def _is_worse(session: Session, regression: Regression, accepted: Job) -> bool:
    keys, checks = keys_of(regression.members), regression.checks
    now, then = (only(load_report(session, j, checks), keys) for j in (regression.job, accepted))
    return any(result.newly_wrong for result in compare(now, then).results)
