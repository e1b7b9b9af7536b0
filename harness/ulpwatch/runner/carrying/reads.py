"""Sees which of a checkout's files any process reads, be it Python, native code or a compiler."""

from __future__ import annotations

import ctypes
import os
import struct
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# From <sys/inotify.h>. A file that is only mapped is not accessed, but it is closed.
_ACCESS, _CLOSE_NOWRITE, _CREATE, _OVERFLOW, _IS_FOLDER = 0x1, 0x10, 0x100, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")
#: They hold nothing of the project's own.
_PASSED_OVER = (".git", ".hypothesis", ".ulpwatch", "__pycache__", "node_modules")


def folders_in(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Each with the names of its files. Environments and tools' caches are left out."""
    for folder, inside, files in os.walk(root):
        is_foreign = "pyvenv.cfg" in files or "CACHEDIR.TAG" in files or "conda-meta" in inside
        if is_foreign and folder != str(root):
            inside.clear()
        else:
            inside[:] = sorted(name for name in inside if not name.startswith(_PASSED_OVER))
            yield folder, files


class Reads:
    """It watches from when it is made until it is closed.

    Attributes:
        is_whole: False if the kernel would not watch every folder, or dropped some events.
    """

    def __init__(self, root: Path) -> None:
        self._root, self._has_begun, libc = root, False, ctypes.CDLL(None)
        self._descriptor = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        events = _ACCESS | _CLOSE_NOWRITE | _CREATE
        self._folders = {
            libc.inotify_add_watch(self._descriptor, os.fsencode(folder), events): folder
            for folder, _ in folders_in(root)
        }
        self.is_whole = -1 not in self._folders
        self._read, self._created = set[str](), set[str]()
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def begin(self) -> None:
        """Call it just before any of the project's code runs. Only the first call counts.

        Plugins and packages ask git whether the tree is clean. Git then reads every file that is
        no older than its index, which after a checkout is all of them. So it does that here, a
        second or more after the checkout, and those reads are dropped.
        """
        if not self._has_begun and (self._root / ".git").exists():
            with suppress(OSError):
                command = ["git", "update-index", "-q", "--refresh"]
                subprocess.run(command, cwd=self._root, capture_output=True, check=False)
            self.take()
        self._has_begun = True

    def take(self) -> set[str]:
        """The files read since this was last asked, but for Python's and those that were made."""
        self._drain()
        with self._lock:
            read, self._read = self._read - self._created, set()
        return {file for file in read if not file.endswith((".py", ".pyc"))}

    def close(self) -> None:
        self._closed.set()
        self._follower.join()
        with suppress(OSError):
            os.close(self._descriptor)

    def _follow(self) -> None:
        """The kernel keeps only some thousands of events."""
        while not self._closed.wait(0.1):
            self._drain()

    def _drain(self) -> None:
        with self._lock, suppress(OSError):  # Nothing is left to read.
            while data := os.read(self._descriptor, 1 << 16):
                self._note(data)

    def _note(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            watch, event, _, size = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + size
            name = os.fsdecode(data[offset - size : offset].rstrip(b"\0"))
            if event & _OVERFLOW:
                self.is_whole = False
            elif name and not event & _IS_FOLDER:
                files = self._created if event & _CREATE else self._read
                files.add(f"{self._folders[watch]}/{name}")
