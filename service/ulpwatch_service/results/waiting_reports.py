"""Keeping a job's report from when it is handed in until the job is finished."""

from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.impact.records import merged
from ulpwatch.report import FAILING, Key, Report, Result
from ulpwatch_service.db.columns import pack
from ulpwatch_service.db.tables.core import Job, ReportPart

RESULTS_IN_A_PART = 1000


def parts_of(report: Report) -> list[ReportPart]:
    """The rows for `Job.report_parts`. Packing them is slow, so do it before taking a lock."""
    starts = range(0, len(report.results) or 1, RESULTS_IN_A_PART)
    parts = (
        replace(
            report,
            results=report.results[at : at + RESULTS_IN_A_PART],
            record=None if at else report.record,
        )
        for at in starts
    )
    return [
        ReportPart(position=position, data=pack(ReportPart.data, part))
        for position, part in enumerate(parts)
    ]


def waiting_report(session: Session, job: Job) -> Report:
    """No key comes twice, whatever its shards handed in. Of two such results a failure counts."""
    query = select(ReportPart.data).filter_by(job_id=job.id).order_by(ReportPart.position)
    parts = session.scalars(query).all()
    results: dict[Key, Result] = {}
    for result in (result for part in parts for result in part.results):
        first = results.setdefault(result.key, result)
        if result.status in FAILING and first.status not in FAILING:
            results[result.key] = result
    record = merged(part.record for part in parts if part.record)
    return replace(parts[0], results=tuple(results.values()), record=record)
