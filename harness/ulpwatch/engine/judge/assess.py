"""The judge: it holds each value of a call to its limits, and says what is wrong."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from ulpwatch.engine.calls.observe import Observation, ValueKey, starting_value
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.judge import measure
from ulpwatch.engine.judge.approximation import approximation
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.judge.conditioning import hidden_errors
from ulpwatch.engine.judge.detail import detail, element_index, element_text, in_whole, worst_draw
from ulpwatch.engine.judge.form import match
from ulpwatch.engine.judge.kinks import wrong_on_kinks, wrong_on_ties
from ulpwatch.engine.judge.limits import (
    Excess,
    Limits,
    approximation_excess,
    declared_limits,
    derive_limits,
    excess,
    widened,
)
from ulpwatch.engine.judge.measure import ElementErrors
from ulpwatch.engine.reference.expectation import Expectation
from ulpwatch.engine.reference.target import Target
from ulpwatch.engine.tensors import digest, dtype_name, is_inexact, same_bits, widen
from ulpwatch.report import INFINITE_ERROR, Figures, Output
from ulpwatch.verdict.thresholds import FAR_BEYOND, STEADY_ELEMENTS


@dataclass(frozen=True)
class _Value:
    """One output, gradient or piece of state, with its errors in each draw."""

    key: ValueKey
    draws: list[ElementErrors]
    samples: list[Sample]


#: What is wrong with some elements whatever the limits are, and the errors that locate them.
_Located = tuple[str, list[ElementErrors]]


def assess(
    calls: Sequence[tuple[Observation, Expectation]],
    ordinary: Mapping[str, Output] | None = None,
    *,
    any_dtype: bool = False,
) -> Assessment:
    """Judges the draws of a case together, or one variant.

    A variant comes with the `ordinary` call's outputs, which rest on more draws than it does.
    """
    found = Assessment()
    values: dict[ValueKey, _Value] = {}
    for seen, expected in calls:
        sample, targets = expected.sample, expected.targets
        for key, got, problem in match(seen, expected.seen, sample, targets, any_dtype=any_dtype):
            if problem:
                found.fail(str(key), f"{key}{sample.at}: {problem}", "form")
            else:
                value = values.setdefault(key, _Value(key, [], []))
                value.draws.append(measure.errors(got, targets[key]))
                value.samples.append(sample)
    for key, value in values.items():
        usual = None if ordinary is None else ordinary.get(str(key)) or _first_step(ordinary, key)
        _judge(found, value, usual, is_variant=ordinary is not None)
    if ordinary is None:
        _describe(found, values, *calls[0])
    return found


def _first_step(ordinary: Mapping[str, Output], key: ValueKey) -> Output | None:
    return ordinary.get(str(replace(key, step=1)))


def _judge(found: Assessment, value: _Value, usual: Output | None, *, is_variant: bool) -> None:
    name, draws = str(value.key), value.draws
    case, target = value.samples[0].pair.case, draws[0].target
    figures, plain = measure.figures(draws), _honest(draws, "plain")
    count = sum(int(draw.target.active.sum()) for draw in draws)
    derived, limits = _limits(value, plain, usual, is_variant=is_variant)
    exact = case.exact or not is_inexact(target.value)
    over, budget = Excess(), 0.0 if exact else limits.rms
    located = _gross(draws, exact)
    if not located and not exact:
        is_small = is_variant and count < STEADY_ELEMENTS
        # A declared budget is the author's own bound on the pooled rms, so it gets no more room.
        is_bound = case.budget is not None and not is_variant
        over = excess(
            figures, figures.rms if is_bound else _least_rms(draws, figures, is_small), limits
        )
        if over.ratio > 1 or figures.rms > FAR_BEYOND * derived.rms:
            relative = approximation(draws, [starting_value(x, value.key) for x in value.samples])
            found.approximations[name] = relative
            if case.approximate or (case.budget and over.ratio <= 1):
                figures = replace(figures, approximation=relative)
            if case.approximate and over.ratio > 1:
                allowed = case.approximate
                over = approximation_excess(relative, allowed, usual, is_small=is_small)
                budget = max(budget, figures.rms * allowed / (relative.rms or allowed))
        if over.ratio <= 1:
            located = _unmeasured(value)
    found.outputs[name] = Output(
        **vars(figures),
        name=name,
        dtype=dtype_name(target.dtype),
        count=count,
        plain=plain,
        budget=float(f"{budget:.4g}"),
        computes_in=target.computes_in,
    )
    if located:
        found.fail(
            name, _sentence(value, *located), "nan" if figures.max >= INFINITE_ERROR else "values"
        )
        # A gradient may yet turn out to lie behind scores that leave it no digit.
        if value.key.role != "gradient" and any(map(_has_a_stray_nan, draws)):
            found.stray_nans.add(name)
    elif over.ratio > 1:
        found.fail(name, _sentence(value, over.problem, draws), "values", over.ratio)
    else:
        found.ratios.setdefault(name, over.ratio)
        if over.problem:
            found.doubts[name] = f"{name}: {over.problem}, but within its sampling error"
    if not is_variant or name in found.faults:
        found.outputs[name] = replace(found.outputs[name], detail=detail(draws))


def _limits(
    value: _Value, plain: Figures | None, usual: Output | None, *, is_variant: bool
) -> tuple[Limits, Limits]:
    """Those that the honest ways to compute it call for, and those that it is held to."""
    draws, case, target = value.draws, value.samples[0].pair.case, value.draws[0].target
    honest = [plain, _honest(draws, "rerounded"), _honest(draws, "narrow_saves")]
    if is_variant:  # One call's limit has a sampling error of its own.
        honest = [x and replace(x, rms=x.rms + measure.doubt(x)) for x in honest]
    derived = derive_limits(target.precision, *honest)
    limits = derived if case.budget is None else declared_limits(case.budget, derived)
    if usual is not None and usual.precision == target.precision:
        limits = widened(limits, usual)
    return derived, limits


def _honest(draws: list[ElementErrors], way: str) -> Figures | None:
    """The figures of one of a target's honest ways to compute it, such as `plain`."""
    found = [
        measure.errors(value, draw.target).forgiving_non_finite()
        for draw in draws
        if (value := getattr(draw.target, way)) is not None
    ]
    return measure.figures(found) if found else None


