"""The cheap first test of a derived input: is the op as close to plain PyTorch as it usually is?"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.judge.assess import match
from ulpwatch.engine.tensors import dtype_name, is_inexact, same_bits, widen
from ulpwatch.verdict.thresholds import floors_for


@dataclass(frozen=True)
class Distance:
    """How far a tensor lies from plain PyTorch's, in epsilons of its dtype.

    Attributes:
        worst: The largest difference, relative to the element, its row and the tensor.
        typical: The mean difference, relative to the element alone.
    """

    worst: float = 0.0
    typical: float = 0.0


def distances(seen: Observation, plain: Observation, sample: Sample) -> dict[str, Distance]:
    """By role and source, so that they hold for any step."""
    return {
        f"{key.role} {key.source}": _distance(got, plain.values[key])
        for key, got, problem in match(seen, plain, sample, any_dtype=True)
        if not problem and is_inexact(got)
    }


def is_close(
    seen: Observation,
    plain: Observation,
    sample: Sample,
    usual: dict[str, Distance],
    any_dtype: bool,
) -> bool:
    for key, got, problem in match(seen, plain, sample, any_dtype=any_dtype):
        if problem:
            return False
        if same_bits(got, plain.values[key]):
            continue
        if not is_inexact(got) or sample.pair.case.exact:
            return False
        floors = floors_for(dtype_name(got.dtype))
        found = _distance(got, plain.values[key])
        before = usual.get(f"{key.role} {key.source}", Distance())
        if not found.worst <= max(floors.peak / 2, 2 * before.worst):
            return False
        if got.numel() >= 256 and found.typical > max(floors.rms / 2, 2 * before.typical):
            return False
    return True


def _distance(got: Tensor, plain: Tensor) -> Distance:
    if not got.numel():
        return Distance()
    info = torch.finfo(got.dtype)
    a, b = (widen(x) if got.element_size() > 4 else x.float() for x in (got, plain))
    gap, size = (a - b).abs(), b.abs()
    if not bool(gap.sum().isfinite()):  # Where plain PyTorch has NaN, anything goes.
        gap = gap.masked_fill((a == b) | b.isnan(), 0).nan_to_num(torch.inf, torch.inf)
        size = size.nan_to_num(0, 0)
    size += info.tiny
    row = size.mean(-1, keepdim=True) if size.dim() and size.shape[-1] >= 8 else 0
    worst = float((gap / (size + row + size.mean())).max()) / info.eps
    cap = 2 * floors_for(dtype_name(got.dtype)).peak * info.eps
    return Distance(worst, float(gap.div_(size).clamp_(max=cap).mean()) / info.eps)
