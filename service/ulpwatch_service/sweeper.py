"""The loop that sees to it that no accepted run is forgotten."""

import logging
import threading

from ulpwatch_service.database import Database
from ulpwatch_service.judging import judge_waiting
from ulpwatch_service.leases import expire_leases

logger = logging.getLogger(__name__)


def sweep_until(stop: threading.Event, database: Database, interval: float) -> None:
    while not stop.wait(interval):
        try:
            expire_leases(database)
            judge_waiting(database)
        except Exception:
            logger.exception("The sweep failed, and will be tried again")
