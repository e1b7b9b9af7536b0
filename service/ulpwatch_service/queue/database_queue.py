"""The queue itself: the table of jobs. A worker may write to a job only while it has its lease."""

import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from sqlalchemy import ColumnElement, Select, exists, func, select, update
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.orm import Session

from ulpwatch.codec import clean_text
from ulpwatch.project.shards import Shard
from ulpwatch.report import Report
from ulpwatch.verdict.compare import compare
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.db.columns import MAX_ID, now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job, JobShard, LiveWorker, Rematch, Run
from ulpwatch_service.errors import NotFound, Refusal
from ulpwatch_service.judging.advance import judge_waiting, take_answer, take_report
from ulpwatch_service.judging.early_failures import take_failures
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.queue.assignments import (
    assignment_for,
    commits_needed,
    last_job,
    may_reuse,
    rematch_due,
    source_of,
)
from ulpwatch_service.queue.carrying import choose_earlier, report_of
from ulpwatch_service.queue.interface import (
    Abandoned,
    Claimant,
    Ending,
    Hold,
    Lease,
    LeaseLost,
    Progress,
    ProjectRepository,
    QueueUnavailable,
    Released,
    ReusableJob,
    Split,
)
from ulpwatch_service.queue.messages import Activity
from ulpwatch_service.queue.sharding import (
    follow_shards,
    may_split,
    plan_for,
    release_shard,
    shard_to_run,
    split,
    start_anew,
    take_shard_report,
)
from ulpwatch_service.regressions.settling import settle_all
from ulpwatch_service.results.store import load_report
from ulpwatch_service.results.waiting_reports import parts_of
from ulpwatch_service.runs.admin_commits import posted_by_admin
from ulpwatch_service.runs.lifecycle import drop_job, set_status
from ulpwatch_service.runs.logs import append_log

logger = logging.getLogger(__name__)

MAX_ATTEMPTS = 3
_NO_LIKE_WORKER = "No worker has the environment of the first results."


