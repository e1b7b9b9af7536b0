"""The bodies of requests and responses. Outside programs rely on every field."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ulpwatch.report import Change, Kind, Param, Status
from ulpwatch.verdict.outcome import Outcome
from ulpwatch_service.api.field_rules import inside_repository, pattern_means
from ulpwatch_service.db.tables import core
from ulpwatch_service.posting.backfill import DEFAULT_COUNT, MAX_RUNS
from ulpwatch_service.projects.registry import NAME_PATTERN
from ulpwatch_service.settings import DEFAULT_POOL, MAX_POLL_SECONDS, POOL_PATTERN

Name = Annotated[
    str,
    Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f]+$"),
    pattern_means("must be one line, with no tab or other control character"),
]
ProjectName = Annotated[
    str,
    Field(pattern=NAME_PATTERN, examples=["my-kernels"]),
    pattern_means(
        "must start with a letter or a digit, and have at most 100 letters, digits, dots, "
        "hyphens and underscores"
    ),
]
PoolName = Annotated[
    str,
    Field(pattern=POOL_PATTERN),
    pattern_means(
        "must each start with a lower-case letter or a digit, and have at most 40 of those, "
        "hyphens and underscores"
    ),
]
Subfolder = Annotated[
    str,
    Field(max_length=1000, description="The folder of its config and package. Empty is the root."),
    AfterValidator(inside_repository),
]
GitAddress = Annotated[str, Field(min_length=1, max_length=2000)]
RepositoryName = Annotated[
    str,
    Field(
        pattern=r"^[A-Za-z0-9_-]+/\.*[A-Za-z0-9_-][A-Za-z0-9._-]*$",
        max_length=200,
        examples=["owner/repo"],
    ),
    pattern_means("must be an owner and a repository, such as pytorch/pytorch, and not a URL"),
]
Pools = Annotated[
    list[PoolName],
    Field(min_length=1, max_length=16, description="Each run has a job on each."),
    AfterValidator(lambda names: list(dict.fromkeys(names))),
]
Reason = Annotated[
    str,
    Field(min_length=1, max_length=2000, pattern=r"^[^\x00]+$"),
    pattern_means("must have no NUL character"),
]
PollSeconds = Annotated[
    int,
    Field(ge=0, le=MAX_POLL_SECONDS, description="How often to look for a new commit. 0 is never."),
]
ScheduleSeconds = Annotated[
    int,
    Field(ge=0, le=31 * 86400, description="How often to run the tip again. 0 is never."),
]
Public = Annotated[bool, Field(description="Whether anyone may read it without a token.")]


class Body(BaseModel):
    """The base of every request's body."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


class NewProject(Body):
    """A request to register a repository."""

    name: ProjectName
    url: GitAddress = Field(description="A git URL, or a path on the server.")
    default_branch: Name | None = Field(None, description="By default, the repository's own.")
    github: RepositoryName | None = None
    pools: Pools = [DEFAULT_POOL]
    poll_seconds: PollSeconds = 0
    schedule_seconds: ScheduleSeconds = 0
    subfolder: Subfolder = ""
    public: Public = False


class ProjectChange(Body):
    """A request to change some of a project's settings."""

    name: ProjectName | None = None
    url: GitAddress | None = None
    default_branch: Name | None = None
    github: RepositoryName | None = None
    pools: Pools | None = None
    poll_seconds: PollSeconds | None = None
    schedule_seconds: ScheduleSeconds | None = None
    subfolder: Subfolder | None = None
    public: Public | None = None


class NewRun(Body):
    """A request to run a commit."""

    commit: Name = Field(description="A full or short SHA, a branch or a tag.", examples=["main"])
    all: bool = Field(False, description="Run everything, and carry over no earlier result.")


class Approval(Body):
    """Permission for one commit of a fork to run."""

    commit: Annotated[
        str,
        Field(pattern=r"^[0-9a-f]{40}$", description="The full SHA of a fork's commit."),
        pattern_means("must be a full SHA, of 40 lower-case hexadecimal digits"),
    ]
    by: Name = Field(description="Who approved it. It is recorded as given.")


class Acceptance(Body):
    """A decision to accept what a failed run shows to be newly wrong."""

    by: Name = Field(description="Who decided. It is recorded as given.")
    why: Reason


class NewBackfill(Body):
    """A request to run old commits of the default branch."""

    since: Name | None = Field(None, description="The oldest commit to run.")
    until: Name | None = Field(
        None, description="The newest. By default, the default branch's tip."
    )
    count: int | None = Field(
        None, ge=1, le=MAX_RUNS, description=f"In place of `since`. By default, {DEFAULT_COUNT}."
    )
    every: int = Field(1, ge=1, le=1_000_000, description="Run only every so many commits.")
    suite_from: Name | None = Field(None, description="Use this commit's config and suites.")


