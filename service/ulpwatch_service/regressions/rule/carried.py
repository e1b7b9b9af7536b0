"""What a result that was carried over can say of its commit, which is nothing of its own."""

from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.report import Key, Report, Result
from ulpwatch.verdict.compare import compare_result, results_by_key
from ulpwatch_service.db.tables.core import Job, Run
from ulpwatch_service.runs.rematches import answer_against


def corrections(stored: Report, before: Report) -> dict[Key, Result]:
    """What stands in for the carried results that the default branch's earlier results contradict.

    One that was judged to be newly wrong stays, as it was retried.
    """
    earlier = results_by_key(before)
    found = {}
    for result in stored.results:
        if result.carried and not result.newly_wrong and (old := earlier.get(result.key)):
            own, last = result.measurement, replace(old.measurement, carried=True)
            if own != last and (
                compare_result(own, old).newly_wrong
                or compare_result(last, Result.of(own)).newly_wrong
            ):
                found[result.key] = Result.of(last)
    return found


def checks_rerun_at(session: Session, earlier: Job, job: Job) -> set[str]:
    """The checks that a rematch of this job's commit has run on the earlier job's code."""
    query = select(Job).join(Job.run).where(Run.commit_id == job.run.commit_id)
    query = query.where(Job.pool == job.pool, Job.environment_id == job.environment_id)
    answers = (answer_against(other, earlier) for other in session.scalars(query))
    tries = (one for answer in answers for one in (*answer.theirs, *answer.our_checks))
    return {one.check for one in tries if one.status != "unsupported"}
