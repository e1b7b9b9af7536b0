"""Registering and finding projects."""

import re

from sqlalchemy import select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from ulpwatch_service.database import Database
from ulpwatch_service.errors import Conflict, NotFound
from ulpwatch_service.git.remote import choose_default_branch, normalize_url
from ulpwatch_service.tables import Project

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"


def register_project(
    database: Database,
    name: str,
    url: str,
    default_branch: str | None = None,
    github: str | None = None,
    poll_seconds: int = 0,
) -> Project:
    url = normalize_url(url)
    branch = choose_default_branch(url, default_branch)
    project = Project(
        name=name, url=url, default_branch=branch, github=github, poll_seconds=poll_seconds
    )
    try:
        with database.write() as session:
            session.add(project)
    except IntegrityError:
        raise Conflict(f"a project named {name!r} exists already") from None
    return project


def repoint_project(
    database: Database, project: Project, url: str | None, default_branch: str | None
) -> Project:
    """Follows a repository that moved, or whose default branch was renamed."""
    url = normalize_url(url) if url else project.url
    branch = choose_default_branch(url, default_branch or project.default_branch)
    with database.write() as session:
        project = lock_project(session, project.id)
        project.url, project.default_branch = url, branch
    return project


def set_polling(database: Database, project: Project, seconds: int) -> Project:
    with database.write() as session:
        project = lock_project(session, project.id)
        project.poll_seconds, project.poll_error = seconds, ""
    return project


def find_project(session: Session, name: str) -> Project:
    query = select(Project).where(Project.name == name)
    if re.fullmatch(NAME_PATTERN, name) and (project := session.scalar(query)):
        return project
    raise NotFound(f"unknown project {name[:100]!r}")


def list_projects(session: Session, after: int = 0, limit: int | None = None) -> list[Project]:
    query = select(Project).where(Project.id > after).order_by(Project.id).limit(limit)
    return list(session.scalars(query))


def lock_project(session: Session, project_id: int) -> Project:
    """Makes the transactions that add a project's runs, or judge them, take turns."""
    query = select(Project).where(Project.id == project_id).with_for_update(key_share=True)
    return session.scalars(query).one()
