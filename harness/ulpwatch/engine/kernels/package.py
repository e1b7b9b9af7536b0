"""Whose code a frame runs, and which call of a test into the package it belongs to."""

from __future__ import annotations

import sys
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from pathlib import Path
from types import FrameType, FunctionType

from ulpwatch.project.package import package_names

#: A call that comes through these is made by a traced graph, and not as a user would make it.
_TRACERS = tuple(
    f"torch.{name}."
    for name in ("_dynamo", "_inductor", "_functorch", "_export", "_subclasses", "export", "fx")
)
_INSTALLED = frozenset({"site-packages", "dist-packages"})


class Owner(Enum):
    TEST = auto()
    PACKAGE = auto()
    LIBRARY = auto()
    TRACER = auto()
    #: The harness calls the package as a test does.
    HARNESS = auto()
    #: The harness passes on the call of a kernel.
    KERNEL = auto()


class Package:
    """The code under test: what lies in the checkout, or was built or installed from it."""

    def __init__(self, root: Path, is_test_code: Callable[[str], bool]) -> None:
        self._root, self._is_test_code = root, is_test_code
        self._owner_of_file = cache(self._find_owner)

    def holds(self, module: str, file: str | None) -> bool:
        return file is not None and self._owner_of_file(module, file) is Owner.PACKAGE

    def is_own(self, function: FunctionType) -> bool:
        """Whether it is the package's or the tests'."""
        owner = self._owner_of_file(function.__module__ or "", function.__code__.co_filename)
        return owner in (Owner.PACKAGE, Owner.TEST)

    def owner(self, frame: FrameType) -> Owner:
        code = frame.f_code
        owner = self._owner_of_file(frame.f_globals.get("__name__") or "", code.co_filename)
        if owner is Owner.TRACER and code.co_qualname.startswith("DisableContext."):
            return Owner.LIBRARY  # This is `torch.compiler.disable`.
        return owner

    def is_a_test(self, caller: FrameType | None) -> bool:
        """Whether a test is making a call, by itself or through a library such as `torch.nn`."""
        while caller and (owner := self.owner(caller)) is Owner.LIBRARY:
            caller = caller.f_back
        return caller is not None and owner is Owner.TEST

    def outermost(self, caller: FrameType | None, kernel: str) -> str:
        """The op that a test called, when `caller` calls a kernel. It is empty if there is none.

        An inner function may rely on what its caller has done, such as `.contiguous()`. `kernel`
        names the op if the test called the kernel itself.
        """
        op, is_traced = kernel, False
        while caller:
            match self.owner(caller):
                case Owner.TEST | Owner.HARNESS:
                    return "" if is_traced else op
                case Owner.KERNEL:  # The kernel that is running has been told of.
                    return ""
                case Owner.TRACER:
                    is_traced = True
                case Owner.PACKAGE:
                    is_traced, name = False, caller.f_code.co_qualname
                    if name.endswith(("<module>", ".__init__", ".__new__")):
                        op = ""
                    elif "<" not in name:  # A wrapper goes by the name of what it wraps.
                        op = f"{caller.f_globals['__name__']}.{name}"
            caller = caller.f_back
        return ""

    def _find_owner(self, module: str, file: str) -> Owner:
        top = module.partition(".")[0]
        if top == "ulpwatch":
            return Owner.KERNEL if module == "ulpwatch.engine.kernels.calls" else Owner.HARNESS
        if f"{module}.".startswith(_TRACERS) or file.startswith("<eval_with_key>"):
            return Owner.TRACER
        if top in ("torch", "triton") or top in sys.stdlib_module_names or file.startswith("<"):
            return Owner.LIBRARY
        if self._is_test_code(file):
            return Owner.TEST
        path = Path(file)
        is_checked_out = path.is_relative_to(self._root) and _INSTALLED.isdisjoint(path.parts)
        is_own = is_checked_out or top in package_names(self._root)
        return Owner.PACKAGE if is_own else Owner.LIBRARY
