"""All that a worker knows of the queue: five calls, and the plain records that they carry.

No record here holds a database row, so the same calls can be made over a network.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ulpwatch.project.shards import Shard
from ulpwatch.report import Key, Measurement, Report
from ulpwatch.verdict.rematch_records import Answer, Request
from ulpwatch.verdict.steps import StepInputs

#: In one job, with all of its shards.
MAX_RESULTS = 500_000


class LeaseLost(Exception):
    """The job is no longer this worker's. It must stop, and store nothing."""


class QueueUnavailable(Exception):
    """The queue did not answer. The call may or may not have taken effect, and can be repeated."""


@dataclass(frozen=True)
class Claimant:
    """A worker that asks for a job.

    Attributes:
        lease_seconds: How long it may stay silent before its job is given to another worker.
        token: The token for its lease, if that is not left to chance. A claim that is repeated with
            the same one gets the same job.
    """

    name: str
    pool: str
    lease_seconds: float
    token: str | None = None


@dataclass(frozen=True)
class ProjectRepository:
    """Where a job's commits come from.

    Attributes:
        folder: The name of the project's mirror and caches.
        github: Its `owner/name` on GitHub, if it has one.
    """

    folder: str
    url: str
    github: str | None


@dataclass(frozen=True)
class Source:
    """What is checked out: a commit, perhaps with another's config and suites.

    Attributes:
        fork: It may run only in a sandbox, with no network and no cache to write to.
        subfolder: Where in the repository the package and its config are. Empty means the root.
    """

    sha: str
    suite_sha: str | None = None
    fork: bool = False
    subfolder: str = ""


def commits_of(*sources: Source | None) -> set[str]:
    return {sha for one in sources if one for sha in (one.sha, one.suite_sha) if sha}


@dataclass(frozen=True)
class ReusableJob:
    """A job whose results serve, if the two commits differ in nothing that results depend on."""

    job_id: int
    sha: str


@dataclass(frozen=True)
class LastTime:
    """The cases that stood out in the run before. They are the likeliest to have news.

    Pytest's tests are left out, as they keep their order, and there may be very many.

    Attributes:
        failed: Those that were newly wrong or flaky.
        changed: Those that were new, had other bits, or had been failing for longer.
    """

    sha: str
    failed: tuple[str, ...]
    changed: tuple[str, ...]


@dataclass(frozen=True)
class MeasureAssignment:
    """The task of building a commit and running its cases.

    Attributes:
        selection: The results to get. Empty means all.
        reusable: An earlier job whose results may serve instead.
        may_split: If the commit's config has `shards`, the worker is to answer with a `Split`.
        shard: The part to run, if the job has been split.
        earlier: The commit whose results may be carried over. `earlier_report` gives them.
        build_key: The same for the shards of one job, so that a worker builds only for its first.
        steps: In a bisection, the derived inputs of the results that need not try them all.
    """

    selection: frozenset[Key]
    reusable: ReusableJob | None
    last_time: LastTime | None = None
    may_split: bool = False
    shard: Shard | None = None
    build_key: str = ""
    earlier: str | None = None
    steps: tuple[StepInputs, ...] = ()


@dataclass(frozen=True)
class RematchAssignment:
    """The task of measuring some cases again, beside the `rival` commit if there is one."""

    request: Request
    rival: Source | None


@dataclass(frozen=True)
class Hold:
    """A worker's hold on a job, or on one of its shards.

    Attributes:
        token: A secret that tells this attempt at the job from every other.
        seconds: How long the lease lasts after each heartbeat.
    """

    job_id: int
    token: str
    seconds: float


@dataclass(frozen=True)
class Lease(Hold):
    """A hold on a job, with all that the worker needs to do the job.

    Attributes:
        by_admin: An admin posted all the code that the job runs, so it may do without a sandbox.
    """

    project: ProjectRepository
    source: Source
    assignment: MeasureAssignment | RematchAssignment
    by_admin: bool = False


@dataclass(frozen=True)
class Progress:
    """What a job is doing, and how far that has come if it can be counted.

    Attributes:
        failures: Those since the last heartbeat. One may be told twice.
    """

    stage: str
    done: int | None = None
    total: int | None = None
    failures: tuple[Measurement, ...] = ()


@dataclass(frozen=True)
class Released:
    """The worker is shutting down. The job goes back to the queue, which costs it no attempt."""


@dataclass(frozen=True)
class Abandoned:
    """The attempt failed through no fault of the commit. The job gets a few more."""

    cause: str


@dataclass(frozen=True)
class Split:
    """The commit's config asks for so many shards. The job goes back to the queue as those.

    Attributes:
        changed: The Python files that differ from the last run's, by which the shards are evened.
    """

    shards: int
    changed: tuple[str, ...] = ()


#: A finished assignment: a report, what serves in place of one, or a rematch's answer.
Work = Report | ReusableJob | Split | Answer
#: How an attempt at a job ends.
Ending = Work | Released | Abandoned


class JobQueue(Protocol):
    """The queue as a worker sees it.

    Any call may raise `QueueUnavailable`, and any that takes a lease may raise `LeaseLost`.
    """

    def claim(self, claimant: Claimant, base_digest: Callable[[], str]) -> Lease | None:
        """Takes the pool's most urgent job, if it has one.

        `base_digest` hashes the worker's environment. That is slow, so it is called only if there
        is a job to take.
        """

    def earlier_report(self, lease: Lease) -> bytes:
        """As JSON, with only the results of the lease's shard if it is for one."""

    def heartbeat(self, lease: Lease, progress: Progress) -> None:
        """Renews the lease, and passes on what has failed so far."""

    def log(self, lease: Lease, text: str) -> None:
        """Adds to the job's log. After a call that failed, the next starts with the same text."""

    def finish(self, lease: Lease, ending: Ending) -> None:
        """Ends the lease. A repeat of a call that took effect therefore raises `LeaseLost`."""
