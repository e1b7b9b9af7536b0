"""Giving an old commit the config and the suites of a newer one."""

import os
import shutil
from pathlib import Path

from ulpwatch.builds.workspace import remove_tree
from ulpwatch.project.config import CONFIG_FILES, ConfigError, load_config
from ulpwatch.project.discovery import find_checkout
from ulpwatch_worker.errors import CommitFault


def overlay_suites(newer: Path, older: Path, checkout: Path) -> None:
    """A suite brings its whole folder, unless that may hold the code under test as well.

    The pytest tests stay the older commit's own, since newer ones would call what it lacks.
    `checkout` is the whole repository in which `newer` lies.
    """
    # A `pyproject.toml` is read as well under this name, and the older one stays as it builds.
    config = "ulpwatch.toml" if (newer / "ulpwatch.toml").exists() else "pyproject.toml"
    for name in CONFIG_FILES:
        _keep_inside(newer, Path(name), checkout)
    try:
        load_config(newer)
        suites = [Path(suite) for suite in find_checkout(newer).suites]
    except ConfigError as error:
        raise CommitFault(f"the commit that the suites come from has none: {error}") from None
    _replace(newer / config, older, Path("ulpwatch.toml"))
    for path in {suite.parent if _only_for_suites(newer, suite) else suite for suite in suites}:
        _keep_inside(newer, path, checkout)
        _replace(newer / path, older, path)


def _only_for_suites(root: Path, suite: Path) -> bool:
    folder = root / suite.parent
    marks = ("__init__.py", "setup.py", "pyproject.toml", "CMakeLists.txt")
    return folder != root and not any((folder / mark).exists() for mark in marks)


def _keep_inside(root: Path, path: Path, checkout: Path) -> None:
    """The copy is made outside the sandbox, where a link could lead to the server's files."""
    if not Path(os.path.realpath(root / path)).is_relative_to(checkout.resolve()):
        raise CommitFault(f"{path} is a link that leads out of the repository")


def _replace(source: Path, root: Path, path: Path) -> None:
    target = root / path
    _keep_inside(root, path.parent, root)
    if target.is_symlink() or target.is_file():
        target.unlink()
    remove_tree(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copyfile(source, target)
