"""What a route can ask for in its signature."""

import hmac
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer
from sqlalchemy.orm import Session

from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.database import Database
from ulpwatch_service.projects import find_project
from ulpwatch_service.runs import find_run
from ulpwatch_service.tables import Project, Run


@dataclass(frozen=True)
class Context:
    """What the entry point hands to the application."""

    database: Database
    folder: DataFolder
    admin_token: str = field(repr=False)


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


AppContext = Annotated[Context, Depends(context_of)]


def _session(context: AppContext) -> Iterator[Session]:
    with context.database.read() as session:
        yield session


Reading = Annotated[Session, Depends(_session)]


def _project(name: str, context: AppContext) -> Project:
    # Its own short session, so that none stays open while a route waits for git.
    with context.database.read() as session:
        return find_project(session, name)


def _run(id: int, session: Reading) -> Run:
    return find_run(session, id)


NamedProject = Annotated[Project, Depends(_project)]
NumberedRun = Annotated[Run, Depends(_run)]


def token_refusal(request: Request) -> HTTPException | None:
    """The answer due to a request that lacks the admin token."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        cause = "this route needs the header 'Authorization: Bearer TOKEN'"
    elif not hmac.compare_digest(token.strip().encode(), context_of(request).admin_token.encode()):
        cause = "the token is wrong"
    else:
        return None
    return HTTPException(401, cause, headers={"WWW-Authenticate": "Bearer"})


def _admin(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> None:
    if refusal := token_refusal(request):
        raise refusal


ADMIN_ONLY = [Depends(_admin)]
