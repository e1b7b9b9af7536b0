"""What tells one of pytest's tests from the others, and from an edited version of itself."""

from __future__ import annotations

import inspect
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

import pytest
import torch

from ulpwatch.codec import clean_text
from ulpwatch.project.sources import TOLERANCE, Definition, Sources

_LONGEST_NAME = 400
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]+|0x[0-9a-f]{12}\b")
#: What pytest applies to a test that does not name it: hooks, `pytestmark`, and setup functions.
_IMPLICIT = re.compile(r"pytest\w+|(set_?up|tear_?down)_?(module|function)", re.IGNORECASE)
_SCALARS = (bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device, Enum)


@cache
def file_name(path: Path, root: Path) -> str:
    """From the project's root. Tests that are installed with their package are named from there."""
    inside = path.as_posix().rpartition("/site-packages/")
    if not inside[1] and path.is_relative_to(root):
        return clean_text(path.relative_to(root).as_posix())
    return clean_text(inside[2])


def name_items(items: Iterable[pytest.Item], root: Path) -> dict[str, pytest.Item]:
    """By node id, less what differs between two runs: addresses, and where the checkout lies."""
    named, seen, place = {}, Counter[str](), str(root)
    for item in items:
        rest = item.nodeid.partition("::")[2] or item.name
        rest = clean_text(_ADDRESS.sub("0x", rest.replace(place, ".")))
        if len(rest) > _LONGEST_NAME:
            rest = f"{rest[:_LONGEST_NAME]}…{zlib.crc32(rest.encode()):08x}"
        name = f"{file_name(item.path, root)}::{rest}"
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = item
    return named


class Versions:
    """Gives each test the two hashes by which an edit to it is known."""

    def __init__(self, sources: Sources, root: Path) -> None:
        self._sources, self._root = sources, root
        self._digests: dict[tuple[object, ...], str] = {}
        self._implicit = cache(self._find_implicit)

    def definition(self, item: pytest.Item) -> str:
        """Parameters and marks count by their code, as their values may be the package's."""
        key = (item.parent, getattr(item, "originalname", item.name))
        if key not in self._digests:
            classes = (node.cls for node in item.listchain() if isinstance(node, pytest.Class))
            roots = [*self._roots(item), *self._implicit(item.path)]
            roots += [(item.path, one.__qualname__) for one in classes]
            self._digests[key] = self._sources.digest(roots, "everything")
        return self._digests[key]

    def definition_of_all(self, path: Path) -> str:
        """For a file or a folder that skipped itself before its tests were known."""
        roots = [(path, name) for name in self._sources.names(path)]
        return self._sources.digest([*roots, *self._implicit(path)], "everything")

    def inputs(self, item: pytest.Item) -> str:
        """A hash that leaves out tolerances and marks, a colon, and the number of skip marks."""
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        values = [value for name, value in parameters.items() if not TOLERANCE.search(name)]
        # A tensor may have come from the package, so the code that made it stands in for it.
        plain = _is_plain(values)
        key = (item.parent, getattr(item, "originalname", item.name), plain)
        if key not in self._digests:
            self._digests[key] = self._sources.digest(
                self._roots(item), "code" if plain else "decorators"
            )
        text = _ADDRESS.sub("", ascii(values).replace(str(self._root), "")) if plain else ""
        skips = sum(mark.name in ("skip", "skipif") for mark in item.iter_markers())
        return f"{self._digests[key]}{zlib.crc32(text.encode()):08x}:{skips}"

    def _find_implicit(self, path: Path) -> list[Definition]:
        folders = (one for one in (path, *path.parents) if one.is_relative_to(self._root))
        return [
            (file, name)
            for file in (path, *(folder / "conftest.py" for folder in folders))
            for name in self._sources.names(file)
            if not name or _IMPLICIT.fullmatch(name)
        ]

    def _roots(self, item: Any) -> Iterator[Definition]:
        if not isinstance(item, pytest.Function):
            return
        owner = f"{item.cls.__qualname__}." if item.cls else ""
        yield from ((item.path, name) for name in (owner[:-1], owner + item.originalname))
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        for function in (item.function, *(one.func for ones in fixtures for one in ones)):
            code = getattr(inspect.unwrap(function), "__code__", None)
            if code and self._sources.is_test_code(code.co_filename):
                yield Path(code.co_filename), code.co_qualname.partition(".<locals>")[0]


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    if isinstance(value, dict):
        return all(map(_is_plain, value.items()))
    return isinstance(value, _SCALARS)
