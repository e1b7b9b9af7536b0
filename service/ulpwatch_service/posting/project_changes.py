"""Changing a project's settings, and what follows from a new address or default branch."""

from typing import Any

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.projects import registry
from ulpwatch_service.projects.mirrors import Mirrors


def change_project(
    database: Database, mirrors: Mirrors, project: Project, **changes: Any
) -> Project:
    return registry.change_project(database, mirrors.github, project, **changes)
