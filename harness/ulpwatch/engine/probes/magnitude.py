"""Overflow and cancellation that ordinary inputs never reach.

Many honest kernels assume inputs of ordinary size, so this probe fails nothing. It records the
peak error, and a commit that makes that far worse has regressed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.invariants.guards import editable
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.reference.evaluate import holds_data
from ulpwatch.engine.tensors import widen
from ulpwatch.report import INFINITE_ERROR
from ulpwatch.verdict.thresholds import STRESS_GROWTH, floors_for

_MAX_INPUTS = 2


def probe(context: ProbeContext) -> None:
    if context.case.random or context.case.steps > 1:
        return
    for change, sample in _samples(context.sample):
        what = f"with {change}"
        _, found = context.attempt(what, context.variant(sample), partial(_judge, context, change))
        if found is not None:
            context.probed.trials[what] = found
        if found is not None and found.outcome == "right" and context.earlier:  # If not judged.
            context.probed.stress.setdefault(change, context.earlier.stress.get(change, 0.0))


def _samples(sample: Sample) -> Iterator[tuple[str, Sample]]:
    floats = [i for i, x in editable(sample).items() if holds_data(x)]
    for n, i in enumerate(floats[:_MAX_INPUTS]):
        tensor, name = sample.leaves[i].detach(), sample.names[i]
        wide = widen(tensor)
        changes: dict[str, Tensor] = {f"{name} × 128": wide * 128}
        if n == 0:
            changes[f"{name} ÷ 4096"] = wide / 4096
            if tensor.element_size() >= 4:  # A narrower type would keep none of the data.
                changes[f"{name} + 4096"] = wide + 4096
        for change, values in changes.items():
            rounded = values.to(tensor.dtype)
            if torch.equal(widen(rounded).isfinite(), wide.isfinite()):
                yield change, sample.changing({i: rounded})


def _judge(context: ProbeContext, change: str, variant: Variant, seen: Observation) -> Assessment:
    """The judge's own figures, held to the floor for stress in place of the usual limits."""
    outputs = context.assessment.outputs.values()
    floor = max((floors_for(output.precision).stress for output in outputs), default=1.0)
    for found in context.ordinary.assessments(variant, seen):
        # Up to this level a figure changes no verdict, as the new one or as the old.
        if (stress := _stress(found)) <= floor / STRESS_GROWTH:
            break
    context.probed.stress[change] = float(f"{stress:.3g}")
    if stress >= INFINITE_ERROR:
        context.probed.notes.append(
            f"with {change}, the op and the reference disagree about NaN or Inf"
        )
    ratio = stress if stress >= INFINITE_ERROR else stress / floor
    if ratio <= 1:
        return Assessment(ratios={"stress": ratio})
    return replace(found, faults={"stress": found.reason} | found.faults, ratios={"stress": ratio})


def _stress(found: Assessment) -> float:
    """Where plain PyTorch goes wrong too, the input is beyond what anyone would ask for."""
    stress = 0.0
    for output in found.outputs.values():
        if output.peak >= INFINITE_ERROR:
            return INFINITE_ERROR
        if output.dtype.startswith(("float", "bfloat", "complex")):
            stress = max(stress, output.peak / max(1.0, output.plain.peak if output.plain else 0))
    return stress
