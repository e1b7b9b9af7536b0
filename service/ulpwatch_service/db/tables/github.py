"""What came from GitHub, and what is to be told to it."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, ForeignKey, Index, event
from sqlalchemy.orm import Mapped, mapped_column

from ulpwatch_service.db.columns import BigId, now
from ulpwatch_service.db.tables.core import Base, Project


@event.listens_for(Project.github, "set", active_history=True)
def _forget_id(project: Project, new: str | None, old: object, _initiator: object) -> None:
    """A project that is linked to another repository must not follow the one that it had."""
    if new != old:
        project.github_id = None


class App(Base):
    """The App that the settings page made. There is at most one."""

    __tablename__ = "github_apps"

    id: Mapped[int] = mapped_column(BigInteger, primary_key=True, autoincrement=False)
    url: Mapped[str]
    private_key: Mapped[str]
    webhook_secret: Mapped[str]


class Installed(Base):
    """A repository that the App is installed on."""

    __tablename__ = "github_repositories"

    name: Mapped[str] = mapped_column(primary_key=True)
    installation_id: Mapped[int] = mapped_column(BigInteger)


class Delivery(Base):
    """A webhook's event, in the inbox. It stays once handled, so that a redelivery is recognised.

    Attributes:
        due_at: When to handle it, or None once it has been.
        error: Why the last attempt failed.
    """

    __tablename__ = "deliveries"

    id: Mapped[int] = mapped_column(BigId, primary_key=True)
    guid: Mapped[str] = mapped_column(unique=True)
    event: Mapped[dict[str, Any]] = mapped_column(JSON)
    received_at: Mapped[datetime] = mapped_column(default=now)
    due_at: Mapped[datetime | None] = mapped_column(default=now, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str] = mapped_column(default="")


class Head(Base):
    """A commit as GitHub sees it. It may never have been fetched.

    Attributes:
        pull_number: The pull request that it was the head, the merge group or the merge of.
        fork: It came from a fork, so it runs only once `approved_by` someone.
        problem: Why it has no run, if that is our fault.
        check_id: Its check run, which was made for the run `check_run_id`.
        sent: A hash of what GitHub was last told.
    """

    __tablename__ = "heads"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    sha: Mapped[str] = mapped_column(primary_key=True)
    pull_number: Mapped[int | None]
    fork: Mapped[bool] = mapped_column(default=False)
    approved_by: Mapped[str | None]
    problem: Mapped[str] = mapped_column(default="")
    check_id: Mapped[int | None] = mapped_column(BigInteger)
    check_run_id: Mapped[int | None] = mapped_column(ForeignKey("runs.id"))
    sent: Mapped[str] = mapped_column(default="")


class PullRequest(Base):
    """A pull request, with its current head and the comment that ulpwatch keeps on it.

    Attributes:
        updated_at: GitHub's time of the newest event, by which a late one is known.
        previous_sha: The head before this one, which tells two events of the same second apart.
        notice: Why a maintainer's last command was not carried out.
        sent: A hash of the comment as it stands.
    """

    __tablename__ = "pull_requests"
    __table_args__ = (Index(None, "project_id", "sha"),)

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    sha: Mapped[str]
    previous_sha: Mapped[str | None]
    updated_at: Mapped[datetime]
    closed_at: Mapped[datetime | None]
    notice: Mapped[str] = mapped_column(default="")
    comment_id: Mapped[int | None] = mapped_column(BigInteger)
    sent: Mapped[str] = mapped_column(default="")


class OutboxMessage(Base):
    """A note that GitHub must be told about a commit.

    It holds no text. What is sent is the commit's status at the time of sending.
    """

    __tablename__ = "outbox"
    # A message is deleted once it is sent, and its number must not then be given out again.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(BigId, primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    sha: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    due_at: Mapped[datetime] = mapped_column(default=now, index=True)
    attempts: Mapped[int] = mapped_column(default=0)
    error: Mapped[str] = mapped_column(default="")
