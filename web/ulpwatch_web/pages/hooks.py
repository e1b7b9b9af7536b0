"""The admin's page for a project's hooks."""

from fastapi import APIRouter, Depends, Request, Response

from ulpwatch_service.api.access import NamedProject, known_admin
from ulpwatch_service.api.dependencies import AppContext
from ulpwatch_service.api.routes.hooks import Hook, NewHook, add_hook, list_hooks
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
    label: FormField = "",
) -> Response:
    """The hook's name comes as `label`, since `name` is the project's in the address."""
    fields = {"kind": kind, "address": address, "pool": pool or None, "name": label.strip() or None}
    return _page(
        request, project, context, add_hook(project, validated(NewHook, **fields), context)
    )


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
        hooks = list_hooks(project, session).items
    busy = any(hook.waiting for hook in hooks)
    response = render(request, "hooks.html", project=project, hooks=hooks, new=new, busy=busy)
    response.headers["Cache-Control"] = "no-store"
    return response
