"""Empty databases: SQLite, or PostgreSQL when TEST_POSTGRESQL_URL names a throwaway server."""

import os
import uuid
from contextlib import contextmanager

from sqlalchemy import NullPool, create_engine, make_url


@contextmanager
def empty_database(folder):
    if not (server := os.environ.get("TEST_POSTGRESQL_URL")):
        yield f"sqlite:///{folder / 'test.db'}"
        return
    url, name = make_url(server).set(drivername="postgresql+psycopg"), f"test_{uuid.uuid4().hex}"
    with create_engine(url, isolation_level="AUTOCOMMIT", poolclass=NullPool).connect() as admin:
        admin.exec_driver_sql(f"CREATE DATABASE {name}")
        yield url.set(database=name).render_as_string(hide_password=False)
        admin.exec_driver_sql(f"DROP DATABASE {name} WITH (FORCE)")
