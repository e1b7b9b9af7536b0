"""The tables of regressions, of the comparisons that they follow from, and of decisions."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import JSON, ForeignKey, Index
from sqlalchemy.orm import (
    Mapped,
    QueryableAttribute,
    mapped_column,
    relationship,
    selectinload,
)
from sqlalchemy.sql.base import ExecutableOption

from ulpwatch.report import Result
from ulpwatch_service.db.columns import PackedAs, now
from ulpwatch_service.db.tables.core import Base, Commit, Job, Run
from ulpwatch_service.outcomes import Tally

RegressionKind = Literal["build", "failure", "accuracy", "speed", "memory"]
RegressionState = Literal["open", "acknowledged", "accepted", "fixed"]


class MemberGroup(NamedTuple):
    """The results that a job has worse, in one way, than the job `good_id`."""

    kind: RegressionKind
    good_id: int
    members: list[dict[str, str]]


class MainlineComparison(Base):
    """A job's results, compared with those that now come just before them on the default branch.

    Those need not be its baseline's. All of it can be worked out again from the stored results.

    Attributes:
        basis: Names what it was compared with. When that changes, it is compared again.
        reach: The depth of the earliest commit that `worse` names.
        builds: Whether the job shows that its commit builds, that it does not, or neither.
        levels: The results that hand on other levels than the job's stored ones do.
        tallies: Those of this comparison, or None if the job's own serve.
    """

    __tablename__ = "mainline_comparisons"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    basis: Mapped[str]
    reach: Mapped[int]
    builds: Mapped[bool | None]
    worse: Mapped[list[MemberGroup] | None] = mapped_column(PackedAs(list[MemberGroup]))
    levels_digest: Mapped[str]
    levels: Mapped[list[Result] | None] = mapped_column(PackedAs(list[Result]))
    tallies: Mapped[list[Tally] | None] = mapped_column(PackedAs(list[Tally]))


class Regression(Base):
    """Something that got worse on the default branch, between a good commit and a bad one.

    If an upgrade caused it, the two are one commit, in the old environment and in the new.

    Attributes:
        job: The earliest job known to show it.
        good_job: The last job before it that is known not to.
        awaited_job: The job that its bisection waits for.
        members: The affected results, each with its `check`, `case`, `mode`, `reason` and
            `command`.
        trail: The ids of the good and the bad job that it was found by, and of each that narrowed
            it.
        recheck_job: The last job queued to tell whether a slowdown is gone.
        fixed_job: The job that showed it to be gone.
        removed_job: The job that showed the suite to have none of its members, while that lasts.
        notified: How it stood when the project's hooks were last told of it, if they have been.
    """

    __tablename__ = "regressions"
    # A regression can be merged into another, and its number must not then be given out again.
    __table_args__ = (Index(None, "project_id", "state"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    kind: Mapped[RegressionKind]
    state: Mapped[RegressionState] = mapped_column(default="open")
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    good_job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    awaited_job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"), index=True)
    culprit_id: Mapped[int | None] = mapped_column(ForeignKey("commits.id"))
    recheck_job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))
    fixed_job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))
    removed_job_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))
    members: Mapped[list[dict[str, str]]] = mapped_column(JSON)
    trail: Mapped[list[int]] = mapped_column(JSON)
    notified: Mapped[str] = mapped_column(server_default="", default="")
    created_at: Mapped[datetime] = mapped_column(default=now)

    job: Mapped[Job] = relationship(foreign_keys=job_id)
    good_job: Mapped[Job] = relationship(foreign_keys=good_job_id)
    awaited_job: Mapped[Job | None] = relationship(foreign_keys=awaited_job_id)
    culprit: Mapped[Commit | None] = relationship()
    recheck_job: Mapped[Job | None] = relationship(foreign_keys=recheck_job_id)
    fixed_job: Mapped[Job | None] = relationship(foreign_keys=fixed_job_id)
    removed_job: Mapped[Job | None] = relationship(foreign_keys=removed_job_id)
    changes: Mapped[list["StateChange"]] = relationship(
        order_by="[StateChange.at, StateChange.id]", cascade="all, delete-orphan"
    )

    @property
    def checks(self) -> list[str]:
        return sorted({member["check"] for member in self.members})

    @property
    def reason(self) -> str:
        return self.members[0]["reason"] if self.members else self.job.cause

    @property
    def by_upgrade(self) -> bool:
        return self.first_bad is self.last_good

    @property
    def can_be_accepted(self) -> bool:
        """A broken build has no level to accept, but on a dropped pool nothing else can end it."""
        return self.kind != "build" or self.job.is_on_a_dropped_pool

    @property
    def first_bad(self) -> Commit:
        return self.job.run.commit

    @property
    def last_good(self) -> Commit:
        return self.good_job.run.commit


class StateChange(Base):
    """A regression's move to a state. `by` is None when the service made it."""

    __tablename__ = "state_changes"

    id: Mapped[int] = mapped_column(primary_key=True)
    regression_id: Mapped[int] = mapped_column(ForeignKey("regressions.id"), index=True)
    state: Mapped[RegressionState]
    by: Mapped[str | None] = mapped_column("changed_by")
    why: Mapped[str]
    at: Mapped[datetime] = mapped_column("changed_at")

    def copy(self) -> "StateChange":
        return StateChange(state=self.state, by=self.by, why=self.why, at=self.at)


def with_commits(*jobs: QueryableAttribute[Any]) -> list[ExecutableOption]:
    """Options that load these jobs of all the regressions at once, with their runs and commits."""
    return [selectinload(job).joinedload(Job.run).joinedload(Run.commit) for job in jobs]
