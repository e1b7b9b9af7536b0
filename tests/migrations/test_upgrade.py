from contextlib import closing

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, select

from ulpwatch_migrations.upgrade import NewerDatabaseError, alembic_config, upgrade
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.db.tables.metadata import METADATA
from ulpwatch_service.db.tables.results import Series

pytestmark = pytest.mark.empty_database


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


def test_results_lose_their_gists_and_series_keep_their_parts(database_url):
    with closing(Database(database_url)) as database:
        with database.writer.begin() as connection:
            command.upgrade(alembic_config(connection), "0008")
            connection.exec_driver_sql(
                "INSERT INTO projects (name, url, default_branch, pools, poll_seconds, poll_error,"
                " created_at) VALUES ('kept', '/repo', 'main', '[]', 0, '', '2026-01-01 00:00:00')"
            )
            connection.exec_driver_sql(
                "INSERT INTO series (project_id, digest, pool, check_name, case_name, mode, figure,"
                " subject, settled_depth) VALUES (1, '', '', '', '', '', 'error', 'grad of x', 0)"
            )
        upgrade(database.writer)
        with database.read() as session:
            columns = inspect(session.connection()).get_columns("results")
            assert "gist" not in [column["name"] for column in columns]
            assert session.scalars(select(Series.part)).all() == ["grad of x"]


@pytest.mark.only_on("sqlite")
def test_catching_up_starts_after_the_last_delivery(database_url):
    with closing(Database(database_url)) as database:
        with database.writer.begin() as connection:
            command.upgrade(alembic_config(connection), "0008")
            connection.exec_driver_sql(
                "INSERT INTO projects (name, url, default_branch, pools, poll_seconds, poll_error,"
                " created_at) VALUES ('kept', '/repo', 'main', '[]', 0, '', '2026-01-01 00:00:00')"
            )
            connection.exec_driver_sql(
                "INSERT INTO deliveries (guid, event, received_at, attempts, error) VALUES"
                " ('a', '{}', '2026-03-01 00:00:00', 1, ''),"
                " ('b', '{}', '2026-02-01 00:00:00', 1, '')"
            )
        upgrade(database.writer)
        with database.read() as session:
            assert f"{session.scalar(select(Project.caught_up_at)):%F}" == "2026-03-01"


def test_a_database_from_a_later_release_is_refused(database):
    with database.writer.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(NewerDatabaseError, match="9999"):
        upgrade(database.writer)
