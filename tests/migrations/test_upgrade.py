from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

from ulpwatch_migrations.upgrade import NewerDatabaseError, upgrade
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.db.tables.metadata import METADATA


@pytest.fixture
def database(database_url):
    with closing(Database(database_url)) as database:
        upgrade(database.writer)
        yield database


def test_the_migrations_build_the_tables_that_the_code_declares(database):
    with database.writer.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), METADATA) == []


def test_a_second_upgrade_keeps_the_data(database):
    with database.write() as session:
        session.add(Project(name="kept", url="/repo", default_branch="main"))
    upgrade(database.writer)
    with database.read() as session:
        assert session.scalars(select(Project.name)).all() == ["kept"]


def test_a_database_from_a_later_release_is_refused(database):
    with database.writer.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(NewerDatabaseError, match="9999"):
        upgrade(database.writer)
