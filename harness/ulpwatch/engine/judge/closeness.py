"""A shortcut that clears a variant by one run of plain PyTorch, with no reference in fp64.

The op's error is at most its distance from plain PyTorch plus plain PyTorch's own error. The
limits are at least `PLAIN_FACTOR` times the latter, and the judge's unit is at least one ULP. So
the distance in ULP bounds the ratio that the judge would find.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, starting_value
from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.judge.form import match
from ulpwatch.engine.judge.variants import Ordinary
from ulpwatch.engine.tensors import dtype_name, is_inexact, same_bits, widen
from ulpwatch.verdict.thresholds import PLAIN_FACTOR, floors_for


def ratio_at_most(
    variant: Variant, seen: Observation, plain: Observation, ordinary: Ordinary, any_dtype: bool
) -> float:
    """`any_dtype` is for a reference that runs only in fp64."""
    case, distance = variant.sample.pair.case, 0.0
    if case.budget is not None:  # A declared budget owes nothing to plain PyTorch.
        return math.inf
    for key, got, problem in match(seen, plain, variant.sample, any_dtype=any_dtype):
        if problem:
            return math.inf
        if same_bits(got, plain.values[key]):
            continue
        if not is_inexact(got) or case.exact:
            return math.inf
        least = ordinary.least_unit(variant, key, dtype_name(got.dtype))
        start = starting_value(variant.sample, key)
        distance = max(distance, _distance(got, plain.values[key], start, least))
    return 1 / PLAIN_FACTOR + distance


def _distance(got: Tensor, plain: Tensor, start: Tensor | None, least_unit: float) -> float:
    """As a share of the floors."""
    if not got.numel():
        return 0.0
    info, floors = torch.finfo(got.dtype), floors_for(dtype_name(got.dtype))
    a, b = widen(got), widen(plain)
    gap = (a - b).abs() / (b.abs().clamp(min=info.tiny) * (info.eps / 2)).clamp(min=least_unit)
    if not bool(gap.sum().isfinite()):  # Where plain PyTorch has NaN, the judge allows anything.
        gap = gap.masked_fill((a == b) | b.isnan(), 0).nan_to_num(math.inf, math.inf)
    untouched = widen(start) if start is not None and start.shape == b.shape else 0
    active = max(1, int(((b != untouched) & b.isfinite()).sum()))
    rms = float(torch.linalg.vector_norm(gap)) / math.sqrt(active)
    return max(rms / floors.rms, float(gap.max()) / floors.peak)
