"""What a server and a worker both do first."""

import gc
import itertools
import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from ulpwatch_migrations.upgrade import NewerDatabaseError, upgrade
from ulpwatch_service.data_folder import DataFolder, FolderInUse
from ulpwatch_service.db.database import Database
from ulpwatch_service.errors import Refusal
from ulpwatch_service.projects.github_client import GitHub
from ulpwatch_service.settings import Settings


def start_logging(worker_level: int) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("ulpwatch_worker").setLevel(worker_level)


def tune_garbage_collection() -> None:
    """Makes Python collect cycles less often.

    A report is a great many objects with no cycles, and by default scanning them takes half of the
    time that loading it does.
    """
    gc.freeze()
    gc.set_threshold(100_000)


@contextmanager
def open_database(settings: Settings) -> Iterator[tuple[Database, GitHub]]:
    """Opens and migrates the database. It also gives the GitHub client, whose key it may hold."""
    with closing(Database(settings.database)) as database:
        try:
            upgrade(database.writer)
        except NewerDatabaseError as error:
            raise Refusal(str(error)) from None
        except DBAPIError as error:
            raise Refusal(f"cannot use the database {database.writer.url}: {error.orig}") from None
        with closing(GitHub(settings, database)) as github:
            yield database, github


def worker_name() -> str:
    return f"{socket.gethostname()}-{secrets.token_hex(3)}"


@contextmanager
def free_folder(parent: Path, pool: str) -> Iterator[DataFolder]:
    """Holds the first data folder that no other worker has, so a restarted one finds its caches."""
    with ExitStack() as stack:
        for number in itertools.count():
            with suppress(FolderInUse):
                stack.enter_context((folder := DataFolder(parent / f"{pool}-{number}")).hold())
                break
        yield folder
