"""Other sizes: each group of dimensions that the reference lets change, cut or extended."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from ulpwatch.engine.variants.axes import find_axes
from ulpwatch.engine.variants.derivation import DerivedInput, Scale
from ulpwatch.engine.variants.resize import Axis, Dim, resized, with_room
from ulpwatch.engine.variants.source import Source
from ulpwatch.trial import Range

_NAMED = 3


def derive(source: Source) -> Iterator[Scale]:
    axes = {_target(source, axis): axis for axis in find_axes(source)}

    def apply(axis: Axis, derived: DerivedInput, size: int, fixed: Collection[str]) -> DerivedInput:
        held = [axes[target] for target in fixed if target in axes]
        others = [other for other in axes.values() if not any(map(other.overlaps, held))]
        sample = with_room(source, derived.sample, axis, size, others)
        return replace(derived, sample=resized(source, sample, axis, size))

    for target, axis in axes.items():
        sizes = Range(_words(source, axis.dims[0]), axis.size, axis.step, _splits(source, axis))
        yield Scale(target, sizes, partial(apply, axis), axis.read, axis.innermost)


def _splits(source: Source, axis: Axis) -> bool:
    """Whether it leaves behind a dimension of that size, at the same place in another tensor."""
    moved = {dim.position for dim in axis.dims}
    others = [x.shape for i, x in source.tensors.items() if i not in moved]
    for dim in axis.dims:
        shape = source.tensors[dim.position].shape
        place = dim.dim - len(shape)
        if any(len(other) >= -place and other[place] == shape[place] for other in others):
            return True
    return False


def _target(source: Source, axis: Axis) -> str:
    names = [f"{source.sample.names[dim.position]}[{dim.dim}]" for dim in axis.dims]
    return ",".join(names[:_NAMED]) + (f",+{len(names) - _NAMED}" if names[_NAMED:] else "")


def _words(source: Source, dim: Dim) -> str:
    name = source.sample.names[dim.position]
    if dim.extra:
        return f"the number of segments in {name}"
    if dim.is_last:
        return f"the {'last dimension' if dim.dim else 'length'} of {name}"
    return f"dimension {dim.dim} of {name}" if dim.dim else f"the first dimension of {name}"