@dataclass(frozen=True)
class DatabaseQueue:
    """A `JobQueue` on the database, for a worker or for the server on a worker's behalf.

    Attributes:
        project_id: The one project whose jobs it holds, or None for all.
    """

    database: Database
    project_id: int | None = None

    def claim(self, claimant: Claimant, base_digest: Callable[[], str]) -> Lease | None:
        if lease := self._claimed_before(claimant):
            return lease
        query = self._jobs(Job.status == "queued", Job.pool == claimant.pool)
        query = query.order_by(Job.priority, Job.id).limit(1)
        with _reaching(), self.database.read() as session:
            known = session.scalar(select(LiveWorker.base).filter_by(name=claimant.name))
            if session.scalar(query.where(_is_open_to(known)) if known else query) is None:
                return None  # So an idle worker takes no write lock.
        digest = base_digest()
        with _reaching(), self.database.write() as session:
            session.execute(update(LiveWorker).filter_by(name=claimant.name).values(base=digest))
        with _reaching(), self.database.write() as session:
            query = query.where(_is_open_to(digest)).with_for_update(skip_locked=True, of=Job)
            if (job := session.scalar(query)) is None:
                return None
            # What another base measures would say nothing beside the first results.
            if (job.has_report or job.shards) and job.base != digest:
                start_anew(session, job, _NO_LIKE_WORKER)
            held = next((shard for shard in job.shards if shard.is_free), job)
            held.worker, held.logged = claimant.name, 0
            held.attempts += 1
            if isinstance(held, JobShard):
                held.progress = "Starting"
                lease = _lease(session, held, claimant)
                follow_shards(job)
                return lease
            set_status(job, "running", "Starting")
            if not job.has_report:  # A job that has a report is being claimed for its rematch.
                job.started_at, job.early_failures = now(), None
                # With the subfolder, so that the results of another one are never reused.
                job.base_digest = f"{digest} {job.run.project.subfolder}".rstrip()
                choose_earlier(session, job)
            return _lease(session, job, claimant)

    def earlier_report(self, lease: Hold) -> bytes:
        with _reaching(), self.database.read() as session:
            job = self.held_job(session, lease, lock=False)
            if job.earlier is None or job.has_report:
                raise Refusal(f"job {job.id} has no results to carry over")
            held = job.leased[lease.token]
            shard = shard_to_run(session, held) if isinstance(held, JobShard) else Shard()
            return report_of(session, job.earlier, shard)

    def heartbeat(self, lease: Hold, progress: Progress) -> None:
        with _reaching(), self.database.write() as session:
            job = self.held_job(session, lease)
            held = job.leased[lease.token]
            held.lease_expires_at = until = now() + timedelta(seconds=lease.seconds)
            held.progress = progress.stage
            held.progress_done, held.progress_total = progress.done, progress.total
            if job.shards:
                follow_shards(job)
            take_failures(session, job, progress.failures)
            # One that comes over HTTP does not report in otherwise while it is busy.
            worker = update(LiveWorker).filter_by(name=held.worker, remote=True).values(until=until)
            session.execute(worker.execution_options(synchronize_session=False))

    def log(self, lease: Hold, text: str, offset: int | None = None) -> None:
        """With the text's `offset` in all that this lease has logged, no part is added twice."""
        with _reaching(), self.database.write() as session:
            held = self.held_job(session, lease).leased[lease.token]
            text = text if offset is None else text[max(held.logged - offset, 0) :]
            _log(session, held, text)
            held.logged += len(text)

    def finish(self, lease: Hold, ending: Ending) -> None:
        report = self._report_in(lease, ending)
        parts = parts_of(report) if report else []
        plan = self._plan(lease, ending) if isinstance(ending, Split) else []
        with _reaching(), self.database.write() as session:
            project_id = session.scalar(
                self._held(lease).join(Job.run).with_only_columns(Run.project_id)
            )
            with suppress(NotFound):  # Then the job is gone too.
                lock_project(session, project_id or 0)
            job = self.held_job(session, lease)
            held = job.leased[lease.token]
            match ending, rematch_due(job):
                case Report(), None if report and isinstance(held, JobShard):
                    take_shard_report(session, held, report, parts)
                    report = None  # It is not all that there is to judge.
                case Report(), None if report:
                    take_report(session, job, report, parts)
                case Split(), None if may_split(job):
                    split(session, job, plan)
                case ReusableJob() as reusable, None if report and held is job:
                    other = _reused(session, job, reusable)
                    job.reused, job.earlier, job.not_carried = other.reused or other, other, ""
                    take_report(session, job, report, parts)
                case Answer() as answer, Rematch():
                    take_answer(job, answer)
                case Released(), _:
                    held.attempts -= 1
                    _requeue(session, held, "The worker was stopped.")
                case Abandoned(cause), _:
                    _retry(session, held, clean_text(cause))
                case _:
                    raise Refusal(f"that is not what job {job.id} was claimed for")
        try:
            judge_waiting(self.database, {job.id: report} if report else None)
        except Exception:  # The lease has ended, so the worker can do nothing about it.
            logger.exception("The jobs that waited for job %d are left to the sweeper", job.id)

    def held_job(self, session: Session, lease: Hold, *, lock: bool = True) -> Job:
        """The job, by default locked until the transaction ends."""
        query = self._held(lease)
        job = session.scalar(query.with_for_update(key_share=True) if lock else query)
        # After waiting for the lock, PostgreSQL looks at the job's row again, but not at a shard's.
        if job and lease.token in job.leased:
            return job
        raise LeaseLost(f"job {lease.job_id} is no longer this worker's")

    def activity(self, session: Session, pool: str) -> Activity:
        is_being_judged = (Job.status == "waiting") & (Job.lease_expires_at > now())
        query = self._jobs(
            Job.status.in_(("queued", "running")) | is_being_judged, Job.pool == pool
        )
        statuses = session.scalars(query.with_only_columns(Job.status).distinct()).all()
        return "queued" if "queued" in statuses else "running" if statuses else "idle"

    def activity_once_settled(self, pool: str) -> Activity:
        """Does at once all that the sweeper would, as any of it may queue a job.

        A job waits only for another of its own pool. So after this, an idle pool stays idle until
        something is posted.
        """
        with _reaching():
            judge_waiting(self.database)
            settle_all(self.database)
            with self.database.read() as session:
                return self.activity(session, pool)

    def _report_in(self, lease: Hold, ending: Ending) -> Report | None:
        if not isinstance(ending, ReusableJob):
            return ending if isinstance(ending, Report) else None
        with _reaching(), self.database.read() as session:
            other = _reused(session, self.held_job(session, lease, lock=False), ending)
            report = compare(load_report(session, other), None)
        return replace(report, results=tuple(replace(r, carried=True) for r in report.results))

    def _plan(self, lease: Hold, ending: Split) -> list[list[str]]:
        with _reaching(), self.database.read() as session:
            last = last_job(session, self.held_job(session, lease, lock=False))
            return plan_for(session, last, ending)

    def _claimed_before(self, claimant: Claimant) -> Lease | None:
        if claimant.token is None:
            return None
        query = self._jobs(Job.status.in_(("queued", "running")), _is_leased(claimant.token))
        with _reaching(), self.database.write() as session:
            job = session.scalar(query.with_for_update(key_share=True))
            held = job.leased.get(claimant.token) if job else None
            return _lease(session, held, claimant) if held else None

    def _held(self, lease: Hold) -> Select[Job]:
        return self._jobs(Job.id == lease.job_id, _is_leased(lease.token))

    def _jobs(self, *where: ColumnElement[bool]) -> Select[Job]:
        query = select(Job).where(*where)
        if self.project_id is None:
            return query
        return query.where(Job.run.has(Run.project_id == self.project_id))


