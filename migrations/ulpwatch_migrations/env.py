"""Alembic's entry point. The connection comes from `ulpwatch_migrations.upgrade`."""

from alembic import context

from ulpwatch_service.tables import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    transactional_ddl=True,
)
context.run_migrations()
