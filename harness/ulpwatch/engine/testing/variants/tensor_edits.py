"""Other layouts, dtypes and values for one tensor of a test."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ulpwatch.engine.tensors import finite_rms
from ulpwatch.engine.variants.special_values import ANY, SIGNED

Edit = Callable[[Tensor], Tensor]

FLOATS = (torch.float64, torch.bfloat16, torch.float16, torch.float32)


def other_floats(own: Sequence[torch.dtype]) -> list[torch.dtype]:
    # Triton's interpreter keeps bf16 as integers, and does arithmetic on their raw bits.
    unusable = [torch.bfloat16] if os.environ.get("TRITON_INTERPRET") == "1" else []
    return [dtype for dtype in FLOATS if dtype not in (*own, *unusable)]


def _swapped(first: int, second: int) -> Edit:
    def edit(x: Tensor) -> Tensor:
        if x.dim() < 2:
            return _sliced(x)
        return x.transpose(first, second).contiguous().transpose(first, second)

    return edit


def _channels_last(x: Tensor) -> Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() > 3 else _swapped(0, 1)(x)


def _within(x: Tensor, width: int) -> Tensor:
    """A kernel that reads between the elements gives NaN."""
    return x.new_full((*x.shape[:-1], width), math.nan if x.is_floating_point() else 1)


def _sliced(x: Tensor) -> Tensor:
    return _within(x, 2 * x.shape[-1] + 2)[..., 1:-1:2].copy_(x) if x.dim() else x


def _padded(x: Tensor) -> Tensor:
    return _within(x, x.shape[-1] + 16)[..., :-16].copy_(x) if x.dim() else x


def varied(x: Tensor) -> Tensor:
    """It draws nothing, so two tensors of one shape get the same weights."""
    steps = torch.arange(x.numel(), device=x.device).view(x.shape)
    return x * ((steps * 5 % 13 - 6.5) / 8).to(x.dtype)


def _special(name: str, needs_a_sign: bool = False) -> tuple[str, Edit, bool]:
    return *(ANY | SIGNED)[name][:2], needs_a_sign


def _with_first(value: int) -> Edit:
    return lambda x: x.flatten().index_fill(0, x.new_zeros(1).long(), value).view(x.shape)


#: By name: the words, and the change.
LAYOUTS: dict[str, tuple[str, Edit]] = {
    "transposed": ("is transposed in memory", _swapped(-1, -2)),
    "sliced": ("is every other element of a larger tensor", _sliced),
    "padded": ("has padding after each row", _padded),
    "permuted": ("has its outer dimensions in another order in memory", _channels_last),
}
#: With whether it needs a tensor that has negative values. The likeliest to break an op come first.
VALUES: dict[str, tuple[str, Edit, bool]] = {
    "zero-row": _special("zero-row"),
    "ties": ("has only multiples of 0.25", lambda x: (x * 4).round() / 4, False),
    "large": _special("large"),
    "zeros": _special("zeros"),
    "far-positive": ("is far above zero", lambda x: x + 128 * finite_rms(x), False),
    "constant": _special("constant"),
    "tiny": _special("tiny"),
    "minus-inf-column": _special("minus-inf-column", True),
    "far-negative": _special("far-negative", True),
    "negative": _special("negative", True),
    "some-zeros": _special("some-zeros"),
    **{x: _special(x, True) for x in ("outlier", "low-column", "minus-inf-row", "minus-inf-start")},
}
INTEGERS: dict[str, tuple[str, Edit]] = {
    "repeated": ("repeats its largest value", lambda x: x.clone().fill_(x.max())),
    "ignored": ("holds -100", _with_first(-100)),
    "zeros": ("is all zero", torch.zeros_like),
}
