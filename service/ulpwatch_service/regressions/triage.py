"""What people decide about a regression, and what accepting one does to a baseline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from sqlalchemy.orm import Session

from ulpwatch.report import Report
from ulpwatch.verdict.compare import only
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.regressions import Regression, StateChange
from ulpwatch_service.errors import Conflict
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.regressions.members import keys_of
from ulpwatch_service.regressions.records import change_state, decisions_of, find_regression
from ulpwatch_service.regressions.settling import settle
from ulpwatch_service.results.store import load_report

#: The states that a person can set. Only results can show that a regression is fixed.
Decision = Literal["open", "acknowledged", "accepted"]


def triage(
    database: Database,
    regression_id: int,
    state: Decision | None,
    by: str,
    why: str,
    seen: int | None = None,
) -> None:
    """With no state it adds a note, which is a change to the state that the regression has.

    `seen` is how many decisions the person knew of. Theirs is refused if it would undo a later one.
    """
    with database.read() as session:
        project_id = find_regression(session, regression_id).project_id
    with database.write() as session:
        lock_project(session, project_id)
        regression = find_regression(session, regression_id)
        if regression.state == "fixed":
            where = f" at {regression.fixed_job.run.commit.short}" if regression.fixed_job else ""
            raise Conflict(f"regression {regression_id} was fixed{where}")
        told = [(last.state, last.by, last.why) for last in regression.changes[-1:]]
        if told == [(state or regression.state, by, why)]:  # It was sent twice.
            return
        unseen = [] if seen is None else decisions_of(regression)[seen:]
        if unseen and state not in (None, regression.state):
            last = unseen[-1]
            raise Conflict(
                f"{last.by or 'ulpwatch'} has set it to {last.state} in the meantime: "
                f"“{last.why}”. Decide again if you still mean to"
            )
        if state is None:
            regression.changes.append(StateChange(state=regression.state, by=by, why=why, at=now()))
            return
        if state == "accepted" and not regression.can_be_accepted:
            raise Conflict("a broken build has no results to accept; acknowledge it instead")
        change_state(session, regression, state, by, why)
        settle(session, project_id, regression.job.pool)  # It may have gone while it was accepted.


def with_accepted_levels(
    session: Session, before: Report, accepted: Sequence[Regression]
) -> Report:
    """The baseline's report, brought up to date with what was accepted since."""
    results = {result.key: result for result in before.results}
    for regression in accepted:
        level = load_report(session, regression.job, regression.checks)
        results |= {r.key: r for r in only(level, keys_of(regression.members)).results}
    return replace(before, results=tuple(results.values()))
