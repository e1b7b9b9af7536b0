"""Finds outputs that are left partly unwritten, and reads or writes past the end of a tensor."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.probes.context import ProbeContext, status_of
from ulpwatch.engine.probes.guarding import MARGIN, movable, relaid, wrote_outside
from ulpwatch.engine.tensors import is_inexact, is_plain
from ulpwatch.report import ProbeStatus

_UNWRITTEN = {
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
}
_FILLED = {"zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full", "clone"}
_GUARD_BYTE = 0xA5


class _Allocations(TorchDispatchMode):
    """Fills fresh tensors with NaN and puts a guard behind them, inside custom ops too."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.guarded: list[tuple[Tensor, torch.Size, Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace != "aten":
            tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
            if tensors and all(map(is_plain, tensors)):
                key = "CUDA" if any(x.is_cuda for x in tensors) else "CPU"
                keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
                with self:  # A plain call would leave this mode until the op returns.
                    return func.redispatch(keys, *args, **kwargs)
        made = func(*args, **kwargs)
        name = func.overloadpacket.__name__
        if name in _UNWRITTEN | _FILLED and is_plain(made) and made.numel() and not made.is_meta:
            return self._guard(made, unwritten=name in _UNWRITTEN)
        return made

    def _guard(self, made: Tensor, *, unwritten: bool) -> Tensor:
        size = made.untyped_storage().nbytes()
        memory = torch.full(
            (size + MARGIN * made.element_size(),),
            _GUARD_BYTE,
            dtype=torch.uint8,
            device=made.device,
        )
        tensor = made.new_empty(0).set_(memory.untyped_storage(), 0, made.shape, made.stride())
        if not unwritten:
            tensor.copy_(made)
        elif is_inexact(tensor):
            tensor.fill_(math.nan)
        elif tensor.dtype == torch.bool:
            tensor.fill_(True)
        self.guarded.append((tensor, made.shape, memory[size:]))
        return tensor

    def overrun(self) -> torch.Size | None:
        """The shape of a tensor whose guard was written to. One that was resized is let off."""
        for tensor, shape, guard in self.guarded:
            if tensor.shape == shape and bool((guard != _GUARD_BYTE).any()):
                return shape
        return None


def probe(context: ProbeContext) -> ProbeStatus:
    return status_of(
        [check(context, sample) for sample in context.each_size() for check in (_fresh, _margins)]
    )


def _fresh(context: ProbeContext, sample: Sample) -> bool:
    what, allocations = "with fresh memory full of NaN", _Allocations()
    program = Program(sample.pair.case.op, sample.pair.state, context=lambda: allocations)
    if (seen := context.attempt(what, sample, program=program)) is None:
        return False
    if (shape := allocations.overrun()) is not None:
        raise context.fault(f"the op writes past the end of a tensor of shape {list(shape)}")
    context.verify(what, seen, sample)
    return True


def _margins(context: ProbeContext, sample: Sample) -> bool:
    what = "with NaN around the inputs"
    padded = sample.changing({i: relaid(x, x.stride()) for i, x in movable(sample).items()})
    if (seen := context.attempt(what, padded)) is None:
        return False
    for i in movable(sample):
        if wrote_outside(padded.leaves[i], seen.leaves[i]):
            raise context.fault(f"the op writes outside its argument {sample.names[i]}")
    context.verify(what, seen, sample)
    return True
