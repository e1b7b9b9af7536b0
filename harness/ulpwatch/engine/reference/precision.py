"""The gaps between the numbers of a floating-point type, and of one that an op computes in."""

from __future__ import annotations

import torch
from torch import Tensor

_TF32_EPS = 2.0**-10


def epsilon(name: str) -> float:
    return _TF32_EPS if name == "tf32" else torch.finfo(getattr(torch, name)).eps


def ulp(value: Tensor, dtype: torch.dtype) -> Tensor:
    """The spacing of `dtype`'s numbers at each of `value`'s magnitudes."""
    info = torch.finfo(dtype)
    _, exponent = torch.frexp(value.abs().clamp(info.tiny, info.max).nan_to_num(1.0))
    return torch.exp2(exponent.double() - 1) * info.eps


def inner_ulp(value: Tensor, name: str) -> Tensor:
    """The same for the type that an op computes in. Values are scaled to fill fp8's range."""
    spacing = ulp(value, torch.float32) * (epsilon(name) / epsilon("float32"))
    if name == "tf32" or not value.numel():
        return spacing
    info = torch.finfo(getattr(torch, name))
    scale = float(value.abs().nan_to_num(0, 0).max()) / info.max if info.bits == 8 else 1.0
    return spacing.clamp(min=scale * info.tiny * info.eps)
