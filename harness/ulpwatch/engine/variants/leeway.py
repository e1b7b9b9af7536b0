"""Finds the elements for which a derived input leaves more than one answer right.

Special values put an op on ties and singularities, which the ordinary perturbations cannot leave:
a zero times anything stays zero, and a NaN stays NaN.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.judge.measure import ElementErrors
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.reference.expectation import Expectation, Target
from ulpwatch.engine.tensors import finite_rms, is_inexact, widen
from ulpwatch.engine.variants.source import Source

_JUMP = 1e-3
#: In a dtype with a wide range, a sum may overflow on its way to a result this far below the top.
_WIDE_RANGE, _HEADROOM = 1e38, 256


def unspecified(target: Target) -> Tensor:
    """Where the reference gives NaN, or where plain PyTorch overflows on the way."""
    if not is_inexact(target.value):
        return torch.zeros_like(target.active)
    found = target.value.isnan()
    if target.plain is not None:
        found |= ~widen(target.plain).isfinite() & (widen(target.plain) != target.value)
    return found


def near_overflow(errors: ElementErrors) -> Tensor | bool:
    """Where the op gives no number, and the reference is so large that it may well overflow.

    An output that is exactly infinite, such as the logarithm of an empty sum, has to match.
    """
    if not is_inexact(errors.got):
        return False
    size, top = errors.target.value.abs(), torch.finfo(errors.got.dtype).max
    large = size > (top / _HEADROOM if top > _WIDE_RANGE else top)
    return large & size.isfinite() & ~widen(errors.got).isfinite()


def singularities(source: Source, expected: Expectation) -> dict[ValueKey, Tensor]:
    """For each value that has any, the elements that a singular input leaves without meaning.

    There a gradient is infinite, or a value of ordinary size is only fp64's noise.
    """
    found: dict[ValueKey, Tensor] = {}
    for key, target in expected.targets.items():
        ordinary = source.ordinary.values.get(replace(key, step=1))
        if isinstance(ordinary, Tensor) and is_inexact(ordinary):
            noise = (widen(expected.seen.values[key]) - target.value).abs()
            lost = noise > (finite_rms(ordinary) or math.inf)
            lost |= target.value.isinf() & (key.role == "gradient")
            found |= {key: lost} if bool(lost.any()) else {}
    return found


class Ties:
    """The answers of the reference beside one derived input, which are computed when needed."""

    def __init__(self, source: Source, expected: Expectation, like: Observation) -> None:
        self.source, self.expected, self.like = source, expected, like
        self._beside: dict[bool, list[Observation]] = {}

    def around(self, key: ValueKey) -> Tensor:
        """The rows of a value in which something jumps when the inputs barely move."""
        target = self.expected.targets[key]
        value, is_index = target.value, target.dtype in (torch.int32, torch.int64)
        jumps = torch.zeros_like(target.active) if target.jumps is None else target.jumps.clone()
        # An op may choose its indices after rounding to the working precision.
        if is_index not in self._beside:
            self._beside[is_index] = list(self._answers(coarse=is_index))
        for seen in self._beside[is_index]:
            other = seen.values.get(key)
            if not isinstance(other, Tensor) or other.shape != value.shape:
                return torch.ones_like(jumps)
            if is_inexact(value):
                moved = (widen(other) - value).abs()
                jumps |= moved > _JUMP * (value.abs().nan_to_num(0, 0) + finite_rms(value))
            else:
                jumps |= other != value
        if target.dtype.itemsize == 1 or not value.dim():  # A quantiser rounds each element alone.
            return jumps
        # A few perturbations do not visit every way to break a tie.
        return (jumps.any(-1, keepdim=True) | (jumps.sum() > 0.1 * jumps.numel())).expand_as(jumps)

    def _answers(self, *, coarse: bool) -> Iterator[Observation]:
        sample, source = self.expected.sample, self.source
        if not source.has_arguments_of(sample):
            return
        for draw, sign in [(0, 1), (0, -1), (1, 1)]:
            changes = {}
            for i in (i for i in source.data if is_inexact(sample.leaves[i])):
                tensor, size = sample.leaves[i], finite_rms(source.tensors[i])
                eps = torch.finfo(tensor.dtype if coarse else torch.float32).eps
                noise = source.uniform(tensor, -1, 1, "ties", i, draw).double() * sign
                wide = widen(tensor.detach())
                moved = wide + noise * eps * (
                    wide.abs().nan_to_num(0, 0) + (finite_rms(wide) or size)
                )
                changes[i] = moved.where(~wide.isnan(), noise * size)
            try:
                yield evaluate.in_fp64(
                    sample.changing(changes), self.like.steps, self.like.through
                )[0]
            except Fault:
                continue
