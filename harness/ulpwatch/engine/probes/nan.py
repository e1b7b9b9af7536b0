"""Plants a NaN in an input, and finds an output that depends on it and yet has no NaN."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.cases.sample import Sample, derive_seed
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.invariants.guards import editable
from ulpwatch.engine.judge.detail import element_index, element_text
from ulpwatch.engine.probes.context import ProbeContext, status_of
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.tensors import copy_leaves, is_inexact, widen
from ulpwatch.report import ProbeStatus

_MAX_INPUTS = 4
_PLACES = 2


def probe(context: ProbeContext) -> ProbeStatus:
    sample = context.sample
    if context.case.random:
        return "skipped"
    floats = list(editable(sample))
    return status_of(
        [
            _plant(context, sample, i, place)
            for i in floats[:_MAX_INPUTS]
            for place in range(_PLACES)
        ]
    )


def _plant(context: ProbeContext, sample: Sample, position: int, place: int) -> bool:
    tensor = sample.leaves[position].detach()
    flat = torch.tensor(derive_seed(sample.seed, position, place) % tensor.numel())
    index = tuple(map(int, torch.unravel_index(flat, tensor.shape))) if tensor.dim() else ()

    def holding(value: float) -> Sample:
        changed = copy_leaves([tensor])[0]
        changed[index] = value
        return sample.changing({position: changed})

    what = f"with a NaN at {sample.names[position]}{list(index)}"
    if (seen := context.attempt(what, holding(math.nan))) is None:
        return False
    if (right := _forward(holding(math.nan))) is None:
        return True
    swallowed = {
        key: value.isnan() & widen(got).isfinite()
        for key, value in right.values.items()
        if key.role == "output"
        and is_inexact(value)
        and isinstance(got := seen.values.get(key), Tensor)
        and got.shape == value.shape
    }
    if not any(bool(mask.any()) for mask in swallowed.values()):
        return True
    # A masked kernel rightly spreads fewer NaNs than its reference, which multiplies them by zero.
    reach = 2 * float(widen(tensor).nan_to_num(0, 0, 0).abs().max()) + 1
    old = float(widen(tensor[index]))
    before = _forward(sample)
    for value in (old / 2, reach, -reach):
        after = _forward(holding(value))
        for key, mask in swallowed.items():
            if bool((lost := mask & _moved(before, after, key, mask)).any()):
                at = element_index(lost)
                raise context.fault(
                    f"{what}, {key}{list(at)} depends on that element and is "
                    f"{element_text(seen.values[key], at)}, where the reference has NaN"
                    + context.structure_among([position])
                )
    return True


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
    return (a - b).abs() > 1e-9 * (a.abs() + b.abs() + a.nan_to_num(0, 0, 0).abs().mean())
