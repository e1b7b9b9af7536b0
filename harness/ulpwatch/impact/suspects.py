"""Where in a diff to look for the cause of a regression."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from ulpwatch.impact.changes import Changes, shown
from ulpwatch.reach import NATIVE_SOURCES, Reach, Record, is_library

_NATIVE = re.compile(r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hip|inc|inl)(\.(in|jinja|j2))?")


@dataclass(frozen=True)
class Suspects:
    """What changed between two commits, of all that some results reach.

    Attributes:
        names: Definitions and files, with those that most of the results reach first.
        kernels: What the results call.
    """

    names: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()

    def shown(self) -> dict[str, list[str]]:
        """Each file as a reader would name it, with the names of its definitions."""
        found: dict[str, list[str]] = {}
        for file, _, name in (one.partition("::") for one in self.names):
            names = found.setdefault(shown(file), [])
            if name and not name.startswith("<"):  # A statement has no name.
                names.append(name)
        return found

    def among(self, changed: Collection[str], subfolder: str = "") -> list[str]:
        """Those of a diff's paths that are their sources. A library's come first."""
        files = dict.fromkeys(name.partition("::")[0] for name in self.names)
        is_native = NATIVE_SOURCES in files or any(map(is_library, files))
        native = self._native_sources(changed) if is_native else []
        sources = (_source_of(str(PurePosixPath(subfolder, file)), changed) for file in files)
        return list(dict.fromkeys([*native, *filter(None, sources)]))

    def _native_sources(self, changed: Iterable[str]) -> list[str]:
        """Nothing tells which of them a result runs, but a file is often named after its op."""
        called = {word for kernel in self.kernels for word in _words(kernel.rpartition(".")[2])}
        return sorted(
            filter(_NATIVE.fullmatch, changed),
            key=lambda path: -len(called & _words(PurePosixPath(path).stem)),
        )


def suspects(good: Record, bad: Record, reaches: Sequence[Reach]) -> Suspects:
    """`reaches` are those of the results that got worse, from either record."""
    changes = Changes(good, bad)
    counts = Counter(name for reach in reaches for name in changes.reached_by(reach))
    names = [name for name, _ in counts.most_common()]
    for imports in bad.imports.values():  # What an import does counts for every result.
        names += (name for name in imports.code if name in changes.definitions)
        names += (file for file in imports.files if file in changes.files)
        for file in changes.modules.intersection(imports.modules):
            was = good.modules.get(file)
            if file in bad.modules and bad.modules[file].effects != (was.effects if was else ""):
                names.append(file)
    # Of a file with no hash, it is only unknown whether it changed.
    changed = (name for name in dict.fromkeys(names) if good.files.get(name) != "")
    return Suspects(tuple(changed), tuple({name for one in reaches for name in one.kernels}))


def _source_of(file: str, changed: Iterable[str]) -> str:
    """A build may install a file anywhere, so it is the path that ends most like it, if any."""
    ours = file.split("/")[::-1]

    def likeness(path: str) -> tuple[int, int]:
        parts = path.split("/")[::-1]
        differing = (n for n, (a, b) in enumerate(zip(ours, parts, strict=False)) if a != b)
        return next(differing, min(len(ours), len(parts))), -len(parts)

    return max((path for path in changed if likeness(path)[0]), key=likeness, default="")


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", name.lower()))
