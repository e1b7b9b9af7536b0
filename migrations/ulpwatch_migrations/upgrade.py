"""Bringing a database to the newest schema."""

from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine, func, select

_POSTGRESQL_LOCK = 0x756C7077


class NewerDatabaseError(Exception):
    """A later release has migrated the database."""


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def upgrade(engine: Engine) -> None:
    """Applies the missing migrations, all or none. Servers that start together take turns."""
    with engine.begin() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(select(func.pg_advisory_xact_lock(_POSTGRESQL_LOCK)))
        current = MigrationContext.configure(connection).get_current_revision()
        known = _revisions()
        if current and current not in known:
            raise NewerDatabaseError(
                f"the database has schema {current}, from a later release; upgrade ulpwatch"
            )
        if current != known[0]:
            command.upgrade(alembic_config(connection), "head")


@cache
def _revisions() -> list[str]:
    """The newest comes first. Listing them runs every migration's file."""
    return [one.revision for one in ScriptDirectory(Path(__file__).parent).walk_revisions()]
