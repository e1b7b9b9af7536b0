"""Which files are a project's own, wherever its build has put them."""

from __future__ import annotations

import os
from functools import cache
from pathlib import Path


@cache
def package_names(root: Path) -> frozenset[str]:
    """Those of the packages and modules in a checkout, which a build may have installed."""
    files = (root.glob(f"{'[!.]*/' * depth}__init__.py") for depth in (1, 2, 3))
    folders = {file.parent for some in files for file in some}
    modules = (*root.glob("*.py"), *root.glob("src/*.py"))
    names = {path.stem for path in (*folders, *modules) if path.parent not in folders}
    return frozenset(names - {"torch"})


@cache
def is_site(folder: str) -> bool:
    """Whether distributions are installed in a folder."""
    if os.path.basename(folder) in ("site-packages", "dist-packages"):  # noqa: PTH119
        return True
    return next(Path(folder).glob("*.dist-info"), None) is not None


def installed_as(file: str, sites: list[str]) -> str:
    """A file's path from the innermost of the sites that holds it, or "" if none does."""
    holding = (site for site in sites if file.startswith(f"{site}/"))
    return file[len(site) + 1 :] if (site := max(holding, key=len, default="")) else ""


def top_level(path: str) -> str:
    """The name of the top-level module that a path from a site belongs to."""
    return path.partition("/")[0].partition(".")[0]


def is_own(file: str, root: Path, sites: list[str]) -> bool:
    if installed := installed_as(file, sites):
        return top_level(installed) in package_names(root)
    return file.startswith(f"{root}/")
