"""Works out what a sample should give: a target for each of its tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey, starting_value
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.reference import evaluate, ties
from ulpwatch.engine.reference.precision import epsilon, inner_ulp, ulp
from ulpwatch.engine.reference.sensitivity import Perturber, Sensitivity
from ulpwatch.engine.reference.subsample import Subsample, choose, is_large, picked
from ulpwatch.engine.reference.target import Target
from ulpwatch.engine.tensors import finite_rms, is_inexact, widen
from ulpwatch.verdict.thresholds import FP64_NOISE, MASK_JUMPS, MOSTLY, NULL_SPREAD, ONE_ROUNDING


@dataclass(frozen=True)
class Expectation:
    """What the reference gave for one sample, with a `Target` for each of its tensors."""

    sample: Sample
    seen: Observation
    targets: dict[ValueKey, Target]


def expect(sample: Sample, like: Observation, *, remembered: bool = False) -> Expectation:
    """Evaluates the reference as `like` was run: as many steps, through the same outputs.

    Where a tie leaves a choice, the targets hold for the one that `like` made. If they are
    `remembered`, spreads are kept on disk and taken from there.
    """
    answers = _Answers(sample, like)
    sample, perturber, eps = answers.sample, answers.perturber, answers.eps
    moves = perturber.remembered() if remembered else perturber.in_full(spare_integers=False)
    jumpy = any(one.jumps.sum() > MASK_JUMPS * one.value.numel() for one in moves.values())
    if spare := jumpy and any(map(evaluate.holds_integers, answers.inputs)):
        # Whole numbers were probably masks, labels or positions, and moving them hides everything.
        moves = perturber.in_full(spare_integers=True)
    tied = {k: x.reached for k, x in moves.items() if x.reached is not None and x.jumps.any()}
    targets = answers.targets(moves, ties.reachable(sample, like, tied, eps, spare))
    if answers.seen.through and answers.input_eps > eps:
        _add_narrow_saves(targets, sample, like)
    return Expectation(sample, answers.seen, targets)


def expect_strictly(sample: Sample, like: Observation) -> Expectation | None:
    """A cheap expectation that gives no element more room than `expect` does.

    It is None if a jump shows.
    """
    answers = _Answers(sample, like)
    moves = answers.perturber.at_least()
    if any(bool(one.jumps.any()) for one in moves.values()):
        return None
    return Expectation(answers.sample, answers.seen, answers.targets(moves, {}))


def with_least_limits(expected: Expectation) -> Expectation:
    """In a smaller unit the honest ways' errors are larger, and would give wider limits."""
    targets = expected.targets.items()
    strict = {key: replace(target, plain=None, rerounded=None) for key, target in targets}
    return replace(expected, targets=strict)


class _Answers:
    """The reference's answers for one sample, in fp64 and at working precision."""

    def __init__(self, sample: Sample, like: Observation) -> None:
        self.like = like
        self.inputs = [x for x in (*sample.leaves, *sample.pair.initial.values()) if is_inexact(x)]
        self.input_eps = max((torch.finfo(x.dtype).eps for x in self.inputs), default=1.0)
        self.inner = _inner_type(sample, [*self.inputs, *like.values.values()])
        usual = min(self.input_eps, torch.finfo(torch.float32).eps)
        self.eps = epsilon(self.inner) if self.inner else usual

        sample, own = ties.choosing_as(sample, like, self.eps)
        seen = evaluate.in_fp64(sample, like.steps, like.through)[0] if sample.choices else own
        plain = evaluate.at_working_precision(sample, like.steps, like.through)
        values = {key: widen(x) for key, x in seen.values.items() if isinstance(x, Tensor)}
        working = {
            key: x
            for key, x in (plain.values if plain else {}).items()
            if key in values and isinstance(x, Tensor) and x.shape == values[key].shape
        }
        self.dtypes = {
            k: _expected_dtype(
                k, x, [starting_value(sample, k), working.get(k), like.values.get(k)]
            )
            for k, x in values.items()
        }
        self.subsamples = {
            key: choose(x, self.dtypes[key], [like.values.get(key), working.get(key)])
            for key, x in values.items()
            if is_large(x)
        }
        if self.subsamples:  # All of it in fp64 would take many times the case's own memory.
            rounded = seen.values | {key: one.rounded for key, one in self.subsamples.items()}
            seen = Observation(seen.steps, (), rounded, seen.through, seen.differentiable)
        self.sample, self.seen = sample, seen
        self.plain = picked(working, self.subsamples)
        self.unchosen = picked(own.values, self.subsamples) if sample.choices else {}
        values = picked(values, self.subsamples)
        self.perturber = Perturber(sample, like, values, self.subsamples, self.eps)

    def targets(
        self, moves: dict[ValueKey, Sensitivity], tied: dict[ValueKey, Tensor]
    ) -> dict[ValueKey, Target]:
        largest = max(
            (finite_rms(x.value) for x in moves.values() if is_inexact(x.value)), default=0
        )
        targets = {}
        for key, moved in moves.items():
            dtype, subsample = self.dtypes[key], self.subsamples.get(key)
            if is_inexact(moved.value):
                inner = self.inner if self.eps > torch.finfo(dtype).eps else ""
                start = starting_value(self.sample, key)
                start = subsample.of(start) if subsample and start is not None else start
                coarseness = self.input_eps / self.eps
                target = _float_target(moved, dtype, inner, start, coarseness, largest)
            else:
                target = _integer_target(moved, dtype, self.like.values.get(key), tied.get(key))
            target = replace(target, plain=self.plain.get(key), unchosen=self.unchosen.get(key))
            targets[key] = _counting_evenly(target, subsample) if subsample else target
        return targets