def extend_remote_leases(database: Database, seconds: float) -> None:
    """For a server that starts. While it was down, those who come over HTTP could not renew."""
    remote = select(LiveWorker.name).where(LiveWorker.remote)
    jobs = update(Job).where(Job.status == "running", Job.worker.in_(remote))
    shards = update(JobShard).where(JobShard.lease.is_not(None), JobShard.worker.in_(remote))
    for held in (jobs, shards):
        with database.write() as session:
            session.execute(held.values(lease_expires_at=now() + timedelta(seconds=seconds)))


def expire_leases(database: Database) -> None:
    """Takes jobs and shards back from workers that stopped answering."""
    deadline = now()
    jobs = select(Job.id, Run.project_id, Job.lease).join(Job.run)
    shards = select(Job.id, Run.project_id, JobShard.lease).join(Job.run).join(Job.shards)
    expired = jobs.where(Job.status == "running", Job.lease_expires_at < deadline).union_all(
        shards.where(JobShard.lease_expires_at < deadline)
    )
    with database.read() as session:
        found = session.execute(expired).all()
    for job_id, project_id, token in found:
        with database.write() as session:
            lock_project(session, project_id)
            job = session.get_one(Job, job_id, with_for_update={"key_share": True})
            held = job.leased.get(token or "")
            if held and held.lease_expires_at and held.lease_expires_at < deadline:
                _retry(session, held, "The worker stopped answering.")


def _is_leased(token: str) -> ColumnElement[bool]:
    return (Job.lease == token) | Job.shards.any(JobShard.lease == token)


def _is_open_to(base: str) -> ColumnElement[bool]:
    """Selects the jobs that a worker with this base may claim."""
    project_id = select(Run.project_id).where(Run.id == Job.run_id).correlate(Job).scalar_subquery()
    of_shards = select(JobShard.base).where(JobShard.job_id == Job.id).correlate(Job).limit(1)
    wanted = func.coalesce(of_shards.scalar_subquery(), Job.wanted_base)
    rather = Job.shards.any(JobShard.lease.is_not(None)) | exists().where(
        LiveWorker.base == wanted,
        LiveWorker.pool == Job.pool,
        LiveWorker.until > now(),
        LiveWorker.project_id.is_(None) | (LiveWorker.project_id == project_id),
    )
    return wanted.in_(("", base)) | ~rather


@contextmanager
def _reaching() -> Iterator[None]:
    """Tells a database that is away or busy from one that refuses what it was given."""
    try:
        yield
    except PoolTimeout as error:
        raise QueueUnavailable("every connection to the database is in use") from error
    except DBAPIError as error:
        if error.connection_invalidated or isinstance(error, OperationalError):
            raise QueueUnavailable(str(error.orig).partition("\n")[0]) from error
        raise


def _lease(session: Session, held: Job | JobShard, claimant: Claimant) -> Lease:
    job, shard = (held.job, held) if isinstance(held, JobShard) else (held, None)
    seconds, project = claimant.lease_seconds, job.run.project
    held.lease = token = claimant.token or secrets.token_hex(16)
    held.lease_expires_at = now() + timedelta(seconds=seconds)
    repository = ProjectRepository(project.folder, project.url, project.github)
    source, assignment = source_of(job), assignment_for(session, job, shard)
    by_admin = posted_by_admin(session, project.id, commits_needed(job))
    return Lease(job.id, token, seconds, repository, source, assignment, by_admin)


def _reused(session: Session, job: Job, reusable: ReusableJob) -> Job:
    other = session.get(Job, reusable.job_id) if 0 < reusable.job_id <= MAX_ID else None
    if not (other and may_reuse(session, job, other)):
        raise Refusal(f"job {job.id} cannot reuse the results of job {reusable.job_id}")
    return other


def _log(session: Session, held: Job | JobShard, text: str) -> None:
    """Shards write to their job's log at the same time, so each line names its shard."""
    if isinstance(held, Job):
        append_log(session, held.id, text)
    elif text:
        start, lines = f"[shard {held.number}]", text.removesuffix("\n").split("\n")
        append_log(session, held.job_id, "".join(f"{start} {line}\n" for line in lines))


def _retry(session: Session, held: Job | JobShard, cause: str) -> None:
    if held.attempts < MAX_ATTEMPTS:
        _requeue(session, held, cause)
        return
    job, what = (held, "") if isinstance(held, Job) else (held.job, f" at shard {held.number}")
    reason = f"Gave up after {held.attempts} attempts{what}. {cause}"
    append_log(session, job.id, f"\n==> {reason}\n")
    drop_job(job, "error", reason)


def _requeue(session: Session, held: Job | JobShard, cause: str) -> None:
    if isinstance(held, JobShard):
        _log(session, held, f"==> {cause} The shard will start again.\n")
        release_shard(held)
    else:
        _log(session, held, f"\n==> {cause} The job will start again.\n")
        set_status(held, "queued")
