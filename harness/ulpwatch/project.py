"""Finds a project's root, its config and its suites."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ulpwatch.config import Config, ConfigError, MissingConfigError, load_config


@dataclass(frozen=True)
class Project:
    """Attributes:
    suites: Paths from `root`.
    configured: Whether it has a config. Suites named on the command line need none.
    """

    root: Path
    config: Config
    suites: tuple[str, ...]
    configured: bool = True

    @property
    def import_path(self) -> tuple[list[Path], list[Path]]:
        """The folders that go before Python's own, and those that go after.

        A project that is built is imported from where it was installed, never from its source.
        """
        if not self.configured:
            return [], [self.root]
        return ([] if self.config.build else [self.root]), []


def find_project(start: Path, named: Sequence[str] = ()) -> Project:
    """The project in or above `start`. `named` are files or folders in place of its suites."""
    try:
        root, config = _find_config(start)
    except MissingConfigError:
        if not named:
            raise
        return Project(start, Config(suites=()), _named_suites(start, start, named), False)
    if named:
        return Project(root, config, _named_suites(root, start, named))
    suites = [path for pattern in config.suites for path in _expand(root, pattern)]
    return Project(root, config, _relative(root, suites))


def _find_config(start: Path) -> tuple[Path, Config]:
    for folder in (start, *start.parents):
        try:
            return folder, load_config(folder)
        except MissingConfigError:
            if (folder / ".git").exists() or folder == folder.parent:
                raise
    raise AssertionError("the last folder is its own parent")


def _named_suites(root: Path, start: Path, named: Sequence[str]) -> tuple[str, ...]:
    return _relative(root, [path for name in named for path in _expand(start, name)])


def _expand(folder: Path, pattern: str) -> list[Path]:
    if (folder / pattern).is_file():
        return [folder / pattern]
    wanted = f"{glob.escape(pattern)}/*.py" if (folder / pattern).is_dir() else pattern
    matches = [folder / name for name in glob.glob(wanted, root_dir=folder, recursive=True)]  # noqa: PTH207
    files = sorted(x for x in matches if x.suffix == ".py" and not x.name.startswith("_"))
    if not files:
        raise ConfigError(f"no suite matches {pattern!r}")
    return files


def _relative(root: Path, paths: Sequence[Path]) -> tuple[str, ...]:
    absolute = [Path(os.path.normpath(path)) for path in paths]
    names = (x.relative_to(root) if x.is_relative_to(root) else x for x in absolute)
    return tuple(dict.fromkeys(name.as_posix() for name in names))
