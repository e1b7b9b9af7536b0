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
from ulpwatch.engine.probes.context import ProbeContext, unjudged
from ulpwatch.engine.reference.evaluate import plain_program
from ulpwatch.engine.tensors import finite_rms, widen
from ulpwatch.verdict.thresholds import NARROW_STEP, PLAIN_FACTOR, SLOPE_SHARE, WIDE_STEP

_DRAWS = 3


def probe(context: ProbeContext) -> None:
    first = context.sample
    if not context.case.random or context.case.steps > 1 or not context.seen(first).through:
        return
    again, _ = context.attempt("on the same call again", context.variant(first), unjudged)
    if again is None or first_difference(context.seen(first), again) is not None:
        return  # The seed does not fix its numbers.
    samples = [sample for sample, _ in context.runs if sample.names == first.names][:_DRAWS]
    for i, tensor in first.tensors().items():
        if not (tensor.requires_grad and tensor.is_floating_point()) or first.is_structured(i):
            continue
        ours = [_gap(eager_program(sample), sample, i) for sample in samples]
        theirs = [_gap(plain_program(sample), sample, i) for sample in samples]
        if bool(torch.tensor(ours + theirs, dtype=torch.float32, device="cpu").isfinite().all()):
            problem = ""
            if min(ours) > max(SLOPE_SHARE, PLAIN_FACTOR * max(theirs)):
                problem = (
                    f"under one seed, grad of {first.names[i]} is {min(ours):.0%} off the slope "
                    "of the op's own forward, as when backward draws another mask"
                )
            context.record(f"along the gradient of {first.names[i]}", problem)


def _gap(program: Program, sample: Sample, position: int) -> float:
    """How far the real change is from the predicted one, as a share of it. NaN if unknown."""
    tensor = sample.leaves[position].detach()
    step = finite_rms(tensor) * (NARROW_STEP if tensor.element_size() < 4 else WIDE_STEP)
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
