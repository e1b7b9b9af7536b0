"""The tables of projects, commits, runs and jobs. A change to any table needs a migration."""

import secrets
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import (
    JSON,
    BigInteger,
    Double,
    ForeignKey,
    Index,
    MetaData,
    Text,
    UniqueConstraint,
    false,
    true,
)
from sqlalchemy.orm import (
    DeclarativeBase,
    Mapped,
    mapped_column,
    registry,
    relationship,
)

from ulpwatch.report import ErrorCode, KernelNote, Report, Weakness
from ulpwatch_service.db.columns import BigId, Moment, Packed, PackedAs, now
from ulpwatch_service.outcomes import EarlyFailure, Tally
from ulpwatch_service.settings import DEFAULT_POOL

Purpose = Literal["commit", "baseline", "backfill", "bisection", "timing", "schedule"]
RunStatus = Literal["queued", "running", "finished", "cancelled"]
#: A whole job runs every case and gets a verdict. A partial one runs only its `selection`.
JobKind = Literal["whole", "partial"]
#: A job is `waiting` from when its worker finishes until it can be judged.
JobStatus = Literal["queued", "running", "waiting", "finished"]
Verdict = Literal["pass", "fail", "error"]


class Base(DeclarativeBase):
    """The base of every table."""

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
    """A registered git repository.

    Attributes:
        public: Anyone may read it, even where the server asks for a token.
        folder: The name of its mirrors and caches, on the server and on workers. It is random,
            because a database that is restored from a backup gives the later ids out again.
        pools: Each run has a job on each of these.
        poll_seconds: How often its default branch is looked at for a new commit. 0 means never.
        poll_error: Why the last look failed, if it did.
        schedule_seconds: How often its tip is run again, changed or not. 0 means never.
        subfolder: Where in the repository its package and config are. Empty means the root.
        github_id: GitHub's number for the repository, which outlasts a rename or a transfer.
        caught_up_at: No event on GitHub from before this is still to be found.
        unsettled: Its regressions have yet to be brought in line with its stored results.
    """

    __tablename__ = "projects"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    url: Mapped[str]
    default_branch: Mapped[str]
    folder: Mapped[str] = mapped_column(server_default="", default=lambda: secrets.token_hex(8))
    github: Mapped[str | None]
    public: Mapped[bool] = mapped_column(server_default=false(), default=False)
    pools: Mapped[list[str]] = mapped_column(JSON, default=lambda: [DEFAULT_POOL])
    poll_seconds: Mapped[int] = mapped_column(default=0)
    poll_error: Mapped[str] = mapped_column(default="")
    schedule_seconds: Mapped[int] = mapped_column(server_default="0", default=0)
    subfolder: Mapped[str] = mapped_column(server_default="", default="")
    github_id: Mapped[int | None] = mapped_column(BigInteger)
    caught_up_at: Mapped[datetime | None]
    unsettled: Mapped[bool] = mapped_column(server_default=true(), default=False)
    created_at: Mapped[datetime] = mapped_column(default=now)


class Commit(Base):
    """A commit that has a run, is a merge base, or lies between two such on the default branch.

    The few just before a merge base are recorded too, as one of them may have to be the baseline.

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


class AdminCommit(Base):
    """A commit that an admin posted, or whose suites an admin chose for a backfill."""

    __tablename__ = "admin_commits"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    sha: Mapped[str] = mapped_column(primary_key=True)


class Run(Base):
    """One evaluation of one commit. It has a job on each pool, and the worst of their verdicts.

    Attributes:
        ref: What was posted: a branch, a tag or a SHA.
        merge_base: Where the commit left the mainline, if it is not on it.
        fork: The commit is on no branch of the repository, so it runs with the least rights.
        runs_all: Whoever posted it asked that no result be carried over.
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
    runs_all: Mapped[bool] = mapped_column(server_default=false(), default=False)
    accepted_by: Mapped[str | None]
    accepted_why: Mapped[str] = mapped_column(default="")
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]

    project: Mapped[Project] = relationship()
    commit: Mapped[Commit] = relationship(foreign_keys=commit_id)
    merge_base: Mapped[Commit | None] = relationship(foreign_keys=merge_base_id)
    jobs: Mapped[list["Job"]] = relationship(back_populates="run", order_by="Job.id")


