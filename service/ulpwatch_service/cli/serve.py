"""`ulpwatch serve`: the one place that wires the service, the worker and the dashboard together."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import uvicorn
from sqlalchemy.exc import DBAPIError

from ulpwatch_migrations.upgrade import NewerDatabaseError, upgrade
from ulpwatch_service.api.app import create_app
from ulpwatch_service.api.dependencies import Context
from ulpwatch_service.cli.listener import listen, url_of
from ulpwatch_service.cli.local_repo import open_repo, run_head
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.database import Database
from ulpwatch_service.errors import Refusal
from ulpwatch_service.polling import poll_until
from ulpwatch_service.projects import set_polling
from ulpwatch_service.settings import Settings
from ulpwatch_service.sweeper import sweep_until
from ulpwatch_web.dashboard import add_dashboard
from ulpwatch_worker.base import inspect_base
from ulpwatch_worker.worker import Worker

#: Queues a server's first work, given its address, and returns lines to print about it.
Starter = Callable[[Context, str], list[str]]


def serve_repo(settings: Settings, host: str, port: int, path: Path, poll: int | None) -> None:
    repo = open_repo(path)

    def start(context: Context, url: str) -> list[str]:
        project, run_id = run_head(context.database, context.folder, repo)
        if poll is not None:
            set_polling(context.database, project, poll)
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
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("ulpwatch_worker").setLevel(logging.WARNING if watch else logging.INFO)
    base = inspect_base(settings.python)
    folder = DataFolder(settings.data)
    with (
        folder.hold(),
        listen(host, port) as listener,
        closing(Database(settings.database)) as database,
    ):
        _migrate(database)
        given = settings.admin_token
        context = Context(
            database, folder, given.get_secret_value() if given else folder.ensure_token()
        )
        app = create_app(context)
        add_dashboard(app)

        url = url_of(listener)
        folder.url_file.write_text(url + "\n")
        lines = [
            f"ulpwatch is serving at {url}",
            f"The admin token is in {'ULPWATCH_ADMIN_TOKEN' if given else folder.token_file}",
            *(start(context, url) if start else ()),
        ]
        server = uvicorn.Server(
            uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
        )

        def watch_and_end(stop: threading.Event) -> None:
            if watch and watch(context, stop):
                server.should_exit = True

        loops = {
            "worker": lambda stop: Worker(database, settings, base, stop).poll(),
            "sweeper": lambda stop: sweep_until(stop, database, min(5, settings.lease_timeout / 4)),
            "poller": lambda stop: poll_until(stop, database, folder),
            "watcher": watch_and_end,
        }
        # Uvicorn shuts down on either signal and then raises it again, which must unwind us too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), _background(loops):
            print("\n".join(lines), flush=True)
            server.run([listener])


def _migrate(database: Database) -> None:
    try:
        upgrade(database.writer)
    except NewerDatabaseError as error:
        raise Refusal(str(error)) from None
    except DBAPIError as error:
        raise Refusal(f"cannot use the database {database.writer.url}: {error.orig}") from None


@contextmanager
def _background(loops: Mapping[str, Callable[[threading.Event], None]]) -> Iterator[None]:
    stop = threading.Event()
    threads = [threading.Thread(target=f, args=(stop,), name=name) for name, f in loops.items()]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
