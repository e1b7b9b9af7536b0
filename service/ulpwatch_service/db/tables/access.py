"""Tokens and logins. Only hashes of their secrets are stored."""

from datetime import datetime
from typing import Literal

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.tables.core import Base, Project

Scope = Literal["admin", "submit", "triage", "read", "worker"]


class Token(Base):
    """A credential for the API, with its scope.

    Attributes:
        project: The one project that it is good for, or None for all.
    """

    __tablename__ = "tokens"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    scope: Mapped[Scope]
    project_id: Mapped[int | None] = mapped_column(ForeignKey("projects.id"))
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]

    project: Mapped[Project | None] = relationship()


class Login(Base):
    """A browser's session. It ends when the token that it was opened with does."""

    __tablename__ = "logins"

    digest: Mapped[str] = mapped_column(primary_key=True)
    token_digest: Mapped[str]
    expires_at: Mapped[datetime]
