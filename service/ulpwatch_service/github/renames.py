"""Following a repository by its id, through renames and transfers."""

import re

from sqlalchemy import delete, func, select

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.db.tables.github import Installed
from ulpwatch_service.git.remote import is_local
from ulpwatch_service.github.events import Event
from ulpwatch_service.projects.github_client import GitHub
from ulpwatch_service.projects.registry import lock_project


def projects_of(database: Database, event: Event) -> list[Project]:
    """Those that have the name or the id of the event's repository."""
    linked = func.lower(Project.github) == (event.repo or "").lower()
    if event.repo_id:
        linked |= Project.github_id == event.repo_id
    with database.read() as session:
        return list(session.scalars(select(Project).where(linked).order_by(Project.id)))


def follow(database: Database, github: GitHub, project: Project, event: Event) -> Project | None:
    """The project with its repository's present name, or None if the event is another's."""
    assert project.github and event.repo
    name, id = event.repo, event.repo_id or project.github_id
    agrees = name.lower() == project.github.lower() and project.github_id in (None, id)
    # A late event has the old name, and another repository may have taken that name since.
    if (event.kind == "catch_up" or not agrees) and github.can_publish():
        found = github.repository(name, project.github_id)
        name, id = found["full_name"], found["id"]
    if (name.lower(), id) != (project.github.lower(), project.github_id):
        project = _relink(database, project, name, id)
    return project if event.repo_id in (None, project.github_id) else None


def _relink(database: Database, seen: Project, name: str, id: int | None) -> Project:
    with database.write() as session:
        project = lock_project(session, seen.id)
        if (old := project.github) is None or old != seen.github:  # An admin has changed it.
            return seen
        if name.lower() != old.lower():
            ending = re.compile(rf"(?<=[:/]){re.escape(old)}(?=(\.git)?/?$)", re.IGNORECASE)
            if not is_local(project.url):
                project.url = ending.sub(lambda _: name, project.url)
            project.github = name
            if installed := session.get(Installed, old):
                session.merge(Installed(name=name, installation_id=installed.installation_id))
                session.execute(delete(Installed).filter_by(name=old))
        project.github_id = id
        return project
