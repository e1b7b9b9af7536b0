"""How a reference's values move when its inputs move by a rounding error."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.tensors import finite_rms, is_inexact, widen

#: An element that moves by this share of its tensor's size sits on a jump, such as a tie.
_JUMP = 1e-3
#: A perturbation moves nearly every element by this many times its own size, at the most.
_SMOOTH = 16


@dataclass
class Sensitivity:
    """How one tensor moves.

    Attributes:
        eps: How far the inputs moved.
        first: The first move.
        moves: The lowest move, the highest and their sum. They are kept for real numbers only.
        reached: For whole numbers, where the reference ever gave what the op gives.
    """

    value: Tensor
    eps: float
    squares: Tensor
    count: Tensor
    first: Tensor | None = None
    moves: tuple[Tensor, Tensor, Tensor] | None = None
    reached: Tensor | None = None

    @property
    def spread(self) -> Tensor:
        return (self.squares / self.count.clamp(min=1)).sqrt()

    def jumps(self) -> Tensor:
        if not is_inexact(self.value):
            return self.spread > 0
        size = self.value.abs() + finite_rms(self.value)
        return self.spread > max(_JUMP, _SMOOTH * self.eps) * size

    def sides(self, jumps: Tensor) -> tuple[Tensor, Tensor] | None:
        """The two values that each jumping element takes, if nearly all of them take only two."""
        if self.moves is None or not bool(jumps.any()):
            return None
        low, high, total = self.moves
        mean, gap = total / self.count.clamp(min=1), high - low
        # The variance reaches this bound only if every move is the lowest or the highest.
        bound, variance = (mean - low) * (high - mean), self.spread.square() - mean.square()
        moved = jumps & (gap > self.spread / 2)
        two_valued = moved & (bound - variance <= 1e-6 * gap.square())
        if not bool(two_valued.any()) or two_valued.sum() < 0.9 * moved.sum():
            return None
        low, high = ((self.value + x).where(two_valued, math.nan) for x in (low, high))
        return low, high

    def add(self, other: Tensor) -> None:
        value = self.value
        delta = widen(other) - value if is_inexact(value) else (other != value).double()
        finite = delta.isfinite()
        delta = delta.where(finite, 0)
        self.squares += delta.abs().square()
        self.count += finite
        if self.first is None:
            self.first = delta
        if value.is_floating_point():
            low, high, total = self.moves or (delta, delta, torch.zeros_like(delta))
            self.moves = low.minimum(delta), high.maximum(delta), total + delta


def sensitivities(
    sample: Sample,
    like: Observation,
    values: dict[ValueKey, Tensor],
    eps: float,
    *,
    spare_integers: bool,
) -> dict[ValueKey, Sensitivity]:
    found = {}
    for key, x in values.items():
        squares, count = torch.zeros(2, *x.shape, dtype=torch.float64, device=x.device)
        found[key], got = Sensitivity(x, eps, squares, count), like.values.get(key)
        if (
            not is_inexact(x)
            and isinstance(got, Tensor)
            and (got.shape, got.dtype) == (x.shape, x.dtype)
        ):
            found[key].reached = got == x
    for seen in evaluate.perturbed(
        sample, like.steps, like.through, eps, spare_integers=spare_integers
    ):
        for key, sensitivity in found.items():
            other = seen.values.get(key)
            if isinstance(other, Tensor) and other.shape == sensitivity.value.shape:
                sensitivity.add(other)
                if sensitivity.reached is not None:
                    sensitivity.reached |= other == like.values[key]
    return found
