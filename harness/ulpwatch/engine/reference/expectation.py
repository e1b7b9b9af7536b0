"""What a sample should give, and how much room each element gets."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey, starting_value
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.tensors import finite_rms, is_inexact, widen

#: An element that moves by this share of its tensor's size sits on a jump, such as a tie.
_JUMP = 1e-3
#: Below this share of its tensor's size, an undetermined value is only fp64's own noise.
_NOISE = 1e-12
#: The rms relative error of one rounding, as a share of the dtype's epsilon.
_ROUNDING = 0.21


@dataclass(frozen=True)
class Target:
    """One tensor's reference value, with its units of error.

    Attributes:
        dtype: The dtype that the op should give.
        unit: One ULP plus the element's spread. For integers, nonzero where the element may differ.
        loose_unit: The unit of `peak`: the spread at working precision and the tensor's rms added.
        active: Where the reference did something. Zeros and untouched state would dilute the rms.
        plain: The reference's value at working precision.
        rerounded: What a kernel would give that rounded its inputs once more, and was else exact.
        narrow_saves: A gradient from a backward that was exact, but had its saved tensors rounded.
        ill_conditioned: Whether most elements get so much room that little is checked.
        jumps: Where the value jumps when the inputs move by a rounding error, as on a tie.
        sides: A gradient's lower and higher value beside a kink. Both are NaN away from one.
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


@dataclass(frozen=True)
class Expectation:
    """What the reference gave for one sample, with a `Target` for each of its tensors."""

    sample: Sample
    seen: Observation
    targets: dict[ValueKey, Target]


@dataclass
class _Sensitivity:
    """How a tensor moves when the inputs do.

    Attributes:
        moves: The lowest move, the highest and their sum. They are kept for real gradients only.
    """

    squares: Tensor
    count: Tensor
    first: Tensor | None = None
    moves: tuple[Tensor, Tensor, Tensor] | None = None

    @property
    def spread(self) -> Tensor:
        return (self.squares / self.count.clamp(min=1)).sqrt()


def expect(sample: Sample, like: Observation) -> Expectation:
    """Evaluates the reference as `like` was run: as many steps, through the same outputs."""
    seen, _ = evaluate.in_fp64(sample, like.steps, like.through)
    plain = evaluate.at_working_precision(sample, like.steps, like.through)
    values = {key: widen(x) for key, x in seen.values.items() if isinstance(x, Tensor)}
    inputs = [x for x in (*sample.leaves, *sample.pair.initial.values()) if is_inexact(x)]
    input_eps = max((torch.finfo(x.dtype).eps for x in inputs), default=1.0)
    eps = min(input_eps, torch.finfo(torch.float32).eps)

    sensitivities = _sensitivities(sample, like, values, eps, spare_integers=False)
    jumpy = any(
        _jumps(values[key], sensitivities[key].spread).sum() > 0.1 * x.numel()
        for key, x in values.items()
    )
    if jumpy and any(map(evaluate.holds_integers, inputs)):
        # Whole numbers were probably masks, labels or positions, and moving them hides everything.
        sensitivities = _sensitivities(sample, like, values, eps, spare_integers=True)

    largest = max((finite_rms(x) for x in values.values() if is_inexact(x)), default=0.0)
    targets = {}
    for key, value in values.items():
        working = plain.values.get(key) if plain else None
        if not isinstance(working, Tensor) or working.shape != value.shape:
            working = None
        start = starting_value(sample, key)
        dtype = _expected_dtype(key, value, [start, working, like.values.get(key)])
        if is_inexact(value):
            targets[key] = _float_target(
                value, dtype, sensitivities[key], working, start, input_eps / eps, eps, largest
            )
        else:
            slack = sensitivities[key].spread
            targets[key] = Target(
                value, dtype, slack, slack, torch.ones_like(slack).bool(), working
            )
    if seen.through and input_eps > eps:
        _add_narrow_saves(targets, sample, like)
    return Expectation(sample, seen, targets)


def _add_narrow_saves(targets: dict[ValueKey, Target], sample: Sample, like: Observation) -> None:
    # Saved tensors are taken to be as coarse as the outputs that gradients come back through.
    eps = max((torch.finfo(dtype).eps for dtype in (like.through or {}).values()), default=0.0)
    if eps <= torch.finfo(torch.float32).eps:
        return
    seen = evaluate.with_narrow_saves(sample, like.steps, like.through, eps)
    for key, value in seen.values.items() if seen else ():
        if key.role == "gradient" and key in targets and value.shape == targets[key].value.shape:
            targets[key] = replace(targets[key], narrow_saves=value.to(targets[key].dtype))


