"""Adding and removing a project's hooks, and leaving events in their outboxes."""

import re
import secrets
import uuid
from collections.abc import Collection
from typing import Any

import httpx
from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from ulpwatch_service.db.columns import MAX_ID, now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.db.tables.hooks import Hook, HookKind, HookMessage, UnservedPool
from ulpwatch_service.errors import Conflict, NotFound, Refusal
from ulpwatch_service.projects.registry import lock_project

NOTIFIED: tuple[HookKind, ...] = ("slack", "json")
STARTERS: tuple[HookKind, ...] = ("start_webhook", "start_workflow")


def add_hook(
    database: Database, project: Project, kind: HookKind, address: str, pool: str | None, name: str
) -> Hook:
    address = address.strip()
    address = _workflow_file(project, address) if kind == "start_workflow" else _url(address)
    if kind in NOTIFIED and pool:
        raise Refusal("only a hook that starts workers has a pool")
    if kind in STARTERS and (pool := pool or project.pools[0]) not in project.pools:
        raise Refusal(f"{project.name} has no pool {pool!r}; it has {', '.join(project.pools)}")
    own = {"project_id": project.id, "kind": kind, "address": address, "pool": pool}
    with database.write() as session:
        lock_project(session, project.id)
        if session.scalar(select(Hook.id).filter_by(**own)):
            raise Conflict(f"{project.name} has that hook already")
        session.add(hook := Hook(**own, name=name, secret=secrets.token_urlsafe(32)))
        # So that jobs which are waiting already get their worker at once.
        session.execute(delete(UnservedPool).filter_by(project_id=project.id, pool=pool))
    return hook


def remove_hook(database: Database, project_id: int, hook_id: int) -> None:
    with database.write() as session:
        lock_project(session, project_id)
        hook = find_hook(session, project_id, hook_id)
        session.execute(delete(HookMessage).filter_by(hook_id=hook.id))
        session.delete(hook)


def find_hook(session: Session, project_id: int, hook_id: int) -> Hook:
    hook = session.get(Hook, hook_id) if 0 < hook_id <= MAX_ID else None
    if hook is None or hook.project_id != project_id:
        raise NotFound(f"unknown hook {hook_id}")
    return hook


def list_hooks(session: Session, project_id: int, kinds: Collection[HookKind] = ()) -> list[Hook]:
    query = select(Hook).filter_by(project_id=project_id).order_by(Hook.id)
    return [hook for hook in session.scalars(query) if not kinds or hook.kind in kinds]


def count_waiting(session: Session) -> dict[int, int]:
    """How many events are in the outbox of each hook that has any."""
    query = select(HookMessage.hook_id, func.count()).group_by(HookMessage.hook_id)
    return dict(session.execute(query).all())


def projects_with_failing_hooks(session: Session) -> set[int]:
    return set(session.scalars(select(Hook.project_id).where(Hook.error != "")))


def destination_of(hook: Hook) -> str:
    """As much of its address as may be shown. The rest of a URL is often a credential."""
    return hook.address if hook.kind == "start_workflow" else httpx.URL(hook.address).host


def leave_event(session: Session, hook: Hook, name: str, text: str, **fields: Any) -> None:
    """`text` says it all in a sentence or two, and `fields` are for programs."""
    event = {"id": str(uuid.uuid4()), "event": name, "at": now().isoformat()}
    event |= {"project": hook.project.name, "text": text, **fields}
    session.add(HookMessage(hook=hook, event=event))


def leave_test_event(database: Database, project_id: int, hook_id: int) -> None:
    with database.write() as session:
        lock_project(session, project_id)
        hook = find_hook(session, project_id, hook_id)
        name = "worker.needed" if hook.kind in STARTERS else "test"
        leave_event(session, hook, name, "This is a test.", pool=hook.pool)


def _url(text: str) -> str:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and text.isprintable():
            return text
    except (httpx.InvalidURL, ValueError):
        pass
    raise Refusal("the address must be a URL that starts with https:// or http://")


def _workflow_file(project: Project, text: str) -> str:
    if not project.github:
        raise Refusal(f"{project.name} is not linked to GitHub, so it has no workflows to start")
    if not (file := re.fullmatch(r"(?:\.github/workflows/)?(\w[\w.-]*\.ya?ml)", text, re.ASCII)):
        raise Refusal("the address must be a workflow's file name, such as ulpwatch.yml")
    return file[1]
