"""The folder in which one commit is checked out and built, and removing such folders."""

import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Workspace:
    """The folder that holds one commit's checkout and environment.

    A sandboxed commit can write to `source`, `venv` and `home`, so the worker never writes there
    once the commit's code has run.
    """

    root: Path
    subfolder: str = ""

    @property
    def source(self) -> Path:
        return self.root / "source"

    @property
    def package(self) -> Path:
        """Where the config is, and so where the build and the harness run."""
        return self.source / self.subfolder

    @property
    def venv(self) -> Path:
        return self.root / "venv"

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def harness(self) -> Path:
        return self.root / "harness"

    @property
    def built_mark(self) -> Path:
        """Exists once the build has succeeded. Only then is the folder kept."""
        return self.root / "built"

    @property
    def build_key(self) -> Path:
        """Names the split job that it was built for, if it was for one."""
        return self.root / "build-key"


def remove_tree(root: Path) -> None:
    """Removes what it can, including folders that a build left read-only."""
    shutil.rmtree(root, ignore_errors=True)
    for folder, children, _ in os.walk(root):
        for child in (Path(folder, name) for name in children):
            if not child.is_symlink():
                with suppress(OSError):
                    child.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)


def trim(cache: Path, capacity: int, is_spared: Callable[[Path], bool]) -> None:
    """Drops the entries that were used longest ago, until the rest fit."""
    entries = sorted(cache.glob("*"), key=lambda e: (not is_spared(e), -e.lstat().st_mtime_ns))
    for entry in entries:
        capacity -= _size(entry)
        if capacity < 0 and not is_spared(entry):
            # Under its own name, a half-removed entry could pass for a whole one.
            remove_tree(entry.rename(cache / f"dropped-{uuid.uuid4().hex}"))


def _size(folder: Path) -> int:
    total = 0
    for parent, _, files in os.walk(folder):
        for name in files:
            with suppress(OSError):
                total += os.lstat(f"{parent}/{name}").st_size
    return total
