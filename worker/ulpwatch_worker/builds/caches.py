"""What a worker keeps between jobs. `docs/operations.md` says why it hides no change."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ulpwatch.builds.workspace import Workspace, remove_tree, trim
from ulpwatch_service.data_folder import is_disk_full
from ulpwatch_worker.errors import DiskFull, WorkerFault

#: Each cache's share of the capacity. A cache is a folder of entries, which are dropped whole.
SHARES = {"builds": 0.5, "compiler": 0.25, "kernels": 0.25}

# Inductor's caches that are not keyed on generated source. A job gets none of another's.
_GRAPH_CACHES = ("fxgraph", "aotautograd", "dynamo")


@dataclass(frozen=True)
class Caches:
    """The worker's caches, as one job uses them.

    Attributes:
        capacity: The bytes that all of them may hold between jobs.
        builds_used: The workspaces that the job has asked for, its own first.
    """

    root: Path
    capacity: int
    project_folder: str
    builds_used: list[Path] = field(default_factory=list)
    _aliases: ExitStack = field(default_factory=ExitStack)

    @property
    def scratch(self) -> Path:
        """Empty at the start of each job."""
        return self.root / "tmp"

    def workspace(self, key: str, subfolder: str = "") -> Workspace:
        self.builds_used.append(folder := self._entry("builds", f"{self.project_folder}-{key}"))
        return Workspace(folder, subfolder)

    def compiler_folder(self) -> Path:
        return self._entry("compiler", self.project_folder)

    def kernels_folder(self) -> Path:
        return self._entry("kernels", self.project_folder)

    def new_scratch(self) -> Path:
        (folder := self.scratch / str(len(list(self.scratch.iterdir())))).mkdir()
        return folder

    def alias(self, folder: Path) -> Path:
        """Another path to a folder, in the system's temporary one, until the job ends."""
        parent = self._aliases.enter_context(tempfile.TemporaryDirectory(prefix="ulpwatch-"))
        (link := Path(parent, folder.name)).symlink_to(folder)
        return link

    def _entry(self, cache: str, name: str) -> Path:
        folder = self.root / cache / name
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        return folder


@contextmanager
def open_caches(root: Path, capacity: int, project_folder: str) -> Iterator[Caches]:
    """Tidies before the job too, as the last one may have been killed."""
    caches = Caches(root, capacity, project_folder)
    _clear_leftovers(caches)
    try:
        caches.scratch.mkdir(parents=True)
        with caches._aliases:
            yield caches
    except (WorkerFault, OSError) as fault:
        if not (isinstance(fault, DiskFull) or is_disk_full(root)):
            raise
        remove_tree(root)  # That may make room for the next attempt, and a file may be cut short.
        cause = fault.strerror if isinstance(fault, OSError) else fault
        raise DiskFull(f"The disk of the worker's caches, {root}, is full. {cause}") from None
    finally:
        _clear_leftovers(caches)
        for cache, share in SHARES.items():
            # The job's own build is about to be wanted again, for its rematch.
            trim(root / cache, int(capacity * share), lambda x: x in caches.builds_used[:1])


def _clear_leftovers(caches: Caches) -> None:
    remove_tree(caches.scratch)
    for folder in caches.root.glob("builds/*"):
        if not Workspace(folder).built_mark.exists():
            remove_tree(folder)
    for name in _GRAPH_CACHES:
        for folder in caches.root.glob(f"kernels/*/inductor/{name}"):
            remove_tree(folder)
