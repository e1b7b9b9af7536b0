"""Overflow and cancellation that ordinary inputs never reach.

Many honest kernels assume inputs of ordinary size, so this probe fails nothing. It records the
peak error, and a commit that makes that far worse has regressed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.invariants.guards import editable
from ulpwatch.engine.judge import measure
from ulpwatch.engine.judge.assess import match
from ulpwatch.engine.probes.context import ProbeContext, status_of
from ulpwatch.engine.reference.evaluate import holds_integers
from ulpwatch.engine.reference.expectation import Expectation
from ulpwatch.engine.tensors import finite_rms, is_inexact, widen
from ulpwatch.report import INFINITE_ERROR, ProbeStatus
from ulpwatch.verdict.thresholds import STRESS_GROWTH, floors_for

_MAX_INPUTS = 2


def probe(context: ProbeContext) -> ProbeStatus:
    if context.case.random or context.case.steps > 1 or context.ordinary.faults:
        return "skipped"
    return status_of([_record(context, *variant) for variant in _variants(context.sample)])


def _holds_data(tensor: Tensor) -> bool:
    """Whether a tensor is worth scaling: it is not a mask, labels or an empty output buffer."""
    return not holds_integers(tensor) and not bool(widen(tensor).isnan().all())


def _variants(sample: Sample) -> Iterator[tuple[str, Sample, float]]:
    """Each has a name, and comes with how many times larger its input has become."""
    floats = [i for i, x in editable(sample).items() if _holds_data(x)]
    for n, i in enumerate(floats[:_MAX_INPUTS]):
        tensor, name = sample.leaves[i].detach(), sample.names[i]
        changes = {f"{name} × 128": (128.0, 0.0)}
        if n == 0:
            changes[f"{name} ÷ 4096"] = (1 / 4096, 0.0)
            if tensor.element_size() >= 4:  # A narrower type would keep none of the data.
                changes[f"{name} + 4096"] = (1, 4096.0)
        for what, (factor, shift) in changes.items():
            if changed := _changed(tensor, factor, shift):
                yield what, sample.changing({i: changed[0]}), changed[1]


def _changed(tensor: Tensor, factor: float, shift: float) -> tuple[Tensor, float] | None:
    """None if it overflows."""
    wide = widen(tensor)
    values = wide + shift if shift else wide * factor
    rounded = values.to(tensor.dtype)
    if not torch.equal(widen(rounded).isfinite(), wide.isfinite()):
        return None
    return rounded, finite_rms(values) / finite_rms(wide)


def _record(context: ProbeContext, what: str, sample: Sample, growth: float) -> bool:
    if (seen := context.attempt(f"with {what}", sample)) is None:
        return False
    # Up to this level a figure changes no verdict, as the new one or as the old. A bound will do.
    floors = (floors_for(output.precision) for output in context.ordinary.outputs.values())
    harmless = max((one.stress for one in floors), default=0) / STRESS_GROWTH
    for perturbations in (0, None):
        expected = context.expect(sample, seen, perturbations)
        if expected is None or not all(x.value.isfinite().all() for x in expected.targets.values()):
            return True  # The input is beyond the reference itself.
        if (peak := _peak(context, seen, expected, growth)) <= harmless:
            break
    context.stress[what] = float(f"{peak:.3g}")
    if peak >= INFINITE_ERROR:
        context.notes.append(f"with {what}, the op and the reference disagree about NaN or Inf")
    return True


def _peak(context: ProbeContext, seen: Observation, expected: Expectation, growth: float) -> float:
    peak = 0.0
    for key, got, problem in match(seen, expected.seen, expected.sample, expected.targets):
        if not problem and is_inexact(got):
            target = expected.targets[key]
            ordinary = context.seen(context.sample).values.get(key)
            if key.role == "gradient" and growth > 1 and isinstance(ordinary, Tensor):
                # A backward that saves a large value and subtracts it again, as fused attention
                # does with its log-sum-exp, is left with that value's rounding error.
                noise = torch.finfo(torch.float32).eps * growth * finite_rms(ordinary)
                target = replace(target, loose_unit=target.loose_unit + noise)
            ours = measure.peak(measure.errors(got, target))
            # Where plain PyTorch goes wrong too, the input is beyond what anyone would ask for.
            plain = target.plain
            theirs = 0 if plain is None else measure.peak(measure.errors(plain, target))
            peak = max(peak, ours / max(1.0, theirs))
    return peak
