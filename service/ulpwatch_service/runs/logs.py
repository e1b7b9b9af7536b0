"""A job's log, kept in the database so that any server can show what any worker wrote."""

from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.codec import clean_text
from ulpwatch_service.db.tables.core import Job, LogChunk


@dataclass(frozen=True)
class Log:
    """A job's log, or a part of it.

    Attributes:
        cursor: Pass it as `after` to get only what was written since.
        cut: Whether the beginning was left out.
    """

    text: str
    cursor: int
    cut: bool


def append_log(session: Session, job_id: int, text: str) -> None:
    if text:
        session.add(LogChunk(job_id=job_id, text=clean_text(text)))


def read_log(session: Session, job: Job, after: int = 0, tail: int | None = None) -> Log:
    """A job's log, or its last `tail` characters."""
    query = select(LogChunk.id, LogChunk.text).order_by(LogChunk.id)
    query = query.where(LogChunk.job_id == job.id, LogChunk.id > after)
    chunks = session.execute(query).all()
    text = "".join(chunk.text for chunk in chunks)
    shown = text[-tail:] if tail else text
    return Log(shown, chunks[-1].id if chunks else after, cut=len(shown) < len(text))
