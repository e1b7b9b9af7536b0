"""`ulpwatch worker`: a worker for each GPU, or one for the CPU, woken by Celery."""

import logging
import socket
from contextlib import ExitStack
from functools import partial

from ulpwatch_cli.starting import (
    free_folder,
    open_database,
    start_logging,
    tune_garbage_collection,
    worker_name,
)
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.command import stop_remote_calls
from ulpwatch_service.loops import background
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.queue.broker import make_app
from ulpwatch_service.queue.database_queue import DatabaseQueue
from ulpwatch_service.runs.pools import live_workers, stay_present
from ulpwatch_service.settings import Settings
from ulpwatch_worker.broker import consume
from ulpwatch_worker.machine.devices import claim_devices, set_up_worker
from ulpwatch_worker.worker import Worker


def work(settings: Settings) -> None:
    if not settings.broker_url:
        raise Refusal(
            "name the server with --url, and set ULPWATCH_TOKEN to a worker's token; "
            "or for Celery, set ULPWATCH_BROKER_URL, here and on the server"
        )
    if not settings.database_url and not settings.data.is_dir():
        raise Refusal("set ULPWATCH_DATABASE_URL to the server's database")
    start_logging(logging.INFO)
    tune_garbage_collection()
    app, workers = make_app(settings), []
    with ExitStack() as stack:
        devices = stack.enter_context(claim_devices(set_up_worker(settings)))
        database, github = stack.enter_context(open_database(settings))
        for setup in devices:
            folder = stack.enter_context(free_folder(settings.data / "workers", settings.pool))
            name = worker_name()
            workers.append(Worker(DatabaseQueue(database), Mirrors(folder, github), setup, name))
            print(f"The worker {name} serves {setup}", flush=True)
        pool, seconds = settings.pool, settings.lease_timeout
        loops = (partial(stay_present, database, w.name, pool, seconds) for w in workers)
        stop = stack.enter_context(background([*loops, stop_remote_calls]))
        consume(app, pool, workers, stop)


def check_health(settings: Settings) -> None:
    with open_database(settings) as (database, _), database.read() as session:
        names = [worker.name.rpartition("-")[0] for worker in live_workers(session)]
    if socket.gethostname() not in names:
        raise Refusal("no worker of this machine has reported in lately")
