"""Reads from a project's files where its tests are, how it is built, and which modes it fits."""

from __future__ import annotations

import configparser
import importlib.metadata
import os
import re
import shlex
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ulpwatch.project.config import DEFAULT_MODES
from ulpwatch.project.discovery import source_folders

TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_TEST_FOLDER = re.compile(r"(.*_)?tests?|testing")
_NOT_ITS_OWN = re.compile(
    r"\..*|build|dist|docs?|examples?|node_modules|site-packages|(third|3rd)[-_]?party|_?vendor(ed)?"
)
_SOURCES = {".py", ".cpp", ".cc", ".cxx", ".cu", ".hip", ".mm"}
_COMPILES = re.compile(r"Extension\b|ext[-_]modules|(?i:cmake)|scikit.build|mesonpy|maturin")
#: A version that the build writes into a file, or that is read from the installed metadata.
_NEEDS_INSTALLING = re.compile(r"version\.py|importlib[._]metadata|import metadata|pkg_resources")
_FAKE_KERNEL = re.compile(r"register_fake|impl_abstract|triton_op\b|, Meta,|\"Meta\"")
_EXTENSION = re.compile(
    r"PYBIND11_MODULE|NB_MODULE|TORCH_LIBRARY|RegisterOperators|load_inline\(|ctypes\.(CDLL|cdll)"
)


def find_tests(root: Path) -> tuple[dict[str, int], list[str]]:
    """The places of the package's tests, each with its number of files, and the other places.

    Beside pytest's `testpaths` or a folder of tests at the root, files that look like tests are
    mostly scripts and side projects. One of them that cannot be imported would fail every run.
    """
    files = [file.relative_to(root) for file in _own_files(root) if TEST_FILE.fullmatch(file.name)]
    found = Counter(filter(str.isprintable, map(_place_of, files)))
    outermost = [x for x in sorted(found) if not any(x != y and x.startswith(y) for y in found)]
    at_root = [place for place in outermost if _TEST_FOLDER.fullmatch(place.removesuffix("/"))]
    at_root = [place for place in at_root if place.count("/") == 1]
    loose = [place for place in outermost if "/" not in place]
    chosen = _testpaths(root) or (at_root + loose if at_root else outermost)
    counts = {place: sum(file.is_relative_to(place) for file in files) for place in chosen}
    return counts, [x for x in outermost if not any(Path(x).is_relative_to(y) for y in chosen)]


def build_commands(root: Path) -> list[str]:
    """There are none for a package that can be imported from its source as it is."""
    pyproject = _toml(root / "pyproject.toml")
    if not ((root / "setup.py").exists() or {"project", "build-system"} & set(pyproject)):
        return []
    recipe = _text(root / "setup.py") + _text(root / "pyproject.toml")
    if _COMPILES.search(recipe):
        # Pytest puts the source first on the import path, so the extension has to be built there.
        install = "pip install --no-build-isolation -e ."
    else:
        found = (file for folder in source_folders(root) for file in folder.glob("*/__init__.py"))
        packages = [file for file in found if not _TEST_FOLDER.fullmatch(file.parent.name)]
        if packages and not _NEEDS_INSTALLING.search(recipe + "".join(map(_text, packages))):
            return []
        install = "pip install --no-build-isolation ."
    missing = list(filter(_is_missing, _entry(pyproject, "build-system", "requires")))
    return [shlex.join(["pip", "install", *missing]), install] if missing else [install]


def fitting_modes(root: Path) -> tuple[tuple[str, ...], str]:
    """The modes in which the package's ops can pass, and why any are left out."""
    has_extension = has_triton = False
    for file in _own_files(root):
        folders = file.relative_to(root).parent.parts
        if file.suffix in _SOURCES and not any(map(_TEST_FOLDER.fullmatch, folders)):
            text = _text(file)
            if _FAKE_KERNEL.search(text):
                return DEFAULT_MODES, ""
            has_extension = has_extension or bool(_EXTENSION.search(text))
            has_triton = has_triton or "triton.jit" in text
    if has_extension:
        return ("eager",), "compile and export need custom ops with fake kernels"
    if has_triton:
        return ("eager", "compile"), "export needs Triton kernels to be custom ops"
    return DEFAULT_MODES, ""


def _own_files(root: Path) -> Iterator[Path]:
    for folder, children, files in os.walk(root):
        if Path(folder) != root and {".git", "pyvenv.cfg", "conda-meta"} & {*files, *children}:
            children.clear()  # Another repository, or an environment.
            continue
        children[:] = [child for child in children if not _NOT_ITS_OWN.fullmatch(child)]
        yield from (Path(folder, file) for file in files)


def _place_of(test: Path) -> str:
    """Its outermost folder of tests, or else its own folder. At the root it stands for itself."""
    folders = test.parent.parts
    depth = next((n + 1 for n, part in enumerate(folders) if _TEST_FOLDER.fullmatch(part)), None)
    return "/".join(folders[:depth]) + "/" if folders else test.name


def _testpaths(root: Path) -> list[str]:
    pyproject, ini = _toml(root / "pyproject.toml"), configparser.ConfigParser(interpolation=None)
    for name in ("setup.cfg", "tox.ini", "pytest.ini"):
        with suppress(configparser.Error):
            ini.read_string(_text(root / name))
    patterns = (
        ini.get("pytest", "testpaths", fallback="").split()
        or _entry(pyproject, "tool", "pytest", "testpaths")
        or _entry(pyproject, "tool", "pytest", "ini_options", "testpaths")
        or ini.get("tool:pytest", "testpaths", fallback="").split()
    )
    inside = [x for x in map(Path, patterns) if x.parts and not x.anchor and ".." not in x.parts]
    paths = sorted({path for pattern in inside for path in root.glob(str(pattern))})
    return [path.relative_to(root).as_posix() + ("/" if path.is_dir() else "") for path in paths]


def _is_missing(requirement: str) -> bool:
    """Torch is the user's to choose, and setuptools builds wheels by itself."""
    name = re.split(r"[^\w.-]", requirement.strip())[0]
    if name in ("", "torch", "wheel"):
        return False
    return not any(importlib.metadata.distributions(name=name))


def _entry(table: Any, *keys: str) -> list[str]:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    if isinstance(table, str):
        return table.split()
    return list(map(str, table)) if isinstance(table, list) else []


def _toml(path: Path) -> dict[str, Any]:
    """Reading the config has already refused a `pyproject.toml` that is not valid."""
    return tomllib.loads(_text(path))


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
