"""A number that states a dimension of the output, for an op that takes its data flat or packed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.variants.derivation import DerivedInput, Scale
from ulpwatch.engine.variants.resize import MAX_BULK, Dim, extended
from ulpwatch.engine.variants.source import Source, with_leaves
from ulpwatch.trial import Range

_MAX_FLAT = 4


def derive(source: Source) -> Iterator[Scale]:
    sample = source.sample
    outputs = [x for k, x in source.ordinary.values.items() if k.role == "output"]
    shape = next((list(x.shape) for x in outputs if isinstance(x, Tensor)), [])
    flat = [i for i, x in source.tensors.items() if x.numel() in x.shape][:_MAX_FLAT]
    subsets = [s for count in range(len(flat)) for s in itertools.combinations(flat, count + 1)]
    # For each such number, the fewest tensors that must grow with it.
    growing: dict[int, Sequence[int]] = {}
    for i, size in enumerate(sample.leaves):
        if type(size) is int and size > 3 and size in shape:
            doubled = with_leaves(sample, {i: 2 * size})
            if source.forward(doubled) is not None:
                continue
            for subset in subsets:
                if source.forward(_filled(source, {i: subset}, doubled)) is not None:
                    growing[i] = subset
                    break
    for i in growing:
        name, size = sample.names[i], sample.leaves[i]
        apply = partial(_apply, source, growing, i)
        yield Scale(name, Range(name, size), apply, innermost=size == shape[-1])


def _apply(
    source: Source,
    growing: dict[int, Sequence[int]],
    position: int,
    derived: DerivedInput,
    size: int,
    fixed: Collection[str],
) -> DerivedInput:
    sample = with_leaves(derived.sample, {position: size})
    return replace(derived, sample=_filled(source, growing, sample))


def _filled(source: Source, growing: dict[int, Sequence[int]], sample: Sample) -> Sample:
    """The sample with its flat tensors at the lengths that its numbers call for, rounded up."""
    changes = {}
    for position in {position for subset in growing.values() for position in subset}:
        tensor, numbers = source.tensors[position], [i for i in growing if position in growing[i]]
        old, new = (math.prod(s.leaves[i] for i in numbers) for s in (source.sample, sample))
        if new > max(MAX_BULK, 2 * old):
            raise NotDerivable("its tensors would be too large")
        dim = Dim(position, tensor.shape.index(tensor.numel()), tensor.numel(), 0, True)
        changes[position] = extended(source, tensor, dim, -(-tensor.numel() * new // old))
    return source.edited(sample, changes)
