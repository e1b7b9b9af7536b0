"""`ulpwatch serve`: the one place that wires the service, the worker and the dashboard together."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import uvicorn
from sqlalchemy.exc import DBAPIError

from ulpwatch_migrations.upgrade import NewerDatabaseError, upgrade
from ulpwatch_service.api.app import create_app
from ulpwatch_service.api.dependencies import Context
from ulpwatch_service.cli.listener import listen, url_of
from ulpwatch_service.cli.local_repo import LocalRepo, open_repo, run_head
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.database import Database
from ulpwatch_service.errors import Refusal
from ulpwatch_service.settings import Settings
from ulpwatch_service.sweeper import sweep_until
from ulpwatch_web.dashboard import add_dashboard
from ulpwatch_worker.base import BaseEnvironment, inspect_base
from ulpwatch_worker.worker import Worker
from ulpwatch_worker.workspace import remove_tree


def serve(settings: Settings, host: str, port: int, repo_path: Path | None) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("ulpwatch_worker").setLevel(logging.INFO)
    repo = open_repo(repo_path) if repo_path else None
    base = inspect_base(settings.python)
    folder = DataFolder(settings.data)
    with (
        folder.hold(),
        listen(host, port) as listener,
        closing(Database(settings.database)) as database,
    ):
        _migrate(database)
        remove_tree(folder.workspaces)  # Left by a server that was killed.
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
            *(_start_repo(context, repo, url) if repo else ()),
        ]
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
        # Uvicorn shuts down on either signal and then raises it again, which must unwind us too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), _background(database, settings, base):
            print("\n".join(lines), flush=True)
            uvicorn.Server(config).run([listener])


def _migrate(database: Database) -> None:
    try:
        upgrade(database.writer)
    except NewerDatabaseError as error:
        raise Refusal(str(error)) from None
    except DBAPIError as error:
        raise Refusal(f"cannot use the database {database.writer.url}: {error.orig}") from None


def _start_repo(context: Context, repo: LocalRepo, url: str) -> list[str]:
    project, run_id = run_head(context.database, context.folder, repo)
    edits = " (uncommitted changes are left out)" if repo.edited else ""
    return [
        f"The project {project.name} is at {url}/projects/{project.name}",
        f"Its HEAD, {repo.head[:8]}{edits}, is at {url}/runs/{run_id}",
    ]


@contextmanager
def _background(database: Database, settings: Settings, base: BaseEnvironment) -> Iterator[None]:
    stop = threading.Event()
    sweep = (stop, database, min(5, settings.lease_timeout / 4))
    threads = (
        threading.Thread(target=Worker(database, settings, base, stop).poll, name="worker"),
        threading.Thread(target=sweep_until, args=sweep, name="sweeper"),
    )
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
