"""Changing a project's settings, and what follows from a new address, default branch or pool."""

from typing import Any

from sqlalchemy import exists, select

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project, Run
from ulpwatch_service.errors import Refusal
from ulpwatch_service.posting.dropped_pools import leave_dropped_pools
from ulpwatch_service.posting.mainline import record_mainline
from ulpwatch_service.posting.submission import Again, submit_commit
from ulpwatch_service.projects import registry
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.regressions.settling import settle


def change_project(
    database: Database, mirrors: Mirrors, project: Project, **changes: Any
) -> Project:
    """A project that has runs goes over to the new branch at once, whose tip is run if need be."""
    before = _watched(project)
    project = registry.change_project(database, mirrors.github, project, **changes)
    leave_dropped_pools(database)
    with database.read() as session:
        has_runs = session.scalar(select(exists().where(Run.project_id == project.id)))
    if before == _watched(project) or not has_runs:
        return project
    again: Again = "if_unjudged" if before[0] == project.subfolder else "always"
    cause = ""
    try:
        submit_commit(database, mirrors, project, project.default_branch, again=again)
    except Refusal as refusal:
        cause = str(refusal)
    with database.write() as session:
        registry.lock_project(session, project.id).poll_error = cause
        if cause:  # Better no history until the next fetch than another branch's.
            record_mainline(session, project.id, [], [])
        settle(session, project.id, wait=False)
    return project


def _watched(project: Project) -> tuple[str, str, str]:
    return project.subfolder, project.url, project.default_branch
