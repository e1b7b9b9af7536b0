"""Notes the Triton kernels that are launched or traced, and the registers that they take."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

from ulpwatch.engine.dynamo import hidden_from_dynamo, passed_over_by_dynamo
from ulpwatch.engine.kernels.called import Called, place_of
from ulpwatch.engine.kernels.package import Package
from ulpwatch.engine.on_import import Function, wrap_on_import
from ulpwatch.reach import Registers

JIT = "triton.runtime.jit"
#: Triton counts a thread's local memory in words of this many bytes.
_WORD = 4


class TritonKernels:
    """On a GPU a kernel's Python never runs, so only this shows that a result depends on it."""

    def __init__(self, package: Package, called: Called) -> None:
        self._package, self._called = package, called
        # A warm-up compiles a kernel that is then launched directly. Inductor launches a copy.
        wrap_on_import(JIT, "JITFunction.run", lambda run: self._noting(run, 0))
        wrap_on_import(
            "torch._higher_order_ops.triton_kernel_wrap",
            "KernelSideTable.add_kernel",
            lambda add: self._noting(add, 1),
        )

    @hidden_from_dynamo
    def note(self, kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Gives the kernel's place, or "" if it is another library's."""
        if not (function := _function_of(kernel)):
            return ""
        if (place := place_of(function.__code__)) in self._called.kernels:
            return place
        if not self._package.is_own(function):
            return ""
        self._called.kernels.add(place)
        self._called.ran.append(function.__code__)
        kind = sys.modules[JIT].KernelInterface
        for value in (*args, *kwargs.values()):
            if isinstance(value, kind) and (helper := _function_of(value)):
                self._called.ran.append(helper.__code__)
        return place

    @hidden_from_dynamo
    def note_registers(self, place: str, kernel: Any, compiled: Any) -> None:
        """The autotuner's choice rests on timings, so each of its choices is kept apart."""
        if not place or getattr(compiled, "n_spills", None) is None:
            return
        while hasattr(kernel, "fn"):
            if len(getattr(kernel, "configs", ())) > 1 and hasattr(kernel, "best_config"):
                place += f" with {config_name(kernel.best_config)}"
            kernel = kernel.fn
        known, used = self._called.registers, Registers(compiled.n_spills * _WORD, compiled.n_regs)
        known[place] = max(known.get(place, used), used)

    def _noting(self, method: Function, position: int) -> Function:
        @passed_over_by_dynamo
        def noting(*args: Any, **kwargs: Any) -> Any:
            self.note(args[position], args[position + 1 :], kwargs)
            return method(*args, **kwargs)

        return noting


def config_name(config: Any) -> str:
    settings = config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages}
    if config.num_ctas not in (None, 1):
        settings["num_ctas"] = config.num_ctas
    if config.maxnreg is not None:
        settings["maxnreg"] = config.maxnreg
    return ",".join(f"{key}={value}" for key, value in settings.items())


def _function_of(kernel: Any) -> FunctionType | None:
    """A kernel holds its function as `fn`, and so does each wrapper the next one inside."""
    while kernel is not None and not isinstance(kernel, FunctionType):
        kernel = getattr(kernel, "fn", None)
    return kernel
