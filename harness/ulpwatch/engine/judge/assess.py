"""Compares what an op gave with what the reference gave, and says what is wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, Plain, ValueKey, starting_value
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.judge import measure
from ulpwatch.engine.judge.approximation import approximation
from ulpwatch.engine.judge.conditioning import hidden_errors
from ulpwatch.engine.judge.detail import (
    detail,
    element_index,
    element_text,
    in_whole,
    worst_draw,
)
from ulpwatch.engine.judge.kinks import wrong_on_kinks, wrong_on_ties
from ulpwatch.engine.judge.limits import (
    Limits,
    approximation_breach,
    breach,
    declared_limits,
    derive_limits,
    share_needed,
    widened,
)
from ulpwatch.engine.judge.measure import ElementErrors
from ulpwatch.engine.reference.expectation import Expectation, Target
from ulpwatch.engine.tensors import digest, dtype_name, is_inexact, same_bits, widen
from ulpwatch.report import Approximation, Figures, Output
from ulpwatch.suite import Case

#: How many outputs of a result keep their histogram and map. Those that fail come first.
MAX_DETAILS = 8
#: Below this many elements, one call's rms says too little to fail a probe.
_MIN_PROBE_COUNT = 256
#: An error this many times the derived budget is no rounding error, and is tracked as a share too.
_FAR_BEYOND = 16

_Call = tuple[Observation, Expectation]


@dataclass
class Assessment:
    """The figures of each output of a case, and what is wrong with any of them.

    Attributes:
        faults: A sentence for each name that failed.
        limits: The limits that each output was held to.
        approximations: The relative error of each output that rounding alone does not explain.
    """

    outputs: dict[str, Output] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    limits: dict[str, Limits] = field(default_factory=dict)
    approximations: dict[str, Approximation] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def reported(self) -> tuple[Output, ...]:
        order = sorted(self.outputs, key=lambda name: name not in self.faults)
        return tuple(
            output if name in order[:MAX_DETAILS] else replace(output, detail=None)
            for name, output in self.outputs.items()
        )


def assess(pairs: Sequence[_Call], ordinary: Assessment | None = None) -> Assessment:
    """Judges the draws of one case together. A probe passes the `ordinary` call's assessment."""
    found = Assessment()
    pooled: dict[ValueKey, list[tuple[ElementErrors, Sample]]] = {}
    for seen, expected in pairs:
        sample = expected.sample
        for key, got, problem in match(seen, expected.seen, sample, expected.targets):
            if problem:
                found.faults.setdefault(str(key), f"{key}{_at(sample)}: {problem}")
            else:
                errors = measure.errors(got, expected.targets[key])
                pooled.setdefault(key, []).append((errors, sample))
    values = [errors.target.value for draws in pooled.values() for errors, _ in draws]
    values = [x for x in values if x.numel()]
    if ordinary is None and values and all(bool(x.isnan().all()) for x in values):
        found.faults["reference"] = "the reference gives only NaN; is a tensor left uninitialised?"
    first, expected = pairs[0]
    detached = [name for name in expected.seen.differentiable if name not in first.differentiable]
    for key, draws in pooled.items():
        is_detached = bool(first.through) and key == ValueKey("output", key.source)
        _judge(found, key, draws, ordinary, is_detached and key.source in detached)
    return found


