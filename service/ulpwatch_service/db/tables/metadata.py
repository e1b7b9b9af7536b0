"""Every table, for the migrations."""

import ulpwatch_service.db.tables.access
import ulpwatch_service.db.tables.core
import ulpwatch_service.db.tables.github

METADATA = ulpwatch_service.db.tables.core.Base.metadata
