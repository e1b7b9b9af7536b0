"""Bounds a reference's work by a count, and notices what it does with its arguments."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.flop_counter import flop_registry

from ulpwatch.engine.cases.structure import is_index
from ulpwatch.engine.dynamo import DispatchMode
from ulpwatch.engine.errors import NotDerivable

#: Work is counted in elements read or written. Dispatching one op costs about this many.
_OP_COST = 5_000
#: Ops that write through indices, so that a repeated index leaves the result undefined.
_OVERWRITING = frozenset({"index_put", "scatter", "index_copy", "put", "copy"})
_CHECK_THEIR_VALUES = ("_assert_async", "binary_cross_entropy", "multinomial", "repeat_interleave")
_METADATA = frozenset({"__get__", "__len__", "size", "dim", "numel", "stride", "is_contiguous"})


class Meter(DispatchMode):
    """Counts work, and raises `NotDerivable` before the op that would pass the limit.

    Attributes:
        overwrites: Whether an op ran for which repeated indices would race.
    """

    def __init__(self, limit: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self.limit, self.work, self.overwrites = limit, 0, False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self._count(_OP_COST)
        if func.is_view:
            made = func(*args, **kwargs)
            # An expanded view is free until it is returned, and then each element is compared.
            self._count(max(0, sum(x.numel() for x in _tensors(made)) - args[0].numel()))
            return made
        self.overwrites |= func.overloadpacket.__name__.rstrip("_") in _OVERWRITING
        tensors = _tensors(args)
        self._count(sum(x.numel() for x in tensors))
        if _may_assert(func, tensors) and any(map(is_on_a_gpu, tensors)):
            _rehearse(func, args, kwargs)
        if foreseen := self._may_be_large(func, args, tensors):
            made = None
            with suppress(Exception):  # Its size depends on the data, or the call is illegal.
                meta_args = pytree.tree_map_only(Tensor, lambda x: x.to("meta"), args)
                made = func(
                    *meta_args, **kwargs | ({"device": "meta"} if "device" in kwargs else {})
                )
            foreseen = made is not None
            self._count(_cost(func, args, kwargs, made) if foreseen else 0)
        made = func(*args, **kwargs)
        self._count(0 if foreseen else _cost(func, args, kwargs, made))
        return made

    def _count(self, work: int) -> None:
        self.work += work
        if self.work > self.limit:
            raise NotDerivable("it would take the reference too much work")

    def _may_be_large(self, func: Any, args: Any, tensors: list[Tensor]) -> bool:
        """Whether to find the result's size first, which is too slow to do for every op."""
        if torch.Tag.pointwise in func.tags:
            widest = max((x.dim() for x in tensors), default=0)
            shapes = [(1,) * (widest - x.dim()) + tuple(x.shape) for x in tensors]
            return math.prod(map(max, zip(*shapes, strict=True))) > self.limit
        numbers = [n for x in args for n in (x if isinstance(x, list) else [x]) if type(n) is int]
        sizes = sorted(x.numel() for x in tensors)[-2:]
        return bool(
            math.prod(max(1, n) for n in (*sizes, *numbers)) > 16 * self.limit
            or (not tensors and max(numbers, default=0) ** 2 > self.limit)
        )


def is_on_a_gpu(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _may_assert(func: Any, tensors: list[Tensor]) -> bool:
    """On a GPU, a value that is out of range trips an assert there, which ends the context."""
    if func.overloadpacket.__name__.startswith(_CHECK_THEIR_VALUES):
        return True
    return torch.Tag.pointwise not in func.tags and len(tensors) > 1 and any(map(is_index, tensors))


def _rehearse(func: Any, args: Any, kwargs: Any) -> None:
    """Runs an op on the CPU first, where such a value only raises."""
    args, kwargs = pytree.tree_map_only(Tensor, lambda x: x.to("cpu", copy=True), (args, kwargs))
    with suppress(NotImplementedError):  # The CPU lacks that op, or that dtype.
        func(*args, **kwargs)


def _tensors(values: Any) -> list[Tensor]:
    values = values if isinstance(values, tuple | list) else [values]
    flat = (y for x in values for y in (x if isinstance(x, tuple | list) else [x]))
    return [x for x in flat if isinstance(x, Tensor)]


def _cost(func: Any, args: Any, kwargs: Any, made: Any) -> int:
    """The elements that an op writes, and its arithmetic where that is far more."""
    flops = 0
    if "scaled_dot_product" in func.__name__:
        flops = 4 * args[0].numel() * args[1].shape[-2]
    elif formula := flop_registry.get(func.overloadpacket):
        flops = formula(*args, **kwargs, out_val=made)
    elif func.__name__.startswith("linalg") and (matrices := _tensors(args)):
        flops = 16 * matrices[0].numel() * max(matrices[0].shape[-1:], default=1)
    # Few CPUs multiply matrices of a narrow type natively.
    slow = flops and any(x.element_size() < 4 and x.is_cpu for x in _tensors(args))
    return sum(x.numel() for x in _tensors(made)) + int(flops) // (2 if slow else 16)


class Uses(TorchFunctionMode):
    """Notes the tensors whose values are used, and not only their shapes or dtypes."""

    def __init__(self) -> None:
        super().__init__()
        self.used: dict[int, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") not in _METADATA or _is_view_attribute(func):
            leaves = pytree.tree_leaves((args, kwargs))
            self.used |= {id(x): x for x in leaves if isinstance(x, Tensor)}
        return func(*args, **(kwargs or {}))


def _is_view_attribute(getter: Any) -> bool:
    name = getattr(getattr(getter, "__self__", None), "__name__", "")
    return name in ("T", "mT", "H", "mH", "real", "imag", "data")
