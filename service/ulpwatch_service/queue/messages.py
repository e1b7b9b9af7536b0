"""What a worker and the server send each other over HTTP, besides the records of `interface`."""

from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter

from ulpwatch.report import Report
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.queue.interface import Abandoned, Ending, Lease, Released, ReusableJob, Split

#: Under it, `/poll`, `/claim` and `/leave`.
WORKERS_PATH = "/api/v1/workers"
#: Under it and a job's id, the calls that take a lease.
LEASES_PATH = "/api/v1/leases"
LEASE_HEADER = "X-Ulpwatch-Lease"
#: The status that stands for `LeaseLost`.
LEASE_LOST = 410

LEASE_OR_NONE: TypeAdapter[Lease | None] = TypeAdapter(Lease | None)
ENDINGS: dict[str, type[Ending]] = {
    "report": Report,
    "reuse": ReusableJob,
    "split": Split,
    "answer": Answer,
    "release": Released,
    "abandon": Abandoned,
}

#: Whether a pool has a job to take, or else one under way, which may lead to more.
Activity = Literal["queued", "running", "idle"]


@dataclass(frozen=True)
class Poll:
    """A worker reports in.

    Attributes:
        until_idle: It will exit if the answer is `idle`.
    """

    name: str
    pool: str
    until_idle: bool = False


@dataclass(frozen=True)
class PollAnswer:
    """`rest` is the seconds until the next poll, if there is nothing to take."""

    activity: Activity
    rest: float


@dataclass(frozen=True)
class Claim:
    """A worker asks for a job.

    Attributes:
        key: A secret, which stays the same until the worker has had an answer.
    """

    name: str
    pool: str
    base_digest: str
    key: str


@dataclass(frozen=True)
class LogText:
    """`offset` is how many characters this lease has logged before the text."""

    offset: int
    text: str


@dataclass(frozen=True)
class Receipt:
    """The answer to a piece that leaves its body unfinished: how many bytes have `arrived`."""

    arrived: int
