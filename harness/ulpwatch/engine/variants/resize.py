"""An axis of a case, and how its tensors are cut or extended along it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.cases.structure import is_index
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.variants.source import Source, positions_of, with_leaves

#: Room is made for a large size by halving the other axes, in these turns. Each has the bulk to
#: get under, whether it takes the innermost axes or the outer ones, and the least size for those.
_TURNS = ((2**16, False, 2), (600_000, True, 16), (600_000, False, 1))
#: Past this bulk an input is not tried, unless the case itself is nearly as large.
MAX_BULK = 1_700_000


class Dim(NamedTuple):
    """One dimension of one tensor argument.

    Attributes:
        size: Its ordinary size, less `extra`.
        extra: 1 for offsets, which have one more element than there are segments.
    """

    position: int
    dim: int
    size: int
    extra: int
    is_last: bool


@dataclass(frozen=True)
class Axis:
    """Dimensions that change together, each in proportion to the first.

    Attributes:
        numbers: The positions of whole-number arguments that state its size.
        stretches: Whether indices into it spread out when it grows.
        step: Its size must be a multiple of this.
    """

    dims: tuple[Dim, ...]
    numbers: tuple[int, ...] = ()
    stretches: bool = False
    step: int = 1

    @property
    def size(self) -> int:
        return self.dims[0].size

    @property
    def innermost(self) -> bool:
        return any(dim.is_last for dim in self.dims)

    def overlaps(self, other: Axis) -> bool:
        return not set(self.dims).isdisjoint(other.dims)

    def read(self, sample: Sample) -> int | None:
        """Its size in a sample, if its dimensions there agree on one."""
        sizes = set()
        for dim in (dim for dim in self.dims if dim.size == self.size):
            shape = getattr(sample.leaves[dim.position], "shape", ())
            if len(shape) <= (0 if dim.is_last else dim.dim):
                return None
            sizes.add(shape[-1 if dim.is_last else dim.dim] - dim.extra)
        return sizes.pop() if len(sizes) == 1 else None


def resized(source: Source, sample: Sample, axis: Axis, size: int) -> Sample:
    if (old := axis.read(sample)) is None or size < 0:
        raise NotDerivable("another change has split this dimension's group")
    if any(size * dim.size % axis.size for dim in axis.dims):
        raise NotDerivable("a dimension that goes with it would not be whole")
    if _bulk(sample, {axis: size}) > max(MAX_BULK, 2 * _bulk(source.sample, {})):
        raise NotDerivable("its tensors would be too large")
    tensors: dict[int, Tensor] = {}
    for i in indices_into(sample, source, old):
        if size < old or axis.stretches:  # Smaller indices are in range, whatever they index.
            values = sample.leaves[i]
            tensors[i] = torch.where(values < 0, values, values.long() * size // old).to(
                values.dtype
            )
    for dim in axis.dims:
        tensor = tensors.get(dim.position, sample.leaves[dim.position].detach())
        tensors[dim.position] = extended(source, tensor, dim, size * dim.size // axis.size)
    # A number that only equals the size, such as `k` in top-k, stays unless it no longer fits.
    numbers = {i: size for i in positions_of(sample, old) if i in axis.numbers or 2 < old > size}
    return with_leaves(source.edited(sample, tensors), numbers)


def indices_into(sample: Sample, source: Source, size: int) -> list[int]:
    """The tensors whose values could be indices into a dimension of this size, or lengths."""
    return [
        i
        for i in source.tensors
        if is_index(tensor := sample.leaves[i]) and tensor.numel()
        if not source.structures[i].covers and 0 < int(tensor.max()) <= size
    ]


def extended(source: Source, tensor: Tensor, dim: Dim, size: int) -> Tensor:
    """The tensor cut to this size, or extended with randomly chosen slices of itself."""
    old, size = tensor.shape[dim.dim], size + dim.extra
    if size <= old:
        return tensor.narrow(dim.dim, 0, size)
    if not old:
        raise NotDerivable("there is nothing to extend")
    # Every tensor of one size gets the same choices, so that their slices still go together.
    picks = torch.randint(
        old, (size - old,), generator=source.generator("slices", old), device="cpu"
    )
    more = tensor.index_select(dim.dim, picks.to(tensor.device))
    if dim.position in source.data and not source.unused:  # Exact copies would be full of ties.
        factors = source.uniform(more, -0.25, 0.25, "factors", dim.position)
        factors += 0.75 * factors.sign()
        # Data around zero gets random signs, or sums over it would grow faster than real ones do.
        more = (more * (factors if dim.position in source.centred else factors.abs())).to(
            tensor.dtype
        )
    return torch.cat([tensor, more], dim.dim)


def with_room(
    source: Source, sample: Sample, axis: Axis, size: int, others: Collection[Axis]
) -> Sample:
    """Shrinks those of the `others` that it takes for `axis` to have this size cheaply."""
    sizes, free = {axis: size}, list[Axis]()
    for other in others:
        if other.read(sample) and not any(other.overlaps(taken) for taken in (axis, *free)):
            free.append(other)
    ordinary = _bulk(source.sample, {})
    for limit, innermost, floor in _TURNS:
        chosen = [other for other in free if other.innermost == innermost]
        while _bulk(sample, sizes) > max(limit, 2 * ordinary):
            now = {other: sizes.get(other) or other.read(sample) or 0 for other in chosen}
            halved = {other: n // 2 // other.step * other.step for other, n in now.items()}
            useful = [
                other
                for other, n in halved.items()
                if n >= floor and _bulk(sample, sizes | {other: n}) < _bulk(sample, sizes)
            ]
            if not useful:
                break
            largest = max(useful, key=now.__getitem__)
            sizes[largest] = halved[largest]
    for other in free:
        if other in sizes:
            sample = resized(source, sample, other, sizes[other])
    return sample


def _bulk(sample: Sample, sizes: dict[Axis, int]) -> int:
    """Half the elements of all the tensors, if the axes had these sizes."""
    shapes: dict[int, Sequence[int]] = {
        i: list(x.shape) for i, x in sample.tensors().items() if not x.is_nested
    }
    for axis, size in sizes.items():
        for dim in axis.dims:
            shape = list(shapes[dim.position])
            shape[dim.dim] = size * dim.size // axis.size
            shapes[dim.position] = shape
    return sum(torch.Size(shape).numel() for shape in shapes.values()) // 2
