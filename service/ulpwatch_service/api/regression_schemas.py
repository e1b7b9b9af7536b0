"""The bodies that concern regressions. Outside programs rely on every field."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from ulpwatch_service.api.schemas import Acceptance
from ulpwatch_service.db.tables import regressions
from ulpwatch_service.regressions.records import upgrade_of
from ulpwatch_service.regressions.triage import Decision


class Triage(Acceptance):
    """A person's decision on a regression."""

    state: Decision


class StateChange(BaseModel):
    """One change of a regression's state."""

    model_config = ConfigDict(from_attributes=True)

    state: regressions.RegressionState
    by: str | None = Field(description="Null when the service noticed it.")
    why: str
    at: datetime


class AffectedResult(BaseModel):
    """One result that a regression makes worse."""

    check: str
    case: str
    mode: str
    reason: str
    command: str = Field(description="Reruns this result from the repository's root.")


class Regression(BaseModel):
    """Something that got worse on the default branch, with its culprit or its range of commits."""

    id: int
    pool: str
    kind: regressions.RegressionKind
    state: regressions.RegressionState
    checks: list[str]
    reason: str
    results: list[AffectedResult]
    culprit: str | None = Field(
        description="Null for an upgrade, or while the next two have a gap."
    )
    last_good: str
    first_bad: str
    environment_change: str = Field(description="The old and new versions, if an upgrade did it.")
    bisecting: bool = Field(description="Whether a run that may narrow the range is under way.")
    fixed_in: str | None = Field(description="The SHA at which it was seen to be gone.")
    removed_in: str | None = Field(description="The SHA at which its cases were seen to be gone.")
    run: int = Field(description="The run of `first_bad`.")
    good_run: int = Field(description="The run of `last_good`.")
    created_at: datetime
    changes: list[StateChange] = Field(description="Its changes of state, oldest first.")

    @classmethod
    def of(cls, regression: regressions.Regression) -> "Regression":
        fixed, removed = regression.fixed_job, regression.removed_job
        return cls(
            id=regression.id,
            pool=regression.job.pool,
            kind=regression.kind,
            state=regression.state,
            checks=regression.checks,
            reason=regression.reason,
            results=[AffectedResult(**member) for member in regression.members],
            culprit=regression.culprit.sha if regression.culprit else None,
            last_good=regression.last_good.sha,
            first_bad=regression.first_bad.sha,
            environment_change=upgrade_of(regression),
            bisecting=regression.awaited_job_id is not None,
            fixed_in=fixed.run.commit.sha if fixed else None,
            removed_in=removed.run.commit.sha if removed else None,
            run=regression.job.run_id,
            good_run=regression.good_job.run_id,
            created_at=regression.created_at,
            changes=[StateChange.model_validate(change) for change in regression.changes],
        )
