"""Keeping the base environment's copy of a package from standing in for the commit's.

Only a module that the checkout offers where a build would look counts as the commit's, so that a
vendored copy of NumPy or a test folder named `torch` raises no alarm.
"""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from importlib.metadata import Distribution
from pathlib import Path

_BUILD_FILES = {"setup.py", "setup.cfg", "pyproject.toml"}
_SOURCE_FOLDERS = (".", "src", "python", "lib")
_FOREIGN = re.compile(
    r"\..*|(third|3rd)[-_]?party|_?vendor(ed)?|extern(al)?s?|deps|tests?|examples?", re.IGNORECASE
)
_NAME_IN_SETUP = re.compile(r"""(?:Extension\(\s*|\bsetup\(\s*)(?:name\s*=\s*)?["']([\w-]+)""")


def own_modules(source: Path, base_sites: Sequence[str]) -> set[str]:
    """The top-level modules that are the commit's to provide. Call it before the build."""
    names: set[str] = set()
    for project in _project_folders(source):
        for folder in _SOURCE_FOLDERS:
            names.update(_modules_in(project / folder))
        for name in _declared_names(project):
            names.add(name.replace("-", "_"))
            # An installed copy also names the modules that the commit has deleted or renamed.
            for installed in Distribution.discover(name=name, path=list(base_sites)):
                names.update(modules_of(installed))
    return names


def editable_copies(own: set[str], base_sites: Sequence[str]) -> set[str]:
    """The path files by which the base has an editable install of any of these modules.

    A job must not load them. The import hook of such an install would supply any submodule that
    the commit's package lacks, such as its compiled part, and the report would not show it.
    """
    hidden: set[str] = set()
    for installed in Distribution.discover(path=list(base_sites)):
        if re.search(r'"editable":\s*true', installed.read_text("direct_url.json") or ""):
            names = [installed.name.replace("-", "_"), *modules_of(installed)]
            if own.intersection(names):
                hidden.update(file.name for file in installed.files or () if file.suffix == ".pth")
    return hidden


def find_shadowed(loaded: Mapping[str, str], own: Set[str], workspace: Path) -> list[str]:
    """A sentence for each of the commit's modules that was loaded from outside its workspace."""
    return [
        f"{name} was loaded from {path}, which is not this commit's copy; "
        "make the config's build commands install it"
        for name, path in sorted(loaded.items())
        if name in own and Path(path).is_absolute() and workspace not in Path(path).parents
    ]


def _project_folders(source: Path) -> Iterator[Path]:
    yield source
    for folder, children, files in os.walk(source):
        if ".git" in files:  # A submodule.
            children.clear()
            continue
        children[:] = [child for child in children if not _FOREIGN.fullmatch(child)]
        if _BUILD_FILES.intersection(files) and "__init__.py" not in files:
            yield Path(folder)


def _modules_in(folder: Path) -> Iterator[str]:
    if not (folder / "__init__.py").exists():
        yield from (path.parent.name for path in folder.glob("*/__init__.py"))
        yield from (path.stem for path in folder.glob("*.py"))


def _declared_names(project: Path) -> list[str]:
    names = _NAME_IN_SETUP.findall(_text(project / "setup.py"))
    with suppress(tomllib.TOMLDecodeError, KeyError, TypeError):
        names.append(str(tomllib.loads(_text(project / "pyproject.toml"))["project"]["name"]))
    return [name for name in names if name]


def modules_of(installed: Distribution) -> list[str]:
    listed = (installed.read_text("top_level.txt") or "").split()
    return listed or [file.parts[0].partition(".")[0] for file in installed.files or ()]


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
