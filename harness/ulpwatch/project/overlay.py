"""A checkout that has the checks of one commit and the code of another."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ulpwatch.project.config import CONFIG_FILES
from ulpwatch.project.discovery import EXTENSIONS_FOLDER, Checkout
from ulpwatch.project.layout import TEST_FILE
from ulpwatch.project.sources import TEST_FOLDER
from ulpwatch.project.suite_code import SuiteCode

_PYTEST_FILES = ("conftest.py", "pytest.ini", "tox.ini", "setup.cfg")
#: These variables lead to what a build made, so they go with the code and not with the checks.
_OF_THE_BUILD = ("HOME", "XDG_CACHE_HOME")


def overlay(checks: Checkout, code: Checkout, test_files: Collection[str], root: Path) -> Checkout:
    """Builds it at `root`, mostly from links. `test_files` are the tests that are to run there."""
    _link(checks.root, code.root, root, _paths_of_checks(checks, test_files))
    # Torch would rebuild a just-in-time extension in its old folder, as its sources' paths differ.
    env = code.config.env | {"TORCH_EXTENSIONS_DIR": str(root / EXTENSIONS_FOLDER)}
    asked = {name: value for name, value in checks.config.env.items() if name not in _OF_THE_BUILD}
    config = replace(checks.config, build=code.config.build, env=asked | env)
    return replace(checks, root=root, config=config, python=code.python)


def files_of_checks(checkout: Checkout, files: Collection[Path]) -> list[Path]:
    """Those of its files that `overlay` would take from it, to run all of its tests."""
    arguments = (word.partition("::")[0] for word in checkout.config.pytest)
    named = {Path(word) for word in arguments if os.path.lexists(checkout.root / word)}
    if checkout.config.pytest and not named:
        named = {Path()}
    tests = [
        str(file)
        for file in files
        if (TEST_FILE.fullmatch(file.name) and not named.isdisjoint(file.parents))
        or (file in named and file.suffix == ".py")
    ]
    paths = _paths_of_checks(checkout, tests)
    return [file for file in files if not paths.isdisjoint((file, *file.parents))]


def _paths_of_checks(checks: Checkout, test_files: Collection[str]) -> set[Path]:
    home = checks.root.resolve()
    paths = {file.relative_to(home) for file in SuiteCode(checks).files if home in file.parents}
    paths |= {Path(name) for name in (*checks.suites, *CONFIG_FILES)}
    if test_files:  # Tests import their helpers from other such folders, as from `testing/`.
        near = (path for pattern in ("*/", "[!.]*/*/") for path in home.glob(pattern))
        paths |= {path.relative_to(home) for path in near if TEST_FOLDER.fullmatch(path.name)}
    for file in map(Path, test_files):
        folders = [
            folder for folder in reversed(file.parents) if TEST_FOLDER.fullmatch(folder.name)
        ]
        paths.add(folders[0] if folders else file)
        paths.update(folder / name for folder in file.parents for name in _PYTEST_FILES)
    return {path for path in paths if not path.is_absolute()}


def _link(checks: Path, code: Path, folder: Path, taken: set[Path]) -> None:
    """Fills a folder with what `code` holds, but for the `taken` paths, which `checks` gives."""
    folder.mkdir()
    names = {path.parts[0] for path in taken} - {".."}
    for entry in code.iterdir() if code.is_dir() else ():
        if entry.name not in names and entry.name != EXTENSIONS_FOLDER:
            (folder / entry.name).symlink_to(entry)
    for name in names:
        if Path(name) not in taken:
            inner = {path.relative_to(name) for path in taken if path.parts[0] == name}
            _link(checks / name, code / name, folder / name, inner)
        elif (checks / name).is_dir():
            skipped = shutil.ignore_patterns("__pycache__")
            shutil.copytree(checks / name, folder / name, True, skipped, _copy_source)
        elif (checks / name).exists():
            _copy_source(str(checks / name), str(folder / name))


def _copy_source(source: str, target: str) -> None:
    """Python files are copied, since one may find the code under test by its own real path."""
    if source.endswith(".py"):
        shutil.copyfile(source, target)
    else:
        Path(target).symlink_to(source)
