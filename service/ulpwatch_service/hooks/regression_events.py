"""Noticing that a regression has opened, found its culprit or been fixed.

Each regression remembers what was last told of it, so nothing is told twice or lost, whatever
changed it and whenever the server stopped.
"""

from sqlalchemy import case, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.hooks.registry import NOTIFIED, leave_event, list_hooks
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.regressions.records import UNRESOLVED, upgrade_of
from ulpwatch_service.regressions.sentences import describe_regression

_STANDING = case(
    (Regression.state.not_in(UNRESOLVED), Regression.state),
    (Regression.culprit_id.is_not(None), "blamed"),
    else_="unblamed",
)
_UNTOLD = Regression.notified != _STANDING
_LISTED = 20


def leave_regression_events(database: Database, site: str) -> None:
    with database.read() as session:
        projects = session.scalars(select(Regression.project_id).where(_UNTOLD).distinct()).all()
    for project_id in projects:
        with database.write() as session:
            lock_project(session, project_id)
            query = select(Regression, _STANDING).where(
                Regression.project_id == project_id, _UNTOLD
            )
            for regression, standing in session.execute(query.order_by(Regression.id)).all():
                if name := _event_between(regression.notified, standing):
                    _leave(session, regression, name, site)
                regression.notified = standing


def _event_between(old: str, new: str) -> str | None:
    was_open, is_open = (standing in ("blamed", "unblamed") for standing in (old, new))
    if is_open and not was_open:
        return "regression.opened"
    if was_open:
        return {"blamed": "regression.culprit_found", "fixed": "regression.fixed"}.get(new)
    return None


def _leave(session: Session, regression: Regression, name: str, site: str) -> None:
    what = describe_regression(regression)
    if name == "regression.fixed":
        text = f"Regression {regression.id} is fixed. {regression.changes[-1].why} It was: {what}."
    elif name == "regression.opened":
        text = f"Regression {regression.id} is open: {what}.\n{regression.reason[:500]}"
    else:
        text = f"Regression {regression.id} has its culprit: {what}."
    culprit, fixed = regression.culprit, regression.fixed_job
    facts = {
        "id": regression.id,
        "kind": regression.kind,
        "pool": regression.job.pool,
        "checks": regression.checks[:_LISTED],
        "culprit": culprit.sha if culprit else None,
        "last_good": regression.last_good.sha,
        "first_bad": regression.first_bad.sha,
        "environment_change": upgrade_of(regression),
        "fixed_in": fixed.run.commit.sha if fixed else None,
    }
    url = f"{site}/regressions/{regression.id}"
    for hook in list_hooks(session, regression.project_id, NOTIFIED):
        leave_event(session, hook, name, text, url=url, regression=facts)