def _least_rms(draws: list[ElementErrors], figures: Figures, is_small: bool) -> float:
    """The lowest rms that the op may really have, given the sample.

    In a narrow type, the few elements that cancel make up most of the rms, for the op and for its
    limit alike. A small sample has them by luck, so it counts them at the working precision.
    """
    if is_small:
        figures = measure.figures([draw.at_working_precision() for draw in draws])
    return figures.rms - measure.doubt(figures)


def _gross(draws: list[ElementErrors], exact: bool) -> _Located | None:
    """Finds a fault that no budget excuses."""
    total = sum(draw.whole.numel() for draw in draws)
    least = "at least " if any(draw.target.subsample for draw in draws) else ""
    if count := sum(int(draw.size.isinf().sum()) for draw in draws):
        return f"{least}{count:,} of {total:,} elements disagree about NaN or Inf", draws
    if exact:
        if is_inexact(draws[0].got):
            draws = [replace(d, size=measure.unequal(d) * (1 + d.size)) for d in draws]
        if count := sum(int(draw.size.count_nonzero()) for draw in draws):
            return f"{least}{count:,} of {total:,} elements differ", draws
    return None


def _has_a_stray_nan(errors: ElementErrors) -> bool:
    return bool((errors.size.isinf() & widen(errors.got).isnan()).any())


def _unmeasured(value: _Value) -> _Located | None:
    """Finds a fault in elements that the error measure gives too much room."""
    for errors, sample in zip(value.draws, value.samples, strict=True):
        case, wrong = sample.pair.case, None
        is_coarse = case.budget or case.approximate or errors.target.computes_in
        if value.key.role == "gradient":
            wrong = wrong_on_kinks(errors, case.approximate)
            what = "on a kink have a wrong gradient"
        elif not is_coarse:
            wrong, what = wrong_on_ties(errors), "on a tie have neither of the tied values"
            if wrong is None:
                wrong = hidden_errors(errors, value.key, sample)
                what = "have lost half of their digits"
        if wrong is not None:
            scores = [
                replace(d, size=(1 + d.size) * (wrong if d is errors else 0)) for d in value.draws
            ]
            return f"{int(wrong.sum()):,} of {wrong.numel():,} elements {what}", scores
    return None


def _sentence(value: _Value, problem: str, scores: list[ElementErrors]) -> str:
    worst = worst_draw(scores) or 0
    draw, sample = value.draws[worst], value.samples[worst]
    index = element_index(scores[worst].size)
    element = f"element {list(in_whole(draw, index))}" if index else "it"
    start = starting_value(sample, value.key)
    if start is not None and same_bits(draw.whole, start):
        problem = "the reference changes it, and the op does not"
    return (
        f"{value.key}{sample.at}: {problem}; {element} is {element_text(draw.got, index)}, "
        f"and the reference has {element_text(draw.target.value, index, draw.got.dtype)}"
    )


def _describe(
    found: Assessment, values: dict[ValueKey, _Value], first: Observation, expected: Expectation
) -> None:
    """Adds what a report keeps of the ordinary call, and says where the case can show little."""
    answers = [d.target.value for value in values.values() for d in value.draws if d.size.numel()]
    if answers and all(bool(x.isnan().all()) for x in answers):
        sentence = "the reference gives only NaN; is a tensor left uninitialised?"
        found.fail("reference", sentence, "nan")
    lost = set(expected.seen.differentiable) - set(first.differentiable)
    for key, value in values.items():
        name, targets = str(key), [draw.target for draw in value.draws]
        detached = bool(first.through) and key in {ValueKey("output", one) for one in lost}
        found.outputs[name] = replace(
            found.outputs[name],
            digest=digest(draw.whole for draw in value.draws),
            checksum=_checksum(targets[0]),
            detached=detached,
        )
        if targets[0].ill_conditioned:
            found.notes.append(f"{name} is so ill-conditioned here that only gross errors can show")
        if name not in found.faults and any(
            x.subsample and x.subsample.is_crowded for x in targets
        ):
            found.notes.append(
                f"{name} has so many large errors that only the worst were looked at"
            )
        if detached:
            found.notes.append(f"{name} carries no gradient, though the reference's does")


def _checksum(target: Target) -> float:
    """A weighted sum whose terms cannot cancel, so that it can be compared by relative distance."""
    value = target.value if target.unchosen is None else widen(target.unchosen)
    value = value[target.subsample.is_even] if target.subsample else value
    value = value if is_inexact(value) else value.double()
    value = value.reshape(-1).where(value.isfinite().reshape(-1), 0)
    weights = 2 + torch.arange(value.numel(), dtype=torch.float64, device=value.device).sin()
    return float(((value.abs() + value.real / 2) * weights).mean().nan_to_num(0))
