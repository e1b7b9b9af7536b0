"""Whose a file is, as an engine sees it."""

from __future__ import annotations

import os
import sys
import sysconfig
from pathlib import Path

import ulpwatch
from ulpwatch.project.package import installed_as, is_own, is_site

_NOT_FILES = ("/proc/", "/sys/", "/dev/", f"{Path(ulpwatch.__file__).parent}/")
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}/"


def is_the_projects(file: str, root: Path) -> bool:
    return not is_the_machines(file) and is_own(absolute(file), root, sites())


def is_the_machines(file: str) -> bool:
    """Whether it is the kernel's, Python's or the harness's."""
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file
    return is_standard or file.startswith(_NOT_FILES)


def is_generated(file: str) -> bool:
    """Whether Inductor or Triton made it, from code that is recorded."""
    triton = os.environ.get("TRITON_CACHE_DIR") or str(Path.home() / ".triton")
    folders = filter(None, (os.environ.get("TORCHINDUCTOR_CACHE_DIR"), triton))
    return file.startswith(tuple(f"{absolute(folder)}/" for folder in folders))


def sites() -> list[str]:
    """What a package has vendored and put on the path, as setuptools does, is part of it."""
    found = [one for one in map(str, sys.path) if one.startswith("/") and is_site(one)]
    return [one for one in found if not installed_as(one, found)]


def absolute(file: str) -> str:
    """A name such as `<string>` stays as it is."""
    return file if file.startswith("<") else os.path.abspath(file)  # noqa: PTH100
