"""Waking workers through Celery.

A message only tells a worker to look at the table of jobs, so losing one loses no work.
"""

import logging
import ssl
import time
from dataclasses import dataclass, field

from celery import Celery
from kombu.exceptions import OperationalError

from ulpwatch_service.db.database import Database
from ulpwatch_service.errors import Refusal
from ulpwatch_service.runs.pools import list_pools
from ulpwatch_service.settings import Settings

logger = logging.getLogger(__name__)

WAKE_TASK = "ulpwatch.wake"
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
    if url.startswith("rediss://"):  # By default, any certificate would do.
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    return app


@dataclass
class Waker:
    """Sends a message for each idle worker whose pool has a queued job."""

    database: Database
    app: Celery
    _sent: dict[str, tuple[object, float]] = field(default_factory=dict)

    def wake(self) -> None:
        with self.database.read() as session:
            pools = list_pools(session, remote=False)
        for pool in pools:
            state, at = self._sent.get(pool.name, (None, 0))
            if state == pool and time.monotonic() - at < _AGAIN_AFTER:
                continue
            self._sent[pool.name] = pool, time.monotonic()
            try:
                # A job may be meant for one kind of worker, and any worker may get a message.
                for _ in range(pool.idle if pool.queued else 0):
                    self.app.send_task(WAKE_TASK, queue=queue_name(pool.name))
            except OperationalError as error:
                logger.warning("The broker does not answer, so jobs wait: %s", error)


def queue_name(pool: str) -> str:
    return f"ulpwatch.{pool}"
