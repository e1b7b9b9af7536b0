"""The folder in which one attempt at a job lives."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def source(self) -> Path:
        return self.root / "source"

    @property
    def venv(self) -> Path:
        return self.root / "venv"

    @property
    def scratch(self) -> Path:
        return self.root / "tmp"

    @property
    def report(self) -> Path:
        return self.root / "report.json"


@contextmanager
def throwaway_workspace(parent: Path, job_id: int) -> Iterator[Workspace]:
    parent.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(Path(tempfile.mkdtemp(prefix=f"{job_id}-", dir=parent)).resolve())
    try:
        workspace.scratch.mkdir()
        yield workspace
    finally:
        remove_tree(workspace.root)


def remove_tree(root: Path) -> None:
    """Removes what it can, including folders that a build left read-only."""
    shutil.rmtree(root, ignore_errors=True)
    for folder, children, _ in os.walk(root):
        for child in (Path(folder, name) for name in children):
            if not child.is_symlink():
                with suppress(OSError):
                    child.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)
