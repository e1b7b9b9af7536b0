"""Watching the default branch of each project that has no webhook."""

from dataclasses import dataclass
from functools import partial

from sqlalchemy import select

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.remote import tip_of
from ulpwatch_service.loops import ThreadPerKey
from ulpwatch_service.posting.mainline import is_recorded_tip
from ulpwatch_service.posting.submission import submit_commit
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.projects.registry import lock_project


@dataclass(frozen=True)
class Poller:
    """Looks at each polled project's default branch, and posts any new tip."""

    database: Database
    mirrors: Mirrors
    threads: ThreadPerKey

    def poll_due(self) -> None:
        """Starts a poll of each project that is due, unless its last one is still under way."""
        with self.database.read() as session:
            projects = session.scalars(select(Project).where(Project.poll_seconds > 0)).all()
        for project in projects:
            look = partial(poll, self.database, self.mirrors, project)
            self.threads.start(project.id, look, project.poll_seconds)


def poll(database: Database, mirrors: Mirrors, project: Project) -> None:
    """Posts the default branch's tip, unless it has been posted before."""
    cause = ""
    try:
        tip = tip_of(project.url, project.default_branch, mirrors.mirror(project).credentials())
        with database.read() as session:
            known = is_recorded_tip(session, project.id, tip)
        if not known:
            submit_commit(database, mirrors, project, project.default_branch, tip, "never")
    except Refusal as refusal:
        cause = str(refusal)
    if cause != project.poll_error:
        with database.write() as session:
            lock_project(session, project.id).poll_error = cause
