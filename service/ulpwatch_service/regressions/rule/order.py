"""Which of the default branch's jobs count, and what each is compared with. Pure."""

from collections.abc import Iterable, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from ulpwatch_service.db.tables.core import base_of


class Evidence(NamedTuple):
    """A finished job on the default branch.

    Attributes:
        complete: Whether it has every result of its commit.
        environment: None if nothing ran.
        base: Its worker's `base_digest`.
        whole: Whether it was asked for all of them.
        lacks_cases: It is partial, and its commit has none of the cases that it asked for.
    """

    depth: int
    job_id: int
    complete: bool
    environment: int | None
    base: str
    baseline_id: int | None
    whole: bool
    lacks_cases: bool

    @property
    def worker_base(self) -> str:
        return base_of(self.base)


class Link(NamedTuple):
    """A job, and the jobs whose results come just before its own.

    Attributes:
        previous: A complete job. It is of the same commit if the link is an upgrade.
        between: The incomplete jobs after that one, oldest first. They stand in for some of its
            results.
    """

    job: Evidence
    previous: Evidence | None
    between: tuple[Evidence, ...] = ()


class _OwnChange(NamedTuple):
    """Commits among which the repository's own build or config changed the environment."""

    environments: set[int | None]
    low: int
    high: int


def link_up(evidence: Iterable[Evidence]) -> list[Link]:
    """A link for each job that counts, oldest commit first."""
    ordered = sorted(evidence)
    changes = _own_changes(ordered)

    def comparable(old: Evidence, new: Evidence) -> bool:
        pair = {old.environment, new.environment}
        return (
            len(pair) == 1
            or old.lacks_cases
            or any(
                c.environments == pair and c.low <= old.depth < new.depth <= c.high for c in changes
            )
        )

    links: list[Link] = []
    nearest: list[Evidence] = []  # The complete jobs of the last commit that has any.
    latest: dict[int | None, Evidence] = {}  # By environment.
    partial: list[Evidence] = []
    for _, jobs in groupby(ordered, key=lambda job: job.depth):
        complete, others = _that_count(list(jobs))
        for place, job in enumerate((*complete, *others)):
            if job.environment is None:
                links.append(Link(job, None))
                continue
            alike = [old for old in nearest if old.environment == job.environment]
            alike = alike or [old for old in nearest if comparable(old, job)]
            # Another worker's results say less than older ones from this job's own environment.
            if not alike and job.complete and place and job.environment not in latest:
                links.append(Link(job, complete[place - 1]))
                continue
            previous = alike[-1] if alike else latest.get(job.environment)
            between = _after(partial, previous) if previous and partial else ()
            links.append(Link(job, previous, tuple(o for o in between if comparable(o, job))))
        nearest = complete or nearest
        latest.update((job.environment, job) for job in complete)
        partial += (job for job in others if job.environment or job.lacks_cases)
    return links


def _that_count(jobs: Sequence[Evidence]) -> tuple[list[Evidence], list[Evidence]]:
    """Of one commit's jobs, the newest complete one of each environment, and what adds to those."""
    if len(jobs) == 1:
        return (list(jobs), []) if jobs[0].complete else ([], list(jobs))
    newest = {job.environment: job for job in jobs if job.complete}
    bases = {job.base for job in jobs if job.complete}
    others = [
        job
        for job in jobs
        if job.environment not in newest
        and (job.environment or job.base not in bases)
        and not (job.lacks_cases and newest)
    ]
    return list(newest.values()), others


def _own_changes(evidence: Sequence[Evidence]) -> list[_OwnChange]:
    """A baseline is run again until its environment matches, so one that differs was meant to."""
    by_id = {job.job_id: job for job in evidence if job.complete}
    return [
        _OwnChange({old.environment, job.environment}, old.depth, job.depth)
        for job in by_id.values()
        if (old := by_id.get(job.baseline_id or 0)) and old.environment != job.environment
    ]


def _after(partial: Sequence[Evidence], previous: Evidence) -> list[Evidence]:
    return list(takewhile(lambda job: job.depth > previous.depth, reversed(partial)))[::-1]