class Environment(Base):
    """The device and the versions that a job's results depend on, stored once for each project."""

    __tablename__ = "environments"
    __table_args__ = (UniqueConstraint("project_id", "digest"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    digest: Mapped[str]
    facts: Mapped[dict[str, str]] = mapped_column(JSON)


class Leased:
    """The columns of what a worker can hold: a job, or a shard of one.

    Attributes:
        lease: The secret of whoever holds it: a worker, or the process that is judging a job.
        logged: How many characters the holder of that lease has added to the log.
        worker: The name of the last worker to claim it.
        progress: What it is doing, in a few words.
        progress_done: With `progress_total`, how far that has come, if it can be counted.
    """

    attempts: Mapped[int] = mapped_column(default=0)
    lease: Mapped[str | None]
    lease_expires_at: Mapped[datetime | None]
    logged: Mapped[int] = mapped_column(BigInteger, server_default="0", default=0)
    worker: Mapped[str] = mapped_column(default="")
    progress: Mapped[str] = mapped_column(default="")
    progress_done: Mapped[int | None]
    progress_total: Mapped[int | None]

    @property
    def progress_text(self) -> str:
        """Such as "Checking 3/40"."""
        if self.progress_total is None:
            return self.progress
        return f"{self.progress} {self.progress_done}/{self.progress_total}"


class Job(Leased, Base):
    """The part of a run that one pool does. The table of jobs is also the queue.

    Attributes:
        status: Only `runs.lifecycle.set_status` changes it.
        priority: The lowest is claimed first.
        complete: Whether every suite was collected and something ran. Only then can the job be a
            baseline.
        selection: The case and mode of each result that a partial job needs.
        suite_sha: The commit whose config and suites it uses, if not its own.
        base_digest: A hash of its worker's base: the hardware, packages, compilers and variables.
            After a space comes the project's subfolder, if it had one.
        wanted_base: While a live worker has this base, no other worker may claim the job.
        meant_for: The base that a baseline's run was queued for, whichever worker then took it.
        restarts: How often it was measured anew, as no worker had its base any longer.
        base_versions: If nothing ran, the versions with which that was tried. A job in which
            something ran has an `environment` instead.
        reused: The job that measured its results, if it ran nothing itself.
        earlier: The job whose results it may carry over.
        carried: How many of its results it carried over.
        not_carried: Why it ran everything, as a clause.
        doubted: A later measurement casts doubt on a result that it carried over. It is then no
            baseline, and nothing is carried over from it.
        found_a_miss: It is worse than an earlier run of its commit, on results that that run
            carried over, and the environment is not the cause.
        unsearched: Whether it added times that have yet to be searched for steps.
        pruned: Its results were dropped, some time after its pull request was closed.
        counts: How many results have each outcome.
        tallies: The same by check and mode.
        audit: The weakness of each line that its results name, so that no page unpacks them.
        acceptances: Those of its report. A commit that it is the baseline of cannot use them.
        early_failures: What has newly failed so far, only until the job is finished.
        errors: With `error_code`, those of its report.
        report_parts: Its report, from when that is handed in until the job is finished.
        shards: Its parts, from when it is split until all of them have handed in their reports.
    """

    __tablename__ = "jobs"
    __table_args__ = (
        UniqueConstraint("run_id", "pool"),
        Index(None, "status", "pool", "priority", "id"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[int] = mapped_column(ForeignKey("runs.id"))
    pool: Mapped[str]
    kind: Mapped[JobKind] = mapped_column(server_default="whole", default="whole")
    priority: Mapped[int]
    status: Mapped[JobStatus] = mapped_column(default="queued")
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None] = mapped_column(index=True)
    environment_id: Mapped[int | None] = mapped_column(ForeignKey("environments.id"))
    complete: Mapped[bool] = mapped_column(default=False)
    selection: Mapped[list[list[str]] | None] = mapped_column(Packed)
    suite_sha: Mapped[str | None]
    base_digest: Mapped[str] = mapped_column(default="")
    wanted_base: Mapped[str] = mapped_column(server_default="", default="")
    meant_for: Mapped[str] = mapped_column(server_default="", default="")
    restarts: Mapped[int] = mapped_column(server_default="0", default=0)
    base_versions: Mapped[dict[str, str] | None] = mapped_column(JSON(none_as_null=True))
    reused_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))
    # It has no foreign key, which SQLite could add only by copying the table.
    earlier_id: Mapped[int | None]
    carried: Mapped[int] = mapped_column(server_default="0", default=0)
    not_carried: Mapped[str] = mapped_column(server_default="", default="")
    doubted: Mapped[bool] = mapped_column(server_default=false(), default=False)
    found_a_miss: Mapped[bool] = mapped_column(server_default=false(), default=False)
    unsearched: Mapped[bool] = mapped_column(default=False, index=True)
    baseline_id: Mapped[int | None] = mapped_column(ForeignKey("jobs.id"))
    baseline_note: Mapped[str] = mapped_column(default="")
    verdict: Mapped[Verdict | None]
    reason: Mapped[str] = mapped_column(default="")
    pruned: Mapped[bool] = mapped_column(default=False)
    counts: Mapped[dict[str, int]] = mapped_column(JSON, default=dict)
    errors: Mapped[list[str]] = mapped_column(JSON, default=list)
    error_code: Mapped[ErrorCode | None]
    tallies: Mapped[list[Tally]] = mapped_column(PackedAs(list[Tally]), default=list, deferred=True)
    audit: Mapped[list[Weakness] | None] = mapped_column(PackedAs(list[Weakness]), deferred=True)
    acceptances: Mapped[dict[str, str] | None] = mapped_column(
        PackedAs(dict[str, str]), deferred=True
    )
    kernel_notes: Mapped[list[KernelNote] | None] = mapped_column(
        PackedAs(list[KernelNote]), deferred=True
    )
    early_failures: Mapped[list[EarlyFailure] | None] = mapped_column(PackedAs(list[EarlyFailure]))

    run: Mapped[Run] = relationship(back_populates="jobs")
    environment: Mapped[Environment | None] = relationship()
    baseline: Mapped["Job | None"] = relationship(remote_side=id, foreign_keys=baseline_id)
    reused: Mapped["Job | None"] = relationship(remote_side=id, foreign_keys=reused_id)
    earlier: Mapped["Job | None"] = relationship(
        primaryjoin="foreign(Job.earlier_id) == remote(Job.id)"
    )
    rematches: Mapped[list["Rematch"]] = relationship(
        foreign_keys="Rematch.job_id", order_by="Rematch.id", cascade="all, delete-orphan"
    )
    report_parts: Mapped[list["ReportPart"]] = relationship(
        order_by="ReportPart.position", cascade="all, delete-orphan"
    )
    shards: Mapped[list["JobShard"]] = relationship(
        back_populates="job", order_by="JobShard.position", cascade="all, delete-orphan"
    )

    @property
    def has_report(self) -> bool:
        return bool(self.report_parts) and not self.shards

    @property
    def leased(self) -> dict[str, "Job | JobShard"]:
        """By token: the job itself, or those of its shards that are held."""
        parts: list[Job | JobShard] = [self, *self.shards]
        return {part.lease: part for part in parts if part.lease}

    @property
    def shown_status(self) -> JobStatus:
        """A split job stays in the queue while a shard is free, though others may be running."""
        return "running" if self.status == "queued" and self.leased else self.status

    @property
    def base(self) -> str:
        return base_of(self.base_digest)

    @property
    def is_cancelled(self) -> bool:
        """Whether it was stopped, with its whole run or alone because its pool was dropped."""
        is_unjudged = self.status == "finished" and self.verdict is None
        return is_unjudged and (self.kind == "whole" or self.run.status == "cancelled")

    @property
    def is_on_a_dropped_pool(self) -> bool:
        return self.pool not in self.run.project.pools

    @property
    def selected(self) -> set[tuple[str, str]]:
        return {(case, mode) for case, mode in self.selection or ()}

    @property
    def lacks_its_cases(self) -> bool:
        """Whether it is partial, and its commit's suites hold none of the cases that it needs."""
        return self.kind == "partial" and self.error_code == "no_such_case"

    @property
    def cause(self) -> str:
        """Why its commit could not be checked, if the commit was at fault, and otherwise its
        reason.
        """
        at_fault = self.errors and self.verdict != "error"
        return self.errors[0].partition("\n")[0] if at_fault else self.reason


def base_of(base_digest: str) -> str:
    """The worker's own part of a job's `base_digest`."""
    return base_digest.partition(" ")[0]


class JobShard(Leased, Base):
    """A part of a job's cases, which any worker with the job's `base` may run.

    Attributes:
        names: The checks, files and test functions that were planned for it.
        done: Its results are among the job's `report_parts`.
    """

    __tablename__ = "shards"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    base: Mapped[str]
    names: Mapped[list[str]] = mapped_column(Packed, deferred=True)
    done: Mapped[bool] = mapped_column(default=False)

    job: Mapped[Job] = relationship(back_populates="shards")

    @property
    def is_free(self) -> bool:
        return not (self.lease or self.done)

    @property
    def number(self) -> int:
        return self.position + 1


class ReportPart(Base):
    """A report that is still to be judged, with some of its results.

    No other thread runs while one value is packed or unpacked, so a large report has many parts.
    """

    __tablename__ = "report_parts"

    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    data: Mapped[Report] = mapped_column(PackedAs(Report), deferred=True)


class LiveWorker(Base):
    """A worker that has reported in. It counts as live `until` a time that it keeps putting off.

    Attributes:
        remote: It reaches the queue through the server, over HTTP.
        base: The hash of its base, as of the last time that it asked for a job.
        project: The one project whose jobs it takes, or None for all.
    """

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    pool: Mapped[str]
    until: Mapped[datetime]
    base: Mapped[str] = mapped_column(server_default="", default="")
    remote: Mapped[bool] = mapped_column(server_default=false(), default=False)
    project_id: Mapped[int | None] = mapped_column(ForeignKey("projects.id"))

    project: Mapped[Project | None] = relationship()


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
    """A piece of a job's log."""

    __tablename__ = "log_chunks"
    __table_args__ = (Index(None, "job_id", "id"),)

    id: Mapped[int] = mapped_column(BigId, primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"))
    text: Mapped[str]
