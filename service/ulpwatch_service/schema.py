"""Every table, for the migrations."""

import ulpwatch_service.access.tables
import ulpwatch_service.github.tables
import ulpwatch_service.tables

METADATA = ulpwatch_service.tables.Base.metadata
