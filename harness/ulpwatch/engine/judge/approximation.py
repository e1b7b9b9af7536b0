"""The error of an op that only approximates its reference, as a share of the values' size."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ulpwatch.engine.judge.measure import ElementErrors, standard_error, tidy
from ulpwatch.engine.tensors import finite_rms, widen
from ulpwatch.report import INFINITE_ERROR, Approximation
from ulpwatch.verdict.thresholds import CHANNEL_ELEMENTS, OTHER_SIDE


def approximation(draws: Sequence[ElementErrors], starts: Sequence[Tensor | None]) -> Approximation:
    """`starts` has what each draw's tensor held before, if the call only updates it.

    A channel's error is a share of its own size or of the tensor's, whichever is larger. So a
    channel of small values may be as coarse as the others, and one of large values coarser.
    """
    pairs = [_squares(x, start) for x, start in zip(draws, starts, strict=True) if x.size.numel()]
    if not pairs:
        return Approximation(0.0)
    errors = torch.cat([error.flatten() for error, _ in pairs])
    mean_error = float(errors.mean())
    mean_size = float(torch.cat([size.flatten() for _, size in pairs]).mean())
    if not mean_size or not mean_error:
        return Approximation(INFINITE_ERROR if mean_error else 0.0)
    sums: dict[tuple[int, int, int], Tensor] = {}
    peak = 0.0
    for error, size in pairs:
        scale = size.clamp(min=mean_size)
        for dim in range(size.dim()):
            if not (others := [other for other in range(size.dim()) if other != dim]):
                continue
            scale = scale.maximum(size.mean(others, keepdim=True))
            found = torch.stack([x.sum(others) for x in (error, size, torch.ones_like(size))])
            key = size.dim(), dim, size.shape[dim]
            sums[key] = sums.get(key, 0) + found
        peak = max(peak, float((error / scale).max()))
    channel, where = 0.0, ""
    for (_, dim, length), (error, size, count) in sums.items():
        worst, index = (error / size.maximum(count * mean_size)).max(0)
        if length > 1 and count[0] >= CHANNEL_ELEMENTS and worst > channel:
            channel, where = float(worst), f"[{':, ' * dim}{int(index)}]"
    rms = math.sqrt(mean_error / mean_size)
    noise = rms * standard_error(errors) / (2 * mean_error)
    return Approximation(
        tidy(rms), tidy(noise), tidy(math.sqrt(channel)), where, tidy(math.sqrt(peak))
    )


def _squares(errors: ElementErrors, start: Tensor | None) -> tuple[Tensor, Tensor]:
    target = errors.target
    size = errors.size
    if target.jumps is not None:
        size = size.masked_fill(target.jumps & (size <= OTHER_SIDE), 0)
    value, error = target.value, size * target.unit
    if subsample := target.subsample:  # Its channels need every element.
        value = widen(subsample.rounded)
        error = (widen(errors.whole) - value).put_(subsample.places, error)
    if start is not None and start.shape == value.shape:  # A weight dwarfs its update.
        change = value - widen(start)
        value = change if 0 < finite_rms(change) < finite_rms(value) else value
    return error.nan_to_num(0, 0, 0).square(), value.abs().nan_to_num(0, 0).square()
