"""What a route can ask for in its signature."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request
from sqlalchemy.orm import Session

from ulpwatch_service.api.turns import session_turn
from ulpwatch_service.db.database import Database
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.settings import DEFAULT_LEASE_TIMEOUT


@dataclass(frozen=True)
class Context:
    """What the entry point hands to the application.

    Attributes:
        public_url: Where GitHub, and those who follow its links, find this server.
        private: Whether reading needs a token too, even on the server's own machine.
        lease_timeout: The seconds that a lease lasts for a worker that comes over HTTP.
    """

    database: Database
    mirrors: Mirrors
    admin_token: str = field(repr=False)
    public_url: str
    private: bool = False
    lease_timeout: float = DEFAULT_LEASE_TIMEOUT


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


AppContext = Annotated[Context, Depends(context_of)]


def _session(
    context: AppContext, _: Annotated[None, Depends(session_turn, scope="function")]
) -> Iterator[Session]:
    with context.database.read() as session:
        yield session


#: It is closed before the response is sent, so a slow client holds no connection.
Reading = Annotated[Session, Depends(_session, scope="function")]
