"""A shortcut that clears a variant by plain PyTorch alone, with no reference in fp64.

The op's error is at most its distance from plain PyTorch plus plain PyTorch's own error. The
limits are at least `PLAIN_FACTOR` times the latter. So the distance, in a unit that is no larger
than the judge's, bounds the ratio that the judge would find.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey, starting_value
from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.judge.form import match
from ulpwatch.engine.judge.variants import Ordinary
from ulpwatch.engine.reference.sensitivity import least_spreads
from ulpwatch.engine.tensors import dtype_name, finite_rms, is_inexact, same_bits, widen
from ulpwatch.verdict.thresholds import PLAIN_FACTOR, floors_for


def bounds(
    variant: Variant, seen: Observation, plain: Observation, ordinary: Ordinary, any_dtype: bool
) -> Iterator[float]:
    """Bounds on the ratio, the cheapest first. `any_dtype` is for a reference that needs fp64."""
    sample, differing = variant.sample, {}
    if sample.pair.case.budget is not None:  # A declared budget owes nothing to plain PyTorch.
        return
    for key, got, problem in match(seen, plain, sample, any_dtype=any_dtype):
        if problem:
            return
        if got.numel() and not same_bits(got, plain.values[key]):
            if not is_inexact(got) or sample.pair.case.exact:
                return
            differing[key] = got

    def bound(spreads: dict[ValueKey, Tensor]) -> float:
        distances = [0.0]
        for key, got in differing.items():
            least = ordinary.least_unit(variant, key, dtype_name(got.dtype))
            start, spread = starting_value(sample, key), spreads.get(key, 0.0)
            distances.append(_distance(got, plain.values[key], start, spread, least))
        return 1 / PLAIN_FACTOR + max(distances)

    yield bound({})
    if spreads := least_spreads(sample, plain):
        yield bound(spreads)


def _distance(
    got: Tensor, plain: Tensor, start: Tensor | None, spread: Tensor | float, least_unit: float
) -> float:
    """As a share of the floors."""
    info, floors = torch.finfo(got.dtype), floors_for(dtype_name(got.dtype))
    a, b = widen(got), widen(plain)
    gap, size = (a - b).abs(), b.abs()
    if not bool(gap.sum().isfinite()):  # Where plain PyTorch has NaN, the judge allows anything.
        gap = gap.masked_fill((a == b) | b.isnan(), 0).nan_to_num(math.inf, math.inf)
        size = size.nan_to_num(0, 0)
    unit = size.clamp(min=info.tiny).mul_(info.eps / 2).add_(spread)
    peak = (gap / (unit + info.eps * finite_rms(size)).clamp_(min=least_unit)).max()
    errors = gap.div_(unit.clamp_(min=least_unit))
    changed = size if start is None or start.shape != b.shape else b != widen(start)
    rms = torch.linalg.vector_norm(errors) / math.sqrt(max(1, int(changed.count_nonzero())))
    return float(max(rms / floors.rms, errors.max() / floors.max, peak / floors.peak))
