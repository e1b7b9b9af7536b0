"""Follows the names in a record's definitions, to all else that they may use.

Seeing a function run is not enough. A constant never runs, Triton and TorchScript compile their
functions from source, and a cache hands one test what another computed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cache, cached_property

from ulpwatch.impact.definitions import ANY_TEXT, is_a_test
from ulpwatch.impact.syntax import ANY_MODULE, OWN_MODULE
from ulpwatch.reach import Definition, Record


class Use(Enum):
    """How a definition is come upon."""

    #: By its name. All that it names counts too.
    NAMED = auto()
    #: As one entry of a table or a module, of which few may be used. A plain function is then left
    #: out, as it is seen if it runs.
    LISTED = auto()
    #: Under a function that may keep its results, and so ran its callees for an earlier result.
    #: Even the entries of a table count.
    KEPT = auto()
    #: During an import, when every function that matters is seen to run.
    IMPORTING = auto()


Step = tuple[str, Use]
#: The suffix of a node that stands for a whole module, and the name of one for its effects.
WHOLE_MODULE, EFFECTS = "::<module>", "<effects>"


class Graph:
    """Its nodes are definitions, files, whole modules, and the names of other libraries."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._files: dict[str, list[str]] = defaultdict(list)
        for file, module in record.modules.items():
            self._files[module.name].append(file)
        self._packages = {
            name.rsplit(".", n)[0] for name in self._files for n in range(name.count(".") + 1)
        }
        self.targets = cache(self._find_targets)
        self._members: dict[tuple[str, str], frozenset[str]] = {}
        self._resolving: set[tuple[str, str]] = set()

    def closure(self, names: Iterable[str], use: Use = Use.NAMED) -> set[str]:
        return {node for node, _ in self.walk((name, use) for name in names)}

    def walk(self, starts: Iterable[Step]) -> dict[Step, list[Step]]:
        """Every step that can be reached, each with those that lead straight to it."""
        sources: dict[Step, list[Step]] = {start: [] for start in starts}
        waiting = list(sources)
        while waiting:
            step = waiting.pop()
            for following in self._following(*step):
                if following not in sources:
                    sources[following] = []
                    waiting.append(following)
                sources[following].append(step)
        return sources

    def definition(self, node: str) -> Definition | None:
        file, _, name = node.partition("::")
        module = self._record.modules.get(file)
        return module.definitions.get(name) if module else None

    def _following(self, node: str, use: Use) -> Iterator[Step]:
        kind = own.kind if (own := self.definition(node)) else None
        if use in (Use.NAMED, Use.LISTED):
            if kind == "table" or node.endswith(WHOLE_MODULE):
                use = Use.LISTED
            elif kind in ("wrapped", "value") or (kind == "function" and own and own.writes):
                use = Use.KEPT
            elif kind == "statement":
                use = Use.NAMED
        if node == ANY_MODULE and use is not Use.IMPORTING:
            yield ANY_TEXT, use
        for target in (*self.targets(node), *self._writers.get(node, ())):
            kind = found.kind if (found := self.definition(target)) else None
            if kind == "function" and use in (Use.LISTED, Use.IMPORTING):
                continue
            if use is not Use.IMPORTING or (kind != "wrapped" and target != ANY_TEXT):
                yield target, use

    def writers(self, node: str) -> frozenset[str]:
        """The definitions that change its object."""
        return frozenset(self._writers.get(node, ()))

    @cached_property
    def _writers(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for file, module in self._record.modules.items():
            for name, definition in module.definitions.items():
                for written in definition.writes:
                    for node in self._resolve(file, written):
                        if self.definition(node):
                            found[node].append(f"{file}::{name}")
        return dict(found)

    @cached_property
    def _methods(self) -> dict[str, list[str]]:
        """A class does not stand for its tests, or each would reach all that the others do."""
        found = defaultdict(list)
        for file, module in self._record.modules.items():
            for name in module.definitions:
                if "." in name and not is_a_test(name):
                    found[f"{file}::{name.partition('.')[0]}"].append(f"{file}::{name}")
        return dict(found)

    def _find_targets(self, node: str) -> frozenset[str]:
        """All that a node names."""
        file, _, name = node.partition("::")
        if (module := self._record.modules.get(file)) is None or not name:
            return frozenset()
        found = set(self._record.reads.get(node, ()))
        if node.endswith(WHOLE_MODULE):
            bound = [key for key in module.definitions if key.isidentifier()]
            uses: Iterable[str] = [*bound, *module.definitions.get("*", _NO).uses]
        elif name == EFFECTS:
            uses = module.effects_use
        else:
            uses = module.definitions.get(name, _NO).uses
            found.update(self._methods.get(node, ()))
            if (owner := name.partition(".")[0]) != name and owner in module.definitions:
                found.add(f"{file}::{owner}")
        for use in uses:
            found |= self._resolve(file, use)
        return frozenset(found)

    def _resolve(self, file: str, use: str) -> frozenset[str]:
        """What a dotted name, or an import, stands for in a file."""
        if use in (ANY_MODULE, ANY_TEXT):
            return frozenset([use])
        if use == OWN_MODULE:
            return frozenset([file + WHOLE_MODULE])
        if ":" not in use:
            return self._member(file, use)
        module, _, name = use.partition(":")
        return self._in_module(self._absolute(file, module), name.removesuffix("*"))

    def _absolute(self, file: str, module: str) -> str:
        if not (level := len(module) - len(module.lstrip("."))):
            return module
        parts = self._record.modules[file].name.split(".")
        kept = len(parts) - level + file.endswith("__init__.py")
        return ".".join(filter(None, [*parts[:kept], module[level:]]))

    def _in_module(self, module: str, name: str) -> frozenset[str]:
        if module not in self._packages:
            return frozenset([f"{module}:{name}"])
        files = self._files.get(module, ())
        if not name:
            inside = (x for x in self._files if x.rpartition(".")[0] == module)
            return frozenset(
                x + WHOLE_MODULE for one in (module, *inside) for x in self._files.get(one, ())
            )
        first, _, rest = name.partition(".")
        found = frozenset[str]().union(*(self._member(file, name) for file in files))
        if f"{module}.{first}" in self._packages:
            # A package often binds the name of a module to a function from it.
            is_rebound = not rest and any(map(self.definition, found))
            found |= frozenset() if is_rebound else self._in_module(f"{module}.{first}", rest)
        if not found:  # It is native, or is made when it is asked for.
            lazy = (self._member(file, "__getattr__") for file in files)
            return frozenset([f"{module}:{name}"]).union(*lazy)
        return found

    def _member(self, file: str, name: str) -> frozenset[str]:
        if (found := self._members.get((file, name))) is None:
            found = self._find_member(file, name)
            if not self._resolving:  # Within a cycle of imports, an answer may be partial.
                self._members[file, name] = found
        return found

    def _find_member(self, file: str, name: str) -> frozenset[str]:
        """A name that a module defines, imports, or gets with `import *`."""
        definitions = self._record.modules[file].definitions
        first, dot, rest = name.partition(".")
        if first == "*" or (file, first) in self._resolving:  # Imports may form a cycle.
            return frozenset()
        self._resolving.add((file, first))
        own, found = definitions.get(first, _NO), set[str]()
        if own is not _NO and own.kind != "import":
            found.add(f"{file}::{first}")
        if own.kind in ("import", "alias", "value", "class"):
            for origin in (use for use in own.uses if ":" in use):
                found |= self._resolve(file, origin + (rest if origin[-1] == ":" else dot + rest))
        for star in definitions.get("*", _NO).uses:
            module = self._absolute(file, star.partition(":")[0])
            if module not in self._packages and own is _NO:
                found.add(star)
            for other in self._files.get(module, ()):
                found |= self._exported(other, first, name)
        self._resolving.remove((file, first))
        return frozenset(found)

    def _exported(self, file: str, first: str, name: str) -> frozenset[str]:
        module = self._record.modules[file]
        if module.exports is not None:
            return self._in_module(module.name, name) if first in module.exports else frozenset()
        found = self._member(file, name)
        return found | {f"{file}::__all__"} if found and "__all__" in module.definitions else found


_NO = Definition("statement", "")