def _counting_evenly(target: Target, subsample: Subsample) -> Target:
    """Elements that were chosen for their errors count towards no mean and no share."""
    even, sides = subsample.is_even, target.sides
    if sides is not None:
        sides = sides[0].where(even, math.nan), sides[1].where(even, math.nan)
    return replace(target, active=target.active & even, sides=sides, subsample=subsample)


def _inner_type(sample: Sample, values: list[Any]) -> str:
    """The type that the op computes in, if that is narrower than any of its tensors'."""
    inner = sample.computes_in
    finest = min((torch.finfo(x.dtype).eps for x in values if is_inexact(x)), default=1.0)
    return inner if inner and epsilon(inner) > finest else ""


def _integer_target(
    sensitivity: Sensitivity, dtype: torch.dtype, got: Any, reached: Tensor | None
) -> Target:
    value, jumps = sensitivity.value, sensitivity.jumps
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
    if seen is None:
        return
    for key, value in seen.values.items():
        target = targets.get(key) if key.role == "gradient" else None
        if target and (ours := target.pick(value)).shape == target.value.shape:
            targets[key] = replace(target, narrow_saves=ours.to(target.dtype))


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
    unsteady = spread >= NULL_SPREAD * size
    if scale <= FP64_NOISE * largest and bool((unsteady | ~value.isfinite()).all()):
        scale = largest or 1.0  # All of it is zero, so it has no size of its own.
    null = unsteady & (size + spread <= FP64_NOISE * scale)
    value = value.where(~null, 0)
    spacing = inner_ulp(value, inner).maximum(ulp(value, dtype)) if inner else ulp(value, dtype)
    spacing = spacing.where(~null, dtype_eps * max(scale, torch.finfo(dtype).tiny))

    # The spread grows linearly with the perturbation, except on a jump.
    jumps = sensitivity.jumps & ~null
    coarseness = max(1.0, min(coarseness, dtype_eps / eps))
    growth = torch.full_like(spread, coarseness).masked_fill(jumps | null, 1.0)
    working_unit, rerounded = spacing + growth * spread, None
    if coarseness > 1 and sensitivity.first is not None:
        rerounded = (value + ONE_ROUNDING * growth * sensitivity.first).to(dtype)

    active = ~null & value.isfinite()
    if start is not None and start.shape == value.shape:
        active &= value != widen(start)
    return Target(
        value=value,
        dtype=dtype,
        unit=spacing + spread,
        loose_unit=working_unit + dtype_eps * scale,
        active=active,
        working_unit=working_unit if coarseness > 1 else None,
        rerounded=rerounded,
        ill_conditioned=bool(jumps.sum() > MOSTLY * value.numel()),
        jumps=jumps,
        sides=sensitivity.sides(jumps),
        computes_in=inner,
    )
