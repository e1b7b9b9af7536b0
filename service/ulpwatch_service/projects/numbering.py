"""Never giving a removed project's id to another.

Workers name their mirrors and caches by that id, and work in flight holds it. PostgreSQL never
repeats an id. SQLite repeats the highest, so that is noted where SQLite notes it for the tables
that have AUTOINCREMENT.
"""

from sqlalchemy import Integer, column, delete, func, insert, select, table
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Project

_SEQUENCES = table("sqlite_sequence", column("name"), column("seq", Integer))
_OURS = _SEQUENCES.c.name == Project.__tablename__


def next_project_id(session: Session) -> int | None:
    """None leaves the choice to the database."""
    return _highest(session) + 1 if _is_sqlite(session) else None


def retire_project_ids(session: Session) -> None:
    """Call it before a project's row is deleted."""
    if _is_sqlite(session):
        highest = _highest(session)
        session.execute(delete(_SEQUENCES).where(_OURS))
        session.execute(insert(_SEQUENCES).values(name=Project.__tablename__, seq=highest))


def _highest(session: Session) -> int:
    retired = session.scalar(select(_SEQUENCES.c.seq).where(_OURS))
    return max(retired or 0, session.scalar(select(func.max(Project.id))) or 0)


def _is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"
