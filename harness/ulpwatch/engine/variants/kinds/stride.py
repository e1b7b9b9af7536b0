"""Offsets past 2^31, which overflow a 32-bit index. Only the tensor's own rows are touched."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.device_faults import lacked_memory
from ulpwatch.engine.errors import NotDerivable, TooCostly
from ulpwatch.engine.variants.derivation import Derivation, DerivedInput
from ulpwatch.engine.variants.source import Source

_QUICK_TENSORS = 2
_MAX_ROWS = 2**14
_MAP_NORESERVE = 0x4000


def derive(source: Source) -> Iterator[Derivation]:
    rowed = [i for i, x in source.tensors.items() if x.dim() > 1 and x.shape[0] > 1]
    for number, i in enumerate(i for i in rowed if i not in source.changed):
        name = source.sample.names[i]
        words = f"an offset into {name} passes 2^31 elements"
        yield Derivation(name, "2^31", words, partial(_apply, i), number >= _QUICK_TENSORS)


def _apply(position: int, derived: DerivedInput) -> DerivedInput:
    tensor = derived.sample.leaves[position]
    if not (tensor.numel() and 1 < tensor.shape[0] <= _MAX_ROWS):
        raise NotDerivable("it has too few rows, or too many")
    # The rows stay aligned for any vector load.
    stride = -(-max(2**31 // (len(tensor) - 1) + 1, tensor[0].numel()) // 256) * 256
    size = stride * (len(tensor) - 1) + tensor[0].numel() + 256
    storage = _untouched(size * tensor.element_size(), tensor.device)

    def lay_out(leaves: Sequence[Any]) -> list[Any]:
        old: Tensor = leaves[position]
        strides = (stride, *old[0].contiguous().stride())
        far = old.new_empty(0).set_(storage, 0, old.shape, strides).copy_(old)
        return [far if leaf is old else leaf for leaf in leaves]

    return replace(derived, lay_out=lay_out)


def _untouched(size: int, device: torch.device) -> torch.UntypedStorage:
    try:
        if device.type != "cpu":
            return torch.empty(size, dtype=torch.uint8, device=device).untyped_storage()
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)  # Otherwise each row would take 2 MiB.
    except (OSError, torch.OutOfMemoryError):
        if (
            device.type != "cpu"
        ):  # Other engines may hold the memory, so the case gets a turn alone.
            lacked_memory.set()
        raise TooCostly(f"the machine cannot spare {size / 2**30:.0f} GiB for it") from None
    return torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
