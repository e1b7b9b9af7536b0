"""Finds which dimensions of a case's tensors must change together, by asking the reference."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from torch import Tensor

from ulpwatch.engine.calls.observe import same_value
from ulpwatch.engine.cases.pairing import built_in
from ulpwatch.engine.cases.state import HeldTensors, captures
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.variants.resize import Axis, Dim, indices_into, resized
from ulpwatch.engine.variants.source import Source, positions_of, with_leaves

MAX_AXES = 12
#: For each size, how many groups of its dimensions are put to the reference.
_MAX_GROUPS = 24


@lru_cache(maxsize=1)
def find_axes(source: Source) -> list[Axis]:
    """Larger groups come first, since an op is likeliest to accept those."""
    frozen, by_size = _frozen_sizes(source), dict[int, list[Dim]]()
    for position, tensor in source.tensors.items():
        extra = int(source.structures[position].is_offsets)
        for dim, size in enumerate(tensor.shape):
            is_last = dim == tensor.dim() - 1
            # A size of 1 is there to be broadcast, unless it is a batch of one.
            if size - extra not in frozen and (size > 1 or (dim == 0 and not is_last)):
                found = Dim(position, dim, size - extra, extra, is_last)
                by_size.setdefault(size - extra, []).append(found)
    axes: list[Axis] = []
    for dims in by_size.values():
        found_here = (
            _groups(source, dims)
            or _with_factors(source, dims, by_size)
            or _shrinking(source, dims)
        )
        axes += [a for a in found_here if all(set(a.dims) != set(b.dims) for b in axes)]
    axes.sort(key=lambda axis: (-len(axis.dims), axis.dims))
    return [_with_step(source, axis) for axis in axes[:MAX_AXES]]


def _frozen_sizes(source: Source) -> set[int]:
    """The sizes that the op knows of and the reference does not, so that it cannot check them."""
    pair = source.sample.pair

    def known(function: object, state: HeldTensors) -> set[int]:
        values = [x for _, value in captures(function) for x in built_in(value)]
        tensors = [
            x for x in (*values, *(s.tensor for s in state.slots.values())) if isinstance(x, Tensor)
        ]
        return {x for x in values if type(x) is int} | {n for x in tensors for n in x.shape}

    frozen = known(pair.case.op, pair.state) - known(pair.case.reference, pair.reference_state)
    for position in source.unused:
        frozen.update(source.tensors[position].shape)
    return frozen


def _groups(source: Source, dims: Sequence[Dim]) -> list[Axis]:
    """Among dimensions of one size: those at one place in their tensors, and the least groups."""
    places: dict[int, tuple[Dim, ...]] = {}
    for dim in dims:
        for place in (dim.dim - source.tensors[dim.position].dim(), dim.dim):
            places[place] = (*places.get(place, ()), dim)
    aligned = [axis for group in dict.fromkeys(places.values()) if (axis := _tried(source, group))]
    least: list[Axis] = []
    for group in itertools.islice(_small_groups(dims, least), _MAX_GROUPS):
        known = next((axis for axis in aligned if axis.dims == group), None)
        if axis := known or _tried(source, group):
            least.append(axis)
    found = [*aligned, *(axis for axis in least if axis not in aligned)]
    left = [dim for dim in dims if not any(dim in axis.dims for axis in found)]
    if left and (rest := _tried(source, left) or (found and _tried(source, dims))):
        found.append(rest)
    return found


def _small_groups(dims: Sequence[Dim], taken: list[Axis]) -> Iterator[tuple[Dim, ...]]:
    for count in (1, 2, 3):
        for group in itertools.combinations(dims, count):
            if not any(Axis(group).overlaps(axis) for axis in taken):
                yield group


def _with_factors(source: Source, dims: Sequence[Dim], by_size: dict[int, list[Dim]]) -> list[Axis]:
    """A size together with its divisors, as K goes with the K/32 scales of a quantised weight."""
    size = dims[0].size
    smaller = [group for n, group in by_size.items() if 1 < n < size and size % n == 0]
    singles = [[dim] for group in smaller if len(group) > 1 for dim in group]
    pairs = [[*a, *b] for a, b in itertools.combinations(smaller, 2)]
    for more in [*smaller, *singles, *pairs][:_MAX_GROUPS]:
        if axis := _tried(source, [*dims, *more]):
            return [axis]
    return []


def _shrinking(source: Source, dims: Sequence[Dim]) -> list[Axis]:
    """A size that is at its limit, as the rotated part of a head is when it fills the head."""
    half = dims[0].size // 2
    if half <= 1:
        return []
    groups = dict.fromkeys([tuple(dims), *((dim,) for dim in dims[:4])])
    return [Axis(group) for group in groups if _accepts(source, Axis(group), half)][:1]


def _tried(source: Source, dims: Sequence[Dim]) -> Axis | None:
    """An axis of these dimensions, if the reference accepts twice their size."""
    sample, size = source.sample, dims[0].size
    step = size // math.gcd(*(dim.size for dim in dims))
    numbers = positions_of(sample, size) if size > 2 else []
    ignored = [i for i in numbers if source.ignores(with_leaves(sample, {i: size + 1}))]
    for following in dict.fromkeys([tuple(ignored), tuple(numbers)]):
        for stretches in (True, False) if indices_into(sample, source, size) else (False,):
            axis = Axis(tuple(dims), following, stretches, step)
            if _accepts(source, axis, 2 * size):
                return axis
    return None


def _with_step(source: Source, axis: Axis) -> Axis:
    steps = [n for n in range(axis.step, min(axis.size, 513), axis.step) if axis.size % n == 0]
    for step in steps[:10]:
        if any(_accepts(source, axis, axis.size + n, ask_case=True) for n in (step, -step)):
            return replace(axis, step=step)
    return replace(axis, step=axis.size)


def _accepts(source: Source, axis: Axis, size: int, *, ask_case: bool = False) -> bool:
    try:
        sample = resized(source, source.sample, axis, size)
    except NotDerivable:
        return False
    if (ask_case and not source.is_legal(sample)) or (seen := source.forward(sample)) is None:
        return False
    # A reference that only leaves the further slices unread has not accepted them.
    outputs = {key: x for key, x in source.ordinary.values.items() if key.role == "output"}
    unread = outputs and all(same_value(x, seen.values.get(key)) for key, x in outputs.items())
    return not (unread and size == 2 * axis.size and source.steps == 1 and not source.changed)
