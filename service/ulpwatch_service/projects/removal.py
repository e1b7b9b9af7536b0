"""Removing a project, with all that the server holds of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Table, delete, or_, select, text, tuple_
from sqlalchemy.orm import Session

from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, Project, Run
from ulpwatch_service.db.tables.metadata import METADATA
from ulpwatch_service.projects.numbering import retire_ids
from ulpwatch_service.projects.registry import lock_project


def remove_project(database: Database, folder: DataFolder, project_id: int) -> None:
    """A worker that holds one of its jobs loses its lease, and so kills the job."""
    with database.writer.connect() as connection:
        if connection.dialect.name == "sqlite":
            # To check the keys, it would read all measurements once for each job, while every
            # other writer waits. The connection is not used again.
            connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
            connection.detach()
        with Session(connection) as session, session.begin():
            mirror = folder.mirror(lock_project(session, project_id).folder)
            _keep_writers_out(session, project_id)
            retire_ids(session)
            with _points_indexed_by_job(session):
                for table, owned in reversed(_rows_of(project_id).items()):
                    session.execute(delete(table).where(owned))
    shutil.rmtree(mirror, ignore_errors=True)  # It has none until its first post.
    mirror.with_suffix(".lock").unlink(missing_ok=True)


def _keep_writers_out(session: Session, project_id: int) -> None:
    """A worker locks only its job, and then adds rows that refer to the project. So the lock that
    stops such rows comes last, after the one that `lock_project` takes.
    """
    jobs = select(Job.id).join(Job.run).where(Run.project_id == project_id)
    session.execute(jobs.where(Job.status != "finished").with_for_update(of=Job))
    session.execute(select(Project.id).filter_by(id=project_id).with_for_update())


@contextmanager
def _points_indexed_by_job(session: Session) -> Iterator[None]:
    """PostgreSQL would read all measurements once for each job. Nothing else needs the index."""
    needed = session.get_bind().dialect.name == "postgresql"
    if needed:
        session.execute(text("CREATE INDEX for_removal ON measurements (job_id)"))
    yield
    if needed:
        session.execute(text("DROP INDEX for_removal"))


def _rows_of(project_id: int) -> dict[Table, ColumnElement[bool]]:
    """The rows from which foreign keys lead to the project, with parent tables first."""
    owned = {METADATA.tables[Project.__tablename__]: Project.id == project_id}
    for table in METADATA.sorted_tables:
        links = [
            tuple_(*key.columns).in_(
                select(*(element.column for element in key.elements)).where(parent)
            )
            for key in table.foreign_key_constraints
            if (parent := owned.get(key.referred_table)) is not None
        ]
        if links:
            owned.setdefault(table, or_(*links))
    return owned
