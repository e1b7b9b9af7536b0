"""Plants a NaN in an input, and finds an output that depends on it and yet has no NaN."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.cases.sample import Sample, derive_seed
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.invariants.guards import editable
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.judge.detail import element_index, element_text
from ulpwatch.engine.probes.context import ProbeContext
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.tensors import copy_leaves, is_inexact, widen
from ulpwatch.verdict.thresholds import SAME_REFERENCE

_MAX_INPUTS = 4
_PLACES = 2


def probe(context: ProbeContext) -> None:
    if context.case.random:
        return
    for position in list(editable(context.sample))[:_MAX_INPUTS]:
        for place in range(_PLACES):
            _plant(context, position, place)


def _plant(context: ProbeContext, position: int, place: int) -> None:
    sample = context.sample
    tensor = sample.leaves[position].detach()
    flat = torch.tensor(derive_seed(sample.seed, position, place) % tensor.numel(), device="cpu")
    index = tuple(map(int, torch.unravel_index(flat, tensor.shape))) if tensor.dim() else ()

    def holding(value: float) -> Sample:
        changed = copy_leaves([tensor])[0]
        changed[index] = value
        return sample.changing({position: changed})

    def judge(variant: Variant, seen: Observation) -> Assessment:
        found, swallowed = Assessment(), _swallowed(variant.sample, seen)
        if not swallowed:
            return found
        # A masked kernel rightly spreads fewer NaNs than its reference, which multiplies them by 0.
        reach = 2 * float(widen(tensor).nan_to_num(0, 0, 0).abs().max()) + 1
        before = _forward(sample)
        for value in (float(widen(tensor[index])) / 2, reach, -reach):
            after = _forward(holding(value))
            for key, mask in swallowed.items():
                if bool((lost := mask & _moved(before, after, key, mask)).any()):
                    at = element_index(lost)
                    sentence = (
                        f"{key}{list(at)} depends on that element and is "
                        f"{element_text(seen.values[key], at)}, where the reference has NaN"
                    )
                    if not context.probed.failures:
                        sentence += context.structure_among([position])
                    found.fail("nan", sentence, "nan")
                    return found
        return found

    what = f"with a NaN at {sample.names[position]}{list(index)}"
    context.trial(what, context.variant(holding(math.nan)), judge)


def _swallowed(sample: Sample, seen: Observation) -> dict[ValueKey, Tensor]:
    """For each output that has any, the elements that are NaN for the reference alone."""
    if (right := _forward(sample)) is None:
        return {}
    masks = {
        key: value.isnan() & widen(got).isfinite()
        for key, value in right.values.items()
        if key.role == "output"
        and is_inexact(value)
        and isinstance(got := seen.values.get(key), Tensor)
        and got.shape == value.shape
    }
    return {key: mask for key, mask in masks.items() if bool(mask.any())}


def _forward(sample: Sample) -> Observation | None:
    try:
        return evaluate.in_fp64(sample, through={})[0]
    except Fault:
        return None


def _moved(
    before: Observation | None, after: Observation | None, key: ValueKey, like: Tensor
) -> Tensor:
    a, b = (side.values.get(key) if side else None for side in (before, after))
    if not (isinstance(a, Tensor) and isinstance(b, Tensor) and a.shape == b.shape == like.shape):
        return torch.zeros_like(like)
    a, b = widen(a), widen(b)
    return (a - b).abs() > SAME_REFERENCE * (a.abs() + b.abs() + a.nan_to_num(0, 0, 0).abs().mean())
