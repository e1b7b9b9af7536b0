"""Routes for tokens."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field

from ulpwatch_service.access import tokens
from ulpwatch_service.api.access import ADMIN_ONLY
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.paging import Page, Paging
from ulpwatch_service.api.schemas import Body, Name
from ulpwatch_service.db.tables import access

router = APIRouter(prefix="/tokens", tags=["tokens"], dependencies=ADMIN_ONLY)


class NewToken(Body):
    """A request for a token."""

    name: Name
    scope: access.Scope
    project: Name | None = Field(None, description="`submit` needs one, and `admin` has none.")


class Token(BaseModel):
    """A token. Its secret is given only in the response that creates it."""

    id: int
    name: str
    scope: access.Scope
    project: str | None
    created_at: datetime
    revoked_at: datetime | None
    token: str | None = Field(description="The secret. It is given only when the token is made.")

    @classmethod
    def of(cls, token: access.Token, secret: str | None = None) -> "Token":
        return cls(
            id=token.id,
            name=token.name,
            scope=token.scope,
            project=token.project.name if token.project else None,
            created_at=token.created_at,
            revoked_at=token.revoked_at,
            token=secret,
        )


@router.post("", status_code=201)
def create_token(body: NewToken, context: AppContext) -> Token:
    return Token.of(*tokens.create_token(context.database, body.name, body.scope, body.project))


@router.get("")
def list_tokens(
    request: Request, session: Reading, paging: Annotated[Paging, Query()]
) -> Page[Token]:
    rows = tokens.list_tokens(session, paging.cursor, paging.fetch)
    return paging.page(request, rows, Token.of, lambda row: row.id)


@router.delete("/{id}")
def revoke_token(id: int, context: AppContext) -> Token:
    """It stops working at once, and so do the logins made with it."""
    return Token.of(tokens.revoke_token(context.database, id))
