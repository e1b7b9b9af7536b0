"""The regressions to mark on a history."""

from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.db.tables.regressions import Regression, RegressionKind, RegressionState
from ulpwatch_service.history.queries import History
from ulpwatch_service.results.metric import WHOLE_CHECK, Shown

_KINDS: dict[Shown, tuple[RegressionKind, ...]] = {
    "error": ("failure", "accuracy"),
    "bias": ("failure", "accuracy"),
    "time": ("failure", "speed"),
    "bandwidth": ("failure", "speed"),
    "memory": ("failure", "memory"),
    "compile": ("failure",),
    "input": ("failure",),
}


class RegressionMarker(NamedTuple):
    """A regression, placed on a history's axis of commits.

    Attributes:
        depth: That of the first commit known to show it.
        job_id: The job that does. After an upgrade, a commit has two places.
    """

    regression_id: int
    depth: int
    state: RegressionState
    reason: str
    job_id: int | None = None


def markers_of(session: Session, project_id: int, history: History) -> list[RegressionMarker]:
    """The regressions that affect the figure that a history shows, within its commits."""
    if not (depths := [commit.depth for commit in history.plotted if commit.mainline]):
        return []
    check, case, figure, _ = history.metric
    query = select(
        Regression.id, Regression.state, Regression.members, Job.pool, Commit.depth, Job.id
    )
    query = query.join(Regression.job).join(Job.run).join(Run.commit)
    query = query.where(Regression.project_id == project_id, Regression.kind.in_(_KINDS[figure]))
    query = query.where(Commit.mainline, Commit.depth.between(depths[0], depths[-1]))
    drawn = {(line.pool, line.mode) for line in history.lines}
    found = []
    for id, state, members, pool, depth, job_id in session.execute(query.order_by(Commit.depth)):
        affected = (m for m in members if m["check"] == check and case in (WHOLE_CHECK, m["case"]))
        if member := next((m for m in affected if (pool, m["mode"]) in drawn), None):
            found.append(RegressionMarker(id, depth, state, member["reason"], job_id))
    return found
