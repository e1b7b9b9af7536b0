"""Makes a run's record from what its engines have seen."""

from __future__ import annotations

import os
import re
import secrets
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from ulpwatch.impact.coverage import makes_an_op
from ulpwatch.impact.definitions import read_module
from ulpwatch.impact.graph import EFFECTS, WHOLE_MODULE
from ulpwatch.impact.records import joined
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.package import installed_as, top_level
from ulpwatch.project.sources import TEST_FOLDER
from ulpwatch.protocol.common import Lines, Seen
from ulpwatch.reach import (
    UNSEEN,
    Definition,
    EngineKind,
    Imports,
    Module,
    Reach,
    Record,
    Registers,
    is_library,
)
from ulpwatch.runner.carrying.distributions import Distributions
from ulpwatch.runner.carrying.files import CONTENTS, Files, python_files_in
from ulpwatch.runner.carrying.reads import Reads
from ulpwatch.runner.cuobjdump import registers_in

_PLACE = re.compile(r"(.*)::(\d+)(.*)")


@dataclass
class _Imported:
    """The `Imports` of one kind of engine, as they grow."""

    modules: tuple[str, ...]
    others: tuple[str, ...]
    later: set[str] = field(default_factory=set)
    code: set[str] = field(default_factory=set)
    files: set[str] = field(default_factory=set)

    def frozen(self, more_files: Iterable[str]) -> Imports:
        later = tuple(sorted(self.later.difference(self.modules)))
        files = tuple(sorted(self.files.union(more_files)))
        return Imports(self.modules, later, self.others, tuple(sorted(self.code)), files)


