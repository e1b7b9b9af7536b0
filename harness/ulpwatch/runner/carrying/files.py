"""Names files alike in any checkout of a project, and hashes them."""

from __future__ import annotations

import hashlib
import os
import stat
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ulpwatch.codec import clean_text
from ulpwatch.impact.syntax import digest_of
from ulpwatch.project.package import installed_as, is_own
from ulpwatch.reach import INSTALLED, NATIVE_SOURCES, UNSEEN
from ulpwatch.runner.carrying.reads import folders_in

ABSENT = "absent"
#: After a package's folder, it stands for the names of all the files in it that are not Python.
#: No event tells that code has asked whether a file is there.
CONTENTS = "/**"
_NATIVE = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".h", ".hh", ".hpp", ".cuh", ".inc", ".inl")
_CHUNK_BYTES = 2**24
#: A larger file from outside the project, such as a model's weights, is told by its size and time.
_MOST_BYTES_HASHED = 2**26


class Files:
    """The files of one run.

    Attributes:
        repository: The folder that holds all of the checkout, of which `root` may be a part.
        sites: The folders that the engines' distributions are installed in.
    """

    def __init__(self, root: Path, python: str) -> None:
        self.root, self.sites = root, list[str]()
        self.repository = next((x for x in (root, *root.parents) if (x / ".git").exists()), root)
        # A worker gives each commit its own of these.
        self._places = {"<environment>/": Path(python).parent.parent, "~/": Path.home()}
        self._started = time.time_ns()
        self.name, self.digest = cache(self._find_name), cache(self._find_digest)

    def is_own(self, file: str) -> bool:
        return is_own(file, self.root, self.sites)

    def path(self, name: str) -> Path:
        if name.startswith(INSTALLED):
            paths = [Path(site, name.removeprefix(INSTALLED)) for site in self.sites]
            return next((path for path in paths if os.path.lexists(path)), self.root / name)
        for prefix, place in self._places.items():
            if name.startswith(prefix):
                return place / name.removeprefix(prefix)
        return self.root / name

    def was_edited(self, name: str) -> bool:
        """Whether it has changed since the run began, so that what was read of it is unknown."""
        try:
            status = self.path(name).stat()
        except OSError:
            return False
        return stat.S_ISREG(status.st_mode) and status.st_ctime_ns > self._started

    def _find_name(self, file: str) -> str:
        if file in (UNSEEN, NATIVE_SOURCES):
            return file
        if installed := installed_as(file, self.sites):
            return clean_text(INSTALLED + installed)
        if Path(file).is_relative_to(self.repository):
            return clean_text(os.path.relpath(file, self.root))
        for prefix, place in self._places.items():
            if Path(file).is_relative_to(place):
                return clean_text(prefix + str(Path(file).relative_to(place)))
        return clean_text(file)

    def _find_digest(self, name: str) -> str:
        """It is "" if it cannot be told."""
        if name == UNSEEN or "\ufffd" in name:
            return ""
        try:
            if name == NATIVE_SOURCES:
                found = [x for x in _files_in(self.repository) if x.endswith(_NATIVE)]
                return digest_of([(x, self._of_bytes(self.repository / x)) for x in found])
            if name.endswith(CONTENTS):
                found = _files_in(self.path(name.removesuffix(CONTENTS)))
                return digest_of([file for file in found if not file.endswith(".py")])
            return self._of_path(self.path(name))
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT
        except OSError:
            return ""

    def _of_path(self, path: Path) -> str:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            return digest_of(sorted({one.name for one in path.iterdir()} - {"__pycache__"}))
        if not stat.S_ISREG(status.st_mode):
            return ""
        if status.st_size > _MOST_BYTES_HASHED and not self.is_own(str(path)):
            return digest_of((status.st_size, status.st_mtime_ns))
        return self._of_bytes(path)

    def _of_bytes(self, path: Path) -> str:
        """A build writes the place of its checkout into what it makes, so that is left out.

        A library is taken as it is. The compiler cache makes it equal to an earlier checkout's,
        with that one's place in it, and without the cache its build id differs anyway.
        """
        state = hashlib.blake2b(digest_size=8)
        with path.open("rb") as file:
            is_library, root = file.peek(4).startswith(b"\x7fELF"), bytes(self.repository)
            while chunk := file.read(_CHUNK_BYTES):
                state.update(chunk if is_library else chunk.replace(root, b"\0<root>\0"))
        return state.hexdigest()


def python_files_in(folder: Path) -> Iterable[str]:
    return (str(folder / file) for file in _files_in(folder) if file.endswith(".py"))


def _files_in(root: Path) -> list[str]:
    start = len(str(root)) + 1
    return sorted(f"{folder}/{x}"[start:] for folder, names in folders_in(root) for x in names)
