"""How a reference's values move when its inputs move by a rounding error."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.reference import evaluate, spread_cache
from ulpwatch.engine.reference.evaluate import FIRST_PERTURBATIONS, PERTURBATIONS
from ulpwatch.engine.reference.subsample import Subsample, picked
from ulpwatch.engine.tensors import finite_rms, is_inexact, widen
from ulpwatch.verdict.thresholds import JUMP, SMOOTH, TWO_VALUED, TWO_VALUED_SHARE

#: In fp32 a perturbation is made this many times as large, so that rounding does not drown it.
_MAGNIFIED = 32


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

    @cached_property
    def spread(self) -> Tensor:
        """The rms of the moves. It is to be read only once they have all been added."""
        return (self.squares / self.count.clamp(min=1)).sqrt()

    @cached_property
    def jumps(self) -> Tensor:
        if not is_inexact(self.value):
            return self.spread > 0
        size = self.value.abs() + finite_rms(self.value)
        return self.spread > max(JUMP, SMOOTH * self.eps) * size

    def sides(self, jumps: Tensor) -> tuple[Tensor, Tensor] | None:
        """The two values that each jumping element takes, if nearly all of them take only two."""
        if self.moves is None or not bool(jumps.any()):
            return None
        low, high, total = self.moves
        mean, gap = total / self.count.clamp(min=1), high - low
        # The variance reaches this bound only if every move is the lowest or the highest.
        bound, variance = (mean - low) * (high - mean), self.spread.square() - mean.square()
        moved = jumps & (gap > self.spread / 2)
        two_valued = moved & (bound - variance <= TWO_VALUED * gap.square())
        if not bool(two_valued.any()) or two_valued.sum() < TWO_VALUED_SHARE * moved.sum():
            return None
        low, high = ((self.value + x).where(two_valued, math.nan) for x in (low, high))
        return low, high

    def add(self, other: Tensor) -> None:
        value = self.value
        delta = widen(other) - value if is_inexact(value) else (other != value).double()
        finite: Tensor | bool = True
        if not bool(delta.sum().isfinite()):
            finite = delta.isfinite()
            delta = delta.where(finite, 0)
        self.squares += (delta.abs() if delta.is_complex() else delta).square()
        self.count += finite
        if self.first is None:
            self.first = delta
        if value.is_floating_point():
            low, high, total = self.moves or (delta, delta, torch.zeros_like(delta))
            self.moves = low.minimum(delta), high.maximum(delta), total + delta


@dataclass(frozen=True)
class Perturber:
    """Finds how the reference's values for one sample move.

    Attributes:
        like: What the op gave.
        values: The reference's in fp64. Of a large one, it holds only the subsample.
    """

    sample: Sample
    like: Observation
    values: dict[ValueKey, Tensor]
    subsamples: Mapping[ValueKey, Subsample]
    eps: float

    def in_full(self, *, spare_integers: bool) -> dict[ValueKey, Sensitivity]:
        return self._adding(self._answers(PERTURBATIONS, spare_integers))

    def at_least(self) -> dict[ValueKey, Sensitivity]:
        """From the first perturbations alone. No spread is larger than it would be in full."""
        found = self._adding(self._answers(PERTURBATIONS[:FIRST_PERTURBATIONS]))
        for one in found.values():
            one.count.fill_(len(PERTURBATIONS))
        return found

    def remembered(self) -> dict[ValueKey, Sensitivity]:
        """As `in_full`, but most perturbations are spared if the reference is as it once was."""
        first, mirrored = (
            list(self._answers([one])) for one in (PERTURBATIONS[0], PERTURBATIONS[-1])
        )
        sample, path = self.sample, None
        if first and mirrored and not self.subsamples:
            inputs = [sample.seed, self.eps, *sample.leaves, *sample.pair.initial.values()]
            answers = (x.get(key) for x in (self.values, *first, *mirrored) for key in self.values)
            path = spread_cache.entry([*inputs, *answers])
            if spreads := spread_cache.load(path, list(self.values.values())):
                found = self._adding(first)
                for one, spread in zip(found.values(), spreads, strict=True):
                    one.spread = spread
                return found
        found = self._adding(chain(first, self._answers(PERTURBATIONS[1:-1]), mirrored))
        if path and not any(bool(one.jumps.any()) for one in found.values()):
            spread_cache.save(path, [one.spread for one in found.values()])
        return found

    def _answers(
        self, draws: Iterable[tuple[int, float]], spare_integers: bool = False
    ) -> Iterator[dict[ValueKey, Any]]:
        steps, through = self.like.steps, self.like.through
        answers = evaluate.perturbed(
            self.sample, steps, through, self.eps, spare_integers=spare_integers, draws=draws
        )
        # A loop's variable would keep one whole answer alive while the next is computed.
        return map(lambda seen: picked(seen.values, self.subsamples), answers)  # noqa: C417

    def _adding(self, answers: Iterable[dict[ValueKey, Any]]) -> dict[ValueKey, Sensitivity]:
        found, ours = {}, self.like.values
        for key, x in self.values.items():
            squares, count = torch.zeros(2, *x.shape, dtype=torch.float64, device=x.device)
            found[key], got = Sensitivity(x, self.eps, squares, count), ours.get(key)
            if isinstance(got, Tensor) and not is_inexact(x):
                is_alike = (got.shape, got.dtype) == (x.shape, x.dtype)
                found[key].reached = got == x if is_alike else None
        for values in answers:
            for key, sensitivity in found.items():
                other = values.get(key)
                if isinstance(other, Tensor) and other.shape == sensitivity.value.shape:
                    sensitivity.add(other)
                    if sensitivity.reached is not None:
                        sensitivity.reached |= other == ours[key]
        return found


def least_spreads(sample: Sample, plain: Observation) -> dict[ValueKey, Tensor]:
    """As `Perturber.at_least`, but from plain PyTorch, which is several times as fast.

    There are none unless all the floating inputs are fp32, or if a jump shows.
    """
    inputs = (*sample.leaves, *sample.pair.initial.values())
    if {x.dtype for x in inputs if is_inexact(x)} != {torch.float32}:
        return {}
    eps = _MAGNIFIED * torch.finfo(torch.float32).eps
    values = {key: x for key, x in plain.values.items() if is_inexact(x) and x.element_size() > 2}
    spreads = {key: torch.zeros_like(x.real) for key, x in values.items()}
    for draw in range(FIRST_PERTURBATIONS):
        seen = evaluate.plain_perturbed(sample, plain, draw, eps)
        for key, value in values.items():
            other = seen.values.get(key) if seen else None
            if not isinstance(other, Tensor) or other.shape != value.shape:
                return {}
            move = (other - value).abs().nan_to_num(0, 0)
            if bool((move > JUMP * (value.abs() + finite_rms(value))).any()):
                return {}
            spreads[key] = spreads[key].hypot(move)
    return {key: x / (_MAGNIFIED * math.sqrt(len(PERTURBATIONS))) for key, x in spreads.items()}
