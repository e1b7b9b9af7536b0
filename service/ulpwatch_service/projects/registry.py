"""Registering and finding projects."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.errors import Conflict, NotFound
from ulpwatch_service.git.remote import choose_default_branch, normalize_url
from ulpwatch_service.projects.github_client import GitHub
from ulpwatch_service.projects.numbering import next_id

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"


def register_project(
    database: Database,
    github_client: GitHub,
    name: str,
    url: str,
    default_branch: str | None = None,
    **fields: Any,
) -> Project:
    """`fields` are further columns, such as `github` and `pools`."""
    url = normalize_url(url)
    credentials = github_client.git_variables(fields.get("github"), url)
    branch = choose_default_branch(url, default_branch, credentials)
    project = Project(name=name, url=url, default_branch=branch, **fields)
    with _naming(name), database.write() as session:
        project.id = next_id(session, Project) or project.id
        session.add(project)
    return project


def change_project(
    database: Database, github_client: GitHub, project: Project, **changes: Any
) -> Project:
    """Takes what `register_project` does. The repository is read only if that is what changes."""
    source = {name: changes.get(name, getattr(project, name)) for name in ("url", "default_branch")}
    if tuple(source.values()) != (project.url, project.default_branch):
        url = normalize_url(source["url"])
        credentials = github_client.git_variables(changes.get("github", project.github), url)
        branch = choose_default_branch(url, source["default_branch"], credentials)
        changes |= {"url": url, "default_branch": branch, "poll_error": ""}
    with _naming(changes.get("name", project.name)), database.write() as session:
        project = lock_project(session, project.id)
        for name, value in changes.items():
            setattr(project, name, value)
        if not (project.poll_seconds or project.schedule_seconds):
            project.poll_error = ""  # Nothing will look at the repository again and clear it.
    return project


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except IntegrityError:
        raise Conflict(f"a project named {name!r} exists already") from None


def find_project(session: Session, name: str) -> Project:
    query = select(Project).where(Project.name == name)
    if re.fullmatch(NAME_PATTERN, name) and (project := session.scalar(query)):
        return project
    raise NotFound(f"unknown project {name[:100]!r}")


def list_projects(
    session: Session, after: int = 0, limit: int | None = None, only: Collection[int] | None = None
) -> list[Project]:
    query = select(Project).where(Project.id > after).order_by(Project.id).limit(limit)
    return list(session.scalars(query if only is None else query.where(Project.id.in_(only))))


def public_project_ids(session: Session) -> set[int]:
    return set(session.scalars(select(Project.id).where(Project.public)))


def lock_project(session: Session, project_id: int) -> Project:
    """Makes the transactions that add a project's runs, or judge them, take turns."""
    query = select(Project).where(Project.id == project_id).with_for_update(key_share=True)
    if project := session.scalar(query):
        return project
    raise NotFound("the project has been removed")
