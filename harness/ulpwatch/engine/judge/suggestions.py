"""Finds the declarations that would explain a wrong answer, each as a note with the line to add."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.judge.assess import assess
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.judge.limits import share_needed
from ulpwatch.engine.reference.expectation import Expectation, expect
from ulpwatch.engine.reference.precision import epsilon
from ulpwatch.engine.tensors import is_inexact, widen

#: The types to offer, finest first. fp16 has the digits of tf32.
_INNER_TYPES = {"tf32": "tf32", "bf16": "bfloat16", "fp8_e4m3": "float8_e4m3fn"}
#: An error above this share is no approximation any more.
_COARSEST = 0.25
#: An approximation's error is spread evenly: it needs no more than this many times its rms.
_EVEN = 2.5

_Change = Callable[[list[Tensor]], list[Tensor]]


def suggest(
    found: Assessment, seen: Observation, expected: Expectation, *, in_a_probe: bool = False
) -> list[str]:
    """`found` judges all the draws of a case. `seen` and `expected` are those of one.

    A library may turn to TF32 for one layout only, so a probe gets suggestions too.
    """
    if notes := _for_compare(seen, expected):
        return notes
    case = expected.sample.pair.case
    errors = [found.approximations[name] for name in found.faults if name in found.approximations]
    if len(errors) < len(found.faults) or case.approximate or case.budget:
        return []
    # Where rounding flips a ReLU, gradients are off by far more than that rounding.
    least = min(errors, key=lambda error: error.rms)
    is_even = share_needed(least) <= _EVEN * least.rms
    if is_even and (inner := _inner_type(least.rms, seen, expected)):
        also = ', or "fp16" for fp16' if inner == "tf32" else ""
        notes.append(f'if the op computes in {inner} by design, say computes_in="{inner}"{also}')
    rms, needed = max(x.rms for x in errors), max(map(share_needed, errors))
    if not in_a_probe and 0 < needed <= min(_COARSEST, _EVEN * rms):
        digit = 10 ** math.floor(math.log10(1.5 * needed))
        share = math.ceil(1.5 * needed / digit) * digit
        notes.append(f"if the op only approximates its reference, say approximate={share:.1g}")
    return notes


def _inner_type(rms: float, seen: Observation, expected: Expectation) -> str | None:
    """The finest type that the error is typical of, if the draw then passes."""
    for short, name in _INNER_TYPES.items():
        if epsilon(name) / 8 <= rms <= epsilon(name):
            try:
                sample = replace(expected.sample, computes_in=name)
                return None if assess([(seen, expect(sample, seen))]).faults else short
            except Fault:
                return None
    return None


def _for_compare(seen: Observation, expected: Expectation) -> list[str]:
    """Offers a `compare` if the outputs agree but for their order, or for padding at their end."""
    ours, theirs = (list(side.kept.values()) for side in (seen, expected.seen))
    if (
        expected.sample.pair.case.compare is not None
        or len(ours) != len(theirs)
        or not all(isinstance(x, Tensor) and x.dim() and x.numel() for x in (*ours, *theirs))
        or len({x.shape for x in (*ours, *theirs)}) != 1
        or any(x.is_complex() or (x.is_floating_point() and x.itemsize == 1) for x in ours)
        or seen.returned.structure.type is dict
    ):
        return []
    is_one = seen.returned.structure.is_leaf()
    if _agree(ours, theirs):
        return []
    for condition, text, change in _changes(theirs, is_one):
        if _agree(change(ours), change(theirs)):
            return [f"if {condition}, say compare=lambda out: {text}"]
    return []


def _changes(right: list[Tensor], is_one: bool) -> Iterator[tuple[str, str, _Change]]:
    unordered = "the order of the results is unspecified"
    if is_one:
        yield unordered, "out.sort(-1).values", lambda out: [out[0].sort(-1).values]
    for n in (n for n, x in enumerate(right) if not is_one and not is_inexact(x)):

        def by_index(out: list[Tensor], n: int = n) -> list[Tensor]:
            return [x.gather(-1, out[n].argsort(-1)) for x in out]

        yield unordered, f"[x.gather(-1, out[{n}].argsort(-1)) for x in out]", by_index
    rows = right[0].reshape(len(right[0]), -1)
    filled = (rows != rows[-1, -1]).any(1).nonzero()
    if filled.numel() and (used := int(filled[-1]) + 1) < len(rows):
        text = f"out[:{used}]" if is_one else f"[x[:{used}] for x in out]"
        yield f"the rows from {used} on are padding", text, lambda out: [x[:used] for x in out]


def _agree(ours: list[Any], theirs: list[Any]) -> bool:
    for got, right in zip(ours, theirs, strict=True):
        share = max(2 * torch.finfo(got.dtype).eps, 1e-5) if is_inexact(got) else 0
        gap = (widen(got).double() - right.double()).masked_fill(widen(got) == right, 0)
        if not gap.norm() <= share * right.double().nan_to_num(0, 0, 0).norm():
            return False
    return True
