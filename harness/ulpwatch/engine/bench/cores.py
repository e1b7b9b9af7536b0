"""Giving both commits the same core for their turns, and keeping torch's other threads off it.

Left alone, the kernel may wake a pool's thread on the very core that is waiting for it, and do so
in one process for a whole round. The calling thread is only moved, never pinned, since the threads
that an op starts would inherit that.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def other_threads() -> list[int]:
    """Before any suite is imported, these are torch's own."""
    threads = (int(task.name) for task in Path("/proc/self/task").iterdir())
    return [thread for thread in threads if thread != threading.get_native_id()]


def keep_off(core: int | None, threads: Iterable[int]) -> None:
    rest = os.sched_getaffinity(0) - {core}
    if not rest:
        return
    for thread in threads:
        with suppress(OSError):  # It may have ended.
            os.sched_setaffinity(thread, rest)


def move_to(core: int) -> None:
    if core in (allowed := os.sched_getaffinity(0)):
        os.sched_setaffinity(0, {core})
        os.sched_setaffinity(0, allowed)
