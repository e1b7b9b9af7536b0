"""Claiming jobs and seeing each through."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

from ulpwatch.report import Report
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.command import Stopped
from ulpwatch_service.loops import repeat
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.queue.http_queue import RelayedMirrors
from ulpwatch_service.queue.interface import (
    Abandoned,
    Claimant,
    Ending,
    JobQueue,
    Lease,
    LeaseLost,
    MeasureAssignment,
    Progress,
    QueueUnavailable,
    Released,
    Work,
    commits_of,
)
from ulpwatch_service.settings import GIB
from ulpwatch_worker.builds.builder import Builder
from ulpwatch_worker.builds.caches import open_caches
from ulpwatch_worker.earlier import Earlier, unmasked
from ulpwatch_worker.errors import Interrupted, WorkerFault
from ulpwatch_worker.evaluation import measure, rematch
from ulpwatch_worker.job_log import BEAT_INTERVAL, JobLog
from ulpwatch_worker.machine.devices import WorkerSetup
from ulpwatch_worker.machine.facts import BaseFacts, describe_base
from ulpwatch_worker.machine.secrets import find_secrets
from ulpwatch_worker.masking import Masker

logger = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_INTERVAL = 0.25
#: Seconds for which finished work is held while the queue is away.
_HAND_IN_SECONDS = 900
#: How often a fetch is tried from a server that answers.
_FETCHES = 3


@dataclass(frozen=True)
class Worker:
    """Does a queue's jobs, one at a time.

    Once `stop` is set, the job in hand is killed and goes back to the queue.

    Attributes:
        remote: Its calls go through the server, which many others share, so it makes fewer.
    """

    queue: JobQueue
    mirrors: Mirrors | RelayedMirrors
    setup: WorkerSetup
    name: str
    remote: bool = False

    def poll(self, stop: threading.Event) -> None:
        """Works until stopped, with no broker to wake it."""
        repeat(stop, "Taking a job", lambda: self.work_once(stop), _POLL_INTERVAL)

    def work_once(self, stop: threading.Event) -> bool:
        """Does the pool's most urgent job, and says whether there was one."""
        settings = self.setup.settings
        base = cache(lambda: describe_base(self.setup))
        claimant = Claimant(self.name, settings.pool, settings.lease_timeout)
        try:
            if (lease := self.queue.claim(claimant, lambda: base().digest)) is None:
                return False
            self._attempt(lease, base(), stop)
        except LeaseLost as lost:
            logger.warning("Nothing more is stored, as %s", lost)
        except QueueUnavailable as error:
            logger.warning("The queue does not answer, and will be tried again: %s", error)
            stop.wait(1)
            return False
        return True

    def _attempt(self, lease: Lease, base: BaseFacts, stop: threading.Event) -> None:
        again = "" if isinstance(lease.assignment, MeasureAssignment) else " again"
        logger.info("Job %d: measuring%s %s", lease.job_id, again, lease.source.sha[:8])
        masker = Masker(find_secrets(self.setup, lease.source.fork))
        lease = replace(lease, assignment=masker.unmask_record(lease.assignment))
        interval = remote_interval(lease) if self.remote else BEAT_INTERVAL
        log = JobLog(self.queue, lease, stop, interval, masker)
        try:
            with log.beating():  # Sending a large report may take longer than a lease.
                try:
                    ending: Ending = self._carry_out(lease, base, log, masker, stop)
                except WorkerFault as fault:
                    ending = Abandoned(str(fault))
                ending = masker.mask_record(ending)
                _through_outages(log.flush, stop)
                _through_outages(lambda: self.queue.finish(lease, ending), stop)
        except (Interrupted, Stopped):
            self.queue.finish(lease, Released())
        except LeaseLost:
            raise
        except Exception as error:
            logger.exception("Job %d: the worker failed", lease.job_id)
            cause = f"The worker failed with {type(error).__name__}: {str(error)[:300]}"
            self.queue.finish(lease, Abandoned(masker.mask_text(cause)))

    def _carry_out(
        self, lease: Lease, base: BaseFacts, log: JobLog, masker: Masker, stop: threading.Event
    ) -> Work:
        def earlier() -> Earlier:
            stored = _through_outages(lambda: self.queue.earlier_report(lease), stop)
            return unmasked(stored, masker)

        setup, project = self.setup, lease.project
        _refuse_unconfined(lease, setup)
        capacity = int(setup.settings.cache_size * GIB)
        with open_caches(self.mirrors.folder.caches, capacity, project.folder) as caches:
            builder = Builder(self.mirrors.mirror(project), caches, setup, base.local_digest, log)
            if self.remote:
                self._fetch(lease, builder, stop)
            if not isinstance(lease.assignment, MeasureAssignment):
                return rematch(lease.source, lease.assignment, builder)
            work = measure(lease.source, lease.assignment, builder, earlier)
        if isinstance(work, Report):
            return replace(work, environment=base.facts | work.environment)
        return work

    def _fetch(self, lease: Lease, builder: Builder, stop: threading.Event) -> None:
        """The commits come through the server, whose outage must not cost the job an attempt."""
        builder.log.step("Fetching", "Fetching through the server")
        rival = None if isinstance(lease.assignment, MeasureAssignment) else lease.assignment.rival
        for _ in range(_FETCHES):
            try:
                for sha in commits_of(lease.source, rival):
                    builder.mirror.obtain(sha)
                return
            except Refusal as refusal:
                cause = builder.log.write(f"{refusal}\n").strip()
            stop.wait(1)
            _through_outages(lambda: self.queue.heartbeat(lease, Progress("Fetching")), stop)
        raise WorkerFault(f"The worker could not get the commit: {cause}")


def _refuse_unconfined(lease: Lease, setup: WorkerSetup) -> None:
    """With no sandbox a job can read all that the worker can, the server's files among them."""
    if setup.sandbox:
        return
    if lease.source.fork:
        raise WorkerFault(f"A fork's code runs only in a sandbox, but {setup.no_sandbox}.")
    if setup.only_for_admins and not lease.by_admin:
        raise WorkerFault(
            f"Code that no admin posted runs only in a sandbox, but {setup.no_sandbox}. "
            "Make bubblewrap work there, or have an admin post the commit. To let every commit "
            "read the worker's files, set ULPWATCH_SANDBOX=off."
        )


def _through_outages(call: Callable[[], T], stop: threading.Event) -> T:
    """Keeps trying while the queue is away, so that an outage does not cost the work."""
    deadline = time.monotonic() + _HAND_IN_SECONDS
    while not stop.is_set():  # What stopped the worker may well have stopped the build too.
        try:
            return call()
        except QueueUnavailable:
            if time.monotonic() > deadline:
                raise
            stop.wait(1)
    raise Interrupted


def remote_interval(lease: Lease) -> float:
    """The seconds between the pieces of a log that goes through the server."""
    return max(BEAT_INTERVAL, lease.seconds / 6)