class Keeper:
    """Several threads may tell it what their engines saw. Close it at the end."""

    def __init__(self, checkout: Checkout, earlier: Record | None) -> None:
        """`earlier` spares it from parsing the files that have not changed."""
        self.files, self._earlier = Files(checkout.root, checkout.python), earlier or Record()
        self._reads, self._lock = Reads(self.files.repository), threading.RLock()
        self._read_by_any: set[str] = set()
        self._distributions: Distributions | None = None
        self._names: dict[str, str] = {}
        self._imported: dict[str, _Imported] = {}
        self._kept: dict[str, set[str]] = defaultdict(set)
        self._ops: dict[str, str] = {}
        self._packages: set[Path] = set()
        self._sorted: set[tuple[str, str]] = set()
        self._module, self._spans = cache(self._read_module), cache(self._find_spans)

    def begin(self) -> None:
        self._reads.begin()

    def close(self) -> None:
        self._reads.close()

    @property
    def distributions(self) -> Distributions:
        if self._distributions is None:
            self._distributions = Distributions(self.files.root, self.files.sites)
        return self._distributions

    def has_started(self, kind: EngineKind) -> bool:
        return kind in self._imported

    def definitions_in(self, file: str) -> Mapping[str, Definition]:
        module = self._module(file) if file in self._names else None
        return module.definitions if module else {}

    def add(self, kind: EngineKind, seen: Seen) -> Reach:
        """Keeps what counts for all results, and gives the rest."""
        with self._lock:
            if seen.imported or seen.executed:
                self._add_modules(kind, seen)
            imported = self._imported[kind]
            imported.code.update(self._definitions(seen.loading))
            imported.files.update(map(self.files.name, seen.files_for_all))
            for file, asking in seen.looked_up.items():
                for name in self._definitions(asking):
                    self._kept[name].add(self.files.name(file) + WHOLE_MODULE)
            code = tuple(self._definitions(seen.code))
            self._ops |= {name: self._maker_of_op(place) for name, place in seen.ops.items()}
            if seen.at_start:
                imported.code.update(code)
                return Reach()
            for file, stack in seen.reads.items():
                for name in self._definitions(stack):
                    self._kept[name].add(self.files.name(file))
            kernels = tuple(filter(None, map(self._named, seen.kernels)))
            registers = {self._named(place): used for place, used in seen.registers.items()}
            return Reach(code, tuple(map(self.files.name, seen.reads)), kernels, {}, registers)

    def record(
        self, circumstances: dict[str, str], reaches: dict[str, Reach], builds_on_earlier: bool
    ) -> Record:
        """As things stand. `builds_on_earlier` adds what only carried results may have met."""
        earlier = self._earlier
        with self._lock:
            reads = {name: {*files} for name, files in self._kept.items()}
            for name, files in earlier.reads.items() if builds_on_earlier else ():
                reads.setdefault(name, set()).update(files)
            attributed = {file for reach in reaches.values() for file in reach.files}
            attributed = attributed.union(*reads.values())
            self._read_by_any.update(map(self.files.name, self._reads.take()))
            for_all = self._read_by_any - attributed | (set() if self._reads.is_whole else {UNSEEN})
            imports = {kind: one.frozen(for_all) for kind, one in self._imported.items()}
            if builds_on_earlier:
                imports = {k: joined(x, earlier.imports.get(k, x)) for k, x in imports.items()}
            names = {name for name in attributed if not name.endswith(WHOLE_MODULE)}
            names = names.union(*(one.files for one in imports.values()))
            found = {name: self._module(name) for name in sorted({*self._names, *earlier.modules})}
            record = Record(
                circumstances,
                {name: self._unless_edited(name, one) for name, one in found.items() if one},
                {name: self._digest(name) for name in sorted(names | earlier.files.keys())},
                imports,
                reaches,
                {name: tuple(sorted(files)) for name, files in sorted(reads.items())},
                earlier.ops | self._ops if builds_on_earlier else dict(self._ops),
            )
            self._reads.take()  # No engine is at work, so these were read only to be hashed.
        return record

    def registers(self, files: Mapping[str, str]) -> dict[str, dict[str, Registers]]:
        """Those of the libraries among some files, which come with their hashes."""
        found, earlier = {}, self._earlier
        for file in filter(is_library, files):
            if files[file] and earlier.files.get(file) == files[file] and file in earlier.registers:
                found[file] = earlier.registers[file]
            elif self.files.is_own(str(path := self.files.path(file))):
                found[file] = registers_in(path)
        return found

    def _named(self, kernel: str) -> str:
        """A kernel's name, with the definition at its place if it goes by one. It may be ""."""
        if not (place := _PLACE.fullmatch(kernel)):
            return kernel
        defined = self._spans(os.path.abspath(place[1])).get(int(place[2]))  # noqa: PTH100
        return defined[-1] + place[3] if defined else ""

    def _maker_of_op(self, place: str) -> str:
        file, _, name = (definition := self._named(place)).partition("::")
        found = self.definitions_in(file).get(name)
        return definition if found and makes_an_op(found) else ""

    def _digest(self, name: str) -> str:
        return "" if self.files.was_edited(name) else self.files.digest(name)

    def _unless_edited(self, name: str, module: Module) -> Module:
        """What an engine imported of a file that was edited meanwhile is unknown."""
        if not self.files.was_edited(name):
            return module
        return Module(module.name, unknown := secrets.token_hex(8), effects=unknown)

    def _add_modules(self, kind: EngineKind, seen: Seen) -> None:
        files = self.files
        files.sites += (site for site in seen.sites if site not in files.sites)
        executed = tuple(map(files.name, seen.executed))
        if kind not in self._imported:
            foreign = (installed_as(x, files.sites) for x in seen.imported if not files.is_own(x))
            others = tuple(sorted({top_level(path) for path in foreign if path}))
            self._imported[kind] = _Imported(tuple(dict.fromkeys(executed)), others)
            unwatched = (x for x in self.distributions.own_files if not _is_python(x, files))
            self._imported[kind].files.update(map(files.name, unwatched))
        imported = self._imported[kind]
        imported.later.update(executed)
        for file, name in zip(seen.executed, executed, strict=True):
            self._names[name] = seen.imported.get(file) or self._names.get(name) or Path(file).stem
            self._add_package(Path(file), self._names[name], imported)
        for file in seen.imported.keys() - {*seen.executed}:
            if (kind, file) not in self._sorted:
                self._sorted.add((kind, file))
                is_watched = files.name(file) in imported.later
                if not (is_watched or self.distributions.vouches_for(file) or _is_built_now(file)):
                    imported.files.add(files.name(file))

    def _add_package(self, file: Path, module: str, imported: _Imported) -> None:
        """Adds the files of a module's top-level package, whether they were imported or not."""
        parts = module.split(".")
        depth = len(parts) - (1 if file.name == "__init__.py" else 2)
        if not 0 <= depth < len(file.parents) or TEST_FOLDER.fullmatch(parts[0]):
            return
        if (folder := file.parents[depth]).name != parts[0]:
            return
        imported.files.add(self.files.name(str(folder)) + CONTENTS)
        if folder not in self._packages:
            self._packages.add(folder)
            for other in python_files_in(folder):
                path = Path(other).relative_to(folder.parent).with_suffix("")
                name = ".".join(path.parts).removesuffix(".__init__")
                self._names.setdefault(self.files.name(other), name)

    def _read_module(self, file: str) -> Module | None:
        earlier = self._earlier.modules.get(file)
        name = self._names.get(file) or (earlier.name if earlier else "")
        try:
            source = self.files.path(file).read_bytes()
        except OSError:
            return None
        if earlier and earlier.digest == self.files.digest(file):
            return replace(earlier, name=name)
        return read_module(file, name, self.files.digest(file), source)

    def _find_spans(self, file: str) -> dict[int, tuple[str, ...]]:
        """The definitions that each line of a file belongs to. A method hides its class."""
        module = self._module(name := self.files.name(file))
        lines: dict[int, tuple[str, ...]] = {0: (f"{name}::{EFFECTS}",)}
        for key, one in module.definitions.items() if module else ():
            for first, last in zip(one.spans[::2], one.spans[1::2], strict=True):
                for line in range(first, last + 1):
                    others = () if one.kind in ("function", "wrapped") else lines.get(line, ())
                    lines[line] = (*others, f"{name}::{key}")
        return lines

    def _definitions(self, code: Lines) -> Iterator[str]:
        for file, lines in code.items():
            spans = self._spans(file)
            for line in lines:
                yield from spans.get(line, ())


def _is_python(file: str, files: Files) -> bool:
    return file.endswith(".py") and files.is_own(file)


def _is_built_now(file: str) -> bool:
    """Torch's loader has just compiled it, from sources that are recorded."""
    return Path(file).with_name("build.ninja").exists()
