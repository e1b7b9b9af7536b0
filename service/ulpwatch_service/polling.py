"""Watching the default branch of each project that has no webhook."""

import logging
import math
import threading
import time

from sqlalchemy import select

from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.database import Database
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.remote import tip_of
from ulpwatch_service.projects import lock_project
from ulpwatch_service.runs import latest_run_of
from ulpwatch_service.submission import submit_commit
from ulpwatch_service.tables import Project

logger = logging.getLogger(__name__)


def poll_until(stop: threading.Event, database: Database, folder: DataFolder) -> None:
    looked: dict[int, float] = {}
    while not stop.wait(1):
        try:
            with database.read() as session:
                projects = session.scalars(select(Project).where(Project.poll_seconds > 0)).all()
            for project in projects:
                waited = time.monotonic() - looked.get(project.id, -math.inf)
                if waited >= project.poll_seconds and not stop.is_set():
                    looked[project.id] = time.monotonic()
                    poll(database, folder, project)
        except Exception:
            logger.exception("Polling failed, and will be tried again")


def poll(database: Database, folder: DataFolder, project: Project) -> None:
    """Posts the default branch's tip, unless it has been posted before."""
    cause = ""
    try:
        tip = tip_of(project.url, project.default_branch)
        with database.read() as session:
            known = latest_run_of(session, project.id, tip)
        if not known:
            submit_commit(database, folder, project, project.default_branch, tip)
    except Refusal as refusal:
        cause = str(refusal)
    if cause != project.poll_error:
        with database.write() as session:
            lock_project(session, project.id).poll_error = cause
