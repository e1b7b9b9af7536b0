"""Notes what an engine runs, imports, reads and starts, and hands that over result by result."""

from __future__ import annotations

import inspect
import os
import re
import sys
import sysconfig
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from multiprocessing import process, reduction
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

import ulpwatch
from ulpwatch.engine.channel import Channel
from ulpwatch.engine.dynamo import hidden_from_dynamo
from ulpwatch.engine.kernels.called import Called
from ulpwatch.engine.on_import import wrap_on_import
from ulpwatch.engine.reach.functions import Functions
from ulpwatch.project.package import installed_as, is_own, is_site
from ulpwatch.protocol import Lines, Seen
from ulpwatch.reach import NATIVE_SOURCES, UNSEEN

#: What these read or start is their own business: source to import or to compile, and caches.
_ON_THEIR_OWN = re.compile(
    r"(importlib\._bootstrap\w*|importlib\.metadata|_frozen_importlib\w*|linecache|platform|tempfile"
    r"|ctypes\.util|_pytest|triton|torch\._(dynamo|inductor|functorch))(\..*)?"
)
_COMPILER = re.compile(r"(^|/)(ninja|c?make|nvcc|hipcc|(\S*-)?(g?cc|[cg]\+\+|clang\S*))(\s|$)")
#: These commands only describe the machine, which the environment covers.
_ASKS_THE_MACHINE = re.compile(r"nvidia-smi|rocminfo|rocm-smi|lscpu|uname|ldconfig|--version")
#: Work that is handed to another process passes through one of these, and raises no audit event.
_TO_A_CHILD = (process.BaseProcess.start, reduction.ForkingPickler.dumps)
_NOT_FILES = ("/proc/", "/sys/", "/dev/", f"{Path(ulpwatch.__file__).parent}/")
_NOTHING = Seen()
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}/"


