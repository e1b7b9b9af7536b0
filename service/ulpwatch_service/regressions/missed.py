"""Whether a regression went unseen at first, because its results were carried over."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.columns import MAX_NAMED
from ulpwatch_service.db.tables.core import Job, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.db.tables.results import StoredResult


def missed_by(session: Session, regression: Regression) -> Job | None:
    """A job that carried over the old results, though its commit has the fault."""
    if regression.by_upgrade:
        return None
    query = select(Job).join(Job.run).where(Run.commit_id == regression.first_bad.id)
    query = query.where(Job.pool == regression.job.pool, Job.carried > 0)
    query = query.join(StoredResult, StoredResult.job_id == Job.id)
    query = query.where(StoredResult.measured_by.is_not(None), Job.id != regression.job_id)
    cases = {member["case"] for member in regression.members[:MAX_NAMED]}
    if own := session.scalar(query.where(StoredResult.case_name.in_(cases)).limit(1)):
        return own
    found_by = session.get_one(Job, regression.trail[1])
    return found_by.baseline if found_by.found_a_miss else None
