"""Tells the ops that a project registers from those of PyTorch and of other libraries."""

from __future__ import annotations

import sys
from functools import wraps
from types import FrameType
from typing import Any

import torch

from ulpwatch.engine.dynamo import hidden_from_dynamo
from ulpwatch.engine.kernels.called import Called, place_of
from ulpwatch.engine.kernels.package import Owner, Package
from ulpwatch.engine.on_import import Function, wrap_on_import
from ulpwatch.reach import CUSTOM_OP

#: These only pass on a request to define an op or to load a library.
_TORCH = ("library", "_library", "_ops", "_classes", "_custom_op", "_custom_ops", "utils")
_PASSING_ON = tuple(
    f"{name}." for name in ("ulpwatch", *sys.stdlib_module_names, *(f"torch.{x}" for x in _TORCH))
)


class Registrations:
    """Make it before the package is imported.

    Attributes:
        own: What each of the project's ops is called as, by its names in the dispatcher.
    """

    def __init__(self, package: Package, called: Called) -> None:
        self._package, self._called = package, called
        self.own: dict[str, str] = {}
        wrap_on_import("torch.library", "Library.define", self._defining)
        wrap_on_import("importlib.machinery", "ExtensionFileLoader.create_module", self._loading)
        wrap_on_import("ctypes", "CDLL.__init__", self._loading)

    def asker(self) -> FrameType | None:
        """The project's code that is now defining an op or loading a library, if it is its own."""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_name != "<module>" and _passes_on(frame):
            frame = frame.f_back
        is_own = frame and self._package.owner(frame) in (Owner.PACKAGE, Owner.TEST)
        return frame if is_own else None

    def _defining(self, define: Function) -> Function:
        @hidden_from_dynamo
        @wraps(define)
        def defining(library: Any, schema: str, *args: Any, **kwargs: Any) -> Any:
            defined = define(library, schema, *args, **kwargs)
            if frame := self.asker():
                name = schema.partition("(")[0].rpartition("::")[2].strip()
                self._add(f"{library.ns}::{name}", place_of(frame.f_code, frame.f_lineno))
            return defined

        return defining

    def _loading(self, load: Function) -> Function:
        @hidden_from_dynamo
        def loading(*args: Any, **kwargs: Any) -> Any:
            if not self.asker():
                return load(*args, **kwargs)
            before = set(torch._C._dispatch_get_all_op_names())
            loaded = load(*args, **kwargs)
            for name in set(torch._C._dispatch_get_all_op_names()) - before:
                self._add(name, "")
            return loaded

        return loading

    def _add(self, overload: str, place: str) -> None:
        op = overload.partition(".")[0]
        name = self.own[op] = self.own[overload] = CUSTOM_OP + op.replace("::", ".")
        self._called.ops[name] = place


def _passes_on(frame: FrameType) -> bool:
    return f"{frame.f_globals.get('__name__')}.".startswith(_PASSING_ON)
