"""The core's tables. A change here needs a migration; a test compares the two."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import JSON, Double, ForeignKey, Index, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    column_property,
    mapped_column,
    registry,
    relationship,
)

from ulpwatch.report import Detail, Report, Result, Status
from ulpwatch_service.db.columns import BigId, Moment, Packed, PackedAs, now
from ulpwatch_service.outcomes import Mark, Outcome, Tally

#: The pool of a project, or of a worker, that names none.
DEFAULT_POOL = "default"

Purpose = Literal["commit", "baseline", "backfill", "bisection", "timing"]
RunStatus = Literal["queued", "running", "finished", "cancelled"]
JobStatus = Literal["queued", "running", "waiting", "finished"]
Verdict = Literal["pass", "fail", "error"]
Figure = Literal["error", "time", "bandwidth", "memory", "compile", "failure", "flaky"]
RegressionKind = Literal["build", "failure", "accuracy", "speed", "memory"]
RegressionState = Literal["open", "acknowledged", "accepted", "fixed"]


class Base(DeclarativeBase):
    registry = registry(
        metadata=MetaData(
            naming_convention={
                "pk": "pk_%(table_name)s",
                "fk": "fk_%(table_name)s_%(column_0_name)s",
                "uq": "uq_%(table_name)s_%(column_0_N_name)s",
                "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            }
        ),
        # Words are stored as text, not as enums, so that a new one needs no migration.
        type_annotation_map={str: Text, Literal: Text, float: Double, datetime: Moment},
    )


class Project(Base):
    """Attributes:
    pools: Each run has a job on each of these.
    poll_seconds: How often its default branch is looked at for a new commit. 0 means never.
    poll_error: Why the last look failed, if it did.
    """

    __tablename__ = "projects"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    url: Mapped[str]
    default_branch: Mapped[str]
    github: Mapped[str | None]
    pools: Mapped[list[str]] = mapped_column(JSON, default=lambda: [DEFAULT_POOL])
    poll_seconds: Mapped[int] = mapped_column(default=0)
    poll_error: Mapped[str] = mapped_column(default="")
    created_at: Mapped[datetime] = mapped_column(default=now)


class Commit(Base):
    """A commit that has a run or is a merge base, or one of the mainline between two such.

    Attributes:
        parent: The first parent's SHA.
        depth: How many first parents lie behind it.
        mainline: Whether it was on the default branch's first-parent line at the last fetch. Of two
            such commits, the one of lesser depth is an ancestor of the other.
    """

    __tablename__ = "commits"
    __table_args__ = (
        UniqueConstraint("project_id", "sha"),
        Index(None, "project_id", "mainline", "depth"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    sha: Mapped[str]
    parent: Mapped[str | None]
    depth: Mapped[int]
    mainline: Mapped[bool]
    subject: Mapped[str]
    author: Mapped[str]
    committed_at: Mapped[datetime]

    @property
    def short(self) -> str:
        return self.sha[:8]


class Run(Base):
    """Attributes:
    ref: What was posted: a branch, a tag or a SHA.
    merge_base: Where the commit left the mainline, if it is not on it.
    fork: The commit is on no branch of the repository, so it runs with the least rights.
    accepted_by: Who accepted all that it shows to be newly wrong, if anyone did.
    """

    __tablename__ = "runs"
    __table_args__ = (Index(None, "project_id", "id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    commit_id: Mapped[int] = mapped_column(ForeignKey("commits.id"), index=True)
    merge_base_id: Mapped[int | None] = mapped_column(ForeignKey("commits.id"))
    ref: Mapped[str]
    purpose: Mapped[Purpose]
    status: Mapped[RunStatus] = mapped_column(default="queued")
    verdict: Mapped[Verdict | None]
    reason: Mapped[str] = mapped_column(default="")
    fork: Mapped[bool] = mapped_column(default=False)
    accepted_by: Mapped[str | None]
    accepted_why: Mapped[str] = mapped_column(default="")
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]

    project: Mapped[Project] = relationship()
    commit: Mapped[Commit] = relationship(foreign_keys=commit_id)
    merge_base: Mapped[Commit | None] = relationship(foreign_keys=merge_base_id)
    jobs: Mapped[list["Job"]] = relationship(back_populates="run", order_by="Job.id")


class Environment(Base):
    __tablename__ = "environments"
    __table_args__ = (UniqueConstraint("project_id", "digest"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    digest: Mapped[str]
    facts: Mapped[dict[str, str]] = mapped_column(JSON)


class Job(Base):
    """Attributes:
    priority: The lowest is claimed first.
    lease: The secret of the worker that holds the job, while one does.
    worker: The name of the last worker to claim it.
    progress: What the job is doing, in a few words.
    complete: Whether every suite was collected and something ran. Only then can the job be a
        baseline.
    selection: The case and mode of each result that a partial run needs, or None to run them all.
    suite_sha: The commit whose config and suites it uses, if not its own.
    base_digest: A hash of what its worker built on: the packages, compilers and variables.
    reused: The job that measured its results, if it ran nothing itself.
    unsearched: Whether it added times that have yet to be searched for steps.
    pruned: Its results were dropped, some time after its pull request was closed.
    counts: How many results have each outcome.
    tallies: The same by check and mode.
    report: The report, only while the job waits for its baseline or a rematch.
    has_report: Whether it had one when it was loaded, told without unpacking it.
    """

    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("run_id", "pool"),
        Index(None, "status", "pool", "priority", "id"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    pool: Mapped[str]
    priority: Mapped[int]
    status: Mapped[JobStatus] = mapped_column(default="queued")
    attempts: Mapped[int] = mapped_column(default=0)
    lease: Mapped[str | None]
    lease_expires_at: Mapped[datetime | None]
    worker: Mapped[str] = mapped_column(default="")
    progress: Mapped[str] = mapped_column(default="")
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None] = mapped_column(index=True)
    environment_id: Mapped[int | None] = mapped_column(ForeignKey("environments.id"))
    complete: Mapped[bool] = mapped_column(default=False)
    selection: Mapped[list[list[str]] | None] = mapped_column(Packed)
    suite_sha: Mapped[str | None]
    base_digest: Mapped[str] = mapped_column(default="")
    reused_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))
    unsearched: Mapped[bool] = mapped_column(default=False, index=True)
    baseline_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))
    baseline_note: Mapped[str] = mapped_column(default="")
    verdict: Mapped[Verdict | None]
    reason: Mapped[str] = mapped_column(default="")
    pruned: Mapped[bool] = mapped_column(default=False)
    counts: Mapped[dict[str, int]] = mapped_column(JSON, default=dict)
    errors: Mapped[list[str]] = mapped_column(JSON, default=list)
    tallies: Mapped[list[Tally]] = mapped_column(PackedAs(list[Tally]), default=list, deferred=True)
    report: Mapped[Report | None] = mapped_column(PackedAs(Report), deferred=True)
    has_report: Mapped[bool] = column_property(report.is_not(None))

    run: Mapped[Run] = relationship(back_populates="jobs")
    environment: Mapped[Environment | None] = relationship()
    baseline: Mapped["Job | None"] = relationship(remote_side=id, foreign_keys=baseline_id)
    reused: Mapped["Job | None"] = relationship(remote_side=id, foreign_keys=reused_id)
    rematches: Mapped[list["Rematch"]] = relationship(
        foreign_keys="Rematch.job_id", order_by="Rematch.id"
    )

    @property
    def selected(self) -> set[tuple[str, str]]:
        return {(case, mode) for case, mode in self.selection or ()}

    @property
    def cause(self) -> str:
        """Why its commit could not be checked, if that is how it ended. Or else its reason."""
        at_fault = self.errors and self.verdict != "error"
        return self.errors[0].partition("\n")[0] if at_fault else self.reason


class LiveWorker(Base):
    """A worker counts as live `until` then, and keeps putting that off."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    pool: Mapped[str]
    until: Mapped[datetime]


