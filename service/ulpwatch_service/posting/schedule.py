"""Running each project's tip again on its schedule, which shows what a nightly build has broken."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project, Run
from ulpwatch_service.loops import ThreadPerKey
from ulpwatch_service.posting.polling import poll
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.runs.lifecycle import queue_run
from ulpwatch_service.runs.queries import latest_mainline_run

#: Seconds between looks at the repository, while it cannot be read or its tip is being run.
_PAUSE = 60


@dataclass(frozen=True)
class Scheduler:
    """Starts the scheduled runs. Periods count from 1970, so a daily one begins at midnight UTC."""

    database: Database
    mirrors: Mirrors
    threads: ThreadPerKey

    def start_due(self) -> None:
        with self.database.read() as session:
            projects = session.scalars(select(Project).where(Project.schedule_seconds > 0)).all()
            # A warning about the repository should not outlast its cause by a whole period.
            due = [one for one in projects if one.poll_error or _is_due(session, one)]
        for project in due:
            step = partial(run_tip, self.database, self.mirrors, project)
            self.threads.start(project.id, step, min(_PAUSE, project.schedule_seconds))


def run_tip(database: Database, mirrors: Mirrors, project: Project) -> None:
    """Queues this period's run. A tip that has had no run gets its ordinary one first."""
    poll(database, mirrors, project)  # If that fails, the last tip that was seen will do.
    with database.write() as session:
        project = lock_project(session, project.id)
        own = latest_mainline_run(session, project.id)
        if own and own.finished_at and project.schedule_seconds and _is_due(session, project):
            queue_run(session, own.commit, project.default_branch, "schedule")


def _is_due(session: Session, project: Project) -> bool:
    query = select(Run).filter_by(project_id=project.id, purpose="schedule")
    if (last := session.scalar(query.order_by(Run.id.desc()).limit(1))) is None:
        return True
    start = now().timestamp() // project.schedule_seconds * project.schedule_seconds
    return bool(last.finished_at) and last.created_at < datetime.fromtimestamp(start, UTC)
