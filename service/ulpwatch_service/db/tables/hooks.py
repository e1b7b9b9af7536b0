"""The tables of hooks, which tell other programs of events, and of what is to be sent to them."""

from datetime import datetime
from typing import Any, Literal

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from ulpwatch_service.db.columns import BigId, now
from ulpwatch_service.db.tables.core import Base, Project

#: The first two get notifications. The other two start a worker.
HookKind = Literal["slack", "json", "start_webhook", "start_workflow"]


class Hook(Base):
    """Somewhere that a project's events are sent.

    Attributes:
        name: What the admin calls it, if anything.
        address: A URL, which may itself be a secret, or the file name of a GitHub workflow.
        secret: What signs each body.
        pool: The pool that it starts workers for, if it does.
        error: Why the last attempt failed, until one succeeds.
        sent_at: When an event last got through.
        dropped: How many events were given up on.
        dropped_at: When the last of those was, and `dropped_text` what it said.
    """

    __tablename__ = "hooks"

    id: Mapped[int] = mapped_column(primary_key=True)
    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"))
    kind: Mapped[HookKind]
    name: Mapped[str] = mapped_column(server_default="", default="")
    address: Mapped[str]
    secret: Mapped[str]
    pool: Mapped[str | None]
    error: Mapped[str] = mapped_column(default="")
    sent_at: Mapped[datetime | None]
    dropped: Mapped[int] = mapped_column(server_default="0", default=0)
    dropped_at: Mapped[datetime | None]
    dropped_text: Mapped[str] = mapped_column(server_default="", default="")
    created_at: Mapped[datetime] = mapped_column(default=now)

    project: Mapped[Project] = relationship()


class HookMessage(Base):
    """An event in a hook's outbox. It is deleted once it is sent."""

    __tablename__ = "hook_outbox"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(BigId, primary_key=True)
    hook_id: Mapped[int] = mapped_column(ForeignKey("hooks.id"))
    event: Mapped[dict[str, Any]] = mapped_column(JSON)
    created_at: Mapped[datetime] = mapped_column(default=now)
    due_at: Mapped[datetime] = mapped_column(default=now)
    attempts: Mapped[int] = mapped_column(default=0)

    hook: Mapped[Hook] = relationship()


class UnservedPool(Base):
    """A pool in which a project's jobs wait, with no live worker. The row lasts as long as that.

    Attributes:
        starts: How often a worker has been asked for.
        notified: Whether the project has been told that it goes on.
    """

    __tablename__ = "unserved_pools"

    project_id: Mapped[int] = mapped_column(ForeignKey("projects.id"), primary_key=True)
    pool: Mapped[str] = mapped_column(primary_key=True)
    since: Mapped[datetime] = mapped_column(default=now)
    starts: Mapped[int] = mapped_column(default=0)
    notified: Mapped[bool] = mapped_column(default=False)
