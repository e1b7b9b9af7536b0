"""Celery, whose one task wakes a worker. The job's row is the truth, so a message may be lost."""

import logging
import queue
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from celery import Celery, signals
from kombu.exceptions import OperationalError

from ulpwatch_service.db.database import Database
from ulpwatch_service.errors import Refusal
from ulpwatch_service.runs.pools import list_pools
from ulpwatch_service.settings import Settings
from ulpwatch_worker.worker import Worker

logger = logging.getLogger(__name__)

_TASK = "ulpwatch.wake"
#: Seconds after which a pool that still has idle workers and queued jobs is woken again.
_AGAIN_AFTER = 3


def make_app(settings: Settings) -> Celery:
    url = settings.broker_url.get_secret_value() if settings.broker_url else ""
    if not url.startswith(("redis://", "rediss://")):
        raise Refusal("ULPWATCH_BROKER_URL must look like redis://host:6379/0")
    app = Celery("ulpwatch", broker=url, set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={
            "socket_connect_timeout": 5,
            "socket_timeout": 10,
            "socket_keepalive": True,
        },
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


@dataclass
class Waker:
    """The server's side."""

    database: Database
    app: Celery
    _sent: dict[str, tuple[object, float]] = field(default_factory=dict)

    def wake(self) -> None:
        with self.database.read() as session:
            pools = list_pools(session)
        for pool in pools:
            state, at = self._sent.get(pool.name, (None, 0))
            if state == pool and time.monotonic() - at < _AGAIN_AFTER:
                continue
            self._sent[pool.name] = pool, time.monotonic()
            try:
                for _ in range(min(pool.idle, pool.queued)):
                    self.app.send_task(_TASK, queue=_queue(pool.name))
            except OperationalError as error:
                logger.warning("The broker does not answer, so jobs wait: %s", error)


def consume(app: Celery, pool: str, workers: Sequence[Worker], stop: threading.Event) -> None:
    """The workers' side. It returns when the process is told to end."""
    free: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        free.put(worker)

    def wake() -> None:
        worker = free.get()
        try:
            while not stop.is_set() and worker.work_once(stop):
                pass
        finally:
            free.put(worker)

    app.task(name=_TASK, shared=False)(wake)
    # Celery would wait for the job in hand, which may take hours. This puts it back in the queue.
    signals.worker_shutting_down.connect(lambda **_: stop.set(), weak=False)
    # Threads, as each job's work is done in processes of its own.
    options = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    app.Worker(
        pool="threads", concurrency=len(workers), queues=[_queue(pool)], quiet=True, **options
    ).start()


def _queue(pool: str) -> str:
    return f"ulpwatch.{pool}"
