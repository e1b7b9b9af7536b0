"""The error measure: from a tensor and its target to `Figures`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ulpwatch.engine.reference.precision import ulp
from ulpwatch.engine.reference.target import Target
from ulpwatch.engine.tensors import is_inexact, widen
from ulpwatch.report import INFINITE_ERROR, Figures
from ulpwatch.verdict.thresholds import (
    BRINK,
    CLIP,
    FEWEST_FOR_SCATTER,
    MOST_DOUBT,
    SIGMAS,
    STEEPEST_TAIL,
)

#: Errors in one row share their causes, so sampling noise is also estimated between this many runs
#: of neighbouring elements.
_CHUNKS = 64
#: The slope of the quantiles at the clipping level is taken over this much to either side.
_AROUND = (1 - CLIP) / 2


@dataclass(frozen=True)
class ElementErrors:
    """A tensor's error by element.

    Attributes:
        size: Its magnitude in the target's unit. It is infinite where only one side is a number.
        outward: 1 where it points away from zero, and -1 where it points toward zero.
        whole: All of what the op gave, of which `got` may be a subsample.
    """

    got: Tensor
    target: Target
    size: Tensor
    outward: Tensor
    whole: Tensor

    def forgiving_non_finite(self) -> ElementErrors:
        """Counts NaN and Inf as no error.

        This is for the honest ways from which limits are derived. If one of them overflows, the
        op must not get an infinite limit.
        """
        return replace(self, size=self.size.nan_to_num(0, 0, 0))

    def at_working_precision(self) -> ElementErrors:
        """In the unit that rounding the inputs to the op's own type would give."""
        if self.target.working_unit is None:
            return self
        return replace(self, size=self.size * self.target.unit / self.target.working_unit)


def errors(got: Tensor, target: Target) -> ElementErrors:
    whole = got.to(target.value.device)
    got = target.pick(whole)
    if not is_inexact(target.value):
        wrong = (got != target.value) & (target.unit == 0)
        if target.plain is not None:
            wrong &= got != target.plain
        distance = (got.double() - target.value.double()).abs().clamp(min=1)
        return ElementErrors(got, target, distance * wrong, torch.zeros_like(distance), whole)
    wide, value = widen(got), target.value
    rounded = widen(value.to(target.dtype))
    gap = wide - value
    size = gap.abs() / target.unit
    outward = (gap * value.sgn().conj()).real.sign().nan_to_num(0)
    if not bool((wide.sum() + rounded.sum()).isfinite()):
        special = ~(wide.isfinite() & rounded.isfinite())
        agree = (wide == rounded) | (wide.isnan() & rounded.isnan())
        agree |= _on_the_brink(wide, target)
        size = size.masked_fill(special, math.inf).masked_fill(special & agree, 0)
    if (is_open := _left_open(wide, target)) is not None:
        size = size.masked_fill(is_open, 0)
    return ElementErrors(got, target, size, outward, whole)


def _left_open(got: Tensor, target: Target) -> Tensor | None:
    """Where the reference leaves room for what the op gave, however far off that is."""
    if target.any_number is None or target.no_number is None:
        return None
    return (target.any_number & ~got.isnan()) | (target.no_number & ~got.isfinite())


def _on_the_brink(got: Tensor, target: Target) -> Tensor:
    """Where the reference is so near overflow that the largest number and Inf are both right."""
    if got.is_complex():
        return torch.zeros_like(target.active)
    top = torch.finfo(target.dtype).max
    near = (target.value.abs() - top).abs() <= BRINK * target.unit
    edge = top - BRINK * float(
        ulp(torch.tensor(top, dtype=torch.float64, device="cpu"), target.dtype)
    )
    return near & (got * target.value.sign() >= edge)


def unequal(found: ElementErrors) -> Tensor:
    """Where the op's value is neither the rounded reference's nor plain PyTorch's."""
    got, target = widen(found.got), found.target
    is_open = _left_open(got, target)
    wrong = torch.ones_like(target.active) if is_open is None else ~is_open
    for right in (target.value.to(target.dtype), target.plain):
        if right is not None:
            right = widen(right)
            wrong &= (got != right) & ~(got.isnan() & right.isnan())
    return wrong


def figures(draws: Sequence[ElementErrors]) -> Figures:
    """The figures of one output, pooled over its draws."""
    draws = [draw for draw in draws if draw.size.numel()]
    if not draws:
        return Figures()
    largest = max(float(draw.size.max()) for draw in draws)
    loosely = max(map(peak, draws))
    active = torch.cat([draw.target.active.flatten() for draw in draws]).nonzero()[:, 0]
    sizes = torch.cat([draw.size.flatten() for draw in draws])[active].clamp(max=INFINITE_ERROR)
    if not sizes.numel():
        return Figures(max=tidy(largest), peak=loosely)
    outward = torch.cat([draw.outward.flatten() for draw in draws])[active]

    low, clip, high = _quantiles(sizes, (CLIP - _AROUND, CLIP, CLIP + _AROUND))
    clipped = sizes.clamp(max=clip)
    squares, leans = clipped.square(), clipped * outward
    rms = math.sqrt(float(squares.mean()))
    # Each element above the clipping level also helps to set that level, which is noisy too.
    pull = 2 * clip * (min(high, STEEPEST_TAIL * clip) - low)
    square_noise = standard_error(squares + pull * (sizes > clip))
    return Figures(
        rms=tidy(rms),
        max=tidy(largest),
        bias=tidy(float(leans.mean())),
        peak=loosely,
        rms_noise=tidy(square_noise / (2 * rms) if rms else 0.0),
        bias_noise=tidy(standard_error(leans)),
    )


def peak(draw: ElementErrors) -> float:
    """The largest error, in the target's loose unit."""
    size, target = draw.size, draw.target
    if is_inexact(target.value):
        size = size * (target.unit / target.loose_unit).nan_to_num(1.0)
    return tidy(float(size.max())) if size.numel() else 0.0


def doubt(found: Figures) -> float:
    """How much of the rms sampling can explain."""
    return min(SIGMAS * found.rms_noise, MOST_DOUBT * found.rms)


def _quantiles(values: Tensor, levels: Sequence[float]) -> list[float]:
    count = values.numel()
    ranks = [count - math.ceil(level * count) for level in levels]
    top = values.topk(max(ranks) + 1).values
    return [float(top[rank]) for rank in ranks]


def standard_error(values: Tensor) -> float:
    """Of the mean. A few values cannot show their own scatter, so they are given their size."""
    count = values.numel()
    if count < FEWEST_FOR_SCATTER:
        return float(values.abs().max()) / math.sqrt(count)
    error = float(values.std()) / math.sqrt(count)
    if count >= 2 * _CHUNKS:
        means = values[: count - count % _CHUNKS].view(_CHUNKS, -1).mean(1)
        error = max(error, float(means.std()) / math.sqrt(_CHUNKS))
    return error


def tidy(value: float) -> float:
    """Finite, and without the last digits, which depend on the order of a sum."""
    if math.isnan(value):
        return INFINITE_ERROR
    return float(f"{max(-INFINITE_ERROR, min(value, INFINITE_ERROR)):.6g}")
