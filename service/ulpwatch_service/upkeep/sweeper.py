"""A periodic sweep, so that no job is left stuck by a worker or a server that died."""

import time
from dataclasses import dataclass

from ulpwatch_service.db.database import Database
from ulpwatch_service.judging.advance import judge_waiting
from ulpwatch_service.posting.dropped_pools import leave_dropped_pools
from ulpwatch_service.queue.database_queue import expire_leases
from ulpwatch_service.regressions.settling import settle_all


@dataclass
class Sweeper:
    """Requeues the jobs whose lease has expired, and judges and settles what was left."""

    database: Database
    lease_timeout: float
    _failed: bool = False
    _lenient_until: float = 0

    def sweep(self) -> None:
        # While the database was away no worker could renew its lease, so each gets time to.
        if self._failed:
            self._lenient_until = time.monotonic() + self.lease_timeout
        self._failed = True
        self.database.ping()
        self._failed = False
        if time.monotonic() >= self._lenient_until:
            expire_leases(self.database)
        leave_dropped_pools(self.database)
        judge_waiting(self.database)
        settle_all(self.database)