class Watcher:
    """Make it before any of the project's code is imported.

    Attributes:
        called: `Kernels` fills it.
    """

    def __init__(self, root: Path, channel: Channel) -> None:
        self.called = Called()
        self._root, self._functions = root, Functions()
        self._is_own = cache(self._find_if_own)
        self._ran: list[CodeType] = []
        self._loading: list[CodeType] = []
        self._reads: dict[str, list[CodeType]] = defaultdict(list)
        self._looked_up: dict[str, list[CodeType]] = defaultdict(list)
        self._for_all: set[str] = set()
        self._written: set[str] = set()
        self._watched: dict[str, CodeType] = {}
        self._executed: list[str] = []
        self._known_modules: set[str] = set()
        self._has_started = False
        self._to_a_child = {id(function.__code__) for function in _TO_A_CHILD}
        for function in _TO_A_CHILD:
            self._functions.watch(function.__code__)
        for callback in self._functions.callbacks:
            hidden_from_dynamo(callback)
        self._listen()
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
        if self._has_started and not self._to_a_child.isdisjoint(map(id, ran)):
            self._reads.setdefault(UNSEEN, [])
        reads, self._reads = self._reads, defaultdict(list)
        looked_up, self._looked_up = self._looked_up, defaultdict(list)
        executed, self._executed = self._executed, []
        imported = self._newly_imported()
        seen = Seen(
            code=self._lines(ran),
            reads={file: self._lines(stack) for file, stack in list(reads.items())},
            kernels=tuple(sorted(self.called.kernels)),
            looked_up={file: self._lines(by) for file, by in list(looked_up.items())},
            loading=self._lines(self._loading),
            files_for_all=tuple(self._for_all),
            executed=tuple(executed),
            imported=imported,
            sites=tuple(_sites()) if imported else (),
            at_start=not self._has_started,
            registers=dict(self.called.registers),
            ops=dict(self.called.ops),
        )
        if not self._has_started:
            self._watch_later_imports()
        self._has_started, self._loading, self._for_all = True, [], set()
        self.called.clear()
        return seen

    def _find_if_own(self, file: str) -> bool:
        return not _is_pythons(file) and is_own(_absolute(file), self._root, _sites())

    def _lines(self, codes: Iterable[CodeType]) -> Lines:
        found: dict[str, set[int]] = defaultdict(set)
        for code in codes:
            if self._is_own(file := code.co_filename):
                found[_absolute(file)].add(0 if code.co_name == "<module>" else code.co_firstlineno)
        return {file: tuple(sorted(lines)) for file, lines in found.items()}

    def _newly_imported(self) -> dict[str, str]:
        if len(sys.modules) == len(self._known_modules):
            return {}
        found, modules = {}, dict(sys.modules)
        for name in modules.keys() - self._known_modules:
            if (file := _file_of(modules[name])) and not _is_pythons(file):
                found[file] = str(_held_by(modules[name]).get("__name__", name))
        self._known_modules = set(modules)
        return found

    def _listen(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "exec": self._on_exec,
            "open": self._on_open,
            "os.listdir": self._on_read,
            "os.scandir": self._on_read,
            "ctypes.dlopen": self._on_library,
            "subprocess.Popen": lambda _program, arguments, *_: self._on_command(arguments),
            "os.posix_spawn": lambda _program, arguments, *_: self._on_command(arguments),
            "os.system": self._on_command,
            "os.fork": lambda: self._on_command(""),
            "socket.connect": lambda *_: self._on_command(""),
        }

        at_work: set[int] = set()  # A handler raises events of its own.

        @hidden_from_dynamo
        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers and (thread := threading.get_ident()) not in at_work:
                at_work.add(thread)
                try:
                    handlers[event](*arguments)
                except Exception:  # A test may have mocked what it calls, and must not fail for it.
                    self._reads.setdefault(UNSEEN, [])
                finally:
                    at_work.discard(thread)

        sys.addaudithook(hook)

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
                self._loading += self._ran[before:]

        SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]

    def _on_exec(self, code: object) -> None:
        if isinstance(code, CodeType) and code.co_name == "<module>":
            file = code.co_filename
            if file.endswith(".py") and self._is_own(file) and self._watched.get(file) is not code:
                self._watched[file] = code
                self._executed.append(_absolute(file))
                for function in _functions_in(code):
                    self._functions.watch(function)

    def _noting_what_is_traced(self, run: Callable[..., Any]) -> Callable[..., Any]:
        """Dynamo reads the functions that it traces, and does not run them."""

        def noting(translator: Any) -> Any:
            self.ran(translator.f_code)
            return run(translator)

        return noting

    def _on_open(self, path: object, _mode: object, flags: int) -> None:
        if flags & (os.O_TRUNC | os.O_EXCL) and isinstance(path, str | bytes | os.PathLike):
            self._written.add(_absolute(os.fsdecode(path)))
        elif not flags & os.O_WRONLY:
            self._on_read(path)

    def _on_read(self, path: object) -> None:
        if isinstance(path, str | bytes | os.PathLike) and (stack := self._own_stack()):
            file = _absolute(os.fsdecode(path))
            is_a_librarys = _is_pythons(file) or installed_as(file, _sites())
            if file not in self._written and (self._is_own(file) or not is_a_librarys):
                self._note(file, stack)

    def _on_library(self, path: object) -> None:
        """Loading one registers its ops for every result that follows."""
        if isinstance(path, str) and "/" in path and (stack := self._own_stack()):
            self._loading += stack
            if not installed_as(file := _absolute(path), _sites()):
                self._for_all.add(file)

    def _on_command(self, arguments: object) -> None:
        words = arguments if isinstance(arguments, list | tuple) else [arguments]
        command = " ".join(os.fsdecode(x) if isinstance(x, bytes) else str(x) for x in words)
        if _ASKS_THE_MACHINE.search(command) or not (stack := self._own_stack()):
            return
        if _COMPILER.search(command.partition(" ")[0]):  # Ninja opens no header that is unchanged.
            self._loading += stack
            self._for_all.add(NATIVE_SOURCES)
        elif self._has_started:  # What one leaves at the start is seen as it is read.
            self._note(UNSEEN, stack)

    def _note(self, file: str, stack: list[CodeType]) -> None:
        if not self._has_started or any(code.co_name == "<module>" for code in stack):
            self._for_all.add(file)
        else:
            self._reads[file] += stack

    def _own_stack(self) -> list[CodeType]:
        """The project's functions that are running. None if a library acts for itself."""
        stack: list[CodeType] = []
        frame: FrameType | None = sys._getframe()
        while frame := frame and frame.f_back:
            name = str(frame.f_globals.get("__name__"))
            if self._is_own(frame.f_code.co_filename):
                stack.append(frame.f_code)
            elif not stack and _ON_THEIR_OWN.fullmatch(name):
                break
        return stack


def _functions_in(code: CodeType) -> Iterator[CodeType]:
    """Each one slows every look, so tests are left out, and so is what runs as part of another."""
    for one in code.co_consts:
        if isinstance(one, CodeType):
            is_a_function = one.co_flags & inspect.CO_OPTIMIZED and not one.co_name.endswith(
                "comp>"
            )
            if is_a_function and not (
                one.co_name.startswith("test") and "test" in one.co_filename.rpartition("/")[2]
            ):
                yield one
            yield from _functions_in(one)


def _sites() -> list[str]:
    return [one for one in map(str, sys.path) if one.startswith("/") and is_site(one)]


def _absolute(file: str) -> str:
    return file if file.startswith("<") else os.path.abspath(file)  # noqa: PTH100


def _held_by(module: object) -> dict[str, Any]:
    """A lazy module would import all that it holds if it were asked for an attribute."""
    is_a_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_a_module else {}


def _file_of(module: object) -> str:
    file = _held_by(module).get("__file__")
    return _absolute(file) if isinstance(file, str) and file.startswith("/") else ""


def _is_pythons(file: str) -> bool:
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file
    return is_standard or file.startswith(_NOT_FILES)
