"""Finds a kernel that ignores strides, by passing inputs transposed, sliced or misaligned."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.invariants.guards import MARGIN, Margins, movable, relaid
from ulpwatch.engine.probes.context import ProbeContext

#: With more tensors than this, the rest are only tried together.
_MAX_ALONE = 8


def _strides(x: Tensor, order: Sequence[int], step: int = 1, padding: int = 0) -> list[int]:
    """`order` lists the dimensions from the innermost outward."""
    strides = [0] * x.dim()
    for dim in order:
        strides[dim] = step
        step, padding = step * x.shape[dim] + padding, 0
    return strides


def _inward(x: Tensor) -> list[int]:
    return list(reversed(range(x.dim())))


def _swapped(x: Tensor, first: int) -> Tensor | None:
    order = _inward(x)
    if x.dim() < first + 2:
        return None
    order[first : first + 2] = order[first + 1], order[first]
    return relaid(x, _strides(x, order))


LAYOUTS: dict[str, Callable[[Tensor], Tensor | None]] = {
    "transposed": lambda x: _swapped(x, 0),
    "transposed in its outer dimensions": lambda x: _swapped(x, 1),
    "channels-last": lambda x: relaid(x, _strides(x, [1, 3, 2, 0])) if x.dim() == 4 else None,
    "sliced with a step": lambda x: relaid(x, _strides(x, _inward(x), 2)) if x.dim() else None,
    "sliced from wider rows": lambda x: (
        relaid(x, _strides(x, _inward(x), padding=16)) if x.dim() > 1 else None
    ),
    "off its alignment": lambda x: relaid(x, x.stride(), MARGIN + 1),
}


def probe(context: ProbeContext) -> None:
    sample = context.sample
    for what, moved in _variants(sample):
        margins = Margins(sample, moved)
        context.trial(what, context.variant(sample, given=margins.given, invariants=[margins]))


def _variants(sample: Sample) -> Iterator[tuple[str, dict[int, Tensor]]]:
    """The layouts to try. Each tensor is changed alone first, since refusing one would hide the
    rest.
    """
    for how, layout in LAYOUTS.items():
        changes = {i: new for i, x in movable(sample).items() if (new := layout(x)) is not None}
        for i in list(changes)[:_MAX_ALONE]:
            yield f"with {sample.names[i]} {how}", {i: changes[i]}
        if len(changes) > 1:
            yield f"with every input {how}", changes
