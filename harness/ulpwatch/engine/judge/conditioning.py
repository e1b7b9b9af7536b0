"""Finds a large error that an ill-conditioned input would hide, in an elementwise op.

The error measure allows what rounding the inputs would cause. Near a pole that is nearly anything,
although the inputs are exact and the reference loses nothing there.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import ValueKey
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.dynamo import DispatchMode
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.judge.measure import ElementErrors
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.tensors import finite_rms, is_inexact, widen
from ulpwatch.verdict.thresholds import HIDDEN_FACTOR

_DRAWS = 4
_COPIES = ("_to_copy", "clone", "detach", "lift_fresh", "scalar_tensor")


class _Rounding(DispatchMode):
    """Moves the result of every elementwise op by about `eps`, and notices any other op."""

    def __init__(self, eps: float, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.eps, self.generator = eps, torch.Generator().manual_seed(seed)
        self.elementwise = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        made = func(*args, **(kwargs or {}))
        if torch.Tag.pointwise not in func.tags:
            self.elementwise &= func.is_view or func.overloadpacket.__name__ in _COPIES
        elif isinstance(made, Tensor) and made.is_floating_point():
            noise = torch.randn(made.shape, generator=self.generator, device="cpu")
            made.mul_(1 + self.eps * noise.to(made.device, made.dtype))
        return made


def hidden_errors(errors: ElementErrors, key: ValueKey, sample: Sample) -> Tensor | None:
    """Where an output has lost half of its digits for no reason, or None if it nowhere has."""
    target, case = errors.target, sample.pair.case
    if key.role != "output" or target.jumps is None or case.steps > 1:
        return None
    eps, value = torch.finfo(target.dtype).eps, target.value
    error = (widen(errors.got) - value).abs().nan_to_num(0, 0, 0)
    large = (error > math.sqrt(eps) * (value.abs() + finite_rms(value))) & ~target.jumps
    large &= error <= HIDDEN_FACTOR * target.unit  # Beyond that, the error measure sees it.
    if not bool(large.any()):
        return None
    eps = max(torch.finfo(x.dtype).eps for x in (errors.got, *sample.leaves) if is_inexact(x))
    for seed in range(_DRAWS):
        rounding = _Rounding(eps, seed)
        try:
            moved = evaluate.in_fp64(sample, through={}, within=rounding)[0].values[key]
        except Fault:
            return None
        if not rounding.elementwise:
            return None
        large &= error > HIDDEN_FACTOR * (widen(target.pick(moved)) - value).abs()
    return large if bool(large.any()) else None
