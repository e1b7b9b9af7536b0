"""Which pools have live workers, and how much waits for them."""

import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, joinedload, selectinload

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, JobShard, LiveWorker, Project, Run
from ulpwatch_service.loops import repeat


@dataclass(frozen=True)
class Pool:
    """A set of interchangeable workers, and the jobs that wait for them.

    Attributes:
        workers: How many live ones it has, each of which takes one job at a time.
        idle: How many of them have no job.
        oldest: When the run of its oldest queued job was posted.
        unserved: The projects whose queued jobs none of its workers may take.
    """

    name: str
    workers: int
    idle: int
    queued: int
    oldest: datetime | None
    unserved: tuple[str, ...]


def mark_alive(
    database: Database,
    name: str,
    pool: str,
    seconds: float,
    *,
    remote: bool = False,
    project_id: int | None = None,
) -> None:
    until = now() + timedelta(seconds=seconds)
    with database.write() as session:
        session.merge(
            LiveWorker(name=name, pool=pool, until=until, remote=remote, project_id=project_id)
        )


def mark_gone(database: Database, name: str) -> None:
    with suppress(DBAPIError), database.write() as session:
        session.execute(delete(LiveWorker).filter_by(name=name))


def is_live_for(session: Session, name: str, seconds: float) -> bool:
    """Whether a worker stays listed for so long without reporting in again."""
    until = session.scalar(select(LiveWorker.until).where(LiveWorker.name == name))
    return bool(until and until > now() + timedelta(seconds=seconds))


def stay_present(
    database: Database, name: str, pool: str, seconds: float, stop: threading.Event
) -> None:
    """Keeps a worker listed as live until it is stopped."""
    repeat(stop, "Reporting in", lambda: mark_alive(database, name, pool, seconds), seconds / 3)
    mark_gone(database, name)


def live_workers(session: Session) -> list[LiveWorker]:
    return list(session.scalars(select(LiveWorker).where(LiveWorker.until > now())))


def live_bases(session: Session, pool: str, project_id: int) -> frozenset[str]:
    """Those of the live workers that may take a project's jobs."""
    query = select(LiveWorker.base).filter_by(pool=pool).where(_serves(project_id))
    return frozenset(session.scalars(query.where(LiveWorker.base != "")))


def list_pools(session: Session, *, remote: bool = True) -> list[Pool]:
    """Every pool that a project lists, a worker serves or a job waits for.

    `remote` says whether the workers that come over HTTP are counted.
    """
    live = [worker for worker in live_workers(session) if remote or not worker.remote]
    busy = set(session.scalars(select(Job.worker).filter_by(status="running")))
    busy.update(session.scalars(select(JobShard.worker).where(JobShard.lease.is_not(None))))
    workers = Counter(worker.pool for worker in live)
    idle = Counter(worker.pool for worker in live if worker.name not in busy)
    query = select(Job.pool, func.count(), func.min(Run.created_at)).join(Job.run)
    waiting = session.execute(query.where(Job.status == "queued").group_by(Job.pool))
    queues: dict[str, tuple[int, datetime | None]] = {pool: (n, at) for pool, n, at in waiting}
    projects = session.execute(select(Project.id, Project.name, Project.pools)).all()
    listed = {name for project in projects for name in project.pools}
    stuck = unserved_queues(session)
    return [
        Pool(
            name,
            workers[name],
            idle[name],
            *queues.get(name, (0, None)),
            tuple(sorted(project.name for project in projects if (project.id, name) in stuck)),
        )
        for name in sorted({*listed, *workers, *queues})
    ]


def unfinished_jobs(session: Session, limit: int) -> list[Job]:
    """The jobs under way, and then the queued ones in the order in which they will be claimed."""
    query = select(Job).where(Job.status.in_(("running", "waiting", "queued")))
    query = query.options(
        joinedload(Job.run).options(joinedload(Run.commit), joinedload(Run.project)),
        selectinload(Job.shards),
    )
    query = query.order_by(Job.status == "queued", Job.priority, Job.id)
    return list(session.scalars(query.limit(limit)))


def unserved_pools(session: Session, names: Iterable[str], project_id: int) -> list[str]:
    """Those of the pools that have no live worker which may take the project's jobs."""
    served = select(LiveWorker.pool).where(_serves(project_id)).distinct()
    return sorted(set(names).difference(session.scalars(served)))


def unserved_queues(session: Session) -> set[tuple[int, str]]:
    """The project and the pool of each queued job that no live worker may take."""
    query = select(Run.project_id, Job.pool).join(Job.run).where(Job.status == "queued")
    waiting = session.execute(query.distinct()).all()
    return {(id, pool) for id, pool in waiting if unserved_pools(session, [pool], id)}


def _serves(project_id: int) -> ColumnElement[bool]:
    allowed = LiveWorker.project_id.is_(None) | (LiveWorker.project_id == project_id)
    return allowed & (LiveWorker.until > now())
