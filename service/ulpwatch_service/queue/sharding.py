"""Splitting a job into shards, and joining their reports into the job's one.

A split job is `queued` while a shard is free, and `running` while none is. So it is claimed, waited
for and cancelled like any other. The lock on its row covers its shards.
"""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch.project.shards import MAX_SHARDS, Shard, plan_shards
from ulpwatch.reach import INSTALLED
from ulpwatch.report import Report
from ulpwatch_service.db.tables.core import Job, JobShard, JobStatus, ReportPart
from ulpwatch_service.errors import Refusal
from ulpwatch_service.judging.advance import take_report
from ulpwatch_service.queue.interface import MAX_RESULTS, Split
from ulpwatch_service.results.records import record_of
from ulpwatch_service.results.store import each_result
from ulpwatch_service.results.waiting_reports import RESULTS_IN_A_PART
from ulpwatch_service.runs.environments import describe_change, record_environment
from ulpwatch_service.runs.lifecycle import forget_measurements, set_status
from ulpwatch_service.runs.logs import append_log

#: A job that has had to start anew so often goes to one worker. Its build may never give the same
#: environment twice.
_MAX_RESTARTS = 2
#: The last part of each shard is not full, and one more part has all but the results.
_MAX_PARTS = MAX_RESULTS // RESULTS_IN_A_PART + MAX_SHARDS + 1


def may_split(job: Job) -> bool:
    is_unmeasured = not (job.shards or job.has_report)
    return job.kind == "whole" and is_unmeasured and job.restarts < _MAX_RESTARTS


def plan_for(session: Session, last: Job | None, asked: Split) -> list[list[str]]:
    """It unpacks all of the `last` job's results, so call it before taking a lock."""
    count = asked.shards
    if not 2 <= count <= MAX_SHARDS:
        raise Refusal(f"a job can be split into 2 to {MAX_SHARDS} shards, and not into {count}")
    if last is None:
        return plan_shards((), count)
    return plan_shards(each_result(session, last), count, _reaching(session, last, asked.changed))


def _reaching(session: Session, job: Job, files: Sequence[str]) -> set[str]:
    """The keys of the reaches with code from these files. An installed file lacks its `src/`."""
    if not (files and (record := record_of(session, job))):
        return set()
    changed = {*files, *(INSTALLED + file.removeprefix("src/") for file in files)}
    return {
        key
        for key, reach in record.reaches.items()
        if any(name.partition("::")[0] in changed for name in reach.code)
    }


def split(session: Session, job: Job, plan: list[list[str]]) -> None:
    by = "the durations of an earlier run" if any(plan) else "name, as no durations are recorded"
    append_log(session, job.id, f"==> Splitting the job into {len(plan)} shards, by {by}\n")
    job.worker, job.attempts = "", 0
    job.shards = [
        JobShard(position=position, base=job.base, names=names, done=False)
        for position, names in enumerate(plan)
    ]
    follow_shards(job)


def shard_to_run(session: Session, shard: JobShard) -> Shard:
    rows = session.execute(select(JobShard.position, JobShard.names).filter_by(job_id=shard.job_id))
    plan = {name: position for position, names in rows for name in names}
    return Shard(shard.position, len(shard.job.shards), plan)


def follow_shards(job: Job) -> None:
    """Sets the job's status and progress from those of its shards."""
    status: JobStatus = "queued" if any(one.is_free for one in job.shards) else "running"
    if status != job.status:
        set_status(job, status)
    held = [one for one in job.shards if one.lease]
    stage = held[0].progress if held else "Waiting for a worker"
    counted = [one for one in held if one.progress == stage and one.progress_total]
    done = sum(one.done for one in job.shards)
    job.progress = f"{done} of {len(job.shards)} shards done. {stage}"
    job.progress_done = job.progress_total = None
    if counted:
        job.progress_done = min(sum(one.progress_done or 0 for one in counted), MAX_RESULTS)
        job.progress_total = min(sum(one.progress_total or 0 for one in counted), MAX_RESULTS)


def release_shard(shard: JobShard) -> None:
    shard.lease, shard.lease_expires_at = None, None
    shard.progress, shard.progress_done, shard.progress_total = "", None, None
    follow_shards(shard.job)


def take_shard_report(
    session: Session, shard: JobShard, report: Report, parts: list[ReportPart]
) -> None:
    """The job has a report only once every shard has given one, so no case can look removed.

    The job's first part has all but the results, and each shard's parts follow in its own range.
    """
    job = shard.job
    if report.error_code == "no_report":
        _end_with(session, job, report)
        return
    if len(job.report_parts) + len(parts) > _MAX_PARTS:
        error = f"the shards have over {MAX_RESULTS:,} results, which is the limit"
        _end_with(session, job, Report(environment=report.environment, errors=(error,)))
        return
    if any(result.status != "unsupported" for result in report.results):
        environment = record_environment(session, job.run.project_id, report.environment)
        if job.environment and job.environment.facts != environment.facts:
            change = describe_change(job.environment, environment)
            start_anew(session, job, f"The shards' environments differ: {change}.")
            return
        job.environment = environment
    summary = replace(report, results=(), record=None)
    if job.report_parts:
        summary = job.report_parts[0].data = _joined(job.report_parts[0].data, summary)
    else:
        job.report_parts.append(ReportPart(position=0, data=summary))
    for part in parts:
        part.position += 1 + shard.position * _MAX_PARTS
    job.report_parts += parts
    shard.done = True
    release_shard(shard)
    if all(one.done for one in job.shards):
        job.shards = []
        take_report(session, job, summary, list(job.report_parts))


def start_anew(session: Session, job: Job, cause: str) -> None:
    """Drops the job's shards and their results. Those who hold one lose their leases."""
    append_log(session, job.id, f"\n==> {cause} All is measured anew.\n")
    forget_measurements(job)
    job.progress, job.progress_done, job.progress_total = "", None, None
    if job.status == "running":
        set_status(job, "queued")


def _end_with(session: Session, job: Job, report: Report) -> None:
    """A fault that would cost a job all its results does so with shards too, and stops the rest."""
    job.shards, job.report_parts, job.environment = [], [], None
    session.flush()
    if job.status == "queued":
        set_status(job, "running")
    take_report(session, job, report, [ReportPart(position=0, data=report)])


def _joined(one: Report, other: Report) -> Report:
    """Of two shards' reports with no results.

    Every shard collects all the cases, and so meets the same errors, though with its own worker's
    paths in them. One shard's are therefore enough. That a shard was left with nothing to run is no
    error, unless all were.
    """
    first, second = sorted((one, other), key=lambda r: (bool(r.error_code), not r.errors))
    return replace(first, not_carried=first.not_carried or second.not_carried)
