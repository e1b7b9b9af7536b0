"""Tells whether any code of the project's native libraries has run.

A library's code is dropped from the process's page table, and Linux maps a page again as soon as it
is run. That shows every way in: the dispatcher, an extension module, ctypes or another thread.
"""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Collection, Iterator
from pathlib import Path

#: An entry of `pagemap` has 8 bytes, and its last has these flags.
_ENTRY_BYTES, _PRESENT, _SWAPPED, _OF_A_FILE = 8, 0x80, 0x40, 0x20


class Libraries:
    """The project's libraries, by their files' names. Where it cannot tell, they have run."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = frozenset(names)

    def forget(self) -> None:
        for start, end in self._code():
            # A page that a debugger or a relocation has changed would lose that change.
            if (pages := _mapped_pages(start, end)) and all(x & _OF_A_FILE for x in pages):
                size = ctypes.c_size_t(end - start)
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), size, mmap.MADV_DONTNEED)

    def have_run(self) -> bool:
        """Since `forget` was last called."""
        # Reading the page table runs `pread`, so a table that lacks its page tells nothing.
        running = ctypes.cast(ctypes.CDLL(None).pread, ctypes.c_void_p).value or 0
        if not _mapped_pages(running, running + mmap.PAGESIZE):
            return True
        return any(_mapped_pages(start, end) for start, end in self._code())

    def _code(self) -> Iterator[tuple[int, int]]:
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            span, permissions, _ = line.split(maxsplit=2)
            if b"x" in permissions:
                name = os.fsdecode(line.rpartition(b"/")[2]).removesuffix(" (deleted)")
                if name in self._names:
                    start, end = span.split(b"-")
                    yield int(start, 16), int(end, 16)


def _mapped_pages(start: int, end: int) -> list[int]:
    """The different flags that the mapped pages have."""
    size, offset = (n // mmap.PAGESIZE * _ENTRY_BYTES for n in (end - start, start))
    try:
        with Path("/proc/self/pagemap").open("rb", buffering=0) as file:
            entries = os.pread(file.fileno(), size, offset)
    except OSError:  # Some sandboxes have no such file.
        return []
    last_bytes = set(entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES])
    return [flags for flags in last_bytes if flags & (_PRESENT | _SWAPPED)]
