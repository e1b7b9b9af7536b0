"""Finds a project's root, its config and its suites."""

from __future__ import annotations

import glob
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ulpwatch.project.config import Config, ConfigError, MissingConfigError, load_config

#: Where, under its root, a checkout that runs beside another builds its just-in-time extensions.
#: Torch would give the two one folder, and so one library.
EXTENSIONS_FOLDER = ".ulpwatch-extensions"


@dataclass(frozen=True)
class Checkout:
    """A copy of a project's source on disk, with its config and its suites.

    Attributes:
        suites: Paths from `root`.
        configured: Whether it has a config. Suites named on the command line need none.
        python: The interpreter of the environment that it is installed in.
        name: Its side in a comparison, as lines of progress call it.
    """

    root: Path
    config: Config
    suites: tuple[str, ...]
    configured: bool = True
    python: str = sys.executable
    name: str = ""

    @property
    def import_path(self) -> tuple[list[Path], list[Path]]:
        """The folders that go before Python's own, and those that go after.

        A project that is built is imported from where it was installed, never from its source.
        """
        if not self.configured:
            return [], [self.root]
        return ([] if self.config.build else source_folders(self.root)), []


def source_folders(root: Path) -> list[Path]:
    """Where a project's packages lie: at its root, or in a `src` that is no package itself."""
    src = root / "src"
    has_packages = any(src.glob("*/*.py")) and not (src / "__init__.py").exists()
    return [root, src] if has_packages else [root]


def find_checkout(start: Path, named: Sequence[str] = ()) -> Checkout:
    """The project in or above `start`. `named` are files or folders in place of its suites."""
    try:
        root, config = _find_config(start)
    except MissingConfigError:
        if not named:
            raise
        return Checkout(start, Config(suites=()), _named_suites(start, start, named), False)
    if named:
        return Checkout(root, config, _named_suites(root, start, named))
    suites = [path for pattern in config.suites for path in _expand(root, pattern)]
    return Checkout(root, config, _relative(root, suites))


def find_rival(folder: Path, python: str | None, named: Sequence[str] = ()) -> Checkout:
    """Another checkout to compare with. `python` is that of the environment it is built in."""
    if not folder.is_dir():
        raise ConfigError("it is not a folder")
    checkout = find_checkout(folder.resolve(), named)
    if python is None and checkout.configured and checkout.config.build:
        raise ConfigError(
            "it has a build, so here it would import this checkout's package; install it in an "
            "environment of its own, and name that with --against-python"
        )
    if (found := shutil.which(python or sys.executable)) is None:
        raise ConfigError(f"{python} is not an executable")
    env = {"TORCH_EXTENSIONS_DIR": str(checkout.root / EXTENSIONS_FOLDER)} | checkout.config.env
    config = replace(checkout.config, env=env)
    return replace(checkout, config=config, python=str(Path(found).absolute()))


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
