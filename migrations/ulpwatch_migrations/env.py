"""Alembic's entry point. The connection comes from `ulpwatch_migrations.upgrade`."""

from alembic import context

from ulpwatch_service.db.tables.metadata import METADATA

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=METADATA,
    transactional_ddl=True,
)
context.run_migrations()
