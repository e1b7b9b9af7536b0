"""Storing a job's judged results, worst first, and reading them back."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, Literal, get_args

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from ulpwatch.codec import from_data, to_data
from ulpwatch.report import FAILING, Report, Result
from ulpwatch_service.tables import Job, StoredResult

#: What a result means to a reviewer, from its status and its change. The order is worst first.
Outcome = Literal[
    "newly_wrong",
    "flaky",
    "already_failing",
    "removed",
    "improved",
    "known",
    "passed",
    "unsupported",
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


def outcome_of(result: Result) -> Outcome:
    if result.newly_wrong:
        return "newly_wrong"
    if result.flaky:
        return "flaky"
    if result.change == "removed":
        return "removed"
    if result.status in FAILING:
        return "already_failing"
    if result.status == "pass":
        return "improved" if result.change in ("fixed", "improved") else "passed"
    return "known" if result.status == "known" else "unsupported"


def worst_first(report: Report) -> list[Result]:
    return sorted(report.results, key=lambda r: (OUTCOMES.index(outcome_of(r)), not r.notes))


def store_results(session: Session, job: Job, report: Report) -> None:
    ordered = worst_first(report)
    rows = [
        {
            "job_id": job.id,
            "position": position,
            "check_name": result.check,
            "outcome": outcome_of(result),
            "data": to_data(result),
        }
        for position, result in enumerate(ordered)
    ]
    if rows:
        session.execute(insert(StoredResult), rows)
    job.counts = dict(Counter(outcome_of(result) for result in ordered))


def list_results(
    session: Session, jobs: Iterable[Job], offset: int, limit: int, outcome: Outcome | None = None
) -> list[StoredResult]:
    query = select(StoredResult).where(StoredResult.job_id.in_([job.id for job in jobs]))
    if outcome:
        query = query.where(StoredResult.outcome == outcome)
    query = query.order_by(StoredResult.job_id, StoredResult.position)
    return list(session.scalars(query.offset(offset).limit(limit)))


def load_report(session: Session, job: Job, checks: Collection[str] | None = None) -> Report:
    """What a job measured, as `compare` needs it: without details or the marks of judging."""
    query = select(StoredResult.data).where(
        StoredResult.job_id == job.id, StoredResult.outcome != "removed"
    )
    if checks is not None:
        query = query.where(StoredResult.check_name.in_(checks))
    stored = session.scalars(query.order_by(StoredResult.position))
    return Report(
        environment=job.environment.facts if job.environment else {},
        results=tuple(from_data(Result, _unjudged(data)) for data in stored),
    )


def load_measured(session: Session, job: Job) -> Report:
    """A job's report without the reasons, notes and levels that came of its own baseline."""
    report = load_report(session, job)
    results = [
        replace(
            result,
            reason="" if result.status == "pass" else result.reason,
            notes=(),
            outputs=tuple(replace(output, accepted=None) for output in result.outputs),
        )
        for result in report.results
    ]
    return replace(report, results=tuple(results))


def _unjudged(data: dict[str, Any]) -> dict[str, Any]:
    for output in data["outputs"]:
        output.pop("detail", None)
    for timing in data["timings"].values():
        timing.pop("paired", None)
    return data | {"change": None, "flaky": False, "losses": {}}
