"""Disconnecting the App that the settings page made, and what is failing between us and GitHub."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.db.tables.github import (
    App,
    Delivery,
    Head,
    Installed,
    OutboxMessage,
    PullRequest,
)
from ulpwatch_service.errors import Conflict
from ulpwatch_service.runs.announcements import announce

_MOST_ERRORS = 5  # Of each direction.


@dataclass(frozen=True)
class GitHubFailure:
    """One error, with the newest update or delivery that it stopped.

    Attributes:
        count: How many commits' updates, or how many deliveries, it stopped.
    """

    subject: str
    error: str
    since: datetime
    count: int


def disconnect_app(database: Database) -> None:
    """Forgets the App, and the checks and comments that no other App would be allowed to edit."""
    with database.write() as session:
        if session.scalar(select(App.id)) is None:
            raise Conflict("this server has no App that was made on this page")
        session.execute(delete(App))
        session.execute(delete(Installed))
        session.execute(update(Head).values(check_id=None, check_run_id=None, sent=""))
        session.execute(update(PullRequest).values(comment_id=None, sent=""))


def announce_open_pulls(database: Database) -> None:
    """Has a new App give each open pull request its check."""
    with database.write() as session:
        for pull in session.scalars(select(PullRequest).filter_by(closed_at=None)).all():
            announce(session, pull.project_id, pull.sha)


def list_failures(session: Session) -> list[GitHubFailure]:
    """Updates that did not reach GitHub, and then deliveries that were not carried out."""
    found = []
    for table, each in ((OutboxMessage, OutboxMessage.sha), (Delivery, Delivery.id)):
        newest = func.max(table.id)
        groups = select(newest, func.count(each.distinct())).where(table.error != "")
        groups = groups.group_by(table.error).order_by(newest.desc()).limit(_MOST_ERRORS)
        for id, count in session.execute(groups).all():
            match row := session.get(table, id):
                case OutboxMessage():
                    name = session.get_one(Project, row.project_id).name
                    subject = f"The update of {row.sha[:8]} in {name}"
                    found.append(GitHubFailure(subject, row.error, row.created_at, count))
                case Delivery():
                    subject = f"The delivery {row.guid} from {row.event.get('repo') or 'GitHub'}"
                    found.append(GitHubFailure(subject, row.error, row.received_at, count))
    return found
