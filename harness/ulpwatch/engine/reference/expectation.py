"""What a sample should give, and how much room each element gets."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey, starting_value
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.reference import evaluate, ties
from ulpwatch.engine.reference.precision import epsilon, inner_ulp, ulp
from ulpwatch.engine.reference.sensitivity import Sensitivity, sensitivities
from ulpwatch.engine.tensors import dtype_name, finite_rms, is_inexact, widen

#: Below this share of its tensor's size, an undetermined value is only fp64's own noise.
_NOISE = 1e-12
#: The rms relative error of one rounding, as a share of the dtype's epsilon.
_ROUNDING = 0.21


@dataclass(frozen=True)
class Target:
    """One tensor's reference value, with its units of error.

    Attributes:
        dtype: The dtype that the op should give.
        unit: One ULP plus the element's spread. For integers, nonzero where the op's is a tied one.
        loose_unit: The unit of `peak`: the spread at working precision and the tensor's rms added.
        active: Where the reference did something. Zeros and untouched state would dilute the rms.
        plain: The reference's value at working precision.
        rerounded: What a kernel would give that rounded its inputs once more, and was else exact.
        narrow_saves: A gradient from a backward that was exact, but had its saved tensors rounded.
        ill_conditioned: Whether most elements get so much room that little is checked.
        jumps: Where the value jumps when the inputs move by a rounding error, as on a tie.
        sides: The lower and the higher value beside a kink or a tie. Both are NaN away from one.
        unchosen: The reference's value with ties broken in its own way, if they were in the op's.
        computes_in: The type whose ULP the units are in, if it is narrower than `dtype`.
    """

    value: Tensor
    dtype: torch.dtype
    unit: Tensor
    loose_unit: Tensor
    active: Tensor
    plain: Tensor | None = None
    rerounded: Tensor | None = None
    narrow_saves: Tensor | None = None
    ill_conditioned: bool = False
    jumps: Tensor | None = None
    sides: tuple[Tensor, Tensor] | None = None
    unchosen: Tensor | None = None
    computes_in: str = ""

    @property
    def precision(self) -> str:
        return self.computes_in or dtype_name(self.dtype)


@dataclass(frozen=True)
class Expectation:
    """What the reference gave for one sample, with a `Target` for each of its tensors."""

    sample: Sample
    seen: Observation
    targets: dict[ValueKey, Target]


def expect(sample: Sample, like: Observation) -> Expectation:
    """Evaluates the reference as `like` was run: as many steps, through the same outputs.

    Where a tie leaves a choice, the targets hold for the one that `like` made.
    """
    inputs = [x for x in (*sample.leaves, *sample.pair.initial.values()) if is_inexact(x)]
    input_eps = max((torch.finfo(x.dtype).eps for x in inputs), default=1.0)
    inner = _inner_type(sample, [*inputs, *like.values.values()])
    eps = epsilon(inner) if inner else min(input_eps, torch.finfo(torch.float32).eps)

    sample, own = ties.choosing_as(sample, like, eps)
    seen = evaluate.in_fp64(sample, like.steps, like.through)[0] if sample.choices else own
    plain = evaluate.at_working_precision(sample, like.steps, like.through)
    values = {key: widen(x) for key, x in seen.values.items() if isinstance(x, Tensor)}

    moves = sensitivities(sample, like, values, eps, spare_integers=False)
    jumpy = any(one.jumps().sum() > 0.1 * one.value.numel() for one in moves.values())
    if spare := jumpy and any(map(evaluate.holds_integers, inputs)):
        # Whole numbers were probably masks, labels or positions, and moving them hides everything.
        moves = sensitivities(sample, like, values, eps, spare_integers=True)
    tied = {k: x.reached for k, x in moves.items() if x.reached is not None and x.jumps().any()}
    tied = ties.reachable(sample, like, tied, eps, spare)

    largest = max((finite_rms(x) for x in values.values() if is_inexact(x)), default=0.0)
    targets = {}
    for key, value in values.items():
        working = plain.values.get(key) if plain else None
        if not isinstance(working, Tensor) or working.shape != value.shape:
            working = None
        start = starting_value(sample, key)
        dtype = _expected_dtype(key, value, [start, working, like.values.get(key)])
        if is_inexact(value):
            narrower = inner if eps > torch.finfo(dtype).eps else ""
            target = _float_target(moves[key], dtype, narrower, start, input_eps / eps, largest)
        else:
            target = _integer_target(moves[key], dtype, like.values.get(key), tied.get(key))
        unchosen = own.values.get(key) if sample.choices else None
        targets[key] = replace(target, plain=working, unchosen=unchosen)
    if seen.through and input_eps > eps:
        _add_narrow_saves(targets, sample, like)
    return Expectation(sample, seen, targets)


def _inner_type(sample: Sample, values: list[Any]) -> str:
    """The type that the op computes in, if that is narrower than any of its tensors'."""
    inner = sample.pair.case.computes_in
    finest = min((torch.finfo(x.dtype).eps for x in values if is_inexact(x)), default=1.0)
    return inner if inner and epsilon(inner) > finest else ""


