"""Storing a job's judged results, worst first, and reading them back."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import and_, func, or_, select
from sqlalchemy.orm import Session

from ulpwatch.names import PYTEST
from ulpwatch.report import Detail, Key, Report, Result
from ulpwatch.verdict.outcome import Outcome
from ulpwatch_service.db.columns import MAX_NAMED, as_stored, pack, unpack
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.results import StoredResult
from ulpwatch_service.outcomes import (
    FindingState,
    Mark,
    ResultSummary,
    Tally,
    finding_state,
    summary_of,
    tally,
    worst_first,
)
from ulpwatch_service.results.outlines import outline_of

#: A page or a comment shows no more than these, and unpacking them all could take seconds.
_MAX_WITH_FINDINGS = 100
#: SQLite refuses an expression that is nested much deeper.
_MAX_ALTERNATIVES = 300

_SUMMARY = select(
    StoredResult.check_name,
    StoredResult.case_name,
    StoredResult.mode,
    StoredResult.status,
    StoredResult.outcome,
    StoredResult.mark,
    StoredResult.caveats,
)


def rows_of(job_id: int, report: Report, sources: Mapping[Key, int]) -> Iterator[dict[str, Any]]:
    """The rows of `StoredResult`, already packed. `sources` are those of `sources_of`."""
    names = _SUMMARY.selected_columns.keys()
    for position, result in enumerate(worst_first(report.results)):
        yield dict(zip(names, summary_of(result), strict=True)) | {
            "job_id": job_id,
            "position": position,
            "outline": outline_of(result),
            "findings": finding_state(result),
            "measured_by": sources.get(result.key),
            "data": pack(StoredResult.data, result),
            "details": pack(StoredResult.details, [output.detail for output in result.outputs]),
        }


def sources_of(session: Session, job: Job, report: Report) -> dict[Key, int]:
    """The id of the job that measured each result which this job's report carried over."""
    if job.earlier is None:
        return {}
    further_back = carried_in(session, job.earlier)
    carried = (r.key for r in report.results if r.carried and r.change != "removed")
    return {key: further_back.get(key, job.earlier.id) for key in carried}


def carried_in(session: Session, job: Job | None) -> dict[Key, int]:
    """The same, for a job whose results are stored."""
    if not (job and job.carried):
        return {}
    query = select(StoredResult.case_name, StoredResult.mode, StoredResult.measured_by)
    rows = session.connection().execute(query.filter_by(job_id=job.id))
    return {(case, mode): source for case, mode, source in rows if source}


def counts_of(report: Report) -> tuple[dict[str, int], list[Tally]]:
    """A job's `counts` and `tallies`."""
    summaries = [summary_of(result) for result in worst_first(report.results)]
    return dict(Counter(summary.outcome for summary in summaries)), tally(summaries)


def list_results(
    session: Session, jobs: Iterable[Job], offset: int, limit: int, outcome: Outcome | None = None
) -> list[StoredResult]:
    # A job that is being judged has only some of its rows.
    judged = [job.id for job in jobs if job.counts]
    query = select(StoredResult).where(StoredResult.job_id.in_(judged))
    if outcome:
        query = query.where(StoredResult.outcome == outcome)
    query = query.order_by(StoredResult.job_id, StoredResult.position)
    return list(session.scalars(query.offset(offset).limit(limit)))


def load_newly_wrong(session: Session, job: Job) -> Report:
    """Only those of a job's results that were newly wrong beside its baseline."""
    count = job.counts.get("newly_wrong", 0)
    rows = list_results(session, [job], 0, count, "newly_wrong") if count else []
    return Report(results=tuple(row.data for row in rows), errors=tuple(job.errors))


def results_with_findings(session: Session, job: Job, state: FindingState) -> list[Result]:
    """The results whose most notable finding is in this state, the first of each check first."""
    place = func.row_number().over(
        partition_by=StoredResult.check_name, order_by=StoredResult.position
    )
    query = select(StoredResult.data).filter_by(job_id=job.id, findings=state)
    return list(
        session.scalars(query.order_by(place, StoredResult.position).limit(_MAX_WITH_FINDINGS))
    )


def with_details(result: Result, details: Sequence[Detail | None]) -> Result:
    pairs = zip(result.outputs, details, strict=True)
    return replace(result, outputs=tuple(replace(o, detail=detail) for o, detail in pairs))