def match(
    seen: Observation,
    right: Observation,
    sample: Sample,
    targets: dict[ValueKey, Target] | None = None,
    *,
    any_dtype: bool = False,
) -> Iterator[tuple[ValueKey, Any, str]]:
    """Pairs the op's values with the reference's.

    It yields each tensor that can be measured with an empty sentence, and each mismatch of
    structure, shape or dtype with a sentence that describes it.
    """
    ours, theirs = (
        [key.source for key in side.values if key.role == "output" and key.step == side.steps]
        for side in (seen, right)
    )
    if sorted(ours) != sorted(theirs):
        names = [", ".join(side[:6]) or "nothing" for side in (ours, theirs)]
        yield (
            ValueKey("output", "output"),
            None,
            f"the op returns {names[0]}, the reference {names[1]}",
        )
        return
    for key, value in right.values.items():
        if key.role == "state" and key.source in seen.hidden:
            continue
        got = seen.values.get(key, starting_value(sample, key))
        if key.role == "gradient" and got is None:
            # An op that updates a weight in backward stores no gradient. The weight is compared.
            fused = ValueKey("state", key.source.removeprefix("self."), key.step)
            if bool(widen(value).any()) and not (fused in seen.values and fused in right.values):
                yield key, None, "the op gives no gradient, and the reference does"
        elif isinstance(value, Tensor) and isinstance(got, Tensor):
            dtype = targets[key].dtype if targets else value.dtype
            yield key, got, _wrong_form(got, value, got.dtype if any_dtype else dtype)
        elif isinstance(value, Tensor) or isinstance(got, Tensor) or not _equal(got, value):
            yield key, None, f"the op gives {_kind(got)}, the reference {_kind(value)}"
    for key, got in seen.values.items():
        if key not in right.values:
            if key.role == "state":
                yield key, None, "the op changes it, and the reference does not"
            elif key.role == "gradient" and bool(widen(got).any()):
                yield key, None, "the op gives a gradient, and the reference has none"


def _wrong_form(got: Tensor, value: Tensor, dtype: torch.dtype) -> str:
    if got.shape != value.shape:
        return f"its shape is {list(got.shape)}, and the reference's is {list(value.shape)}"
    if got.dtype != dtype:
        return f"its dtype is {dtype_name(got.dtype)}, and the reference's is {dtype_name(dtype)}"
    return ""


def _equal(a: Any, b: Any) -> bool:
    # An object that no pytree opens may hide tensors, so it is never taken to be right.
    return isinstance(a, Plain) and a == b


def _kind(value: Any) -> str:
    if isinstance(value, str | None):
        return repr(value)
    if isinstance(value, Tensor):
        return "a tensor"
    return f"a {type(value).__name__}, which is no tensor or registered pytree"


def _at(sample: Sample) -> str:
    return f" at {sample.label}" if sample.label else ""


def _judge(
    found: Assessment,
    key: ValueKey,
    pooled: list[tuple[ElementErrors, Sample]],
    ordinary: Assessment | None,
    detached: bool,
) -> None:
    name, draws = str(key), [errors for errors, _ in pooled]
    case, target = pooled[0][1].pair.case, draws[0].target
    figures, plain = measure.figures(draws), variant_figures(draws, "plain")
    count = sum(int(draw.target.active.sum()) for draw in draws)
    derived = limits_for(draws, plain)
    limits = derived if case.budget is None else declared_limits(case.budget, derived)
    judged = figures
    if ordinary is not None:
        if name in ordinary.limits:
            limits = widened(limits, ordinary.limits[name], ordinary.outputs[name])
        if count < _MIN_PROBE_COUNT:
            judged = replace(figures, rms=0.0)
    exact = case.exact or not is_inexact(target.value)
    problem, scores = _gross(draws, exact)
    budget = 0.0 if exact else limits.rms
    if not problem and not exact:
        problem = breach(judged, limits, strict=case.budget is not None)
        if problem or figures.rms > _FAR_BEYOND * derived.rms:
            relative = approximation(draws, [starting_value(sample, key) for _, sample in pooled])
            found.approximations[name] = relative
            if case.approximate or (case.budget and not problem):
                figures = replace(figures, approximation=relative)
            if problem and (allowed := _allowed(case, name, ordinary)):
                problem = approximation_breach(relative, allowed)
                budget = max(budget, figures.rms * allowed / (relative.rms or allowed))
        if not problem:
            problem, scores = _unmeasured(key, pooled, ordinary is None)
    found.limits[name] = limits
    found.outputs[name] = Output(
        **vars(figures),
        name=name,
        dtype=dtype_name(target.dtype),
        digest=digest(draw.whole for draw in draws),
        count=count,
        plain=plain,
        budget=float(f"{budget:.4g}"),
        checksum=_checksum(target),
        detached=detached,
        detail=detail(draws),
        computes_in=target.computes_in,
    )
    if target.ill_conditioned:
        found.notes.append(f"{name} is so ill-conditioned here that only gross errors can show")
    if not problem and any(d.target.subsample and d.target.subsample.is_crowded for d in draws):
        found.notes.append(f"{name} has so many large errors that only the worst were looked at")
    if detached:
        found.notes.append(f"{name} carries no gradient, though the reference's does")

    if problem:
        worst = worst_draw(scores) or 0
        draw, sample = draws[worst], pooled[worst][1]
        index = element_index(scores[worst].size)
        element = f"element {list(in_whole(draw, index))}" if index else "it"
        start = starting_value(sample, key)
        if start is not None and same_bits(draw.whole, start):
            problem = "the reference changes it, and the op does not"
        found.faults.setdefault(
            name,
            f"{name}{_at(sample)}: {problem}; {element} is "
            f"{element_text(draw.got, index)}, and the reference has "
            f"{element_text(draw.target.value, index, draw.got.dtype)}",
        )


