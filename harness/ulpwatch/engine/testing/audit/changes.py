"""The values that the audit puts in the place of one side of a comparison."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ulpwatch.weakness import Wrong


def _five_percent_more(side: Tensor) -> Tensor:
    return (side * 1.05).to(side.dtype)


def _with_a_nan(side: Tensor) -> Tensor:
    values = side.flatten().clone()
    values[_finite(side).abs().argmax()] = math.nan
    return values.view(side.shape)


WRONG: dict[Wrong, Callable[[Tensor], Tensor]] = {
    "zeros": torch.zeros_like,
    "5% error": _five_percent_more,
    "NaN": _with_a_nan,
}


def with_error_grown(a: Tensor, b: Tensor, factor: float, only_the_worst: bool) -> Tensor:
    """`a`, further from `b`. Growing only the worst element leaves a mean of errors as it is."""
    errors = _errors(a, b)
    if only_the_worst:
        errors = errors.where(errors.abs() == errors.abs().max(), 0)
    return (a.double() + (factor - 1) * errors.view(a.shape)).to(a.dtype)


def rounded_the_other_way(a: Tensor, b: Tensor, precision: torch.dtype) -> Tensor:
    """`a`, with the second nearest number of that precision where `b` is largest."""
    values, wanted = a.flatten().clone(), _finite(b.to(a.device).expand_as(a))
    at = wanted.abs().argmax()
    nearest = wanted[at].to(precision)
    toward = math.inf if wanted[at] > nearest else -math.inf
    values[at] = nearest.nextafter(torch.full_like(nearest, toward))
    return values.view(a.shape)


def fitting_tolerance(pairs: list[tuple[Tensor, Tensor]], precision: torch.dtype) -> list[float]:
    """The rtol and atol that allow twice today's error of each element, and two ULP.

    The error goes to whichever of the two leaves less room at the values' typical size.
    """
    errors = torch.cat([_errors(a, b).abs().cpu() for a, b in pairs])
    sizes = torch.cat([_finite(b.expand_as(a)).abs().cpu() for a, b in pairs])
    eps, typical = torch.finfo(precision).eps, float(sizes.square().mean().sqrt())
    least = eps * typical / 4
    absolute = [2 * eps, max(2 * float((errors - eps * sizes).max()), least)]
    relative = [2 * max(float((errors / sizes).nan_to_num(0, math.inf).max()), eps), least]
    return min(absolute, relative, key=lambda one: one[0] * typical + one[1])


def _errors(a: Tensor, b: Tensor) -> Tensor:
    return _finite(a.double() - b.to(a.device).double())


def _finite(values: Tensor) -> Tensor:
    return values.double().flatten().nan_to_num(0, 0, 0)
