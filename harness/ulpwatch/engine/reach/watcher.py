"""Notes what an engine runs and imports, and tells the runner result by result."""

from __future__ import annotations

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from importlib.machinery import SourceFileLoader
from multiprocessing import process, reduction
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ulpwatch.engine.channel import Channel
from ulpwatch.engine.dynamo import hidden_from_dynamo
from ulpwatch.engine.kernels.called import Called
from ulpwatch.engine.on_import import wrap_on_import
from ulpwatch.engine.reach.access import Access
from ulpwatch.engine.reach.functions import Functions
from ulpwatch.engine.reach.places import (
    absolute,
    is_generated,
    is_the_machines,
    is_the_projects,
    sites,
)
from ulpwatch.protocol.common import Lines, Seen
from ulpwatch.reach import UNSEEN

#: Work that is handed to another process passes through one of these, and raises no audit event.
_TO_A_CHILD = (process.BaseProcess.start, reduction.ForkingPickler.dumps)
_NOTHING = Seen()


class Watcher:
    """Make it before any of the project's code is imported.

    Attributes:
        called: `Kernels` fills it.
    """

    def __init__(self, root: Path, channel: Channel) -> None:
        self.called = Called()
        self._functions, self._is_own = Functions(), cache(partial(is_the_projects, root=root))
        self._ran: list[CodeType] = []
        self._looked_up: dict[str, list[CodeType]] = defaultdict(list)
        self._watched: dict[str, CodeType] = {}
        self._executed: list[str] = []
        self._known_modules: set[str] = set()
        self._to_a_child = {id(function.__code__) for function in _TO_A_CHILD}
        for function in _TO_A_CHILD:
            self._functions.watch(function.__code__)
        for callback in self._functions.callbacks:
            hidden_from_dynamo(callback)
        self._access = Access(self._is_own, self._on_exec)
        self._watch_lookups()
        traces = ("torch._dynamo.symbolic_convert", "InstructionTranslatorBase.run")
        wrap_on_import(*traces, self._noting_what_is_traced)
        self._channel, channel.before_answering = channel, self.tell

    def ran(self, code: CodeType) -> None:
        """For a function that is used without being run."""
        self._ran.append(code)

    def tell(self) -> Seen:
        """Sends the runner all since the last time. The first time, that is how it started."""
        if (seen := self._take()) != _NOTHING:
            self._channel.tell(seen)
        return seen

    def _take(self) -> Seen:
        ran, self._ran = [*self._ran, *self.called.ran, *self._functions.take()], []
        access = self._access
        if access.has_started and not self._to_a_child.isdisjoint(map(id, ran)):
            access.reads.setdefault(UNSEEN, [])
        reads, for_all, loading = access.reads, access.for_all, access.loading
        access.clear()
        looked_up, self._looked_up = self._looked_up, defaultdict(list)
        executed, self._executed = self._executed, []
        imported = self._newly_imported()
        seen = Seen(
            code=self._lines(ran),
            reads={file: self._lines(stack) for file, stack in list(reads.items())},
            kernels=tuple(sorted(self.called.kernels)),
            looked_up={file: self._lines(by) for file, by in list(looked_up.items())},
            loading=self._lines(loading),
            files_for_all=tuple(for_all),
            executed=tuple(executed),
            imported=imported,
            sites=tuple(sites()) if imported else (),
            at_start=not access.has_started,
            registers=dict(self.called.registers),
            ops=dict(self.called.ops),
        )
        if not access.has_started:
            access.has_started = True
            self._watch_later_imports()
        self.called.clear()
        return seen

    def _lines(self, codes: Iterable[CodeType]) -> Lines:
        found: dict[str, set[int]] = defaultdict(set)
        for code in codes:
            if self._is_own(file := code.co_filename):
                found[absolute(file)].add(0 if code.co_name == "<module>" else code.co_firstlineno)
        return {file: tuple(sorted(lines)) for file, lines in found.items()}

    def _newly_imported(self) -> dict[str, str]:
        if len(sys.modules) == len(self._known_modules):
            return {}
        found, modules = {}, dict(sys.modules)
        for name in modules.keys() - self._known_modules:
            if (file := _file_of(modules[name])) and not (
                is_the_machines(file) or is_generated(file)
            ):
                found[file] = str(_held_by(modules[name]).get("__name__", name))
        self._known_modules = set(modules)
        return found

    def _watch_lookups(self) -> None:
        """`importlib.import_module` raises no audit event for a module that is imported already."""
        bootstrap = sys.modules["_frozen_importlib"]
        find = bootstrap._gcd_import

        @hidden_from_dynamo
        def noting(*arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            module, caller = find(*arguments, **options), sys._getframe(1).f_back
            if caller and self._is_own(caller.f_code.co_filename) and (file := _file_of(module)):
                self._looked_up[file].append(caller.f_code)
            return module

        vars(bootstrap)["_gcd_import"] = noting

    def _watch_later_imports(self) -> None:
        """What runs in an import counts for all results, even if a result begins that import."""
        execute = SourceFileLoader.exec_module

        @hidden_from_dynamo
        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            __tracebackhide__ = True
            if not self._is_own(loader.path):
                return execute(loader, module)
            self._ran += self._functions.take()
            before = len(self._ran)
            try:
                return execute(loader, module)
            finally:
                self._ran += self._functions.take()
                self._access.loading += self._ran[before:]

        SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]

    def _on_exec(self, code: object) -> None:
        if isinstance(code, CodeType) and code.co_name == "<module>":
            file = code.co_filename
            if file.endswith(".py") and self._is_own(file) and self._watched.get(file) is not code:
                self._watched[file] = code
                self._executed.append(absolute(file))
                for function in _functions_in(code):
                    self._functions.watch(function)

    def _noting_what_is_traced(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """Dynamo reads the functions that it traces, and does not run them."""

        def noting(translator: Any) -> Any:
            self.ran(translator.f_code)
            return run(translator)

        return noting


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    """Each one slows every look, so tests are left out, and so is what runs as part of another."""
    for one in code.co_consts:
        if isinstance(one, CodeType):
            name, file = one.co_name, one.co_filename.rpartition("/")[2]
            is_left_out = name.endswith("comp>") or (name.startswith("test") and "test" in file)
            if one.co_flags & inspect.CO_OPTIMIZED and not is_left_out:
                yield one
            yield from _functions_in(one)


def _held_by(module: object) -> dict[str, Any]:
    """A lazy module would import all that it holds if it were asked for an attribute."""
    is_a_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_a_module else {}


def _file_of(module: object) -> str:
    file = _held_by(module).get("__file__")
    return absolute(file) if isinstance(file, str) and file.startswith("/") else ""
