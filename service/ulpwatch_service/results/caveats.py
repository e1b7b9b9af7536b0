"""What a job's passes leave unsaid: its findings, and how many results have each caveat."""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.output.findings import by_id
from ulpwatch.report import Finding, Result
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.outcomes import FindingState, Mark
from ulpwatch_service.results.cells import count_marks
from ulpwatch_service.results.store import results_with_findings


def count_marks_of(session: Session, jobs: Iterable[Job]) -> dict[int, Counter[Mark]]:
    """By job. No result is unpacked."""
    query = select(Job.id, Job.tallies).where(Job.id.in_([job.id for job in jobs]))
    return {id: count_marks(tallies) for id, tallies in session.execute(query)}


def findings_of(session: Session, job: Job) -> list[tuple[Result, Finding, int]]:
    """Each finding once, with the number of further results that have it. New ones come first."""
    states = get_args(FindingState)
    results = [result for state in states for result in results_with_findings(session, job, state)]
    return sorted(by_id(results), key=lambda instance: not instance[1].is_new)
