"""Claiming jobs and seeing each through."""

import logging
import threading
from dataclasses import dataclass

from ulpwatch.codec import clean_text
from ulpwatch.rematch.records import Answer
from ulpwatch.report import Report
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.database import Database
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.judging import hand_in, judge_waiting
from ulpwatch_service.leases import Lease, LeaseLost, abandon_job, claim_job, has_work, release_job
from ulpwatch_service.orders import Donor, MeasureOrder
from ulpwatch_service.runs import DEFAULT_POOL
from ulpwatch_service.settings import GIB, Settings
from ulpwatch_worker.base import BaseEnvironment, digest_base
from ulpwatch_worker.builds import Builder
from ulpwatch_worker.caches import open_caches
from ulpwatch_worker.errors import Interrupted, WorkerFault
from ulpwatch_worker.evaluation import measure, rematch
from ulpwatch_worker.journal import Journal

logger = logging.getLogger(__name__)

_POLL_INTERVAL = 0.25


@dataclass(frozen=True)
class Worker:
    """Attributes:
    stop: Once set, the job in hand is killed and put back in the queue.
    """

    database: Database
    settings: Settings
    base: BaseEnvironment
    stop: threading.Event
    pool: str = DEFAULT_POOL

    def poll(self) -> None:
        """Works until stopped, with no broker to wake it."""
        while not self.stop.is_set():
            try:
                if not self.work_once():
                    self.stop.wait(_POLL_INTERVAL)
            except Exception:
                logger.exception("The worker could not reach the queue, and will try again")
                self.stop.wait(5)

    def work_once(self) -> bool:
        """Does the pool's most urgent job, and says whether there was one."""
        if not has_work(self.database, self.pool):
            return False
        digest = digest_base(self.base, self.settings)
        lease = claim_job(self.database, self.pool, self.settings.lease_timeout, digest)
        if lease is None:
            return False
        doing = "measuring" if isinstance(lease.order, MeasureOrder) else "measuring again"
        logger.info("Job %d: %s %s", lease.job_id, doing, lease.source.sha[:8])
        try:
            self._attempt(lease, digest)
        except LeaseLost:
            logger.warning("Job %d: its lease was lost, so nothing was stored", lease.job_id)
        judge_waiting(self.database)
        return True

    def _attempt(self, lease: Lease, digest: str) -> None:
        journal = Journal(self.database, lease, self.stop)
        try:
            with journal.beating():
                work = self._carry_out(lease, digest, journal)
            if self.stop.is_set():
                raise Interrupted  # What stopped the worker may well have stopped the build too.
            hand_in(self.database, lease, work)
        except Interrupted:
            release_job(self.database, lease)
        except WorkerFault as fault:
            abandon_job(self.database, lease, str(fault))
        except LeaseLost:
            raise
        except Exception as error:
            logger.exception("Job %d: the worker failed", lease.job_id)
            cause = f"The worker failed with {type(error).__name__}: {str(error)[:300]}"
            abandon_job(self.database, lease, clean_text(cause))

    def _carry_out(self, lease: Lease, digest: str, journal: Journal) -> Report | Donor | Answer:
        settings, folder = self.settings, DataFolder(self.settings.data)
        mirror = Mirror(folder.mirror(lease.project_id), lease.url)
        with open_caches(folder.caches, int(settings.cache_size * GIB), lease.project_id) as caches:
            builder = Builder(mirror, caches, self.base, digest, settings, journal)
            if isinstance(lease.order, MeasureOrder):
                return measure(lease.source, lease.order, builder)
            return rematch(lease.source, lease.order, builder)
