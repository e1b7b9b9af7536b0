"""Finds races and stale state, by repeating a call and then putting new data in the same memory."""

from __future__ import annotations

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, first_difference
from ulpwatch.engine.calls.program import eager_program
from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.modes.base import form
from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.tensors import addresses, copy_leaves, dense, is_plain, same_bits

REPEATS = 3


def probe(context: ProbeContext) -> None:
    sample = context.sample

    def same_bits_again(variant: Variant, seen: Observation) -> Assessment:
        found = Assessment()
        if (key := first_difference(context.seen(sample), seen)) is not None:
            sentence = (
                f"{key} has other bits, as from a race or stale state; "
                "if that is by design, say nondeterministic=True"
            )
            found.fail("bits", sentence, "values")
        return found

    judge = None if context.case.nondeterministic else same_bits_again
    for _ in range(REPEATS):
        first = context.trial(
            "on the same call again", context.variant(sample), judge, may_refuse=False
        )
        if context.probed.failures:  # The repeats share a name, which a lucky one must not clear.
            break
    if first is not None and (other := _same_shapes(context, sample)) is not None:
        _reuse_memory(context, first, other)
        _interleave(context, sample, other)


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


def _reuse_memory(context: ProbeContext, first: Observation, other: Sample) -> None:
    given = [*first.leaves, *(slot.tensor for slot in other.pair.state.slots.values())]
    arguments = {address for x in given for address in addresses(x)}
    own = {k: x for k, x in first.returned.items() if addresses(x) and not addresses(x) & arguments}
    before = {name: dense(output).clone() for name, output in own.items()}
    what = "on new data in the same memory"
    if context.trial(what, context.variant(other, into=first.leaves)) is None:
        return
    lost = [name for name, output in own.items() if not same_bits(output, before[name])]
    problem = f"a later call writes over the {lost[0]} of an earlier one" if lost else ""
    context.record("with the outputs of an earlier call kept", problem)
    if what in context.probed.failures and not any(other is drawn for drawn, _ in context.runs):
        context.probed.failures[what] += context.structure_among(_floats(context.sample))


def _interleave(context: ProbeContext, sample: Sample, other: Sample) -> None:
    """A layer is often called twice before backward, so what it saves must belong to the call."""
    ordinary = context.seen(sample)
    if not ordinary.through or any(key.role == "state" for key in ordinary.values):
        return

    def another_forward() -> None:
        eager_program(other).forward(other, copy_leaves(other.leaves))

    what = "with another forward call before backward"
    context.trial(what, context.variant(sample, between=another_forward))
