"""Notes the files, libraries and processes that the project opens, by audit events."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from ulpwatch.engine.dynamo import hidden_from_dynamo
from ulpwatch.engine.reach.places import absolute, is_the_machines, sites
from ulpwatch.project.package import installed_as
from ulpwatch.reach import NATIVE_SOURCES, UNSEEN

#: What these read or start is their own business: source to import or to compile, and caches.
_ON_THEIR_OWN = re.compile(
    r"(importlib\._bootstrap\w*|importlib\.metadata|_frozen_importlib\w*|linecache|platform|tempfile"
    r"|ctypes\.util|_pytest|triton|torch\._(dynamo|inductor|functorch))(\..*)?"
)
_COMPILER = re.compile(r"(^|/)(ninja|c?make|nvcc|hipcc|(\S*-)?(g?cc|[cg]\+\+|clang\S*))(\s|$)")
#: These commands only describe the machine, which the environment covers.
_ASKS_THE_MACHINE = re.compile(r"nvidia-smi|rocminfo|rocm-smi|lscpu|uname|ldconfig|--version")


class Access:
    """It listens for the rest of the process's life.

    Attributes:
        has_started: Whether the suites or the tests have been imported.
        reads: Each file that was read, with the functions that were running then.
        for_all: The libraries, and the files that were read during an import.
        loading: The functions that were running while a library was compiled or loaded.
    """

    def __init__(self, is_own: Callable[[str], bool], on_exec: Callable[[object], None]) -> None:
        """`on_exec` is given the code of each module as it is imported, among other code."""
        self.has_started, self._is_own, self._written = False, is_own, set[str]()
        self.clear()
        self._listen(on_exec)

    def clear(self) -> None:
        self.reads: dict[str, list[CodeType]] = defaultdict(list)
        self.for_all: set[str] = set()
        self.loading: list[CodeType] = []

    def _listen(self, on_exec: Callable[[object], None]) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "exec": on_exec,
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
                    self.reads.setdefault(UNSEEN, [])
                finally:
                    at_work.discard(thread)

        sys.addaudithook(hook)

    def _on_open(self, path: object, _mode: object, flags: int) -> None:
        if flags & (os.O_TRUNC | os.O_EXCL) and isinstance(path, str | bytes | os.PathLike):
            self._written.add(absolute(os.fsdecode(path)))
        elif not flags & os.O_WRONLY:
            self._on_read(path)

    def _on_read(self, path: object) -> None:
        if isinstance(path, str | bytes | os.PathLike) and (stack := self._own_stack()):
            file = absolute(os.fsdecode(path))
            is_a_librarys = is_the_machines(file) or installed_as(file, sites())
            if file not in self._written and (self._is_own(file) or not is_a_librarys):
                self._note(file, stack)

    def _on_library(self, path: object) -> None:
        """Loading one registers its ops for every result that follows."""
        if isinstance(path, str) and "/" in path and (stack := self._own_stack()):
            self.loading += stack
            if not installed_as(file := absolute(path), sites()):
                self.for_all.add(file)

    def _on_command(self, arguments: object) -> None:
        words = arguments if isinstance(arguments, list | tuple) else [arguments]
        command = " ".join(os.fsdecode(x) if isinstance(x, bytes) else str(x) for x in words)
        if _ASKS_THE_MACHINE.search(command) or not (stack := self._own_stack()):
            return
        if _COMPILER.search(command.partition(" ")[0]):  # Ninja opens no header that is unchanged.
            self.loading += stack
            self.for_all.add(NATIVE_SOURCES)
        elif self.has_started:  # What one leaves at the start is seen as it is read.
            self._note(UNSEEN, stack)

    def _note(self, file: str, stack: list[CodeType]) -> None:
        if not self.has_started or any(code.co_name == "<module>" for code in stack):
            self.for_all.add(file)
        else:
            self.reads[file] += stack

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