def _integer_target(
    sensitivity: Sensitivity, dtype: torch.dtype, got: Any, reached: Tensor | None
) -> Target:
    value, jumps = sensitivity.value, sensitivity.jumps()
    tied = torch.zeros_like(jumps)
    if reached is not None:
        tied = reached & ~ties.repeating_rows(got, value)
    return Target(value, dtype, tied.double(), tied.double(), torch.ones_like(jumps), jumps=jumps)


def _add_narrow_saves(targets: dict[ValueKey, Target], sample: Sample, like: Observation) -> None:
    # Saved tensors are taken to be as coarse as the outputs that gradients come back through.
    eps = max((torch.finfo(dtype).eps for dtype in (like.through or {}).values()), default=0.0)
    if eps <= torch.finfo(torch.float32).eps:
        return
    seen = evaluate.with_narrow_saves(sample, like.steps, like.through, eps)
    for key, value in seen.values.items() if seen else ():
        if key.role == "gradient" and key in targets and value.shape == targets[key].value.shape:
            targets[key] = replace(targets[key], narrow_saves=value.to(targets[key].dtype))


def _expected_dtype(key: ValueKey, value: Tensor, known: list[Any]) -> torch.dtype:
    if key.role == "gradient":  # Autograd casts a gradient to the dtype of its source.
        known = known[::-1]
    for candidate in known:
        if isinstance(candidate, Tensor) and is_inexact(candidate) == is_inexact(value):
            return candidate.dtype
    return value.dtype


def _float_target(
    sensitivity: Sensitivity,
    dtype: torch.dtype,
    inner: str,
    start: Tensor | None,
    coarseness: float,
    largest: float,
) -> Target:
    value, eps = sensitivity.value, sensitivity.eps
    spread, size, scale = sensitivity.spread, value.abs(), finite_rms(value)
    dtype_eps = eps if inner else torch.finfo(dtype).eps
    undetermined = spread >= 0.01 * size
    if scale <= _NOISE * largest and bool((undetermined | ~value.isfinite()).all()):
        scale = largest or 1.0  # All of it is zero, so it has no size of its own.
    null = undetermined & (size + spread <= _NOISE * scale)
    value = value.where(~null, 0)
    spacing = inner_ulp(value, inner).maximum(ulp(value, dtype)) if inner else ulp(value, dtype)
    spacing = spacing.where(~null, dtype_eps * max(scale, torch.finfo(dtype).tiny))

    # The spread grows linearly with the perturbation, except on a jump.
    jumps = sensitivity.jumps() & ~null
    coarseness = max(1.0, min(coarseness, dtype_eps / eps))
    growth = torch.full_like(spread, coarseness).masked_fill(jumps | null, 1.0)
    rerounded = None
    if coarseness > 1 and sensitivity.first is not None:
        rerounded = (value + _ROUNDING * growth * sensitivity.first).to(dtype)

    active = ~null & value.isfinite()
    if start is not None and start.shape == value.shape:
        active &= value != widen(start)
    return Target(
        value=value,
        dtype=dtype,
        unit=spacing + spread,
        loose_unit=spacing + growth * spread + dtype_eps * scale,
        active=active,
        rerounded=rerounded,
        ill_conditioned=bool(jumps.sum() > 0.5 * value.numel()),
        jumps=jumps,
        sides=sensitivity.sides(jumps),
        computes_in=inner,
    )
