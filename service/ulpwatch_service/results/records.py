"""Each job's record of the code that its results reached."""

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session

from ulpwatch.reach import Record
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.results import StoredRecord


def record_of(session: Session, job: Job) -> Record | None:
    """None for a job that is unfinished or old. It may unpack some MB, so hold no lock."""
    return session.scalar(select(StoredRecord.data).filter_by(job_id=job.reused_id or job.id))


def has_a_record() -> ColumnElement[bool]:
    """Selects the jobs for which `record_of` gives one."""
    return exists().where(StoredRecord.job_id == func.coalesce(Job.reused_id, Job.id))
