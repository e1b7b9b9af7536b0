"""Other layouts, and other values, for one tensor of a test."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

Edit = Callable[[Tensor], Tensor]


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


def _with_first(value: int) -> Edit:
    return lambda x: x.flatten().index_fill(0, x.new_zeros(1).long(), value).view(x.shape)


#: By name: the words, and the change.
LAYOUTS: dict[str, tuple[str, Edit]] = {
    "transposed": ("is transposed in memory", _swapped(-1, -2)),
    "sliced": ("is every other element of a larger tensor", _sliced),
    "padded": ("has padding after each row", _padded),
    "permuted": ("has its outer dimensions in another order in memory", _channels_last),
}
INTEGERS: dict[str, tuple[str, Edit]] = {
    "repeated": ("repeats its largest value", lambda x: x.clone().fill_(x.max())),
    "ignored": ("holds -100", _with_first(-100)),
    "zeros": ("is all zero", torch.zeros_like),
}
