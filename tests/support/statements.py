"""Compiled SQL that outlives a test.

SQLAlchemy compiles each statement once for an engine, and every test has an engine of its own.
"""

from sqlalchemy import Engine, event
from sqlalchemy.util import LRUCache


class _ByKindOfDatabase:
    """SQLAlchemy's keys start with the engine's own dialect object, which its name replaces."""

    def __init__(self):
        self._compiled = LRUCache(2000)

    def get(self, key):
        return self._compiled.get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        self._compiled[key[0].name, *key[1:]] = compiled


def share_compiled_statements():
    """Makes all engines of this process share them from now on."""
    cache = _ByKindOfDatabase()
    event.listen(Engine, "engine_connect", lambda one: one.execution_options(compiled_cache=cache))
