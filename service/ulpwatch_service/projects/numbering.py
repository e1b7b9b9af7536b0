"""Never giving the id of a removed project, or of one of its runs, to another.

A request that is under way holds a project's id, and links on GitHub hold a run's.
PostgreSQL never repeats an id. SQLite repeats the highest, so that is noted where SQLite notes it
for the tables that have AUTOINCREMENT.
"""

from sqlalchemy import Integer, column, delete, func, insert, select, table
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Project, Run

_SEQUENCES = table("sqlite_sequence", column("name"), column("seq", Integer))


def next_id(session: Session, kind: type[Project | Run]) -> int | None:
    """None leaves the choice to the database."""
    return _highest(session, kind) + 1 if _is_sqlite(session) else None


def retire_ids(session: Session) -> None:
    """Call it before a project's rows are deleted."""
    if not _is_sqlite(session):
        return
    for kind in (Project, Run):
        name, highest = kind.__tablename__, _highest(session, kind)
        session.execute(delete(_SEQUENCES).filter_by(name=name))
        session.execute(insert(_SEQUENCES).values(name=name, seq=highest))


def _highest(session: Session, kind: type[Project | Run]) -> int:
    retired = session.scalar(select(_SEQUENCES.c.seq).filter_by(name=kind.__tablename__))
    return max(retired or 0, session.scalar(select(func.max(kind.id))) or 0)


def _is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"
