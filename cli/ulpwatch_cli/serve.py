"""`ulpwatch serve`: wires the service, the dashboard and either a worker or the broker together."""

import logging
import signal
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

import uvicorn

from ulpwatch_cli.listener import listen, url_of
from ulpwatch_cli.local_repo import open_repo, run_head
from ulpwatch_cli.starting import open_database, start_logging, tune_garbage_collection
from ulpwatch_service.access.exposure import why_private
from ulpwatch_service.api.app import create_app
from ulpwatch_service.api.dependencies import Context
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.git.command import stop_remote_calls
from ulpwatch_service.github.inbox import Inbox
from ulpwatch_service.github.outbox import Sender
from ulpwatch_service.hooks.outbox import send_next_event
from ulpwatch_service.hooks.pool_events import leave_pool_events
from ulpwatch_service.hooks.regression_events import leave_regression_events
from ulpwatch_service.loops import Loop, ThreadPerKey, background, repeat
from ulpwatch_service.posting.polling import Poller
from ulpwatch_service.posting.project_changes import change_project
from ulpwatch_service.posting.schedule import Scheduler
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.queue.database_queue import DatabaseQueue, extend_remote_leases
from ulpwatch_service.runs.pools import stay_present
from ulpwatch_service.settings import Settings
from ulpwatch_service.upkeep.retention import prune
from ulpwatch_service.upkeep.sweeper import Sweeper
from ulpwatch_web.dashboard import add_dashboard
from ulpwatch_worker.machine.devices import set_up_worker
from ulpwatch_worker.worker import Worker

#: Queues a server's first work, given its address, and returns lines to print about it.
Starter = Callable[[Context, str], list[str]]


class _Server(uvicorn.Server):
    """A server that stops the background work, and git, before it waits for its requests."""

    def __init__(self, config: uvicorn.Config, stop: threading.Event) -> None:
        super().__init__(config)
        self._stop = stop

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._stop.set()
        await super().shutdown(sockets)


def serve_repo(
    settings: Settings, host: str, port: int, path: Path, changes: Mapping[str, object]
) -> None:
    """`changes` are made to the repository's project."""
    repo = open_repo(path)

    def start(context: Context, url: str) -> list[str]:
        project, run_id = run_head(context.database, context.mirrors, repo, settings.pool)
        if changes:
            change_project(context.database, context.mirrors, project, **changes)
        edits = " (uncommitted changes are left out)" if repo.edited else ""
        return [
            f"The project {project.name} is at {url}/projects/{project.name}",
            f"Its HEAD, {repo.head[:8]}{edits}, is at {url}/runs/{run_id}",
        ]

    serve(settings, host, port, start)


def serve(
    settings: Settings,
    host: str,
    port: int,
    start: Starter | None = None,
    watch: Callable[[Context, threading.Event], bool] | None = None,
) -> None:
    """`watch` runs beside the server until the event is set. True from it ends the server."""
    start_logging(logging.WARNING if watch else logging.INFO)
    folder = DataFolder(settings.data)
    with (
        folder.hold(),
        listen(host, port) as listener,
        open_database(settings) as (database, github),
    ):
        url, given = url_of(listener), settings.admin_token
        token = given.get_secret_value() if given else folder.ensure_token()
        mirrors = Mirrors(folder, github)
        site, lease = settings.public_url or url, settings.lease_timeout
        private = why_private(settings, github, listener.getsockname()[0])
        context = Context(database, mirrors, token, site, bool(private), lease)
        extend_remote_leases(database, lease)
        stop = threading.Event()
        loops, workers = _loops(context, settings, stop)
        app = create_app(context)
        add_dashboard(app)
        tune_garbage_collection()
        config = uvicorn.Config(
            app, log_level="warning", timeout_graceful_shutdown=4, timeout_keep_alive=30
        )
        server = _Server(config, stop)

        def watch_and_end(stop: threading.Event) -> None:
            if watch and watch(context, stop):
                server.should_exit = True

        folder.url_file.write_text(url + "\n")
        lines = [
            f"ulpwatch is serving at {url}",
            workers,
            f"Reading a project that is not public needs a token, as {private}"
            if private
            else "Reading needs no token on this machine",
            f"The admin token is in {'ULPWATCH_ADMIN_TOKEN' if given else folder.token_file}",
            *(start(context, url) if start else ()),
        ]
        # Uvicorn shuts down on either signal and then raises it again, which must unwind us too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), background([*loops, watch_and_end], stop):
            print("\n".join(lines), flush=True)
            server.run([listener])


def _loops(context: Context, settings: Settings, stop: threading.Event) -> tuple[list[Loop], str]:
    """The background work, and a line that says who runs the jobs."""
    database, mirrors = context.database, context.mirrors
    lease, site = settings.lease_timeout, context.public_url
    patience = timedelta(seconds=settings.unserved_after)
    inbox = Inbox(database, mirrors, ThreadPerKey(stop, "A delivery"))
    steps: list[tuple[str, Callable[[], object], float]] = [
        ("The sweep", Sweeper(database, lease).sweep, min(5, lease / 4)),
        ("Polling", Poller(database, mirrors, ThreadPerKey(stop, "A poll")).poll_due, 1),
        ("The inbox", inbox.handle_due, 0.25),
        ("Catching up", inbox.ask_to_catch_up, 2),
        ("A report", Sender(database, mirrors.github, site).send_next, 0.5),
        ("The schedule", Scheduler(database, mirrors, ThreadPerKey(stop, "A run")).start_due, 2),
        ("Noticing regressions", partial(leave_regression_events, database, site), 1),
        ("Noticing unserved pools", partial(leave_pool_events, database, site, patience), 1),
        ("A hook", partial(send_next_event, database, mirrors.github), 0.5),
        ("Pruning", partial(prune, database, timedelta(days=settings.keep_days)), 3600),
    ]
    loops: list[Loop] = [stop_remote_calls]
    if settings.broker_url:
        from ulpwatch_service.queue.broker import Waker, make_app

        steps.append(("Waking workers", Waker(database, make_app(settings)).wake, 0.25))
        workers = "Jobs go to the workers that `ulpwatch worker` starts"
    elif settings.no_worker:
        workers = f"Jobs go to the workers that `ulpwatch worker --url {site}` starts"
    else:
        setup = set_up_worker(settings)
        worker = Worker(DatabaseQueue(database), mirrors, setup, "embedded")
        loops += [worker.poll, partial(stay_present, database, worker.name, settings.pool, lease)]
        workers = f"Its worker serves {setup}"
    loops += [partial(repeat, what=what, step=step, rest=rest) for what, step, rest in steps]
    return loops, workers
