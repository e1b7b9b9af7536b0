"""The same values in another rank, where the reference then gives the same answer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.variants.derivation import Derivation, editing
from ulpwatch.engine.variants.source import Source, is_same_answer


def _split(dim: int, x: Tensor) -> Tensor:
    size = x.shape[dim]
    factor = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
    return torch.unflatten(x, dim, (factor, size // factor))


#: By name: the words, the dimensions that a tensor must share with the first, and the change.
_RESHAPES: dict[str, tuple[str, slice, Callable[[Tensor], Tensor]]] = {
    "split-first": ("has its first dimension split in two", slice(1), partial(_split, 0)),
    "split-last": ("has its last dimension split in two", slice(-1, None), partial(_split, -1)),
    "merge-first": ("has its first two dimensions merged", slice(2), lambda x: x.flatten(0, 1)),
    "merge-last": ("has its last two dimensions merged", slice(-2, None), lambda x: x.flatten(-2)),
    "batch-of-one": ("has a further dimension of 1 in front", slice(1), lambda x: x[None]),
}


def derive(source: Source) -> Iterator[Derivation]:
    for first in [i for i, x in source.tensors.items() if x.dim()][:1]:
        name = source.sample.names[first]
        for value, (words, shared, reshape) in _RESHAPES.items():
            if source.tensors[first].dim() > 1 or not value.startswith("merge"):
                apply = editing(partial(_reshaped, source, first, shared, reshape))
                yield Derivation(name, value, f"{name} {words}", apply)


def _reshaped(
    source: Source, first: int, shared: slice, reshape: Callable[[Tensor], Tensor], sample: Sample
) -> Sample:
    shape, before = sample.leaves[first].shape, source.forward(sample)
    sharing = [i for i in source.tensors if sample.leaves[i].shape[shared] == shape[shared]]
    equal = [i for i in sharing if sample.leaves[i].shape == shape]
    if not shape.numel():
        raise NotDerivable("the tensor is empty")
    for group in dict.fromkeys(map(tuple, (sharing, equal, [first]))):
        new = sample.changing({i: reshape(sample.leaves[i].detach()).contiguous() for i in group})
        if is_same_answer(before, source.forward(new)):
            return new
    raise NotDerivable("in that rank the reference computes something else")
