"""The inbox: deliveries are stored at once, and handled later, in order and with retries."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from sqlalchemy import ColumnElement, delete, func, insert, select, update
from sqlalchemy.exc import OperationalError

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.db.tables.github import Delivery, Installed, OutboxMessage
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.command import Stopped
from ulpwatch_service.github.catch_up import missed_events
from ulpwatch_service.github.events import Event
from ulpwatch_service.github.handling import handle
from ulpwatch_service.github.renames import follow, projects_of
from ulpwatch_service.loops import ThreadPerKey
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.runs.announcements import announce, head_of

logger = logging.getLogger(__name__)

#: With waits that double from two seconds, they span about an hour.
MAX_ATTEMPTS = 12
#: How often each repository is searched for events that never arrived.
CATCH_UP_SECONDS = 600
#: Each search looks this far into the last one's time, as GitHub's clock may be behind ours.
_OVERLAP = timedelta(minutes=5)

_REPOSITORY = func.lower(func.coalesce(Delivery.event["repo"].as_string(), ""))


@dataclass(frozen=True)
class Inbox:
    """Handles each repository's deliveries in order, and apart from any other's."""

    database: Database
    mirrors: Mirrors
    threads: ThreadPerKey
    _caught_up: dict[tuple[int, str], float] = field(default_factory=dict)

    def handle_due(self) -> None:
        with self.database.read() as session:
            due = select(_REPOSITORY).where(Delivery.due_at <= now()).distinct()
            repos = session.scalars(due).all()
        for repo in repos:
            step = partial(handle_next, self.database, self.mirrors, _REPOSITORY.in_([repo]))
            self.threads.start(repo, step)

    def ask_to_catch_up(self) -> None:
        """Does so for a project when the server starts, when it is linked, and now and then."""
        if not self.mirrors.github.can_publish():
            return
        with self.database.read() as session:
            linked = session.execute(select(Project.id, Project.github)).all()
        for id, repo in linked:
            if repo and time.monotonic() >= self._caught_up.get((id, repo), -math.inf):
                # As a delivery it is retried, and its error is shown, like any other's.
                guid = f"catch up {id}"
                with self.database.write() as session:
                    session.execute(delete(Delivery).filter_by(guid=guid))
                    event = {"kind": "catch_up", "repo": repo}
                    session.add(Delivery(guid=guid, event=event))
                self._caught_up[id, repo] = time.monotonic() + CATCH_UP_SECONDS


def receive(database: Database, events: Mapping[str, Event]) -> set[str]:
    """Stores them by GUID, and returns those that were new, or had been given up on."""
    with database.write() as session:
        known = session.scalars(select(Delivery).where(Delivery.guid.in_(events))).all()
        new = events.keys() - {delivery.guid for delivery in known}
        rows = [
            {"guid": g, "event": e.model_dump(mode="json")} for g, e in events.items() if g in new
        ]
        if rows:
            session.execute(insert(Delivery), rows)
        for delivery in known:
            if delivery.error and delivery.due_at is None:
                delivery.due_at, delivery.attempts = now(), 0
                new.add(delivery.guid)
    return new


def handle_next(database: Database, mirrors: Mirrors, *among: ColumnElement[bool]) -> bool:
    """Handles the oldest delivery that is due, and says whether there was one.

    A crash may repeat one, so all that an event does can be done twice.
    """
    with database.read() as session:
        due = select(Delivery).where(Delivery.due_at <= now(), *among).order_by(Delivery.id)
        if (delivery := session.scalar(due.limit(1))) is None:
            return False
        event = Event.model_validate(delivery.event)
    attempts, error = delivery.attempts + 1, ""
    if event.kind == "installation":
        _note_installation(database, event)
    for project in projects_of(database, event):
        try:
            _handle(database, mirrors, project, event)
        except (OperationalError, Stopped):
            raise
        except Exception as fault:
            error = str(fault) if isinstance(fault, Refusal) else f"{fault!r:.300}"
            trace = not isinstance(fault, Refusal)
            logger.warning(
                "Delivery %r, attempt %d: %s", delivery.guid, attempts, error, exc_info=trace
            )
            if attempts >= MAX_ATTEMPTS and event.kind in ("push", "pull", "queued", "rerun"):
                _give_up(database, project, event.sha, error)
    again = now() + timedelta(seconds=2**attempts) if error and attempts < MAX_ATTEMPTS else None
    with database.write() as session:
        values = {"attempts": attempts, "error": error, "due_at": again}
        session.execute(update(Delivery).filter_by(guid=delivery.guid).values(values))
    return True


def _handle(database: Database, mirrors: Mirrors, seen: Project, event: Event) -> None:
    if (project := follow(database, mirrors.github, seen, event)) is None:
        return
    if event.kind != "catch_up":
        handle(database, mirrors, project, event)
    elif mirrors.github.can_publish():
        _catch_up(database, mirrors, project)


def _catch_up(database: Database, mirrors: Mirrors, project: Project) -> None:
    started = now()
    since = project.caught_up_at or started.replace(microsecond=0)
    receive(database, missed_events(database, mirrors, project, since))
    with database.write() as session:
        lock_project(session, project.id).caught_up_at = max(since, started - _OVERLAP)


def _give_up(database: Database, project: Project, sha: str, cause: str) -> None:
    with database.write() as session:
        lock_project(session, project.id)
        head_of(session, project.id, sha).problem = cause
        announce(session, project.id, sha)


def _note_installation(database: Database, event: Event) -> None:
    with database.write() as session:
        gone = delete(Installed).filter_by(installation_id=event.installation)
        session.execute(
            gone if event.removed is None else gone.where(Installed.name.in_(event.removed))
        )
        for name in set(event.added):
            session.merge(Installed(name=name, installation_id=event.installation))
        # A report that lacked an installation or a permission may go through now.
        session.execute(
            update(OutboxMessage).where(OutboxMessage.attempts > 0).values(due_at=now())
        )