def ulp(value: Tensor, dtype: torch.dtype) -> Tensor:
    """The spacing of `dtype`'s numbers at each of `value`'s magnitudes."""
    info = torch.finfo(dtype)
    _, exponent = torch.frexp(value.abs().clamp(info.tiny, info.max).nan_to_num(1.0))
    return torch.exp2(exponent.double() - 1) * info.eps


def _expected_dtype(key: ValueKey, value: Tensor, known: list[Any]) -> torch.dtype:
    if key.role == "gradient":  # Autograd casts a gradient to the dtype of its source.
        known = known[::-1]
    for candidate in known:
        if isinstance(candidate, Tensor) and is_inexact(candidate) == is_inexact(value):
            return candidate.dtype
    return value.dtype


def _sensitivities(
    sample: Sample,
    like: Observation,
    values: dict[ValueKey, Tensor],
    eps: float,
    *,
    spare_integers: bool,
) -> dict[ValueKey, _Sensitivity]:
    sensitivities = {
        key: _Sensitivity(*torch.zeros(2, *x.shape, dtype=torch.float64, device=x.device))
        for key, x in values.items()
    }
    for seen in evaluate.perturbed(
        sample, like.steps, like.through, eps, spare_integers=spare_integers
    ):
        for key, value in values.items():
            other, sensitivity = seen.values.get(key), sensitivities[key]
            if not isinstance(other, Tensor) or other.shape != value.shape:
                continue
            delta = widen(other) - value if is_inexact(value) else (other != value).double()
            finite = delta.isfinite()
            delta = delta.where(finite, 0)
            sensitivity.squares += delta.abs().square()
            sensitivity.count += finite
            if sensitivity.first is None:
                sensitivity.first = delta
            if key.role == "gradient" and delta.is_floating_point():
                low, high, total = sensitivity.moves or (delta, delta, torch.zeros_like(delta))
                sensitivity.moves = low.minimum(delta), high.maximum(delta), total + delta
    return sensitivities


def _jumps(value: Tensor, spread: Tensor) -> Tensor:
    if not is_inexact(value):
        return spread > 0
    return spread > _JUMP * (value.abs() + finite_rms(value))


def _float_target(
    value: Tensor,
    dtype: torch.dtype,
    sensitivity: _Sensitivity,
    plain: Tensor | None,
    start: Tensor | None,
    coarseness: float,
    eps: float,
    largest: float,
) -> Target:
    spread, size, scale = sensitivity.spread, value.abs(), finite_rms(value)
    dtype_eps = torch.finfo(dtype).eps
    undetermined = spread >= 0.01 * size
    if scale <= _NOISE * largest and bool((undetermined | ~value.isfinite()).all()):
        scale = largest or 1.0  # All of it is zero, so it has no size of its own.
    null = undetermined & (size + spread <= _NOISE * scale)
    value = value.where(~null, 0)
    spacing = ulp(value, dtype).where(
        ~null, max(dtype_eps * scale, torch.finfo(dtype).tiny * dtype_eps)
    )

    # The spread grows linearly with the perturbation, except on a jump.
    jumps = _jumps(value, spread) & ~null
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
        plain=plain,
        rerounded=rerounded,
        ill_conditioned=bool(jumps.sum() > 0.5 * value.numel()),
        jumps=jumps,
        sides=_sides(value, sensitivity, jumps),
    )


def _sides(value: Tensor, sensitivity: _Sensitivity, jumps: Tensor) -> tuple[Tensor, Tensor] | None:
    """The two values that each jumping element takes, if nearly all of them take only two."""
    if sensitivity.moves is None or not bool(jumps.any()):
        return None
    low, high, total = sensitivity.moves
    mean, gap = total / sensitivity.count.clamp(min=1), high - low
    # The variance reaches this bound only if every move is the lowest or the highest.
    bound, variance = (mean - low) * (high - mean), sensitivity.spread.square() - mean.square()
    moved = jumps & (gap > sensitivity.spread / 2)
    two_valued = moved & (bound - variance <= 1e-6 * gap.square())
    if not bool(two_valued.any()) or two_valued.sum() < 0.9 * moved.sum():
        return None
    return (value + low).where(two_valued, math.nan), (value + high).where(two_valued, math.nan)