class Rematch(Base):
    """A second part of a job, in which its commit is measured again beside a rival's.

    Attributes:
        request: The harness's `Request`, and `answer` its `Answer`, once there is one.
    """

    __tablename__ = "rematches"

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    rival_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))
    request: Mapped[dict[str, Any]] = mapped_column(Packed)
    answer: Mapped[dict[str, Any] | None] = mapped_column(Packed)

    rival: Mapped[Job | None] = relationship(foreign_keys=rival_id)


class LogChunk(Base):
    __tablename__ = "log_chunks"
    __table_args__ = (Index(None, "job_id", "id"),)

    id: Mapped[int] = mapped_column(BigId, primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    text: Mapped[str]


class StoredResult(Base):
    """A judged result. The columns before `data` repeat what it takes to find and count it.

    Attributes:
        position: Puts a job's results in order, worst first.
        gist: Lets a comparison skip what has not moved.
        details: Those of its outputs. They are most of its size and seldom read, so lie apart.
    """

    __tablename__ = "results"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    check_name: Mapped[str]
    case_name: Mapped[str]
    mode: Mapped[str]
    status: Mapped[Status]
    outcome: Mapped[Outcome]
    mark: Mapped[Mark] = mapped_column(Text)
    gist: Mapped[str]
    data: Mapped[Result] = mapped_column(PackedAs(Result, {"outputs": {"__all__": {"detail"}}}))
    details: Mapped[list[Detail | None]] = mapped_column(PackedAs(list[Detail | None]))


class Series(Base):
    """Attributes:
    digest: A hash of the columns after it, which may be too long for an index.
    case_name: Empty in a series that sums up a whole check.
    subject: The output of an error, or the direction of a time or a peak of memory.
    settled_depth: Times from before this depth nominate no commit, as their steps were seen to.
    """

    __tablename__ = "series"
    __table_args__ = (
        UniqueConstraint("project_id", "digest"),
        Index(None, "project_id", "check_name"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    digest: Mapped[str]
    pool: Mapped[str]
    check_name: Mapped[str]
    case_name: Mapped[str]
    mode: Mapped[str]
    figure: Mapped[Figure]
    subject: Mapped[str]
    settled_depth: Mapped[int] = mapped_column(default=0)


class Measurement(Base):
    """One point of a series. The table is narrow, and ordered so that a history is one range.

    Attributes:
        plain: The same figure of the reference, run in plain PyTorch.
        budget: With `bias` and `changed`, it is an error's alone.
        changed: Whether the result's bits differ from the baseline's.
    """

    __tablename__ = "measurements"
    __table_args__ = ({"sqlite_with_rowid": False},)

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    value: Mapped[float]
    plain: Mapped[float | None]
    budget: Mapped[float | None]
    bias: Mapped[float | None]
    changed: Mapped[bool]


class Regression(Base):
    """Attributes:
    job: The earliest job known to show it.
    good_job: The last job before it that is known not to.
    awaited_job: The job that its bisection waits for.
    members: The affected results, each with its `check`, `case`, `mode`, `reason` and `command`.
    trail: The ids of the good and the bad job that it was found by, and of each that narrowed it.
    recheck_job: The last job queued to tell whether a slowdown is gone.
    fixed_job: The job that showed it to be gone.
    removed_job: The job that showed the suite to have none of its members, while that lasts.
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
