"""Opening and closing regressions of speed.

Two stored times say nothing of each other, so these follow from the stored pairings instead.
"""

from sqlalchemy.orm import Session

from ulpwatch.report import Paired
from ulpwatch.verdict.paired_stats import THRESHOLD
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.regressions.bisection.progress import bisect
from ulpwatch_service.regressions.members import Member, keys_of, without
from ulpwatch_service.regressions.records import (
    UNRESOLVED,
    is_to_be_closed,
    mark_fixed,
    of_pool,
    place,
    reopen,
)
from ulpwatch_service.results.store import find_results
from ulpwatch_service.runs.environments import is_same_hardware
from ulpwatch_service.runs.queries import mainline_results
from ulpwatch_service.runs.rematches import answer_against, queue_timing


def open_slowdown(session: Session, good: Job, bad: Job, members: list[Member]) -> None:
    """Records that a mainline job was slower in a pairing, unless that is on record already."""
    project_id, low, high = bad.run.project_id, good.run.commit.depth, bad.run.commit.depth
    replaced = []
    for other in _slowdowns(session, project_id, bad.pool):
        overlaps = other.last_good.depth < high and low < other.first_bad.depth
        if not other.first_bad.mainline:
            if other.state in UNRESOLVED:
                replaced.append(other)
        elif overlaps and not _is_fixed_by(other, high):
            members = without(members, keys_of(other.members))
    if not members:
        return
    # An amended or a rebased commit keeps the regression of the one that it replaced.
    alike = (other for other in replaced if keys_of(other.members) & keys_of(members))
    regression = next(alike, None) or Regression(project_id=project_id, kind="speed", state="open")
    regression.trail, regression.recheck_job = [good.id, bad.id], None
    place(session, regression, good, bad, members)
    bisect(session, project_id, bad.pool, [regression])


def watch_slowdowns(session: Session, project_id: int, pool: str) -> list[Regression]:
    """Notices fixes. It returns the slowdowns whose commits have left the default branch."""
    slowdowns, left = _slowdowns(session, project_id, pool), []
    newest = session.scalar(mainline_results(project_id, pool).limit(1)) if slowdowns else None
    for regression in slowdowns:
        if not regression.first_bad.mainline:
            if is_to_be_closed(regression):
                left.append(regression)
            continue
        if regression.state == "fixed" and not _is_fixed_by(regression, None):
            reopen(session, regression, "Its fix is not on the default branch.")
        if regression.state not in UNRESOLVED or not newest or not _is_later(newest, regression):
            continue
        present = find_results(session, newest, keys_of(regression.members)).values()
        if all(result.change == "removed" for result in present):
            regression.removed_job = regression.removed_job or newest
            continue
        regression.removed_job = None
        if proof := _recheck(session, regression, newest):
            mark_fixed(session, regression, proof, f"It is gone at {proof.run.commit.short}.")
    return left


def _slowdowns(session: Session, project_id: int, pool: str) -> list[Regression]:
    return list(session.scalars(of_pool(project_id, pool).where(Regression.kind == "speed")))


def _is_fixed_by(regression: Regression, depth: int | None) -> bool:
    """Whether a fix lies on the default branch, and no later than that depth if one is given."""
    proof = regression.fixed_job
    in_time = proof and (depth is None or proof.run.commit.depth <= depth)
    return bool(proof and in_time and _is_later(proof, regression))


def _recheck(session: Session, regression: Regression, newest: Job) -> Job | None:
    """Returns the job whose paired timing shows that a slowdown is gone, if there is one.

    Otherwise it queues such a job, if the newest commit may have made the benchmarks faster.
    """
    keys, last = keys_of(regression.members), regression.recheck_job
    if last and last.status == "finished" and _can_clear(last, regression):
        speeds = [s for s in answer_against(last, last.baseline).speeds if s.key in keys]
        if {s.key for s in speeds} == keys and all(_is_no_slower(s.paired) for s in speeds):
            return last
    if last and last.run.commit_id == newest.run.commit_id:
        return None
    # If the regression was opened after the newest commit ran, nothing has yet looked for a fix.
    found_late = last is None and newest.id < regression.job_id
    speeds = [s for s in answer_against(newest, newest.baseline).speeds if s.key in keys]
    # A branch's commits are each timed beside its merge base, where the slowdown may not be yet.
    from_before = newest.baseline and newest.baseline.run.commit.depth < regression.first_bad.depth
    level = bool(from_before and speeds) and all(_is_no_slower(s.paired) for s in speeds)
    if found_late or level or any(speed.paired.ratio < 1 / THRESHOLD for speed in speeds):
        commit, rivals = newest.run.commit, [regression.good_job]
        regression.recheck_job = queue_timing(session, commit, "timing", keys, rivals, newest)
        regression.recheck_job.wanted_base = regression.job.base
    return None


def _can_clear(job: Job, regression: Regression) -> bool:
    """A kernel may be slower on one kind of hardware alone."""
    is_alike = is_same_hardware(job.environment, regression.job.environment)
    return is_alike and _is_later(job, regression)


def _is_no_slower(paired: Paired) -> bool:
    return (paired.ratio < THRESHOLD and paired.low <= 1) or paired.pace == "same"


def _is_later(job: Job, regression: Regression) -> bool:
    commit, bad = job.run.commit, regression.first_bad
    return commit.mainline and (commit.depth, job.id) > (bad.depth, regression.job_id)
