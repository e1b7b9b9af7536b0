"""Keeps a reference in fp64, whatever casts and dtypes its author wrote."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass_type

from ulpwatch.engine.dynamo import DispatchMode

# A cast to fp8 is left alone: it is quantisation, and so part of what the reference means.
_WIDER = {
    torch.float16: torch.float64,
    torch.bfloat16: torch.float64,
    torch.float32: torch.float64,
    torch.complex32: torch.complex128,
    torch.complex64: torch.complex128,
}

_ROUNDING = (torch.ops.aten.round, torch.ops.aten.round_)

#: Dispatching one op costs about as much as touching this many elements.
_OP_COST = 10_000


class Fp64(DispatchMode):
    """Widens the dtypes and tensors that reach each op.

    Attributes:
        work: A count of what ran. It stands in for time, which would differ from run to run.
    """

    def __init__(self, nudge: Callable[[Tensor], Tensor] | None = None) -> None:
        """`nudge` moves what is about to be rounded. A scale that is taken from a tensor's maximum
        can put that maximum on a tie, wherever the inputs move.
        """
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.work, self.nudge = 0, nudge

    @contextmanager
    def entered(self) -> Iterator[None]:
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            with self:
                yield
        finally:
            torch.set_default_dtype(default)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(map(is_traceable_wrapper_subclass_type, types)):
            return NotImplemented  # The subclass runs first, and its own ops then come here.
        self.work += _OP_COST
        if func.is_view:
            return func(*args, **(kwargs or {}))
        if func._schema.is_mutable:  # What is written to must stay the same tensor.
            args = (*args[:1], *map(self._widen, args[1:]))
        else:
            args = tuple(map(self._widen, args))
        kwargs = {k: x if k == "out" else self._widen(x) for k, x in (kwargs or {}).items()}
        if self.nudge is not None and func.overloadpacket in _ROUNDING:
            moved = self.nudge(args[0])
            args = (args[0].copy_(moved) if func._schema.is_mutable else moved, *args[1:])
        return func(*args, **kwargs)

    def _widen(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            self.work += value.numel()
            return value.to(_WIDER[value.dtype]) if value.dtype in _WIDER else value
        if isinstance(value, torch.dtype):
            return _WIDER.get(value, value)
        if isinstance(value, list):
            return [self._widen(item) for item in value]
        return value
