"""Finds a backward that assumes a dense upstream gradient, or that every gradient is wanted."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ulpwatch.engine.cases.sample import Sample, random_upstream
from ulpwatch.engine.invariants.guards import can_relay
from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.probes.layout import LAYOUTS

#: How many outputs, and how many arguments, are each tried alone.
_MAX_ALONE = 3

Change = Callable[[str, Tensor], Tensor | None]


def probe(context: ProbeContext) -> None:
    sample = context.sample
    through = list(context.seen(sample).through or ())
    if not through:
        return
    for how, layout in LAYOUTS.items():
        given = replace(sample, lay_out_upstream=laid_out(layout))
        context.trial(f"with the upstream gradient {how}", context.variant(sample, given=given))
    for what, other in _other_gradients(sample, through):
        context.trial(what, context.variant(other))


def _other_gradients(sample: Sample, through: list[str]) -> Iterator[tuple[str, Sample]]:
    yield "with the upstream gradient expanded, as from a sum", _upstream(sample, _expanded)
    if len(through) > 1:
        for name in through[:_MAX_ALONE]:
            yield f"with a gradient for {name} alone", _upstream(sample, _only(name))
    wanting = [i for i, x in sample.tensors().items() if x.requires_grad]
    if len(wanting) > 1:
        for i in wanting[:_MAX_ALONE]:
            frozen = {id(sample.leaves[j]): sample.leaves[j].detach() for j in wanting if j != i}
            leaves = tuple(frozen.get(id(leaf), leaf) for leaf in sample.leaves)
            yield (
                f"with only {sample.names[i]} requiring a gradient",
                replace(sample, leaves=leaves),
            )


def _upstream(sample: Sample, change: Change) -> Sample:
    def upstream(of: Sample, name: str, shape: torch.Size, dtype: torch.dtype) -> Tensor | None:
        return change(name, random_upstream(of, name, shape, dtype))

    return replace(sample, upstream=upstream)


def laid_out(layout: Callable[[Tensor], Tensor | None]) -> Callable[[Tensor], Tensor]:
    return lambda x: new if can_relay(x) and (new := layout(x)) is not None else x


def _only(wanted: str) -> Change:
    return lambda name, gradient: gradient if name == wanted else None


def _expanded(name: str, gradient: Tensor) -> Tensor:
    # The other values stay in its storage, so a kernel that reads on gets wrong ones, not a crash.
    return gradient.as_strided(gradient.shape, [0] * gradient.dim())