def _allowed(case: Case, name: str, ordinary: Assessment | None) -> float | None:
    """The case's `approximate`. A probe may only double the error that the ordinary call has."""
    if case.approximate is None or ordinary is None:
        return case.approximate
    usual = ordinary.approximations.get(name)
    return None if usual is None else 2 * share_needed(usual)


def limits_for(draws: list[ElementErrors], plain: Figures | None) -> Limits:
    """The limits of one output, from the errors of the honest ways to compute it."""
    rerounded, narrow_saves = (variant_figures(draws, x) for x in ("rerounded", "narrow_saves"))
    return derive_limits(draws[0].target.precision, plain, rerounded, narrow_saves)


def _unmeasured(
    key: ValueKey, pooled: list[tuple[ElementErrors, Sample]], is_ordinary: bool
) -> tuple[str | None, list[ElementErrors]]:
    """Finds a fault in elements that the error measure gives too much room, as `_gross` does."""
    for errors, sample in pooled if is_ordinary else ():
        case, wrong = sample.pair.case, None
        is_coarse = case.budget or case.approximate or errors.target.computes_in
        if key.role == "gradient":
            wrong = wrong_on_kinks(errors, case.approximate)
            what = "on a kink have a wrong gradient"
        elif not is_coarse:
            wrong, what = wrong_on_ties(errors), "on a tie have neither of the tied values"
            if wrong is None:
                wrong, what = hidden_errors(errors, key, sample), "have lost half of their digits"
        if wrong is not None:
            scores = [replace(d, size=d.size * (wrong if d is errors else 0)) for d, _ in pooled]
            return f"{int(wrong.sum()):,} of {wrong.numel():,} elements {what}", scores
    return None, []


def _gross(draws: list[ElementErrors], exact: bool) -> tuple[str | None, list[ElementErrors]]:
    """Finds a fault that no budget excuses. It also returns the errors that locate that fault."""
    total = sum(draw.whole.numel() for draw in draws)
    least = "at least " * any(draw.target.subsample is not None for draw in draws)
    if count := sum(int(draw.size.isinf().sum()) for draw in draws):
        return f"{least}{count:,} of {total:,} elements disagree about NaN or Inf", draws
    if exact:
        if is_inexact(draws[0].got):
            draws = [replace(d, size=measure.unequal(d) * (1 + d.size)) for d in draws]
        if count := sum(int(draw.size.count_nonzero()) for draw in draws):
            return f"{least}{count:,} of {total:,} elements differ", draws
    return None, draws


def variant_figures(draws: list[ElementErrors], name: str) -> Figures | None:
    """The figures of one of a target's honest variants, such as `plain`."""
    found = [
        measure.errors(value, draw.target).forgiving_non_finite()
        for draw in draws
        if (value := getattr(draw.target, name)) is not None
    ]
    return measure.figures(found) if found else None


def _checksum(target: Target) -> float:
    """A weighted sum whose terms cannot cancel, so that it can be compared by relative distance."""
    value = target.value if target.unchosen is None else widen(target.unchosen)
    value = value[target.subsample.is_even] if target.subsample else value
    value = value if is_inexact(value) else value.double()
    value = value.reshape(-1).where(value.isfinite().reshape(-1), 0)
    weights = 2 + torch.arange(value.numel(), dtype=torch.float64, device=value.device).sin()
    return float(((value.abs() + value.real / 2) * weights).mean().nan_to_num(0))
