"""Routes for a project's hooks, which get its notifications or start its workers."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from ulpwatch_service.api.access import ADMIN_ONLY, NamedProject
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.paging import Page
from ulpwatch_service.api.schemas import Body, Name
from ulpwatch_service.db.tables import hooks
from ulpwatch_service.hooks import registry

router = APIRouter(prefix="/projects/{name}/hooks", tags=["hooks"], dependencies=ADMIN_ONLY)


class NewHook(Body):
    """A request for a hook."""

    kind: hooks.HookKind
    address: str = Field(max_length=2000, description="A URL, or a GitHub workflow's file name.")
    pool: Name | None = Field(None, description="That of the workers it starts, if not the first.")
    name: Name | None = Field(None, description="What to call it, such as its Slack channel.")


class Hook(BaseModel):
    """A hook. Its whole address is never given back, as that may be a credential."""

    id: int
    name: str
    kind: hooks.HookKind
    destination: str = Field(description="The address's host, or the workflow's file.")
    pool: str | None
    error: str = Field(description="Why the last attempt to send failed. Empty if it did not.")
    waiting: int = Field(description="How many events have yet to be sent.")
    sent_at: datetime | None = Field(description="When an event last got through.")
    dropped: int = Field(description="How many events were given up on.")
    dropped_at: datetime | None = Field(description="When the last of those was.")
    dropped_text: str = Field(description="The first line of what it said.")
    created_at: datetime
    secret: str | None = Field(description="It signs each body, and is given only at first.")

    @classmethod
    def of(cls, hook: hooks.Hook, waiting: int = 0, is_new: bool = False) -> "Hook":
        return cls(
            id=hook.id,
            name=hook.name,
            kind=hook.kind,
            destination=registry.destination_of(hook),
            pool=hook.pool,
            error=hook.error,
            waiting=waiting,
            sent_at=hook.sent_at,
            dropped=hook.dropped,
            dropped_at=hook.dropped_at,
            dropped_text=hook.dropped_text,
            created_at=hook.created_at,
            secret=hook.secret if is_new and hook.kind in ("json", "start_webhook") else None,
        )


@router.post("", status_code=201)
def add_hook(project: NamedProject, body: NewHook, context: AppContext) -> Hook:
    name = body.name or ""
    hook = registry.add_hook(context.database, project, body.kind, body.address, body.pool, name)
    return Hook.of(hook, is_new=True)


@router.get("")
def list_hooks(project: NamedProject, session: Reading) -> Page[Hook]:
    waiting, found = registry.count_waiting(session), registry.list_hooks(session, project.id)
    return Page(items=[Hook.of(hook, waiting.get(hook.id, 0)) for hook in found], next=None)


@router.delete("/{id}", status_code=204)
def remove_hook(project: NamedProject, id: int, context: AppContext) -> None:
    registry.remove_hook(context.database, project.id, id)


@router.post("/{id}/test", status_code=204)
def test_hook(project: NamedProject, id: int, context: AppContext) -> None:
    """Queues a test message. A hook that starts workers starts one."""
    registry.leave_test_event(context.database, project.id, id)
