"""The admin's page: the projects, the tokens and GitHub."""

import hmac
import json
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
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
from ulpwatch_service.api.routes.tokens import NewToken
from ulpwatch_service.api.schemas import NewProject, ProjectChange
from ulpwatch_service.api.security_headers import policy
from ulpwatch_service.db.tables.access import Token
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.db.tables.github import Installed
from ulpwatch_service.errors import Refusal
from ulpwatch_service.github.connection import announce_open_pulls, disconnect_app, list_failures
from ulpwatch_service.github.manifest import creation_url, finish_creation, manifest
from ulpwatch_service.hooks.registry import projects_with_failing_hooks
from ulpwatch_service.posting.project_changes import change_project
from ulpwatch_service.projects.registry import list_projects, register_project
from ulpwatch_service.projects.removal import remove_project
from ulpwatch_service.settings import DEFAULT_POOL
from ulpwatch_web.forms import FROM_ADMIN, FormField, edits, see, validated
from ulpwatch_web.rendering import render

router = APIRouter(prefix="/settings", dependencies=[Depends(known_admin)])


def _project_fields(
    url: FormField = "",
    default_branch: FormField = "",
    github: FormField = "",
    pools: FormField = "",
    poll_seconds: FormField = "",
    schedule_seconds: FormField = "",
    subfolder: FormField = "",
    public: FormField = "",
) -> dict[str, Any]:
    return {
        "url": url,
        "default_branch": default_branch.strip() or None,
        "github": github.strip() or None,
        "pools": pools.replace(",", " ").split() or [DEFAULT_POOL],
        "poll_seconds": poll_seconds.strip() or 0,
        "schedule_seconds": schedule_seconds.strip() or 0,
        "subfolder": subfolder,
        "public": public or False,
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
def change(
    request: Request,
    project: NamedProject,
    context: AppContext,
    fields: _ProjectFields,
    shown: FormField = "",
) -> Response:
    typed = validated(ProjectChange, **fields).model_dump(exclude_unset=True)
    changes = edits(typed, shown, _settings_of(project))
    change_project(context.database, context.mirrors, project, **changes)
    with context.database.read() as session:
        return _page(request, context, session, saved=project.id)


@router.post("/projects/{name}/rename", dependencies=FROM_ADMIN)
def rename(project: NamedProject, context: AppContext, new_name: FormField = "") -> Response:
    name = validated(ProjectChange, name=new_name).name
    change_project(context.database, context.mirrors, project, name=name)
    return see(f"/projects/{name}")


@router.post("/projects/{name}/remove", dependencies=FROM_ADMIN)
def remove(project: NamedProject, context: AppContext, confirmation: FormField = "") -> Response:
    if confirmation.strip() != project.name:
        raise Refusal(f"Nothing was removed. To confirm, type the project's name, {project.name}.")
    remove_project(context.database, context.mirrors.folder, project.id)
    return see("/settings#projects")


@router.post("/tokens", dependencies=FROM_ADMIN)
def make_token(
    request: Request,
    context: AppContext,
    name: FormField = "",
    scope: FormField = "",
    project: FormField = "",
) -> Response:
    body = validated(NewToken, name=name, scope=scope, project=project or None)
    token, secret = create_token(context.database, body.name, body.scope, body.project)
    with context.database.read() as session:
        return _page(request, context, session, made=(token, secret))


@router.post("/tokens/{id}/revoke", dependencies=FROM_ADMIN)
def revoke(id: int, context: AppContext) -> Response:
    revoke_token(context.database, id)
    return see("/settings#tokens")


@router.get("/github/creation")
def where_to_create(
    request: Request, context: AppContext, organization: str = ""
) -> dict[str, str]:
    """Where on GitHub the browser is to post the manifest."""
    state = _state(known_admin(request))
    return {"url": creation_url(context.mirrors.github, organization.strip(), state)}


@router.post("/github/disconnect", dependencies=FROM_ADMIN)
def disconnect(context: AppContext) -> Response:
    disconnect_app(context.database)
    return see("/settings#github")


@router.get("/github")
def return_from_github(request: Request, context: AppContext, code: str, state: str) -> Response:
    """GitHub sends the browser here once the App is made."""
    if not hmac.compare_digest(
        state.encode(errors="replace"), _state(known_admin(request)).encode()
    ):
        raise HTTPException(403, "this App was not asked for from this login")
    finish_creation(context.database, context.mirrors.github, code)
    announce_open_pulls(context.database)
    return see("/settings#github")


def _state(caller: Caller) -> str:
    return digest_of(f"manifest {caller.csrf}")


def _settings_of(project: Project) -> dict[str, Any]:
    return {name: getattr(project, name) for name in ProjectChange.model_fields}


def _pools_served(token: Token, projects: list[Project]) -> list[str]:
    if token.scope != "worker":
        return []
    own = (project for project in projects if token.project_id in (None, project.id))
    return sorted({pool for project in own for pool in project.pools}) or [DEFAULT_POOL]


def _page(
    request: Request,
    context: AppContext,
    session: Reading,
    organization: str = "",
    made: tuple[Token, str] | None = None,
    saved: int | None = None,
) -> Response:
    """`made` is a new token with its secret, and `saved` the id of a project that was changed."""
    github = context.mirrors.github
    projects = list_projects(session)
    response = render(
        request,
        "settings.html",
        projects=projects,
        tokens=list_tokens(session),
        secret=made[1] if made else "",
        worker_pools=_pools_served(made[0], projects) if made else [],
        saved=saved,
        shown={project.id: json.dumps(_settings_of(project)) for project in projects},
        failing_hooks=projects_with_failing_hooks(session),
        site=context.public_url,
        github=github,
        stored_app=github.stored_app(),
        installed=session.scalars(select(Installed.name).order_by(Installed.name)).all(),
        linked={project.github.lower(): project for project in projects if project.github},
        failures=list_failures(session),
        organization=organization,
        creation_url=creation_url(github, organization, _state(known_admin(request))),
        manifest=json.dumps(manifest(context.public_url)),
    )
    response.headers.update({**policy(github.url), "Cache-Control": "no-store"})
    return response
