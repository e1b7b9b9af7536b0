"""Noticing that a regression is gone, or that nothing checks for it any longer."""

from sqlalchemy.orm import Session

from ulpwatch.report import Paired, Result
from ulpwatch.verdict.compare import compare, compare_result
from ulpwatch.verdict.paired_stats import THRESHOLD
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.regressions.records import UNRESOLVED, change_state, of_pool
from ulpwatch_service.regressions.worsenings import keys_of, only
from ulpwatch_service.results.store import find_results, load_report
from ulpwatch_service.runs.queries import mainline_results
from ulpwatch_service.runs.rematches import answer_against, queue_timing


def notice_fixes(session: Session, job: Job) -> None:
    """Marks as fixed each regression of the job's pool that the newest results no longer show."""
    if (newest := session.scalar(mainline_results(job.run.project_id, job.pool).limit(1))) is None:
        return
    for regression in session.scalars(of_pool(job).where(Regression.state.in_(UNRESOLVED))).all():
        if not _is_later(newest, regression):
            continue
        present = _members_at(session, regression, newest)
        if regression.members and not present:
            regression.removed_job = regression.removed_job or newest
            continue
        regression.removed_job = None
        proof = None
        if regression.kind == "speed":
            proof = _recheck(session, regression, newest)
        elif _are_right_again(session, regression, present):
            proof = newest
        if proof:
            change_state(
                session, regression, "fixed", None, f"It is gone at {proof.run.commit.short}."
            )
            regression.fixed_job = proof


def _are_right_again(session: Session, regression: Regression, present: list[Result]) -> bool:
    if any(r.status not in ("pass", "known") or r.newly_wrong for r in present):
        return False
    keys = [result.key for result in present]
    good, bad = (find_results(session, j, keys) for j in (regression.good_job, regression.job))
    for now in (result for result in present if result.status == "known"):
        # Marking a failure mends nothing. One that was marked before must be as it was then.
        old = good.get(now.key)
        if not old or old.status != "known" or compare_result(now.measurement, old).newly_wrong:
            return False
    if regression.kind != "failure":
        return True
    for now in (result for result in present if result.key in good and result.key in bad):
        before, then = good[now.key].derived, bad[now.key].derived
        broken = [name for name in before if (before[name], then.get(name)) == ("right", "wrong")]
        outcomes = {now.derived.get(name) for name in broken}
        # Refusing an input mends it, and so does ruling it out with `legal`. Not looking does not.
        if "wrong" in outcomes or (broken and not now.derived):
            return False
    return True


def _recheck(session: Session, regression: Regression, newest: Job) -> Job | None:
    """Returns the job whose paired timing shows that a slowdown is gone, if there is one.

    Otherwise it queues such a job, if the newest commit may have made the benchmarks faster.
    """
    keys, last = keys_of(regression.members), regression.recheck_job
    if last and last.status == "finished" and _is_later(last, regression):
        speeds = [s for s in answer_against(last, last.baseline).speeds if s.key in keys]
        if {s.key for s in speeds} == keys and all(_is_no_slower(s.paired) for s in speeds):
            return last
    if last and last.run.commit_id == newest.run.commit_id:
        return None
    # If the regression was opened after the newest commit ran, nothing has yet looked for a fix.
    found_late = last is None and newest.id < regression.job_id
    speeds = [s for s in answer_against(newest, newest.baseline).speeds if s.key in keys]
    if found_late or any(speed.paired.ratio < 1 / THRESHOLD for speed in speeds):
        commit, rivals = newest.run.commit, [regression.good_job]
        regression.recheck_job = queue_timing(session, commit, "timing", keys, rivals, newest)
    return None


def _is_no_slower(paired: Paired) -> bool:
    return (paired.ratio < THRESHOLD and paired.low <= 1) or paired.pace == "same"


def _is_later(job: Job, regression: Regression) -> bool:
    bad = regression.first_bad
    if not bad.mainline:  # A force push removed it.
        return job.id > regression.job_id
    return (job.run.commit.depth, job.id) > (bad.depth, regression.job_id)


def _members_at(session: Session, regression: Regression, job: Job) -> list[Result]:
    """The regression's affected results at this job, leaving out those that the suite has lost."""
    report = only(load_report(session, job, regression.checks), keys_of(regression.members))
    good = None
    if regression.kind in ("accuracy", "memory"):
        good = load_report(session, regression.good_job, regression.checks)
    return [result for result in compare(report, good).results if result.change != "removed"]
