"""What a job's record says of the project's kernels."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.impact.coverage import Covered
from ulpwatch.report import KernelNote
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.results import StoredRecord


def kernel_coverage(session: Session, job: Job) -> list[Covered]:
    query = select(StoredRecord.coverage).filter_by(job_id=job.reused_id or job.id)
    return session.scalar(query) or []


def kernel_notes(session: Session, job: Job) -> list[KernelNote]:
    """A kernel is not called unreached if another pool reaches it, such as one with a GPU."""
    notes, reached = job.kernel_notes or [], set[str]()
    for other in job.run.jobs:
        if notes and other is not job:
            reached.update(one.label for one in kernel_coverage(session, other) if one.checks)
    return [note for note in notes if note.kind != "unreached" or note.kernel not in reached]
