"""The admin's page: the pools, the tokens and GitHub."""

import hmac
import json
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select

from ulpwatch_service.access.tables import Scope
from ulpwatch_service.access.tokens import (
    Caller,
    create_token,
    digest_of,
    list_tokens,
    revoke_token,
)
from ulpwatch_service.api.access import check_csrf, known_admin
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.headers import policy
from ulpwatch_service.api.schemas import Name
from ulpwatch_service.github.manifest import creation_url, finish_creation, manifest
from ulpwatch_service.github.tables import Delivery, Installed, Letter
from ulpwatch_service.pools import list_pools
from ulpwatch_service.projects import list_projects
from ulpwatch_web.rendering import render

router = APIRouter(prefix="/settings", dependencies=[Depends(known_admin)])

_SHOWN_ERRORS = 5


def _own_form(request: Request, csrf: Annotated[str, Form()] = "") -> None:
    check_csrf(known_admin(request), csrf)


@router.get("")
def settings_page(
    request: Request, context: AppContext, session: Reading, organization: str = ""
) -> Response:
    return _page(request, context, session, organization.strip())


@router.post("/tokens", dependencies=[Depends(_own_form)])
def make_token(
    request: Request,
    context: AppContext,
    name: Annotated[Name, Form()],
    scope: Annotated[Scope, Form()],
    project: Annotated[str, Form()] = "",
) -> Response:
    _, secret = create_token(context.database, name, scope, project or None)
    with context.database.read() as session:
        return _page(request, context, session, secret=secret)


@router.post("/tokens/{id}/revoke", dependencies=[Depends(_own_form)])
def revoke(id: int, context: AppContext) -> Response:
    revoke_token(context.database, id)
    return RedirectResponse("/settings#tokens", 303)


@router.get("/github")
def return_from_github(request: Request, context: AppContext, code: str, state: str) -> Response:
    """GitHub sends the browser here once the App is made."""
    if not hmac.compare_digest(
        state.encode(errors="replace"), _state(known_admin(request)).encode()
    ):
        raise HTTPException(403, "this App was not asked for from this login")
    finish_creation(context.database, context.repositories.github, code)
    return RedirectResponse("/settings#github", 303)


def _state(caller: Caller) -> str:
    return digest_of(f"manifest {caller.csrf}")


def _page(
    request: Request,
    context: AppContext,
    session: Reading,
    organization: str = "",
    secret: str = "",
) -> Response:
    github = context.repositories.github
    projects = list_projects(session)
    errors = [
        error
        for table in (Letter, Delivery)
        for error in session.scalars(
            select(table.error)
            .where(table.error != "")
            .order_by(table.id.desc())
            .limit(_SHOWN_ERRORS)
        )
    ]
    response = render(
        request,
        "settings.html",
        pools=list_pools(session),
        projects=projects,
        tokens=list_tokens(session),
        secret=secret,
        site=context.public_url,
        github=github,
        stored_app=github.stored_app(),
        installed=session.scalars(select(Installed.name).order_by(Installed.name)).all(),
        linked={project.github.lower(): project for project in projects if project.github},
        errors=list(dict.fromkeys(errors)),
        organization=organization,
        creation_url=creation_url(github, organization, _state(known_admin(request))),
        manifest=json.dumps(manifest(context.public_url)),
    )
    response.headers.update({**policy(github.url), "Cache-Control": "no-store"})
    return response
