"""The whole schema, for the migrations. Importing a module of tables adds them to it."""

from ulpwatch_service.db.tables import access, core, github, hooks, regressions, results  # noqa: F401

METADATA = core.Base.metadata
