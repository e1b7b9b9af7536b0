"""Making, revoking and recognising tokens."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from ulpwatch_service.db.columns import MAX_ID, now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.access import Scope, Token
from ulpwatch_service.errors import Conflict, NotFound, Refusal
from ulpwatch_service.projects.registry import find_project


@dataclass(frozen=True)
class Caller:
    """Whoever sent a request, as their token or login shows, and what they may do.

    Attributes:
        project_id: The one project that it may touch, or None for all.
        csrf: What a write must repeat, if the caller is known only by a cookie.
    """

    name: str
    scope: Scope
    project_id: int | None = None
    csrf: str | None = None

    @property
    def may_submit(self) -> bool:
        return self.scope in ("admin", "submit")

    @property
    def may_triage(self) -> bool:
        return self.scope in ("admin", "triage")

    @property
    def may_work(self) -> bool:
        return self.scope in ("admin", "worker")

    @property
    def may_read(self) -> bool:
        return self.scope != "worker"


def digest_of(secret: str) -> str:
    """The hash that is stored for a secret. Secrets are long and random, so it can be fast."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def caller_of(session: Session, digest: str, admin_token: str) -> Caller | None:
    if hmac.compare_digest(digest, digest_of(admin_token)):
        return Caller("admin", "admin")
    token = session.scalar(select(Token).filter_by(digest=digest, revoked_at=None))
    return Caller(token.name, token.scope, token.project_id) if token else None


def create_token(
    database: Database, name: str, scope: Scope, project: str | None
) -> tuple[Token, str]:
    """Returns the new token and its secret, which cannot be recovered later."""
    if scope == "admin" and project:
        raise Refusal("an admin token is good for every project, so it cannot name one")
    if scope == "submit" and not project:
        raise Refusal("a submit token needs a project")
    secret = f"ulpw_{secrets.token_urlsafe(32)}"
    with database.write() as session:
        if session.scalar(select(Token).filter_by(name=name, revoked_at=None)):
            raise Conflict(f"a token named {name!r} exists already")
        limited_to = find_project(session, project) if project else None
        token = Token(name=name, digest=digest_of(secret), scope=scope, project=limited_to)
        session.add(token)
    return token, secret


def revoke_token(database: Database, token_id: int) -> Token:
    with database.write() as session:
        options = [joinedload(Token.project)]
        if not (
            0 < token_id <= MAX_ID and (token := session.get(Token, token_id, options=options))
        ):
            raise NotFound(f"unknown token {token_id}")
        token.revoked_at = token.revoked_at or now()
    return token


def list_tokens(session: Session, after: int = 0, limit: int | None = None) -> list[Token]:
    return list(
        session.scalars(select(Token).where(Token.id > after).order_by(Token.id).limit(limit))
    )
