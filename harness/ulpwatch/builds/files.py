"""Keeping a copy of some source files up to date, so that only what changed gets a new time."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ulpwatch.builds.workspace import remove_tree

#: A hash of each file, by its path from the top of the repository.
Digests = dict[str, str]


def digests_of(top: Path, names: Iterable[str]) -> Digests:
    return {name: _digest(top / name) for name in names}


def files_in(top: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(top):
        folders[:] = (name for name in folders if name != ".git")
        links = (name for name in folders if Path(parent, name).is_symlink())
        yield from (os.path.relpath(f"{parent}/{x}", top) for x in (*files, *links) if x != ".git")


def differing(old: Mapping[str, str], new: Mapping[str, str]) -> set[str]:
    return {name for name in {*old, *new} if old.get(name) != new.get(name)}


def update_copy(copy: Path, wanted: Digests, origins: Mapping[str, Path]) -> None:
    """`origins` has the folder that each file comes from."""
    present = read_digests(copy)
    if not (stale := differing(present, wanted)):
        return
    write_digests(copy, present | dict.fromkeys(stale, ""))  # In case this is interrupted.
    for name in stale:
        _remove(copy, name)
    for name in stale & set(wanted):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(origins[name] / name, copy / name, follow_symlinks=False)
    write_digests(copy, wanted)


def read_digests(copy: Path) -> Digests:
    """Those of the files that were put in a copy. They are kept beside it."""
    record = copy.with_suffix(".json")
    return json.loads(record.read_text()) if record.exists() else {}


def write_digests(copy: Path, digests: Digests) -> None:
    write_whole(copy.with_suffix(".json"), json.dumps(digests))


def write_whole(file: Path, text: str) -> None:
    """An interrupted run leaves the old text or the new."""
    (half := file.with_name(f"{file.name}.new")).write_text(text, encoding="utf-8")
    half.replace(file)


def _remove(copy: Path, name: str) -> None:
    path = copy / name
    if any((copy / folder).is_symlink() for folder in Path(name).parents):
        return  # It lies wherever that link leads, which may be outside the copy.
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    with suppress(FileNotFoundError, NotADirectoryError):
        path.unlink()


def _digest(path: Path) -> str:
    if path.is_symlink():
        return f"link to {path.readlink()}"
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return f"{digest} executable" if os.access(path, os.X_OK) else digest
