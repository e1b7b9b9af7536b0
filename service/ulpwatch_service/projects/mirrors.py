"""Reaching the projects' repositories, with GitHub's credentials where they apply."""

from dataclasses import dataclass

from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.projects.github_client import GitHub


@dataclass(frozen=True)
class Mirrors:
    folder: DataFolder
    github: GitHub

    def mirror(self, project: Project) -> Mirror:
        """A token is minted only when it has to fetch."""
        repo, url = project.github, project.url
        path = self.folder.mirror(project.id)
        return Mirror(path, url, lambda: self.github.git_variables(repo, url))
