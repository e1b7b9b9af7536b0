"""Which pools have live workers, and how much waits for them."""

import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, joinedload

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, LiveWorker, Project, Run
from ulpwatch_service.loops import repeat


@dataclass(frozen=True)
class Pool:
    """A set of interchangeable workers, and the jobs that wait for them.

    Attributes:
        workers: How many live ones it has, each of which takes one job at a time.
        idle: How many of them have no job.
        oldest: When the run of its oldest queued job was posted.
    """

    name: str
    workers: int
    idle: int
    queued: int
    oldest: datetime | None


def mark_alive(database: Database, name: str, pool: str, seconds: float) -> None:
    with database.write() as session:
        session.merge(LiveWorker(name=name, pool=pool, until=now() + timedelta(seconds=seconds)))


def stay_present(
    database: Database, name: str, pool: str, seconds: float, stop: threading.Event
) -> None:
    """Keeps a worker listed as live until it is stopped."""
    repeat(stop, "Reporting in", lambda: mark_alive(database, name, pool, seconds), seconds / 3)
    with suppress(DBAPIError), database.write() as session:
        session.execute(delete(LiveWorker).filter_by(name=name))


def live_workers(session: Session) -> list[LiveWorker]:
    return list(session.scalars(select(LiveWorker).where(LiveWorker.until > now())))


def list_pools(session: Session) -> list[Pool]:
    """Every pool that a project lists, a worker serves or a job waits for."""
    live = live_workers(session)
    busy = set(session.scalars(select(Job.worker).filter_by(status="running")))
    workers = Counter(worker.pool for worker in live)
    idle = Counter(worker.pool for worker in live if worker.name not in busy)
    query = select(Job.pool, func.count(), func.min(Run.created_at)).join(Job.run)
    waiting = session.execute(query.where(Job.status == "queued").group_by(Job.pool))
    queues: dict[str, tuple[int, datetime | None]] = {pool: (n, at) for pool, n, at in waiting}
    listed = {name for pools in session.scalars(select(Project.pools)) for name in pools}
    return [
        Pool(name, workers[name], idle[name], *queues.get(name, (0, None)))
        for name in sorted({*listed, *workers, *queues})
    ]


def unfinished_jobs(session: Session, limit: int) -> list[Job]:
    """The jobs under way, and then the queued ones in the order in which they will be claimed."""
    query = select(Job).where(Job.status.in_(("running", "waiting", "queued")))
    query = query.options(
        joinedload(Job.run).options(joinedload(Run.commit), joinedload(Run.project))
    )
    query = query.order_by(Job.status == "queued", Job.priority, Job.id)
    return list(session.scalars(query.limit(limit)))


def unserved_pools(session: Session, names: Iterable[str]) -> list[str]:
    return sorted(set(names).difference(worker.pool for worker in live_workers(session)))
