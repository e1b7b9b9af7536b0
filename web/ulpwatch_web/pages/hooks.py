"""The admin's page for a project's hooks."""

from fastapi import APIRouter, Depends, Request, Response

from ulpwatch_service.api.access import NamedProject, known_admin
from ulpwatch_service.api.dependencies import AppContext
from ulpwatch_service.api.routes.hooks import Hook, NewHook
from ulpwatch_service.hooks import registry
from ulpwatch_web.forms import FROM_ADMIN, FormField, see, validated
from ulpwatch_web.rendering import render

router = APIRouter(prefix="/settings/projects/{name}/hooks", dependencies=[Depends(known_admin)])


@router.get("")
def hooks_page(request: Request, project: NamedProject, context: AppContext) -> Response:
    return _page(request, project, context)


@router.post("", dependencies=FROM_ADMIN)
def add(
    request: Request,
    project: NamedProject,
    context: AppContext,
    kind: FormField = "",
    address: FormField = "",
    pool: FormField = "",
) -> Response:
    body = validated(NewHook, kind=kind, address=address, pool=pool or None)
    hook = registry.add_hook(context.database, project, body.kind, body.address, body.pool)
    return _page(request, project, context, Hook.of(hook, is_new=True))


@router.post("/{id}/test", dependencies=FROM_ADMIN)
def send_a_test(project: NamedProject, id: int, context: AppContext) -> Response:
    registry.leave_test_event(context.database, project.id, id)
    return see(f"/settings/projects/{project.name}/hooks")


@router.post("/{id}/remove", dependencies=FROM_ADMIN)
def remove(project: NamedProject, id: int, context: AppContext) -> Response:
    registry.remove_hook(context.database, project.id, id)
    return see(f"/settings/projects/{project.name}/hooks")


def _page(
    request: Request, project: NamedProject, context: AppContext, new: Hook | None = None
) -> Response:
    with context.database.read() as session:
        hooks = list(map(Hook.of, registry.list_hooks(session, project.id)))
    response = render(request, "hooks.html", project=project, hooks=hooks, new=new)
    response.headers["Cache-Control"] = "no-store"
    return response
