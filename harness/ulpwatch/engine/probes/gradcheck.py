"""Finds a random op whose backward draws other numbers than its forward, such as another mask.

Its gradients have the right distribution all the same. So under one seed, the change that the
gradient predicts for a small step is compared with the change that the step really causes.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import ValueKey, first_difference, observe
from ulpwatch.engine.calls.program import Program, eager_program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.reference.evaluate import plain_program
from ulpwatch.engine.tensors import finite_rms, widen
from ulpwatch.report import ProbeStatus

_DRAWS = 3
#: The two changes may differ by this share, or by 4 times as much as the reference's do.
_TOLERANCE = 0.02


def probe(context: ProbeContext) -> ProbeStatus:
    first = context.sample
    if not context.case.random or context.case.steps > 1 or not context.seen(first).through:
        return "skipped"
    again = context.attempt("on the same call again", first)
    if again is None or first_difference(context.seen(first), again) is not None:
        return "skipped"  # The seed does not fix its numbers.
    samples = [sample for sample, _ in context.runs if sample.names == first.names][:_DRAWS]
    status: ProbeStatus = "skipped"
    for i, tensor in first.tensors().items():
        if not (tensor.requires_grad and tensor.is_floating_point()) or first.is_structured(i):
            continue
        ours = [_gap(eager_program(sample), sample, i) for sample in samples]
        theirs = [_gap(plain_program(sample), sample, i) for sample in samples]
        if bool(torch.tensor(ours + theirs).isfinite().all()):
            status = "pass"
            if min(ours) > max(_TOLERANCE, 4 * max(theirs)):
                raise context.fault(
                    f"under one seed, grad of {first.names[i]} is {min(ours):.0%} off the slope "
                    "of the op's own forward, as when backward draws another mask"
                )
    return status


def _gap(program: Program, sample: Sample, position: int) -> float:
    """How far the real change is from the predicted one, as a share of it. NaN if unknown."""
    tensor = sample.leaves[position].detach()
    step = finite_rms(tensor) * (2**-4 if tensor.element_size() < 4 else 2**-8)
    try:
        seen = observe(program, sample)
        gradient = widen(seen.values[ValueKey("gradient", sample.names[position])])
        # Along the gradient's signs, no terms of the prediction cancel.
        ends = [(widen(tensor) + s * gradient.sign()).to(tensor.dtype) for s in (step, -step)]
        up, down = (observe(program, sample.changing({position: x}), through={}) for x in ends)
        real: Tensor | float = 0.0
        for name, dtype in (seen.through or {}).items():
            key = ValueKey("output", name)
            change = widen(up.values[key]) - widen(down.values[key])
            upstream = sample.upstream(sample, name, change.shape, dtype)
            real += 0 if upstream is None else (widen(upstream).conj() * change).real.sum()
    except Exception:  # The step left the domain, or there is no such gradient.
        return torch.nan
    return float((real / (gradient * (widen(ends[0]) - widen(ends[1]))).sum() - 1).abs())
