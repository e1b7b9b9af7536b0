"""`ulpwatch worker --url`: a worker for each GPU, or one for the CPU, over HTTP alone."""

import hashlib
import logging
import math
import signal
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack

from ulpwatch_cli.starting import free_folder, start_logging, tune_garbage_collection, worker_name
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.command import stop_remote_calls
from ulpwatch_service.loops import background
from ulpwatch_service.queue.http_queue import HttpQueue, RelayedMirrors
from ulpwatch_service.settings import Settings, server_address
from ulpwatch_worker.machine.devices import claim_devices, set_up_worker
from ulpwatch_worker.machine.hiding import hide_secret
from ulpwatch_worker.worker import Worker

#: Seconds for which the server may fail to answer: at the start, and later with `--until-idle`.
_FIRST_PATIENCE, _PATIENCE = 10, 900


def work_remotely(settings: Settings, url: str, until_idle: bool) -> None:
    url = server_address(url)
    if settings.token is None:
        raise Refusal(
            f"set ULPWATCH_TOKEN to a token of scope `worker`; make one at {url}/settings"
        )
    hide_secret(token := settings.token.get_secret_value())
    start_logging(logging.INFO)
    tune_garbage_collection()
    # An older project's folders are named by its id, which another server may have given out too.
    parent = settings.data / "workers" / hashlib.sha256(url.encode()).hexdigest()[:8]
    with ExitStack() as stack:
        workers = []
        # The server hears nothing of one that cannot start, or it would ask for another at once.
        for setup in stack.enter_context(claim_devices(set_up_worker(settings))):
            folder, name = stack.enter_context(free_folder(parent, settings.pool)), worker_name()
            queue = HttpQueue(url, token, until_idle=until_idle)
            stack.callback(queue.leave, name, settings.pool)
            worker = Worker(queue, RelayedMirrors(folder, queue), setup, name, remote=True)
            workers.append((worker, queue))
            print(f"The worker {name} serves {setup}", flush=True)
        threads = stack.enter_context(ThreadPoolExecutor(len(workers)))
        stop = stack.enter_context(background([stop_remote_calls]))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        serving = [threads.submit(take_jobs, *one, until_idle, stop) for one in workers]
        ended = [one.result() for one in wait(serving, return_when=FIRST_EXCEPTION).done]
    if until_idle and not all(ended):
        raise Refusal(f"the worker was stopped before the pool {settings.pool} was idle")
    if until_idle:
        print(f"The pool {settings.pool} has no work left")


def take_jobs(worker: Worker, queue: HttpQueue, until_idle: bool, stop: threading.Event) -> bool:
    """True if it ended because the pool was idle, and False if it was stopped."""
    started = time.monotonic()
    while not stop.is_set():
        if worker.work_once(stop):
            continue
        if until_idle and queue.is_idle:
            return True
        patience = (_PATIENCE if until_idle else math.inf) if queue.answered_at else _FIRST_PATIENCE
        if time.monotonic() - (queue.answered_at or started) > patience:
            raise Refusal(f"{queue.url} has not answered for {patience:g} s: {queue.trouble}")
        stop.wait(queue.rest)
    return False
