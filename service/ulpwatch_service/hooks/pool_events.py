"""Noticing jobs that wait for a pool with no worker: asking for one, and telling if none comes."""

from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.hooks import UnservedPool
from ulpwatch_service.hooks.registry import NOTIFIED, STARTERS, leave_event, list_hooks
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.runs.pools import unserved_queues

#: A worker is asked for again after this long, and then after twice as long each time. The last
#: request may be waiting in another queue, and a pool that cannot start should not be flooded.
_FIRST_WAIT = timedelta(minutes=10)


def leave_pool_events(database: Database, site: str, patience: timedelta) -> None:
    """`patience` is how long jobs may wait unserved before the project is told."""
    with database.read() as session:
        unserved = unserved_queues(session)
        rows = {(row.project_id, row.pool): row for row in session.scalars(select(UnservedPool))}
    due = {key for key, row in rows.items() if _needs_a_start(row) or _is_overdue(row, patience)}
    for project_id, pool in sorted((unserved ^ rows.keys()) | due):
        with database.write() as session:
            lock_project(session, project_id)
            row = session.get(UnservedPool, (project_id, pool))
            if (project_id, pool) in unserved:
                _attend(session, row or _begin(session, project_id, pool), site, patience)
            elif row:
                session.delete(row)


def _begin(session: Session, project_id: int, pool: str) -> UnservedPool:
    session.add(row := UnservedPool(project_id=project_id, pool=pool))
    session.flush()
    return row


def _needs_a_start(row: UnservedPool) -> bool:
    waited: timedelta = _FIRST_WAIT * (2**row.starts - 1)
    return now() - row.since >= waited


def _is_overdue(row: UnservedPool, patience: timedelta) -> bool:
    return not row.notified and now() - row.since >= patience


def _attend(session: Session, row: UnservedPool, site: str, patience: timedelta) -> None:
    where = {"pool": row.pool, "url": f"{site}/queue"}
    if _needs_a_start(row):
        for hook in list_hooks(session, row.project_id, STARTERS):
            if hook.pool == row.pool:
                leave_event(session, hook, "worker.needed", f"{row.pool} needs a worker.", **where)
        while _needs_a_start(row):  # The server may have been down.
            row.starts += 1
    if _is_overdue(row, patience):
        minutes = (now() - row.since) // timedelta(minutes=1)
        text = f"Jobs have waited {minutes} minutes for the pool {row.pool}, which has no worker."
        for hook in list_hooks(session, row.project_id, NOTIFIED):
            leave_event(session, hook, "pool.unserved", text, **where)
        row.notified = True
