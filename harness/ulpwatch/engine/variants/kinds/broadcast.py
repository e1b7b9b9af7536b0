"""A dimension of 1 that broadcasts, widened with slices that differ.

A kernel that only ever saw one slice may read that one for every entry of the batch.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.tensors import is_plain, same_bits
from ulpwatch.engine.variants.derivation import Derivation, editing
from ulpwatch.engine.variants.source import Source

#: Different slices are taken from so many draws of the case.
_DRAWS = 3


def derive(source: Source) -> Iterator[Derivation]:
    sample = source.sample
    # Tensors of one shape go together, as the two tables of a rotary embedding do.
    groups: dict[torch.Size, list[int]] = {}
    for i, x in sample.tensors().items():
        if is_plain(x) and x.numel() > 1 and i not in source.changed:
            groups.setdefault(x.shape, []).append(i)
    for shape, group in groups.items():
        names = ",".join(sample.names[i] for i in group[:3])
        for dim in (dim for dim, size in enumerate(shape) if size == 1):
            if sizes := _sizes_opposite(shape, dim, list(groups)):
                words = f"dimension {dim} of {names} is not 1, and its slices differ"
                apply = editing(partial(_widened, source, group, dim, sizes))
                yield Derivation(f"{names}[{dim}]", "widened", words, apply)


def _sizes_opposite(shape: torch.Size, dim: int, shapes: Sequence[torch.Size]) -> list[int]:
    """Those at the same place in other tensors, counted from the front and then from the back."""
    places = (dim, dim - len(shape))
    found = (other[at] for at in places for other in shapes if -len(other) <= at < len(other))
    return [size for size in dict.fromkeys(found) if size > 1]


def _widened(
    source: Source, group: Sequence[int], dim: int, sizes: Sequence[int], sample: Sample
) -> Sample:
    if any(sample.leaves[i].shape != source.sample.leaves[i].shape for i in group):
        raise NotDerivable("another change has resized it")
    usual = source.forward(sample)
    for size in sizes:
        new = sample.changing({i: _slices(source, i, dim, size) for i in group})
        seen = source.forward(new)
        if usual and seen and _shapes(seen) == _shapes(usual):
            return source.heeded(new)
    raise NotDerivable("the reference does not broadcast that dimension")


def _slices(source: Source, position: int, dim: int, size: int) -> Tensor:
    """Each is the tensor of another draw, or one with its rows in another order.

    Neither edits a value, so both keep whatever structure a row has.
    """
    own = source.sample.leaves[position].detach()
    draws = [one for one in source.draws.first(_DRAWS) if source.has_arguments_of(one)]
    others = [one.leaves[position].detach() for one in draws]
    others = [own, *(x for x in others if x.shape == own.shape and not same_bits(x, own))]
    rows = [at for at, n in enumerate(own.shape[:-1]) if n > 1]
    if len(others) == 1 and rows:
        return torch.cat([own.roll(shift, rows[-1]) for shift in range(size)], dim)
    return torch.cat([others[number % len(others)] for number in range(size)], dim)


def _shapes(seen: Observation) -> dict[object, object]:
    return {key: getattr(value, "shape", None) for key, value in seen.values.items()}
