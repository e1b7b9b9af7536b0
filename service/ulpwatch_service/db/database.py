"""Connections and transactions, on SQLite or PostgreSQL."""

from contextlib import AbstractContextManager
from typing import Any

from sqlalchemy import Connection, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError
from sqlalchemy.orm import Session, sessionmaker

from ulpwatch_service.errors import Refusal

_POSTGRESQL_OPTIONS = {
    # Seconds and milliseconds. Without them, a database that vanished would hang its clients.
    "connect_timeout": 10,
    "keepalives_idle": 20,
    "tcp_user_timeout": 60_000,
    # Behind PgBouncer, the next transaction may be on a connection that prepared other statements.
    "prepare_threshold": None,
}


class Database:
    """A pool of connections, which gives out sessions that read or that write.

    Attributes:
        writer: The engine whose transactions may write.
    """

    def __init__(self, url: str) -> None:
        try:
            address = make_url(url)
            if address.drivername in ("postgres", "postgresql"):
                address = address.set(drivername="postgresql+psycopg")
            if address.get_backend_name() not in ("sqlite", "postgresql"):
                raise ValueError
            if address.get_backend_name() == "sqlite" and address.database in (None, ":memory:"):
                raise ValueError
            options = {} if address.get_backend_name() == "sqlite" else _POSTGRESQL_OPTIONS
            self._engine = create_engine(
                address,
                pool_pre_ping=True,
                max_overflow=45,
                hide_parameters=True,
                connect_args=options,
            )
        except (ArgumentError, ValueError):
            raise Refusal(
                "ULPWATCH_DATABASE_URL must look like sqlite:////path/to/file.db "
                "or postgresql://user@host/name"
            ) from None
        except ImportError as error:
            raise Refusal(
                f"ULPWATCH_DATABASE_URL names a driver that is missing: {error}"
            ) from None
        if self._engine.dialect.name == "sqlite":
            event.listen(self._engine, "connect", _configure_sqlite)
            event.listen(self._engine, "begin", _begin_sqlite)
        else:
            event.listen(self._engine, "begin", _begin_postgresql)
        self.writer = self._engine.execution_options(writes=True)
        self._reading = sessionmaker(self._engine)
        self._writing = sessionmaker(self.writer, expire_on_commit=False)

    def read(self) -> Session:
        """A session to use in a `with` block. It never blocks a writer."""
        return self._reading()

    def write(self) -> AbstractContextManager[Session]:
        """A transaction that commits at the end of its `with` block."""
        return self._writing.begin()

    def ping(self) -> None:
        """Raises if the database does not answer."""
        with self.read() as session:
            session.execute(text("SELECT 1 FROM projects LIMIT 1"))

    def close(self) -> None:
        self._engine.dispose()


def _configure_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # The driver leaves BEGIN to `_begin_sqlite`.
    for pragma in ("busy_timeout = 30000", "journal_mode = WAL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A transaction that reads and then writes fails at once, whatever the busy timeout, if another
    # wrote in between. So writers take the lock first.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def _begin_postgresql(connection: Connection) -> None:
    # A worker that is frozen while it holds a project's row would stop all of that project's work.
    if connection.get_execution_options().get("writes"):
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '30s'")