class Project(BaseModel):
    """A registered git repository."""

    model_config = ConfigDict(from_attributes=True)

    name: str
    url: str
    default_branch: str
    github: str | None
    pools: list[str]
    poll_seconds: int
    schedule_seconds: int
    subfolder: str
    public: Public
    poll_error: str = Field(description="Why the last look for a new commit failed, if it did.")
    created_at: datetime


class EarlyFailure(BaseModel):
    """A result that has newly failed, in a job whose verdict is still to come."""

    check: str
    case: str
    mode: str
    status: str
    reason: str
    command: str


class Job(BaseModel):
    """The part of a run that one pool does."""

    pool: str
    status: core.JobStatus
    cancelled: bool = Field(description="It finished because it was stopped, and has no verdict.")
    progress: str = Field(description="What it is doing, for people to read.")
    baseline: str | None = Field(description="The SHA that it was judged against.")
    baseline_run: int | None = Field(description="The run whose results it was judged against.")
    baseline_note: str = Field(description="Why there is no baseline, or what is odd about it.")
    reused_from: str | None = Field(description="The SHA whose results it has, if it ran nothing.")
    carried: int = Field(description="How many of its results were carried over, and did not run.")
    carried_from: str | None = Field(description="The SHA whose results those were.")
    not_carried: str = Field(description="Why it ran everything, if there is a reason.")
    suite_from: str | None = Field(description="The SHA whose suites it ran, if not its own.")
    environment: dict[str, str]
    errors: list[str] = Field(description="Why it did not build, or why a suite did not load.")
    counts: dict[str, int] = Field(description="How many results have each outcome.")
    early_failures: list[EarlyFailure] = Field(
        default=[], description="Some of what has newly failed so far. Empty once it has finished."
    )

    @classmethod
    def of(cls, job: core.Job) -> "Job":
        return cls(
            pool=job.pool,
            status=job.shown_status,
            cancelled=job.is_cancelled,
            progress=job.progress_text,
            baseline=job.baseline.run.commit.sha if job.baseline else None,
            baseline_run=job.baseline.run_id if job.baseline else None,
            baseline_note=job.baseline_note,
            reused_from=job.reused.run.commit.sha if job.reused else None,
            carried=job.carried,
            carried_from=job.earlier.run.commit.sha if job.carried and job.earlier else None,
            not_carried=job.not_carried,
            suite_from=job.suite_sha,
            environment=job.environment.facts if job.environment else {},
            errors=job.errors,
            counts=job.counts,
            early_failures=[EarlyFailure(**one._asdict()) for one in job.early_failures or ()],
        )


class Run(BaseModel):
    """One evaluation of one commit."""

    id: int
    project: str
    commit: str = Field(description="The full SHA.")
    subject: str = Field(description="The first line of the commit's message.")
    ref: str = Field(description="What was posted.")
    purpose: core.Purpose
    status: core.RunStatus
    verdict: core.Verdict | None = Field(
        description="`error` is the service's own fault. A partial run never passes or fails."
    )
    reason: str
    fork: bool = Field(description="It ran as a fork's code: in a sandbox, with no network.")
    accepted_by: str | None = Field(description="Who accepted what it shows to be newly wrong.")
    url: str = Field(description="The run's page.")
    created_at: datetime
    finished_at: datetime | None
    jobs: list[Job]

    @classmethod
    def of(cls, run: core.Run, base_url: str) -> "Run":
        return cls(
            id=run.id,
            project=run.project.name,
            commit=run.commit.sha,
            subject=run.commit.subject,
            ref=run.ref,
            purpose=run.purpose,
            status=run.status,
            verdict=run.verdict,
            reason=run.reason,
            fork=run.fork,
            accepted_by=run.accepted_by,
            url=f"{base_url}runs/{run.id}",
            created_at=run.created_at,
            finished_at=run.finished_at,
            jobs=[Job.of(job) for job in run.jobs],
        )


class Result(BaseModel):
    """A result as the report has it, with all of its fields, and `case`, `outcome` and `pool`."""

    model_config = ConfigDict(extra="allow")

    case: str
    check: str
    params: dict[str, Param]
    mode: str
    kind: Kind
    status: Status
    change: Change | None
    outcome: Outcome
    reason: str
    command: str = Field(description="Reruns this result from the repository's root.")
    carried: bool = Field(description="It did not run, as nothing that it reaches has changed.")
    device: str
    pool: str
    outputs: list[dict[str, Any]]
    timings: dict[str, dict[str, Any]]
    findings: list[dict[str, Any]] = Field(
        description="Derived inputs that are wrong and that no baseline got right, by cause."
    )
