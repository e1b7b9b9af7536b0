"""The links from a page's commits to their pull requests."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Project, Run
from ulpwatch_service.runs.pull_requests import pulls_of


@dataclass(frozen=True)
class PullLinks:
    """The pull requests of the runs on a page.

    Attributes:
        repository: Its address on GitHub, or None if the project is no longer linked to one.
        numbers: By SHA.
    """

    repository: str | None
    numbers: dict[str, list[int]]


def pull_links(
    session: Session, github_url: str, project: Project, runs: Iterable[Run]
) -> PullLinks:
    if not project.github:
        return PullLinks(None, {})
    numbers = pulls_of(session, project.id, {run.commit.sha for run in runs})
    return PullLinks(f"{github_url}/{project.github}", numbers)
