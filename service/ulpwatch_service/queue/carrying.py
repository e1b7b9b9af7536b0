"""Choosing the job that another carries results over from, and writing its report for a worker.

The harness decides which of those results still hold.
"""

import json

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from ulpwatch.names import its_test
from ulpwatch.project.shards import Shard
from ulpwatch.report import SCHEMA
from ulpwatch.verdict.outcome import Outcome
from ulpwatch_service.db.columns import as_stored, json_in
from ulpwatch_service.db.tables.core import Commit, Job, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.db.tables.results import StoredRecord, StoredResult
from ulpwatch_service.regressions.members import keys_of
from ulpwatch_service.regressions.records import of_pool
from ulpwatch_service.results.records import has_a_record
from ulpwatch_service.results.series import flaky_in
from ulpwatch_service.runs.environments import is_superseded
from ulpwatch_service.runs.full_runs import reason_to_run_all

#: Only a comparison can give these outcomes, so the harness knows nothing of them.
_IN_DOUBT: tuple[Outcome, ...] = ("flaky", "newly_wrong")


def choose_earlier(session: Session, job: Job) -> None:
    """Gives a job that is about to be measured its `earlier` job, or else its `not_carried`."""
    job.earlier, job.not_carried = None, ""
    if job.kind == "partial":
        return
    if reason := reason_to_run_all(session, job):
        job.not_carried = reason
    elif (earlier := _nearest(session, job)) is None:
        job.not_carried = "no earlier run on a worker like this one has a record"
    elif reason := _reason_against(session, earlier):
        job.not_carried = reason
    else:
        job.earlier = earlier


def may_serve(job: Job) -> ColumnElement[bool]:
    """Selects the jobs, joined to their runs, whose results this one may take as its own."""
    alike = (Run.project_id == job.run.project_id) & (Job.pool == job.pool)
    alike &= (Job.base_digest == job.base_digest) & (Job.suite_sha == job.suite_sha)
    # A fork's code may have written any report it liked. A pull request has a ref of its own.
    trusted = ~Run.fork | (Run.ref == job.run.ref) if job.run.fork else ~Run.fork
    return alike & trusted & Job.complete & (Job.status == "finished")


def report_of(session: Session, earlier: Job, shard: Shard) -> bytes:
    """As JSON. No result is parsed, which would take the server a minute for the largest runs.

    The cases that are in doubt are left out, and so run.
    """
    in_doubt = select(StoredResult.case_name).filter_by(job_id=earlier.id)
    in_doubt = in_doubt.where(StoredResult.outcome.in_(_IN_DOUBT))
    left_out = set(session.scalars(in_doubt))
    query = select(StoredResult.case_name, as_stored(StoredResult.data))
    query = query.where(StoredResult.job_id == earlier.id, StoredResult.outcome != "removed")
    results = b",".join(
        json_in(data)
        for case, data in session.execute(query.execution_options(yield_per=1000))
        if case not in left_out and _may_take(shard, case)
    )
    stored = select(as_stored(StoredRecord.data)).filter_by(job_id=earlier.reused_id or earlier.id)
    record = json_in(packed) if (packed := session.scalar(stored)) else b"null"
    facts = json.dumps(earlier.environment.facts if earlier.environment else {}).encode()
    form = b'{"schema":%d,"environment":%b,"record":%b,"results":[%b]}'
    return form % (SCHEMA, facts, record, results)


def _may_take(shard: Shard, case: str) -> bool:
    """A suite's case may be a check or a benchmark, which its name does not tell."""
    if test := its_test(case):
        return shard.takes(test)
    return shard.takes(case) or shard.takes(case, "benchmark")


def _nearest(session: Session, job: Job) -> Job | None:
    """A branch's last push, unless it was rebased since, or else the nearest ancestor's job."""
    run, commit = job.run, job.run.commit
    query = select(Job).join(Job.run).join(Run.commit).where(may_serve(job), has_a_record())
    below = commit.depth
    if run.merge_base and not commit.mainline:
        pushes = query.where((Run.ref == run.ref) | (Commit.sha == commit.parent))
        pushes = pushes.where(Run.merge_base_id == run.merge_base_id, Commit.mainline.is_(False))
        last = session.scalar(pushes.order_by(Job.id.desc()).limit(1))
        if last and not (last.baseline and last.baseline.doubted):
            return last
        below = run.merge_base.depth + 1
    query = query.where(Commit.project_id == commit.project_id, Commit.mainline.is_(True))
    query = query.where(Commit.depth < below).order_by(Commit.depth.desc(), Job.id.desc())
    return session.scalar(query.limit(1))


def _reason_against(session: Session, earlier: Job) -> str:
    """An older job is no way out of these: what the selection missed, it would miss again."""
    if earlier.doubted:
        return f"results that run {earlier.run_id} carried over are in doubt"
    if earlier.environment and is_superseded(earlier.environment):
        return "the environment changed"
    # A test that another one breaks would pass without that one, and its regression would close.
    may_have_flaky = not earlier.counts.keys().isdisjoint(_IN_DOUBT)
    if may_have_flaky and not earlier.carried and (flaky := flaky_in(session, earlier)):
        unfixed = of_pool(earlier.run.project_id, earlier.pool).where(Regression.state != "fixed")
        for regression in session.scalars(unfixed):
            if flaky & keys_of(regression.members):
                return f"regression {regression.id} does not show when its cases run alone"
    return ""
