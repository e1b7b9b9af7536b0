"""The folder in which `--against` and `--with` keep their builds between runs."""

from __future__ import annotations

import fcntl
import hashlib
import json
import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ulpwatch.builds.workspace import trim
from ulpwatch.project.config import ConfigError

_DEFAULT_GIB = 20
_COMPILER_SHARE = 0.25
#: The user may have named a folder that holds other things, which must never be dropped.
_ENTRY = re.compile(r"(commit-\w{8}|working|with|dropped)-[0-9a-f]{16,32}")


@dataclass(frozen=True)
class Cache:
    """The cache, as one run uses it. Other runs may use it at the same time.

    Attributes:
        capacity: The bytes that it may hold, unless the entries in use take more.
        locks: The file descriptor by which this run holds each of its entries.
    """

    root: Path
    capacity: int
    locks: dict[Path, int] = field(default_factory=dict)

    @property
    def compiler(self) -> Path:
        return self.root / "compiler"

    @property
    def compiler_capacity(self) -> int:
        return int(self.capacity * _COMPILER_SHARE)

    @property
    def builds(self) -> Path:
        return self.root / "builds"

    def entry(self, name: str, *key: object) -> Path:
        """A folder that no other run uses or drops until this one ends.

        Every run asks for the kinds of entry in one order, so no two can wait for each other.
        """
        folder = self.builds / f"{name}-{digest_of(*key)}"
        while folder not in self.locks:
            folder.mkdir(parents=True, exist_ok=True)
            if (lock := _lock(folder, wait=False)) is None:
                print(f"waiting for another run, which is using {folder}", file=sys.stderr)
                lock = _lock(folder, wait=True)
            if lock is not None:
                self.locks[folder] = lock
        os.utime(folder)
        return folder

    def trim(self) -> None:
        with ExitStack() as held:
            free = set()
            for folder in self.builds.glob("*"):
                if _ENTRY.fullmatch(folder.name) and (lock := _lock(folder, False)) is not None:
                    held.callback(os.close, lock)
                    free.add(folder)
            capacity = self.capacity - self.compiler_capacity
            with suppress(FileNotFoundError):  # Another run is trimming too.
                trim(self.builds, capacity, is_spared=lambda folder: folder not in free)


@contextmanager
def open_cache(folder: Path | None) -> Iterator[Cache]:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(folder or os.environ.get("ULPWATCH_CACHE_DIR") or caches / "ulpwatch").resolve()
    cache = Cache(root, _capacity())
    try:
        yield cache
    finally:
        try:
            cache.trim()
        finally:
            for lock in cache.locks.values():
                os.close(lock)


def digest_of(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _capacity() -> int:
    text = os.environ.get("ULPWATCH_CACHE_SIZE") or _DEFAULT_GIB
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return int(float(text) * 2**30)
    raise ConfigError(f"ULPWATCH_CACHE_SIZE must be a number of GiB, not {text!r}")


def _lock(folder: Path, wait: bool) -> int | None:
    """None if another run holds the folder, or has dropped it meanwhile."""
    with ExitStack() as opened, suppress(BlockingIOError, FileNotFoundError):
        opened.callback(os.close, lock := os.open(folder, os.O_RDONLY))
        fcntl.flock(lock, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(lock), folder.stat()):
            opened.pop_all()
            return lock
    return None
