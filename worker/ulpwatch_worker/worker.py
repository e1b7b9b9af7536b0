"""Claiming jobs and seeing each through."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy.exc import DBAPIError, OperationalError

from ulpwatch.codec import clean_text
from ulpwatch.report import Report
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.db.database import Database
from ulpwatch_service.judging.advance import hand_in, judge_waiting
from ulpwatch_service.loops import repeat
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.queue.assignments import MeasureAssignment, ReusableJob
from ulpwatch_service.queue.leases import (
    Lease,
    LeaseLost,
    abandon_job,
    claim_job,
    has_work,
    release_job,
)
from ulpwatch_service.runs.pools import mark_alive, mark_gone
from ulpwatch_service.settings import GIB
from ulpwatch_worker.builds.builder import Builder
from ulpwatch_worker.builds.caches import open_caches
from ulpwatch_worker.errors import Interrupted, WorkerFault
from ulpwatch_worker.evaluation import measure, rematch
from ulpwatch_worker.job_log import JobLog
from ulpwatch_worker.machine.base_environment import digest_base
from ulpwatch_worker.machine.devices import WorkerSetup

logger = logging.getLogger(__name__)

_POLL_INTERVAL = 0.25
#: Seconds for which finished work is held while the database is away.
_HAND_IN_SECONDS = 900


@dataclass(frozen=True)
class Worker:
    """It does one job at a time. Once `stop` is set, the job is killed and queued again."""

    database: Database
    mirrors: Mirrors
    setup: WorkerSetup
    name: str

    def poll(self, stop: threading.Event) -> None:
        """Works until stopped, with no broker to wake it."""
        repeat(stop, "Taking a job", lambda: self.work_once(stop), _POLL_INTERVAL)

    def stay_present(self, stop: threading.Event) -> None:
        """Keeps its pool from being shown as having no live worker."""
        pool, seconds = self.setup.settings.pool, self.setup.settings.lease_timeout
        repeat(
            stop,
            "Reporting in",
            lambda: mark_alive(self.database, self.name, pool, seconds),
            seconds / 3,
        )
        with suppress(DBAPIError):
            mark_gone(self.database, self.name)

    def work_once(self, stop: threading.Event) -> bool:
        """Does the pool's most urgent job, and says whether there was one."""
        settings = self.setup.settings
        if not has_work(self.database, settings.pool):
            return False
        digest = digest_base(self.setup.base, settings)
        lease = claim_job(self.database, settings.pool, self.name, settings.lease_timeout, digest)
        if lease is None:
            return False
        doing = (
            "measuring" if isinstance(lease.assignment, MeasureAssignment) else "measuring again"
        )
        logger.info("Job %d: %s %s", lease.job_id, doing, lease.source.sha[:8])
        try:
            self._attempt(lease, digest, stop)
        except LeaseLost:
            logger.warning("Job %d: its lease was lost, so nothing was stored", lease.job_id)
        judge_waiting(self.database)
        return True

    def _attempt(self, lease: Lease, digest: str, stop: threading.Event) -> None:
        log = JobLog(self.database, lease, stop)
        try:
            with log.beating():
                work = self._carry_out(lease, digest, log)
            self._hand_in(lease, work, stop)
        except Interrupted:
            release_job(self.database, lease)
        except WorkerFault as fault:
            abandon_job(self.database, lease, clean_text(str(fault)))
        except LeaseLost:
            raise
        except Exception as error:
            logger.exception("Job %d: the worker failed", lease.job_id)
            cause = f"The worker failed with {type(error).__name__}: {str(error)[:300]}"
            abandon_job(self.database, lease, clean_text(cause))

    def _carry_out(self, lease: Lease, digest: str, log: JobLog) -> Report | ReusableJob | Answer:
        setup, project = self.setup, lease.project
        if lease.source.fork and not setup.sandbox:
            raise WorkerFault(f"A fork's code runs only in a sandbox, but {setup.no_sandbox}.")
        capacity = int(setup.settings.cache_size * GIB)
        with open_caches(self.mirrors.folder.caches, capacity, project.id) as caches:
            builder = Builder(self.mirrors.mirror(project), caches, setup, digest, log)
            if isinstance(lease.assignment, MeasureAssignment):
                return measure(lease.source, lease.assignment, builder)
            return rematch(lease.source, lease.assignment, builder)

    def _hand_in(
        self, lease: Lease, work: Report | ReusableJob | Answer, stop: threading.Event
    ) -> None:
        """Trying again is safe: an attempt that went through unseen has ended the lease."""
        deadline = time.monotonic() + _HAND_IN_SECONDS
        while not stop.is_set():  # What stopped the worker may well have stopped the build too.
            try:
                return hand_in(self.database, lease, work)
            except DBAPIError as error:
                away = error.connection_invalidated or isinstance(error, OperationalError)
                if not away or time.monotonic() > deadline:
                    raise
                stop.wait(1)
        raise Interrupted
