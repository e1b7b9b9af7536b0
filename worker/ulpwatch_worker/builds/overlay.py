"""Giving an old commit the config and the suites of a newer one."""

import shutil
from pathlib import Path

from ulpwatch.project.config import ConfigError, load_config
from ulpwatch.project.discovery import find_checkout
from ulpwatch_worker.builds.workspace import remove_tree
from ulpwatch_worker.errors import CommitFault


def overlay_suites(newer: Path, older: Path) -> None:
    """A suite brings its whole folder, unless that may hold the code under test as well.

    The pytest tests stay the older commit's own, since newer ones would call what it lacks.
    """
    try:
        load_config(newer)
        suites = [Path(suite) for suite in find_checkout(newer).suites]
    except ConfigError as error:
        raise CommitFault(f"the commit that the suites come from has none: {error}") from None
    # A `pyproject.toml` is read as well under this name, and the older one stays as it builds.
    config = "ulpwatch.toml" if (newer / "ulpwatch.toml").exists() else "pyproject.toml"
    _replace(newer / config, older, Path("ulpwatch.toml"))
    for path in {suite.parent if _only_for_suites(newer, suite) else suite for suite in suites}:
        _replace(newer / path, older, path)


def _only_for_suites(root: Path, suite: Path) -> bool:
    folder = root / suite.parent
    marks = ("__init__.py", "setup.py", "pyproject.toml", "CMakeLists.txt")
    return folder != root and not any((folder / mark).exists() for mark in marks)


def _replace(source: Path, root: Path, path: Path) -> None:
    target = root / path
    if not target.parent.resolve().is_relative_to(root.resolve()):
        raise CommitFault(f"{path.parent} is a link that leads out of the repository")
    if target.is_symlink() or target.is_file():
        target.unlink()
    remove_tree(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copyfile(source, target)
