"""Chooses the elements of a large tensor that are judged in full.

Every element is compared with the rounded reference, a piece at a time. Only those that lie
farthest from it, and an even sample for the rms, pay for the spread and the rest of the measure.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.tensors import PIECE, dtype_name, finite_rms, widen
from ulpwatch.verdict.thresholds import floors_for

#: A tensor with more elements than this is subsampled.
LARGE = 2**20
EVEN = 2**18
#: How many of the worst elements are kept, for the op and for plain PyTorch, by each of two scores.
WORST = 2**16


@dataclass(frozen=True)
class Subsample:
    """Some elements of a tensor.

    Attributes:
        places: Their flat indices. The first `EVEN` are evenly spread, and the same for every op.
        rounded: The reference's whole value, in the dtype that the op should give.
        is_crowded: Whether elements that are left out may be off by enough to fail.
    """

    places: Tensor
    rounded: Tensor
    is_crowded: bool

    def of(self, tensor: Tensor) -> Tensor:
        """A tensor of another shape is returned as it is."""
        if tensor.shape != self.rounded.shape:
            return tensor
        flat = tensor.detach().reshape(-1)
        if flat.is_floating_point() and flat.itemsize == 1:  # fp8 cannot be indexed everywhere.
            return flat.view(torch.uint8)[self.places].view(flat.dtype)
        return flat[self.places]

    @property
    def is_even(self) -> Tensor:
        return torch.arange(len(self.places), device=self.places.device) < EVEN


def is_large(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.numel() > LARGE


def large_values(seen: Observation) -> list[Tensor]:
    return list(filter(is_large, seen.values.values()))


def picked(
    values: Mapping[ValueKey, Any], chosen: Mapping[ValueKey, Subsample]
) -> dict[ValueKey, Any]:
    return {
        key: chosen[key].of(x) if key in chosen and isinstance(x, Tensor) else x
        for key, x in values.items()
    }


def choose(value: Tensor, dtype: torch.dtype, answers: Iterable[Any]) -> Subsample:
    """`value` is the reference's. `answers` are the op's, and then plain PyTorch's."""
    rounded, count, device = value.to(dtype), value.numel(), value.device
    generator = torch.Generator().manual_seed(0)
    jitter = torch.randint(count // EVEN, (EVEN,), generator=generator, device="cpu")
    even = (torch.arange(EVEN, device="cpu") * count // EVEN + jitter).to(device)
    scale, found, is_crowded = finite_rms(value), [even[:0]], False
    for number, answer in enumerate(answers):
        if (
            isinstance(answer, Tensor)
            and answer.is_floating_point()
            and answer.shape == value.shape
        ):
            for size in (scale, 0.0):  # Relative to the tensor, as `peak` is, and to the element.
                scores, places = _worst(answer.to(device), rounded, size)
                found.append(places)
                if number == 0 and size and len(scores) == WORST:
                    floor = floors_for(dtype_name(dtype)).peak * torch.finfo(dtype).eps
                    is_crowded = float(scores.min()) > floor / 2
    worst = torch.cat(found).unique()
    return Subsample(torch.cat([even, worst[~torch.isin(worst, even)]]), rounded, is_crowded)


def _worst(got: Tensor, right: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """The scores and the places of the elements that differ most, and never of equal ones."""
    scores = torch.empty(0, dtype=torch.float64, device=got.device)
    places, least = scores.long(), 0.0
    pieces = zip(got.reshape(-1).split(PIECE), right.reshape(-1).split(PIECE), strict=True)
    for number, (ours, theirs) in enumerate(pieces):
        a, b = widen(ours), widen(theirs)
        [differ] = ((a != b) & ~(a.isnan() & b.isnan())).nonzero(as_tuple=True)
        a, b = a[differ], b[differ]
        size = b.abs() + (scale or torch.finfo(right.dtype).tiny)
        score = ((a - b).abs() / size).nan_to_num(math.inf, math.inf)
        scores = torch.cat([scores, score[score > least]])
        places = torch.cat([places, differ[score > least] + number * PIECE])
        if len(scores) > WORST:
            scores, kept = scores.topk(WORST, sorted=False)
            places, least = places[kept], float(scores.min())
    return scores, places
