"""Deliveries are stored at once, and handled here afterwards, in order and until it works."""

import logging
from datetime import timedelta

from sqlalchemy import delete, func, select, update
from sqlalchemy.exc import IntegrityError, OperationalError

from ulpwatch_service.columns import now
from ulpwatch_service.database import Database
from ulpwatch_service.errors import Refusal
from ulpwatch_service.github.events import Event
from ulpwatch_service.github.handling import handle
from ulpwatch_service.github.heads import announce, head_of
from ulpwatch_service.github.tables import Delivery, Installed, Letter
from ulpwatch_service.projects import lock_project
from ulpwatch_service.repositories import Repositories
from ulpwatch_service.tables import Project

logger = logging.getLogger(__name__)

#: With waits that double from two seconds, they span about an hour.
MAX_ATTEMPTS = 12


def receive(database: Database, guid: str, event: Event) -> bool:
    """False for a redelivery, unless the first was given up on."""
    try:
        with database.write() as session:
            known = session.scalar(select(Delivery).filter_by(guid=guid))
            if known is None:
                session.add(Delivery(guid=guid, event=event.model_dump(mode="json")))
            elif known.error and known.due_at is None:
                known.due_at, known.attempts = now(), 0
            else:
                return False
    except IntegrityError:
        return False
    return True


def handle_next(database: Database, repositories: Repositories) -> bool:
    """Handles the oldest delivery that is due, and says whether there was one.

    A crash may repeat one, so all that an event does can be done twice.
    """
    with database.read() as session:
        due = select(Delivery).where(Delivery.due_at <= now()).order_by(Delivery.id)
        if (delivery := session.scalar(due.limit(1))) is None:
            return False
        event = Event.model_validate(delivery.event)
        named = select(Project).where(func.lower(Project.github) == (event.repo or "").lower())
        projects = session.scalars(named.order_by(Project.id)).all()
    attempts, error = delivery.attempts + 1, ""
    if event.kind == "installation":
        _note_installation(database, event)
    for project in projects:
        try:
            handle(database, repositories, project, event)
        except OperationalError:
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
        session.execute(update(Delivery).filter_by(id=delivery.id).values(values))
    return True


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
        session.execute(update(Letter).where(Letter.attempts > 0).values(due_at=now()))
