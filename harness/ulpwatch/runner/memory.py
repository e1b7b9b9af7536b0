"""How much memory the processes of this machine, container or service may hold."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

#: By a hierarchy's controllers, its folder and the file of its limit. Version 2 names none.
_LIMIT_FILES = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}


def default_memory_limit(root: Path = Path("/")) -> int:
    """Four fifths of the fewest bytes that the machine, our cgroup or any above it has."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    memberships: list[str] = []
    with suppress(OSError):
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if controllers in _LIMIT_FILES:
            mount, name = _LIMIT_FILES[controllers]
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # It is not mounted here, or it says "max".
                    limits.append(int((root / "sys/fs/cgroup" / mount / group / name).read_text()))
    return min(limits) * 4 // 5
