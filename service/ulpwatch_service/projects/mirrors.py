"""Reaching the projects' repositories, with GitHub's credentials where they apply."""

from dataclasses import dataclass
from typing import Protocol

from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.projects.github_client import GitHub


class HasRepository(Protocol):
    """A project's row, or what a worker is told of it."""

    @property
    def folder(self) -> str: ...
    @property
    def url(self) -> str: ...
    @property
    def github(self) -> str | None: ...


@dataclass(frozen=True)
class Mirrors:
    """The local mirrors of all the projects' repositories."""

    folder: DataFolder
    github: GitHub

    def mirror(self, project: HasRepository) -> Mirror:
        """A project's mirror. It asks GitHub for a token only when it has to fetch."""
        repo, url = project.github, project.url
        path = self.folder.mirror(project.folder)
        return Mirror(path, url, lambda: self.github.git_variables(repo, url))
