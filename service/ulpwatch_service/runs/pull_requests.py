"""Which pull requests a run belongs to, and which ones wait for approval."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import ColumnElement, CompoundSelect, exists, or_, select, union
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Commit, Project, Run
from ulpwatch_service.db.tables.github import Head, PullRequest


@dataclass(frozen=True)
class PullLinks:
    """The pull requests of the runs on a page.

    Attributes:
        repository: Its address on GitHub, or None if the project is no longer linked to one.
        numbers: By SHA.
    """

    repository: str | None
    numbers: dict[str, list[int]]


def pull_number_in(text: str) -> int | None:
    """The number in `42`, in `#42` or in a pull request's address."""
    found = re.fullmatch(r"#?([0-9]{1,9})|\S*/pull/([0-9]{1,9})(?:[/?#]\S*)?", text)
    return int(found[1] or found[2]) if found else None


def of_pull(project_id: int, number: int) -> ColumnElement[bool]:
    """For `list_runs`: a pull request's heads, merge groups and merge, whatever posted them."""
    commits = _commits_of_pulls(project_id).subquery()
    return or_(
        Commit.sha.in_(select(commits.c.sha).where(commits.c.number == number)),
        Commit.subject.regexp_match(f"#{number}([^0-9]|$)"),
    )


def pull_links(
    session: Session, github_url: str, project: Project, runs: Iterable[Run]
) -> PullLinks:
    if not project.github:
        return PullLinks(None, {})
    commits = _commits_of_pulls(project.id).subquery()
    query = select(commits).where(commits.c.sha.in_({run.commit.sha for run in runs}))
    numbers: dict[str, list[int]] = {}
    for sha, number in session.execute(query.order_by(commits.c.number)):
        numbers.setdefault(sha, []).append(number)
    return PullLinks(f"{github_url}/{project.github}", numbers)


def waiting_forks(
    session: Session, project_id: int, limit: int, number: int | None = None
) -> list[PullRequest]:
    """Open pull requests whose head is a fork's and has no run, the last updated first."""
    is_head = (Head.project_id == project_id, Head.sha == PullRequest.sha)
    is_commit = (Commit.project_id == project_id, Commit.sha == PullRequest.sha)
    query = select(PullRequest).filter_by(project_id=project_id, closed_at=None)
    query = query.where(exists().where(*is_head, Head.fork))
    query = query.where(~exists().where(*is_commit, Run.commit_id == Commit.id))
    if number is not None:
        query = query.filter_by(number=number)
    return list(session.scalars(query.order_by(PullRequest.updated_at.desc()).limit(limit)))


def _commits_of_pulls(project_id: int) -> CompoundSelect[str, int]:
    """A commit's own row names one pull request, and several may have it as their head."""
    current = select(PullRequest.sha, PullRequest.number).filter_by(project_id=project_id)
    noted = select(Head.sha, Head.pull_number).filter_by(project_id=project_id)
    return union(current, noted.where(Head.pull_number.is_not(None)))
