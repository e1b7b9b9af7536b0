"""Finds races and stale state, by repeating a call and then putting new data in the same memory."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, first_difference
from ulpwatch.engine.calls.program import eager_program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Fault, summary
from ulpwatch.engine.modes.base import form
from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.tensors import addresses, copy_leaves, dense, is_plain, same_bits
from ulpwatch.report import ProbeStatus

REPEATS = 3


def probe(context: ProbeContext) -> ProbeStatus:
    sample = context.sample
    for _ in range(REPEATS):
        again = _call(context, "on the same call again", sample)
        if context.case.nondeterministic:
            context.verify("on the same call again", again, sample)
        elif (key := first_difference(context.seen(sample), again)) is not None:
            raise context.fault(
                f"{key} has other bits on the same call again, as from a race or stale state; "
                "if that is by design, say nondeterministic=True"
            )
    if (other := _same_shapes(context, sample)) is not None:
        _reuse_memory(context, sample, other)
        _interleave(context, sample, other)
    return "pass"


def _call(context: ProbeContext, what: str, sample: Sample, **options: Any) -> Observation:
    try:
        return context.run(what, sample, **options)
    except Exception as error:
        raise context.fault(f"{what}, the op raised {summary(error)}") from error


def _layout(sample: Sample) -> list[object]:
    return [form(sample), *((i, x.shape, x.stride()) for i, x in sample.tensors().items())]


def _same_shapes(context: ProbeContext, sample: Sample) -> Sample | None:
    """Other data in the same shapes: another draw, or else this one with its floats moved."""
    if any(x.layout != torch.strided or 0 in x.stride() for x in sample.tensors().values()):
        return None
    for other, _ in context.runs:
        if other is not sample and _layout(other) == _layout(sample):
            return other
    floats = _floats(sample).items()
    return sample.changing(
        {i: x.double().flatten().roll(1).view(x.shape).to(x.dtype) for i, x in floats}
    )


def _floats(sample: Sample) -> dict[int, Tensor]:
    tensors = {i: x for i, x in sample.tensors().items() if is_plain(x) and x.is_floating_point()}
    return {i: x.detach() for i, x in tensors.items() if not sample.is_structured(i)}


def _reuse_memory(context: ProbeContext, sample: Sample, other: Sample) -> None:
    first = _call(context, "on the same call again", sample)
    given = [*first.leaves, *(slot.tensor for slot in sample.pair.state.slots.values())]
    arguments = {address for x in given for address in addresses(x)}
    own = {k: x for k, x in first.returned.items() if addresses(x) and not addresses(x) & arguments}
    before = {name: dense(output).clone() for name, output in own.items()}
    what = "on new data in the same memory"
    if (second := context.attempt(what, other, into=first.leaves)) is None:
        return
    if any(other is drawn for drawn, _ in context.runs):
        context.verify(what, second, other)
    else:
        try:
            context.verify_anew(what, second, other)
        except Fault as fault:
            raise context.fault(f"{fault}{context.structure_among(_floats(sample))}") from None
    for name, output in own.items():
        if not same_bits(output, before[name]):
            raise context.fault(f"a later call writes over the {name} of an earlier one")


def _interleave(context: ProbeContext, sample: Sample, other: Sample) -> None:
    """A layer is often called twice before backward, so what it saves must belong to the call."""
    ordinary = context.seen(sample)
    if not ordinary.through or any(key.role == "state" for key in ordinary.values):
        return

    def another_forward() -> None:
        eager_program(other).forward(other, copy_leaves(other.leaves))

    what = "with another forward call before backward"
    if (seen := context.attempt(what, sample, between=another_forward)) is not None:
        context.verify(what, seen, sample)
