"""Memory that shows a kernel's stray reads and writes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.dynamo import DispatchMode
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.tensors import is_inexact, is_plain, same_bits, whole_storage

#: Elements on either side of a tensor. It is a multiple of any vector's width, to keep alignment.
MARGIN = 256

_UNWRITTEN = {
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
}
_FILLED = {"zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full", "clone"}
_GUARD_BYTE = 0xA5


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


def _wrote_outside(before: Tensor, after: Tensor) -> bool:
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


def editable(sample: Sample) -> dict[int, Tensor]:
    """The floating tensors that a probe may give other values."""
    tensors = movable(sample).items()
    return {i: x for i, x in tensors if x.is_floating_point() and not sample.is_structured(i)}


class Margins:
    """Puts poison around arguments, and finds a write into it.

    Attributes:
        given: The sample with those arguments, for the op.
    """

    def __init__(self, sample: Sample, moved: dict[int, Tensor] | None = None) -> None:
        """`moved` holds tensors from `relaid`. By default, each argument keeps its strides."""
        if moved is None:
            moved = {i: relaid(x, x.stride()) for i, x in movable(sample).items()}
        self.moved, self.given = moved, sample.changing(moved)

    def watching(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def check(self, seen: Observation) -> None:
        for i, tensor in self.moved.items():
            if _wrote_outside(tensor, seen.leaves[i]):
                raise Fault("overrun", f"the op writes outside its argument {self.given.names[i]}")


class FilledAllocations(DispatchMode):
    """Fills the tensors that are made without values with NaN, inside custom ops too."""

    def __init__(self, *, zeros: bool = False) -> None:
        """With `zeros`, that is what fresh tensors hold."""
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self._zeros = zeros

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace != "aten":
            tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
            if tensors and all(map(is_plain, tensors)):
                key = "CUDA" if any(x.is_cuda for x in tensors) else "CPU"
                keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
                with self:  # A plain call would leave this mode until the op returns.
                    return func.redispatch(keys, *args, **kwargs)
        made = func(*args, **kwargs)
        name = func.overloadpacket.__name__
        if name in _UNWRITTEN | _FILLED and is_plain(made) and made.numel() and not made.is_meta:
            return self._in_place_of(made, unwritten=name in _UNWRITTEN)
        return made

    def _in_place_of(self, made: Tensor, *, unwritten: bool) -> Tensor:
        if unwritten:
            self._fill(made, made.new_empty(0, dtype=torch.uint8).set_(made.untyped_storage()))
        return made

    def _fill(self, tensor: Tensor, its_bytes: Tensor) -> None:
        if self._zeros:
            its_bytes.zero_()
        elif is_inexact(tensor):
            tensor.fill_(math.nan)
        else:
            its_bytes.fill_(1 if tensor.dtype == torch.bool else _GUARD_BYTE)

    def watching(self) -> AbstractContextManager[Any]:
        return self

    def check(self, seen: Observation) -> None:
        """What is left unwritten is for the judge to find."""


class GuardedAllocations(FilledAllocations):
    """It also puts a guard behind each fresh tensor."""

    def __init__(self, *, zeros: bool = False) -> None:
        super().__init__(zeros=zeros)
        self.guarded: list[tuple[Tensor, torch.Size, Tensor]] = []

    def _in_place_of(self, made: Tensor, *, unwritten: bool) -> Tensor:
        size = made.untyped_storage().nbytes()
        memory = torch.full(
            (size + MARGIN * made.element_size(),),
            _GUARD_BYTE,
            dtype=torch.uint8,
            device=made.device,
        )
        tensor = made.new_empty(0).set_(memory.untyped_storage(), 0, made.shape, made.stride())
        if not unwritten:
            tensor.copy_(made)
        else:
            self._fill(tensor, memory[:size])
        self.guarded.append((tensor, made.shape, memory[size:]))
        return tensor

    def check(self, seen: Observation) -> None:
        """A tensor that was resized has grown into its guard, and is let off."""
        for tensor, shape, guard in self.guarded:
            if tensor.shape == shape and bool((guard != _GUARD_BYTE).any()):
                sentence = f"the op writes past the end of a tensor of shape {list(shape)}"
                raise Fault("overrun", sentence)
