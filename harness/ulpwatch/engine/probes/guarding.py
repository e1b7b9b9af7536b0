"""Memory that shows a kernel's stray reads and writes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.tensors import is_inexact, is_plain, same_bits, whole_storage

#: Elements on either side of a tensor. It is a multiple of any vector's width, to keep alignment.
MARGIN = 256


def poison(size: int, like: Tensor) -> Tensor:
    """NaNs, or else values that `like` holds, so that a stray index stays within its table."""
    if is_inexact(like):
        return torch.full((size,), math.nan, device=like.device).to(like.dtype)
    values = like.detach().flatten().flip(0)
    return values.repeat(size // values.numel() + 1)[:size].clone()


def relaid(tensor: Tensor, strides: Sequence[int], offset: int = MARGIN) -> Tensor:
    """The tensor's values at other strides, with poison between and around them."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    storage = poison(offset + span + MARGIN, tensor)
    return storage.as_strided(tensor.shape, strides, offset).copy_(tensor.detach())


def wrote_outside(before: Tensor, after: Tensor) -> bool:
    """Whether `after`, which began as a copy of `before`, changed outside its own elements."""
    if (before.shape, before.stride()) != (after.shape, after.stride()):
        return False
    restored = whole_storage(after).clone()
    restored.as_strided(before.shape, before.stride(), before.storage_offset()).copy_(
        before.detach()
    )
    return not same_bits(restored, whole_storage(before))


def can_relay(tensor: Any) -> bool:
    return is_plain(tensor) and tensor.numel() > 0 and 0 not in tensor.stride()


def movable(sample: Sample) -> dict[int, Tensor]:
    """The tensors that can be laid out anew: not those that share memory with another."""
    tensors = {i: x for i, x in sample.tensors().items() if can_relay(x)}
    addresses = [x.untyped_storage().data_ptr() for x in tensors.values()]
    return {
        i: x for i, x in tensors.items() if addresses.count(x.untyped_storage().data_ptr()) == 1
    }