def find_details(session: Session, job: Job, key: Key) -> dict[str, Detail]:
    """The error details of one result, by output. A carried result has the measuring job's."""
    of_key = (StoredResult.case_name == key[0], StoredResult.mode == key[1])
    source = session.scalar(
        select(StoredResult.measured_by).filter_by(job_id=job.id).where(*of_key)
    )
    query = select(StoredResult.data, StoredResult.details).where(*of_key)
    query = query.filter_by(job_id=source or job.reused_id or job.id)
    return {
        output.name: output.detail
        for result, details in session.execute(query)
        for output in with_details(result, details).outputs
        if output.detail
    }


def list_summaries(session: Session, job: Job) -> list[ResultSummary]:
    """The summary of each of a job's results, worst first. No result is unpacked."""
    if not job.counts:  # It may be in the middle of being stored.
        return []
    query = _SUMMARY.where(StoredResult.job_id == job.id).order_by(StoredResult.position)
    return list(map(ResultSummary._make, session.connection().execute(query).all()))


def cases_marked(session: Session, job: Job, marks: Collection[Mark]) -> tuple[str, ...]:
    """The suites' cases that have a result with one of these marks, worst first."""
    query = select(StoredResult.case_name).filter_by(job_id=job.id)
    query = query.where(StoredResult.mode != PYTEST)
    query = query.where(StoredResult.mark.in_(marks)).order_by(StoredResult.position)
    return tuple(dict.fromkeys(session.scalars(query)))


def list_outlines(session: Session, job: Job) -> dict[Key, tuple[str, bytes | None, bool]]:
    """For each of a job's results, worst first: its check, its outline, and if it is unrecorded."""
    key = (StoredResult.case_name, StoredResult.mode)
    # Earlier releases stored this caveat as the mark.
    is_unrecorded = (StoredResult.mark + StoredResult.caveats).contains("unrecorded")
    query = select(*key, StoredResult.check_name, StoredResult.outline, is_unrecorded)
    query = query.where(StoredResult.job_id == job.id).order_by(StoredResult.position)
    rows = session.connection().execute(query).all()
    return {
        (case, mode): (check, outline, unrecorded)
        for case, mode, check, outline, unrecorded in rows
    }


def find_results(session: Session, job: Job | None, keys: Collection[Key]) -> dict[Key, Result]:
    """A job's results for these keys, as they were judged but without their details."""
    if job is None or not keys:
        return {}
    query = select(StoredResult.case_name, StoredResult.mode, StoredResult.data)
    query = query.where(StoredResult.job_id == job.id)
    if len(keys) <= MAX_NAMED:
        query = query.where(StoredResult.case_name.in_({case for case, _ in keys}))
    rows = session.connection().execute(query.order_by(StoredResult.position)).all()
    wanted = set(keys)
    return {(case, mode): result for case, mode, result in rows if (case, mode) in wanted}


class Place(NamedTuple):
    """Where one result is stored."""

    job_id: int
    check: str
    key: Key


def find_at(session: Session, places: Collection[Place]) -> dict[Place, Result]:
    """Results of many jobs, by few queries that each read only their checks' rows."""
    checks: dict[tuple[int, str], set[str]] = {}
    for place in places:
        checks.setdefault((place.job_id, place.check), set()).add(place.key[0])
    found, wanted, groups = {}, set(places), list(checks.items())
    columns = (StoredResult.job_id, StoredResult.check_name, StoredResult.case_name)
    for start in range(0, len(groups), _MAX_ALTERNATIVES):
        some = groups[start : start + _MAX_ALTERNATIVES]
        among = (and_(columns[0] == job_id, columns[1] == check) for (job_id, check), _ in some)
        query = select(*columns, StoredResult.mode, as_stored(StoredResult.data))
        query = query.where(or_(*among))
        if len(cases := {case for _, own in some for case in own}) <= MAX_NAMED:
            query = query.where(StoredResult.case_name.in_(cases))
        for job_id, check, case, mode, data in session.connection().execute(query):
            if (place := Place(job_id, check, (case, mode))) in wanted:
                found[place] = unpack(StoredResult.data, data)
    return found


def each_result(session: Session, job: Job) -> Iterable[Result]:
    """As `load_report` has them, but with only a few in memory at a time."""
    query = select(StoredResult.data).filter_by(job_id=job.id)
    query = query.where(StoredResult.outcome != "removed")
    return session.scalars(query.execution_options(yield_per=1000))


def load_report(session: Session, job: Job, checks: Collection[str] | None = None) -> Report:
    """A job's results as they were judged, without their details or the cases that it removed."""
    query = select(StoredResult.data).where(
        StoredResult.job_id == job.id, StoredResult.outcome != "removed"
    )
    if checks is not None:
        query = query.where(StoredResult.check_name.in_(checks))
    return Report(
        environment=job.environment.facts if job.environment else {},
        results=tuple(session.scalars(query.order_by(StoredResult.position))),
        acceptances=job.acceptances or {},
    )
