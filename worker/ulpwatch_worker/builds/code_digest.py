"""A hash of all that a build's cases could run or read.

It covers every file of the build's environment, every file of its checkout or home that was read,
and the names and permissions of the others. It leaves out the size and the date of an unread file.

Which of the checkout's files were read is told by their access times. The kernel sets those for any
process, whether it imports, reads, maps or executes the file.
"""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ulpwatch.builds.workspace import Workspace
from ulpwatch.project.config import CONFIG_FILES

#: An installer's records. They differ between two builds of the same code.
_RECORDS = ("*.dist-info/RECORD", "*.dist-info/direct_url.json")
#: Bytecode starts with its source's time of modification.
_BYTECODE_HEADER = 16
_CHUNK_BYTES = 2**24


@dataclass(frozen=True)
class WatchedBuild:
    """A build whose files have been marked as unread.

    Attributes:
        marked: When each file that counts only if it is read last changed. None if marking failed.
    """

    workspace: Workspace
    marked: dict[Path, int] | None

    def digest(self, *circumstances: object) -> str:
        """It is empty if there is any doubt. `circumstances` are what else the results rest on."""
        try:
            if self.marked is None or not self._can_tell_reads(self.marked):
                return ""
            facts = [fact for path in _files(self.workspace) if (fact := self._describe(path))]
        except OSError:
            return ""
        text = json.dumps([circumstances, facts], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def _can_tell_reads(self, marked: dict[Path, int]) -> bool:
        """A file that was changed or removed may have been read first."""
        # The harness reads one of these. If neither seems read, no access times are kept here.
        configs = (self.workspace.package / name for name in CONFIG_FILES)
        untouched = all(path.lstat().st_ctime_ns == time for path, time in marked.items())
        return untouched and any(path in marked and path.lstat().st_atime_ns for path in configs)

    def _describe(self, path: Path) -> tuple[str, int, str] | None:
        """Of an unread file only the name counts, as the code may ask whether it is there."""
        status, root = path.lstat(), self.workspace.root
        is_unread = path in (self.marked or ()) and not status.st_atime_ns
        name = path.relative_to(root)
        if name.parts[:2] == ("source", ".git") and (is_unread or stat.S_ISDIR(status.st_mode)):
            return None
        content = ""
        if stat.S_ISLNK(status.st_mode):
            content = str(path.readlink()).replace(str(root), "\0")
        elif stat.S_ISREG(status.st_mode) and not is_unread:
            content = _hash_file(path, root)
        return str(name), status.st_mode, content


def watch_reads(workspace: Workspace) -> WatchedBuild:
    """Call it after the build and before the harness, while none of the commit's code runs."""
    marked = {}
    try:
        for path in _files(workspace):
            is_installed = path.is_relative_to(workspace.venv) and not any(
                map(path.match, _RECORDS)
            )
            if not is_installed and stat.S_ISREG((status := path.lstat()).st_mode):
                os.utime(path, ns=(0, status.st_mtime_ns), follow_symlinks=False)
                marked[path] = path.lstat().st_ctime_ns
    except OSError:
        return WatchedBuild(workspace, None)
    return WatchedBuild(workspace, marked)


def _files(workspace: Workspace) -> Iterator[Path]:
    """Folders and links too, in a fixed order. No link is followed."""
    waiting = [workspace.venv, workspace.source, workspace.home]
    while waiting:
        yield (path := waiting.pop())
        if stat.S_ISDIR(path.lstat().st_mode):
            waiting += sorted(path.iterdir())


def _hash_file(path: Path, root: Path) -> str:
    """Each commit is built in a folder of its own, so that folder's path is left out."""
    state = hashlib.sha256()
    with path.open("rb") as file:
        file.seek(_BYTECODE_HEADER if path.suffix == ".pyc" else 0)
        while chunk := file.read(_CHUNK_BYTES):
            for piece in chunk.split(bytes(root)):
                state.update(len(piece).to_bytes(8))
                state.update(piece)
    return state.hexdigest()
