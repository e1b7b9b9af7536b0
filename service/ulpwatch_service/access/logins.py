"""Cookie sessions."""

import secrets
from dataclasses import replace
from datetime import timedelta

from sqlalchemy import delete
from sqlalchemy.orm import Session

from ulpwatch_service.access.tokens import Caller, caller_of, digest_of
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.access import Login
from ulpwatch_service.errors import Refusal

LIFETIME = timedelta(days=14)


def log_in(database: Database, token: str, admin_token: str) -> str | None:
    """The cookie's value, or None if the token is wrong."""
    with database.read() as session:
        if (caller := caller_of(session, digest_of(token), admin_token)) is None:
            return None
    if not caller.may_read:
        raise Refusal("a worker's token may only claim and finish jobs, so it cannot log in")
    cookie = secrets.token_urlsafe(32)
    with database.write() as session:
        expiry = now() + LIFETIME
        session.add(
            Login(digest=digest_of(cookie), token_digest=digest_of(token), expires_at=expiry)
        )
    return cookie


def log_out(database: Database, cookie: str) -> None:
    with database.write() as session:
        session.execute(delete(Login).filter_by(digest=digest_of(cookie)))


def caller_of_cookie(session: Session, cookie: str, admin_token: str) -> Caller | None:
    login = session.get(Login, digest_of(cookie))
    if login is None or login.expires_at < now():
        return None
    caller = caller_of(session, login.token_digest, admin_token)
    return caller and replace(caller, csrf=digest_of(f"csrf {cookie}"))
