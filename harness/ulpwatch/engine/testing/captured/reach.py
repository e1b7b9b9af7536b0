"""Notes which ops a test calls, and enough about the calls to choose a few that are cheap."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.kernels.calls import KernelCall
from ulpwatch.engine.kernels.package import Package
from ulpwatch.reach import OpCalls

#: Later kernels of a test are not looked at, or a long loop of quick ones would be slowed.
_MOST_KERNELS = 256
#: With fewer elements than this in each tensor, most layouts are the same.
_FEWEST_ELEMENTS = 8


class Reached:
    """A listener for `Kernels`. It keeps no tensor."""

    def __init__(self, package: Package) -> None:
        self._package, self._left, self._traces = package, _MOST_KERNELS, False
        self._elements: dict[str, int] = {}
        self._traits: dict[str, set[str]] = {}

    def __call__(self, call: KernelCall) -> None:
        if not self._left:
            return
        self._left -= 1
        op = self._package.outermost(call.caller, call.name)
        tensors = _tensors((*call.args, *call.kwargs.values()))
        if not are_real(tensors):
            self._traces = True
            return
        if not (op and tensors):
            return
        with torch._C.DisableTorchFunction():
            self._elements[op] = self._elements.get(op, 0) + sum(map(Tensor.numel, tensors))
            traits = self._traits.setdefault(op, set())
            if not is_trivial(tensors):
                traits.add(f"{call.name or call.caller.f_lineno} {len(tensors)} {tensors[0].dtype}")
                if any(tensor.requires_grad for tensor in tensors):
                    traits.add("gradient")
                if tensors[0].dim() and tensors[0].shape[-1].bit_count() > 1:
                    traits.add("a width that is no power of two")  # It takes a kernel's masks.

    def ops(self) -> dict[str, OpCalls]:
        return {
            op: OpCalls(n, tuple(sorted(self._traits[op])), self._traces)
            for op, n in self._elements.items()
        }


def are_real(tensors: Iterable[Tensor]) -> bool:
    """Whether an op is computing values, and is not being traced or transformed."""
    if torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
        return False
    if torch._C._is_tracing() or torch.compiler.is_compiling():
        return False
    with torch._C.DisableTorchFunction():
        return not any(x.is_meta or isinstance(x, torch._subclasses.FakeTensor) for x in tensors)


def is_trivial(tensors: Iterable[Tensor]) -> bool:
    return all(tensor.numel() < _FEWEST_ELEMENTS for tensor in tensors)


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif type(value) in (list, tuple):
            found += (item for item in value[:_MOST_KERNELS] if isinstance(item, Tensor))
    return found
