"""Finds the structure in a tensor's values, and restores it after they were edited.

An op may rely on rows that sum to one, or on indices that do not repeat. An input that lost such a
property would be illegal although the reference accepts it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ulpwatch.engine.errors import NotDerivable

Restore = Callable[[Tensor], Tensor]


def _repeated_halves(x: Tensor) -> Tensor:
    if x.shape[-1] % 2:
        raise NotDerivable("its two halves must be equal")
    return torch.cat([x[..., : x.shape[-1] // 2]] * 2, -1)


def _is_square(x: Tensor) -> bool:
    return x.dim() > 1 and x.shape[-1] == x.shape[-2]


#: A tensor has a property if the function that restores it changes nothing.
_PROPERTIES: tuple[Restore, ...] = (
    lambda x: x.sort(-1).values,
    lambda x: x.sort(-1, descending=True).values,
    _repeated_halves,  # As the tables of a rotary embedding have.
    lambda x: x.tril() if _is_square(x) else x + 1,
    lambda x: x.triu() if _is_square(x) else x + 1,
    lambda x: (x + x.mT) / 2 if _is_square(x) else x + 1,
    lambda x: x.abs() / x.abs().sum(-1, keepdim=True),
    lambda x: x.log_softmax(-1),
    lambda x: x / x.norm(dim=-1, keepdim=True),
)


@dataclass(frozen=True)
class Structure:
    """What the values of one tensor argument have in common in every draw.

    Attributes:
        properties: The functions that restore each of its properties.
        covers: For offsets or lengths, the position and dimension of what they divide up.
        is_offsets: Whether those are offsets, which have one more element than there are segments.
        distinct: For indices that must not repeat, whether that holds overall or in each row.
        is_permutation: Whether those are all the numbers below their count.
    """

    properties: tuple[Restore, ...] = ()
    covers: tuple[int, int] | None = None
    is_offsets: bool = False
    distinct: str | None = None
    is_permutation: bool = False


def is_index(value: object) -> bool:
    return isinstance(value, Tensor) and value.dtype in (torch.int32, torch.int64)


def find_structure(
    draws: Sequence[dict[int, Tensor]], position: int, *, overwrites: bool
) -> Structure:
    """`draws` has each draw's tensors. `overwrites` says that the reference writes by index."""
    tensors = [draw[position].detach() for draw in draws]
    first = tensors[0]
    if first.dim() == 0 or first.is_complex() or first.shape[-1] < 2:
        return Structure()
    if first.is_floating_point():
        return Structure(tuple(p for p in _PROPERTIES if _has(tensors, p)))
    if not is_index(first):
        return Structure()
    ordered = tuple(p for p in _PROPERTIES[:1] if _has(tensors, p))
    for is_offsets in (True, False):
        if covers := _covered(draws, position, is_offsets):
            return Structure(covers=covers, is_offsets=is_offsets)
    for scope in ("overall", "rows"):
        rows = [_rows(x, scope) for x in tensors]
        if all(map(has_no_repeats, rows)):
            count, bound = rows[0].shape[1], max(1, int(first.max()) + 1)
            chance = math.exp(-sum(map(len, rows)) * count * (count - 1) / (2 * bound))
            if overwrites or chance < 0.01:
                return Structure(ordered, distinct=scope, is_permutation=count == bound)
    return Structure(ordered)


def has_no_repeats(rows: Tensor) -> bool:
    """Along the last dimension. Negative numbers are sentinels, and may repeat."""
    ordered = rows.sort(-1).values
    return not bool(((ordered[..., 1:] == ordered[..., :-1]) & (ordered[..., 1:] >= 0)).any())


def restored(tensor: Tensor, structure: Structure, leaves: Sequence[Tensor], seed: int) -> Tensor:
    """The tensor with its structure back. `leaves` are the arguments that it goes with."""
    if not tensor.numel():
        if structure.is_offsets or (structure.covers and _total(structure, leaves)):
            raise NotDerivable("there are no segments to hold the values")
        return tensor
    if structure.covers:
        return _covering(tensor, structure.is_offsets, _total(structure, leaves))
    if structure.distinct:
        tensor = _without_repeats(tensor, structure, seed)
    for restore in structure.properties:
        new = restore(tensor.double() if tensor.is_floating_point() else tensor)
        if bool(new.isnan().any()):
            raise NotDerivable("the tensor cannot keep its structure")
        tensor = new.to(tensor.dtype)
    return tensor


def segment_ends(tensor: Tensor, is_offsets: bool) -> Tensor:
    """Offsets as they are, or the offsets that these lengths give."""
    flat = tensor.flatten().long()
    return flat if is_offsets else torch.cat([flat.new_zeros(1), flat.cumsum(0)])


def from_segment_ends(ends: Tensor, like: Tensor, is_offsets: bool) -> Tensor:
    return (ends if is_offsets else ends.diff()).to(like.dtype).view(like.shape)


def _has(tensors: Sequence[Tensor], restore: Restore) -> bool:
    first = tensors[0]
    if first.numel() < 4 or bool((first == first.flatten()[0]).all()):
        return False  # It would have most of them by chance.
    eps = 4 * torch.finfo(first.dtype).eps if first.is_floating_point() else 0.0
    try:
        return all(torch.allclose(restore(x.double()), x.double(), eps, eps / 64) for x in tensors)
    except NotDerivable:
        return False


def _covered(
    draws: Sequence[dict[int, Tensor]], position: int, is_offsets: bool
) -> tuple[int, int] | None:
    totals = []
    for draw in draws:
        ends = segment_ends(draw[position], is_offsets)
        if ends[0] != 0 or bool((ends.diff() < 0).any()):
            return None
        totals.append(int(ends[-1]))
    for other, tensor in draws[0].items():
        if other == position:
            continue
        for dim in range(tensor.dim()):
            if [draw[other].shape[dim] for draw in draws] == totals:
                return other, dim
    return None


def _total(structure: Structure, leaves: Sequence[Tensor]) -> int:
    assert structure.covers
    position, dim = structure.covers
    return leaves[position].shape[dim]


def _covering(tensor: Tensor, is_offsets: bool, total: int) -> Tensor:
    ends = segment_ends(tensor, is_offsets).sort().values
    if len(ends) < 2 and total:
        raise NotDerivable("there are no segments to hold the values")
    ends = ends * total // ends[-1].clamp(min=1)
    ends[0], ends[-1] = 0, total
    return from_segment_ends(ends, tensor, is_offsets)


def _rows(tensor: Tensor, scope: str | None) -> Tensor:
    return tensor.reshape(1, -1) if scope == "overall" else tensor.reshape(-1, tensor.shape[-1])


def _without_repeats(tensor: Tensor, structure: Structure, seed: int) -> Tensor:
    rows = _rows(tensor, structure.distinct)
    count, top = rows.shape[1], int(tensor.max()) + 1
    bound = count if structure.is_permutation else top
    if has_no_repeats(rows) and top <= bound:
        return tensor
    if not count <= bound <= 2**23 // len(rows):
        raise NotDerivable("its indices cannot stay distinct")
    generator = torch.Generator().manual_seed(seed)
    scores = torch.rand(len(rows), bound, generator=generator, dtype=torch.float32, device="cpu")
    return scores.argsort(-1)[:, :count].reshape(tensor.shape).to(tensor.device, tensor.dtype)
