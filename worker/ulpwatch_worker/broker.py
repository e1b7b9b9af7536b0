"""Running workers as Celery consumers, which claim jobs whenever a message wakes them."""

import queue
import threading
from collections.abc import Sequence

from celery import Celery, signals

from ulpwatch_service.queue.broker import WAKE_TASK, queue_name
from ulpwatch_worker.worker import Worker


def consume(app: Celery, pool: str, workers: Sequence[Worker], stop: threading.Event) -> None:
    """Returns when the process is told to end."""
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

    app.task(name=WAKE_TASK, shared=False)(wake)
    # Celery would wait for the job in hand, which may take hours. This puts it back in the queue.
    signals.worker_shutting_down.connect(lambda **_: stop.set(), weak=False)
    # Threads, as each job's work is done in processes of its own.
    options = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    app.Worker(
        pool="threads", concurrency=len(workers), queues=[queue_name(pool)], quiet=True, **options
    ).start()
