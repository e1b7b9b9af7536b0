"""What differs between two records, and which results that can affect. In any doubt, it can."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from ulpwatch.impact.definitions import ANY_TEXT
from ulpwatch.impact.graph import EFFECTS, Graph, Use
from ulpwatch.impact.syntax import ANY_MODULE
from ulpwatch.reach import INSTALLED, NATIVE_SOURCES, UNSEEN, Imports, Module, Reach, Record

_ABSENT = Module("", "")
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
#: If a class's method of this name has run in an import, making a class may register it.
_MAKING_A_CLASS = (".__init_subclass__", ".__new__")


class Changes:
    """From `old` to `new`.

    Attributes:
        modules: The Python files whose text differs, or that only one record has.
        definitions: The definitions that were edited, added or removed.
        files: The other files that differ, or of which that cannot be told.
    """

    def __init__(self, old: Record, new: Record) -> None:
        self._old, self._new = old, new
        self._before, self._after = Graph(old), Graph(new)
        self.modules = frozenset(
            file
            for file in old.modules.keys() | new.modules.keys()
            if old.modules.get(file, _ABSENT).digest != new.modules.get(file, _ABSENT).digest
        )
        self.definitions = frozenset(name for file in self.modules for name in self._edited(file))
        self.files = frozenset(
            file for file, was in old.files.items() if not was or new.files.get(file, was) != was
        )

    @cached_property
    def for_all(self) -> str:
        """Why every result may be affected, or "" if not."""
        return self._of_python or self._of_other_files

    @property
    def only_native(self) -> bool:
        """Whether what counts for all is only libraries, and other files that are not Python."""
        return bool(self._of_other_files) and not self._of_python

    @cached_property
    def libraries(self) -> frozenset[str]:
        """The native libraries that differ, if nothing else that counts for all does."""
        files = self.files.union(file for file, _ in self._files_for_all())
        return files if self.only_native and all(map(_LIBRARY.search, files)) else frozenset()

    def affects(self, reach: Reach) -> bool:
        """`reach` is one of the old record's. What counts for all is not looked at."""
        return not (self.files.isdisjoint(reach.files) and self._affected.isdisjoint(reach.code))

    def reached_by(self, reach: Reach) -> tuple[str, ...]:
        """The changed definitions and files that a result of either record reaches."""
        nodes = self._before.closure(reach.code) | self._after.closure(reach.code) | {*reach.files}
        seen = {*reach.code, *reach.files}
        changed = nodes & (self.definitions | self.files)
        return tuple(sorted(changed, key=lambda name: (name not in seen, name)))

    def _edited(self, file: str) -> Iterator[str]:
        was, now = (x.modules.get(file, _ABSENT).definitions for x in (self._old, self._new))
        for name in was.keys() | now.keys():
            if name not in was or name not in now or was[name].digest != now[name].digest:
                yield f"{file}::{name}"

    def _differs(self, node: str) -> bool:
        """Whether a node was edited, or a name in it now stands for something else."""
        if node in self.definitions or node in self.files:
            return True
        if not self.modules:
            return False
        if node == ANY_TEXT:
            return True
        before, after = self._before, self._after
        reads = {*self._old.reads.get(node, ()), *self._new.reads.get(node, ())}
        names_differ = before.targets(node) - reads != after.targets(node) - reads
        return names_differ or before.writers(node) != after.writers(node)

    @cached_property
    def _affected(self) -> frozenset[str]:
        """The definitions from which a change can be reached."""
        if not (self.modules or self.files):
            return frozenset()
        seen = {name for reach in self._old.reaches.values() for name in reach.code}
        sources = self._before.walk((name, Use.NAMED) for name in seen)
        waiting = [step for step in sources if self._differs(step[0])]
        found = set(waiting)
        while waiting:
            more = set(sources[waiting.pop()]) - found
            found |= more
            waiting += more
        return frozenset(node for node, use in found if use is Use.NAMED)

    @cached_property
    def _of_python(self) -> str:
        old, new = self._old, self._new
        for what in sorted(old.circumstances.keys() | new.circumstances.keys()):
            if old.circumstances.get(what) != new.circumstances.get(what):
                return f"{what} changed"
        for kind, now in new.imports.items():
            if (was := old.imports.get(kind)) is None:
                return f"the earlier run has no record of the {kind}"
            if why := next(self._of_imports(was, now), ""):
                return why
        return ""

    @cached_property
    def _of_other_files(self) -> str:
        return next((why for file, why in self._files_for_all() if not file.endswith(".py")), "")

    def _files_for_all(self) -> Iterator[tuple[str, str]]:
        for kind, now in self._new.imports.items():
            was = self._old.imports.get(kind, Imports()).files
            for file in sorted(self.files.intersection(was) | {*now.files}.difference(was)):
                what = "the C++ or CUDA source" if file == NATIVE_SOURCES else shown(file)
                why = f"{what} changed, and any result may depend on it"
                yield file, "it cannot be told which files were read" if file == UNSEEN else why

    def _of_imports(self, was: Imports, now: Imports) -> Iterator[str]:
        old, new = self._old.modules, self._new.modules
        yield from (why for file, why in self._files_for_all() if file.endswith(".py"))
        for name in sorted({*was.others} ^ {*now.others}):
            yield f"{name} is {'now' if name in now.others else 'no longer'} imported"
        for file in dict.fromkeys((*was.modules, *was.later, *now.modules)):
            is_conftest = file.rpartition("/")[2] == "conftest.py"
            if is_conftest and file in self.modules and any(self._edited(file)):
                yield f"{shown(file)} changed"
            if old.get(file, _ABSENT).effects != new.get(file, _ABSENT).effects:
                yield f"what {shown(file)} does as it is imported has changed"
        before, after = _with_effects(was.modules, old), _with_effects(now.modules, new)
        for file in sorted({*before} ^ {*after}):
            yield f"{shown(file)} is {'now' if file in after else 'no longer'} imported"
        for one, other in zip(before, after, strict=False):
            if one != other:
                yield f"{shown(other)} is now imported before {shown(one)}"
        if self.modules or self.files:
            yield from self._of_code_in_imports(was)

    def _was_a_value(self, name: str) -> bool:
        """An `__all__` that has only grown changes nothing that was there."""
        file, _, own_name = name.partition("::")
        if own_name == "__all__":
            was, now = (x.modules.get(file, _ABSENT).exports for x in (self._old, self._new))
            if was is not None and now is not None and {*was} <= {*now}:
                return False
        found = self._before.definition(name)
        return bool(found and found.kind not in ("function", "wrapped", "class"))

    def _of_code_in_imports(self, was: Imports) -> Iterator[str]:
        effects = [f"{file}::{EFFECTS}" for file in (*was.modules, *was.later)]
        nodes = self._before.closure([*was.code, *effects], Use.IMPORTING)
        if ANY_MODULE in nodes:
            for name in filter(self._was_a_value, sorted(self.definitions)):
                yield f"{shown(name)} changed, and may be used as the code is imported"
        for node in sorted(
            filter(self._differs, nodes), key=lambda x: (x not in self.definitions, x)
        ):
            yield f"{shown(node)} changed, and is used as the code is imported"
        if any(name.endswith(_MAKING_A_CLASS) for name in was.code):
            for name in sorted(self.definitions):
                found = self._after.definition(name) or self._before.definition(name)
                if found and found.kind == "class" and "::Test" not in name:
                    yield f"{shown(name)} changed, and may be registered as it is made"


def imported_late(old: Record, new: Record) -> str:
    """Why every result may be affected after all, in view of what a finished run has imported."""
    for kind, now in new.imports.items():
        was = old.imports.get(kind, now)
        unknown = sorted({*now.later}.difference(was.modules, was.later))
        if files := _with_effects(unknown, new.modules):
            return f"{shown(files[0])} is now imported"
    return ""


def shown(name: str) -> str:
    """A file or a definition, as a reader would name it."""
    return name.removeprefix(INSTALLED).removesuffix(f"::{EFFECTS}")


def _with_effects(files: Iterable[str], modules: dict[str, Module]) -> list[str]:
    return [file for file in files if modules.get(file, _ABSENT).effects]
