"""The changed code that a regression's cases reach."""

from sqlalchemy.orm import Session

from ulpwatch.impact.suspects import Suspects, suspects
from ulpwatch.reach import Reach
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.results.records import record_of
from ulpwatch_service.results.store import find_results

#: One broken helper can make thousands of results wrong, and the worst few reach it too.
_MOST_MEMBERS = 30


def suspects_of(session: Session, regression: Regression) -> Suspects:
    """It unpacks two records, so hold no lock."""
    if regression.by_upgrade or not regression.members:
        return Suspects()
    good, bad = record_of(session, regression.good_job), record_of(session, regression.job)
    if not (good and bad):
        return Suspects()
    keys = [(member["case"], member["mode"]) for member in regression.members[:_MOST_MEMBERS]]
    reaches: dict[str, Reach] = {}
    # A case that crashes has no reach, and a new one has none on the good commit.
    for job, record in ((regression.job, bad), (regression.good_job, good)):
        for result in find_results(session, job, keys).values():
            if reach := record.reaches.get(result.reach):
                reaches[result.reach] = reach
    return suspects(good, bad, list(reaches.values()))
