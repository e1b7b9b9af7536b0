"""The admin's page: the projects, the tokens and GitHub."""

import hmac
import json
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from sqlalchemy import select

from ulpwatch_service.access.tokens import (
    Caller,
    create_token,
    digest_of,
    list_tokens,
    revoke_token,
)
from ulpwatch_service.api.access import NamedProject, known_admin
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.schemas import Name, NewProject, ProjectChange
from ulpwatch_service.api.security_headers import policy
from ulpwatch_service.db.tables.access import Scope
from ulpwatch_service.db.tables.github import Delivery, Installed, OutboxMessage
from ulpwatch_service.github.manifest import creation_url, finish_creation, manifest
from ulpwatch_service.posting.project_changes import change_project
from ulpwatch_service.projects.registry import list_projects, register_project
from ulpwatch_service.settings import DEFAULT_POOL
from ulpwatch_web.forms import FROM_ADMIN, FormField, see, validated
from ulpwatch_web.rendering import render

router = APIRouter(prefix="/settings", dependencies=[Depends(known_admin)])

_SHOWN_ERRORS = 5


def _project_fields(
    url: FormField = "",
    default_branch: FormField = "",
    github: FormField = "",
    pools: FormField = "",
    poll_seconds: FormField = "",
) -> dict[str, Any]:
    return {
        "url": url,
        "default_branch": default_branch.strip() or None,
        "github": github.strip() or None,
        "pools": pools.replace(",", " ").split() or [DEFAULT_POOL],
        "poll_seconds": poll_seconds.strip() or 0,
    }


_ProjectFields = Annotated[dict[str, Any], Depends(_project_fields)]


@router.get("")
def settings_page(
    request: Request, context: AppContext, session: Reading, organization: str = ""
) -> Response:
    return _page(request, context, session, organization.strip())


@router.post("/projects", dependencies=FROM_ADMIN)
def register(context: AppContext, fields: _ProjectFields, name: FormField = "") -> Response:
    body = validated(NewProject, name=name, **fields)
    register_project(context.database, context.mirrors.github, **body.model_dump())
    return see(f"/projects/{body.name}")


@router.post("/projects/{name}", dependencies=FROM_ADMIN)
def change(project: NamedProject, context: AppContext, fields: _ProjectFields) -> Response:
    changes = validated(ProjectChange, **fields).model_dump()
    change_project(context.database, context.mirrors, project, **changes)
    return see("/settings#projects")


@router.post("/tokens", dependencies=FROM_ADMIN)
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


@router.post("/tokens/{id}/revoke", dependencies=FROM_ADMIN)
def revoke(id: int, context: AppContext) -> Response:
    revoke_token(context.database, id)
    return see("/settings#tokens")


@router.get("/github")
def return_from_github(request: Request, context: AppContext, code: str, state: str) -> Response:
    """GitHub sends the browser here once the App is made."""
    if not hmac.compare_digest(
        state.encode(errors="replace"), _state(known_admin(request)).encode()
    ):
        raise HTTPException(403, "this App was not asked for from this login")
    finish_creation(context.database, context.mirrors.github, code)
    return see("/settings#github")


def _state(caller: Caller) -> str:
    return digest_of(f"manifest {caller.csrf}")


def _page(
    request: Request,
    context: AppContext,
    session: Reading,
    organization: str = "",
    secret: str = "",
) -> Response:
    github = context.mirrors.github
    projects = list_projects(session)
    errors = [
        error
        for table in (OutboxMessage, Delivery)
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
