"""Sees each call of a custom op or an extension function, and each launch of a Triton kernel.

It stays in place while cases and tests run as they are written. So it only passes each call on,
and does so below the level that Dynamo looks at.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import ExtensionFileLoader
from operator import attrgetter
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any, NamedTuple

import torch
from torch.autograd.function import _SingleLevelFunction

from ulpwatch.engine.dynamo import hidden_from_dynamo, passed_over_by_dynamo
from ulpwatch.engine.kernels.called import Called
from ulpwatch.engine.kernels.package import Package
from ulpwatch.engine.kernels.registrations import Registrations
from ulpwatch.engine.kernels.triton import JIT, TritonKernels
from ulpwatch.engine.on_import import Function, wrap_on_import
from ulpwatch.reach import CUSTOM_OP

__tracebackhide__ = True

#: Torch registers these namespaces only when their modules are imported.
_LATE_NAMESPACES = {"inductor", "export", "onnx", "prims", "quantized_decomposed", "debugprims"}


class KernelCall(NamedTuple):
    """`function` is None for a Triton kernel, which only its launcher knows how to call."""

    name: str
    function: Callable[..., Any] | None
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    caller: FrameType


class Kernels:
    """Notes the project's own in `called`. Make it before the package is imported.

    Attributes:
        listener: Is told of each call before it is made, unless that is part of a backward pass.
    """

    def __init__(self, package: Package, called: Called) -> None:
        self.listener: Callable[[KernelCall], None] | None = None
        self._package, self._called = package, called
        self._registrations = Registrations(package, called)
        self._triton = TritonKernels(package, called)
        wrap_on_import(JIT, "KernelInterface.__getitem__", self._with_launches)
        self._extensions: set[str] = set()
        self._watch_ops()
        self._watch_extensions()

    @hidden_from_dynamo
    def tell(self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if name in self._extensions:
            self._called.kernels.add(name)
        if self.listener and torch._C._current_graph_task_id() == -1:
            self.listener(KernelCall(name, function, args, kwargs, sys._getframe(2)))

    def _with_launches(self, with_grid: Function) -> Function:
        @passed_over_by_dynamo
        def __getitem__(kernel: Any, grid: Any) -> Any:
            launch = with_grid(kernel, grid)

            @passed_over_by_dynamo
            def told(*args: Any, **kwargs: Any) -> Any:
                self.tell("", None, args, kwargs)
                place = self._triton.note(kernel, args, kwargs)
                compiled = launch(*args, **kwargs)
                self._triton.note_registers(place, kernel, compiled)
                return compiled

            return told

        return __getitem__

    def _watch_ops(self) -> None:
        names = torch._C._dispatch_get_all_op_names()
        of_torch = {name.partition("::")[0] for name in names} | _LATE_NAMESPACES | {"prim"}
        own, called = self._registrations.own, self._called.kernels

        def watch(kind: Any, name_of: Callable[[Any], str]) -> None:
            call = kind.__call__

            @passed_over_by_dynamo
            def __call__(op: Any, /, *args: Any, **kwargs: Any) -> Any:
                if known_as := own.get(name_of(op)):
                    called.add(known_as)
                if self.listener:
                    namespace, _, name = name_of(op).partition("::")
                    if namespace not in of_torch:
                        self.tell(f"{CUSTOM_OP}{namespace}.{name}", op, args, kwargs)
                return call(op, *args, **kwargs)

            kind.__call__ = __call__

        watch(torch._ops.OpOverload, attrgetter("_name"))
        watch(torch._ops.OpOverloadPacket, attrgetter("_qualified_op_name"))

    def watch_autograd_functions(self) -> None:
        """Only the listener is told of these.

        `Function.apply` hands over to its base class, which has no `apply` of its own.
        """

        @cache
        @hidden_from_dynamo
        def name_of(kind: type) -> str:
            file = getattr(sys.modules.get(kind.__module__), "__file__", None)
            is_own = self._package.holds(kind.__module__, file)
            return f"{kind.__module__}.{kind.__name__}" if is_own else ""

        @passed_over_by_dynamo
        def apply(kind: Any, *args: Any, **kwargs: Any) -> Any:
            if self.listener and (name := name_of(kind)):
                self.tell(name, kind.apply, args, kwargs)
            return super(_SingleLevelFunction, kind).apply(*args, **kwargs)  # type: ignore[misc]

        _SingleLevelFunction.apply = classmethod(apply)  # type: ignore[attr-defined]

    def _watch_extensions(self) -> None:
        execute = ExtensionFileLoader.exec_module

        def exec_module(loader: ExtensionFileLoader, module: ModuleType) -> None:
            execute(loader, module)
            is_own = self._package.holds(loader.name, loader.path)
            for name, function in list(vars(module).items()):
                # A build often installs its extension beside the package, under another name.
                if isinstance(function, BuiltinFunctionType) and (
                    is_own or ("." not in loader.name and _is_bound_by_pybind(function))
                ):
                    known_as = f"{loader.name}.{name}"
                    vars(module)[name] = _Extension(self, known_as, function)
                    if is_own or self._registrations.asker():
                        self._extensions.add(known_as)
                        self._called.ops[known_as] = ""

        ExtensionFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]


class _Extension:
    """Stands in for a function of an extension. A Python function would bind itself as a method."""

    def __init__(self, kernels: Kernels, name: str, function: Any) -> None:
        self._kernels, self._name, self.__wrapped__ = kernels, name, function
        self.__name__ = self.__qualname__ = function.__name__
        self.__doc__, self.__module__ = function.__doc__, function.__module__

    @passed_over_by_dynamo
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling():
            self._kernels.tell(self._name, self, args, kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(self.__name__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _is_bound_by_pybind(function: BuiltinFunctionType) -> bool:
    return type(function.__self__).__name__.startswith(("PyCapsule", "pybind11"))
