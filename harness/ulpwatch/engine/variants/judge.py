"""The full judgement of a derived input, against the reference in fp64.

Between `right` and `wrong` lies a wide band of `doubtful`. So an error near a limit cannot cross
from one to the other by a harmless change, and pass for a regression.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey, starting_value
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.judge import measure
from ulpwatch.engine.judge.approximation import approximation
from ulpwatch.engine.judge.assess import limits_for, match, variant_figures
from ulpwatch.engine.judge.detail import detail, element_index, element_text
from ulpwatch.engine.judge.kinks import wrong_on_kinks
from ulpwatch.engine.judge.limits import Limits, declared_limits, share_needed, widened
from ulpwatch.engine.judge.measure import ElementErrors
from ulpwatch.engine.reference.expectation import expect
from ulpwatch.engine.reference.precision import epsilon
from ulpwatch.engine.tensors import dtype_name, finite_rms, is_inexact, widen
from ulpwatch.engine.variants.derivation import DerivedInput, NotDerivable
from ulpwatch.engine.variants.leeway import Ties, near_overflow, singularities, unspecified
from ulpwatch.engine.variants.source import Source
from ulpwatch.engine.variants.structure import has_no_repeats, is_index
from ulpwatch.figures import ulps
from ulpwatch.report import INFINITE_ERROR, Figures, InputOutcome, Output
from ulpwatch.trial import Trial
from ulpwatch.verdict.thresholds import WIDE, floors_for

#: As multiples of an output's limits: up to the first it is right, and past the second wrong.
_NARROW_BAND, _WIDE_BAND, _APPROXIMATE_BAND = (1.0, 3.0), (4.0, 16.0), (1.0, 5.0)
#: The elements that it takes for one call's rms, or else its median error, to be judged.
_FOR_RMS, _FOR_MEDIAN = 256, 16
#: How many roundings apart two accumulators may end that add the same terms in different orders.
_SUM_NOISE = 64


class Judge:
    """Judges what the op gave for one derived input."""

    def __init__(
        self, source: Source, usual: Mapping[str, Output], derived: DerivedInput, seen: Observation
    ) -> None:
        """`usual` has the figures of the case's ordinary calls."""
        self.source, self.usual, self.derived, self.seen = source, usual, derived, seen
        try:
            self.expected = expect(derived.sample, seen, whole=True)
        except Fault as fault:
            raise NotDerivable(str(fault)) from None
        self.ties = Ties(source, self.expected, seen)
        self.singular = singularities(source, self.expected)

    def trial(self) -> Trial:
        expected, found = self.expected, Trial("right")
        pairs = match(
            self.seen,
            expected.seen,
            expected.sample,
            expected.targets,
            any_dtype=self.derived.retyped,
        )
        for key, got, problem in pairs:
            if problem:
                return Trial("wrong", f"{key}: {problem}", "form")
            if got.numel() and (trial := self._value(key, got)).outcome != "right":
                if trial.outcome == "wrong":
                    return trial
                found = trial
        return found

    def _value(self, key: ValueKey, got: Tensor) -> Trial:
        if self.singular and key.role == "gradient":  # A singular input has no gradients.
            return Trial("right")
        errors = measure.errors(got, self.expected.targets[key])
        excused = unspecified(errors.target) | near_overflow(errors) | self.singular.get(key, False)
        errors = _excusing(errors, excused | self._negligible(key, errors))
        if self._repeats(key, got):
            sentence = f"{key}: a row repeats an index, and none of the reference's rows does"
            return Trial("wrong", sentence, "values")
        approximate = self.derived.sample.pair.case.approximate
        if key.role == "gradient" and (on_kinks := wrong_on_kinks(errors, approximate)) is not None:
            problem = f"{int(on_kinks.sum()):,} elements on a kink have a wrong gradient"
            return _trial("wrong", key, _excusing(errors, ~on_kinks), problem)
        if (outcome := self._outcome(key, errors)) != "right":
            excused = self.ties.around(key)
            if is_inexact(got) and not self.derived.holds_nan:  # No side of a tie is NaN.
                on_a_pole = errors.target.value.isinf() & ~widen(got).isnan()
                excused = excused & (errors.size.isfinite() | on_a_pole)
            errors = _excusing(errors, excused)
            outcome = self._outcome(key, errors)
        return _trial(outcome, key, errors)

    def _negligible(self, key: ValueKey, errors: ElementErrors) -> Tensor | bool:
        """Where the error is below one rounding of the value's ordinary size.

        That excuses special values. Otherwise it excuses only a gradient that has vanished while
        another has not, as behind a saturated softmax. There a fused backward subtracts equal sums,
        so its noise grows with the inputs.
        """
        ordinary = self.source.ordinary.values.get(replace(key, step=1))
        if not (isinstance(ordinary, Tensor) and is_inexact(ordinary) and is_inexact(errors.got)):
            return False
        size = finite_rms(ordinary)
        if not self.derived.keeps_scale:
            others = [
                t for k, t in self.expected.targets.items() if k.role == "gradient" and k != key
            ]
            largest = max((finite_rms(other.value) for other in others), default=0.0)
            size = min(size, largest) if key.role == "gradient" else 0.0
        eps = torch.finfo(errors.got.dtype).eps
        share = max(min(eps, 2**-7), self.derived.sample.pair.case.approximate or 0)
        if inner := errors.target.computes_in:
            share = max(share, epsilon(inner))
        if self.derived.keeps_scale and key.role == "gradient":
            share = max(share, _SUM_NOISE * min(eps, 2**-23) * self._growth())
        return (widen(errors.got) - errors.target.value).abs() <= share * size

    def _growth(self) -> float:
        """How much larger than usual a product of all the arguments is."""
        sample, ordinary = self.derived.sample, self.source.tensors
        if not self.source.has_arguments_of(sample):
            return 1.0
        return math.prod(
            max(1.0, _largest(sample.leaves[i]) / (_largest(ordinary[i]) or math.inf))
            for i in self.source.data
        )

    def _repeats(self, key: ValueKey, got: Tensor) -> bool:
        """However top-k breaks its ties, it never picks one index twice."""
        right = (self.source.ordinary.values.get(key), self.expected.targets[key].value)
        if not all(isinstance(x, Tensor) and is_index(x) and x.dim() > 1 for x in right):
            return False
        return all(map(has_no_repeats, right)) and not has_no_repeats(got)  # type: ignore[arg-type]

    def _outcome(self, key: ValueKey, errors: ElementErrors) -> InputOutcome:
        size, case = errors.size, self.derived.sample.pair.case
        if not is_inexact(errors.got):
            if not bool(size.any()):
                return "right"
            # A quantiser that rounds on the way is off by one in a few places.
            near = float(size.max()) <= 1 and size.count_nonzero() <= max(2, 0.1 * size.numel())
            return "doubtful" if near and errors.got.dtype in (torch.int8, torch.uint8) else "wrong"
        if bool(size.isinf().any()):
            return "wrong"
        figures = measure.figures([errors])
        limits, (right, wrong) = self._limits(key, errors)
        excess = figures.peak / limits.peak
        if (count := int(errors.target.active.sum())) >= _FOR_MEDIAN:
            typical = (
                figures.rms if count >= _FOR_RMS else float(size[errors.target.active].median())
            )
            excess = max(excess, typical / limits.rms)
        if case.approximate and count >= _FOR_MEDIAN and excess > 0:
            start = starting_value(self.derived.sample, key)
            needed = share_needed(approximation([errors], [start])) / case.approximate
            usual = self.usual.get(str(replace(key, step=1)))
            if excess > right or (usual is not None and usual.approximation):
                excess, (right, wrong) = needed, _APPROXIMATE_BAND
        if case.exact and not self.derived.retyped and figures.peak > 1:
            return "wrong"
        return "right" if excess <= right else "doubtful" if excess <= wrong else "wrong"

    def _limits(self, key: ValueKey, errors: ElementErrors) -> tuple[Limits, tuple[float, float]]:
        budget, dtype = self.derived.sample.pair.case.budget, errors.target.dtype
        limits = limits_for([errors], variant_figures([errors], "plain"))
        limits = limits if budget is None else declared_limits(budget, limits)
        usual = self.usual.get(str(replace(key, step=min(key.step, self.source.steps))))
        if usual is not None and usual.precision == errors.target.precision:
            limits = widened(limits, Limits(usual.budget or 0, 0, 0), usual)
        coarsest = dtype
        if self.derived.retyped:
            tensors = [errors.got, *self.derived.sample.leaves]
            if errors.got.element_size() > 2:  # A narrow op may keep its usual precision in fp32.
                tensors += self.source.sample.leaves
            dtypes = [x.dtype for x in tensors if is_inexact(x) and x.element_size() > 1]
            coarsest = max([dtype, *dtypes], key=lambda one: torch.finfo(one).eps)
        own = errors.target.precision
        precision = max(own, dtype_name(coarsest), key=epsilon)
        floors = floors_for(precision)
        if precision != own:
            ratio = epsilon(precision) / epsilon(own)
            limits = Limits(math.inf, math.inf, max(limits.peak, floors.peak * ratio))
        return limits, _WIDE_BAND if floors is WIDE else _NARROW_BAND


def _largest(value: object) -> float:
    if not (isinstance(value, Tensor) and value.numel()):
        return 0.0
    return float(widen(value.detach()).abs().nan_to_num(0, 0).max())


def _excusing(errors: ElementErrors, excused: Tensor) -> ElementErrors:
    return replace(errors, size=errors.size.masked_fill(excused, 0))


def _trial(outcome: InputOutcome, key: ValueKey, errors: ElementErrors, problem: str = "") -> Trial:
    if outcome == "right":
        return Trial("right")
    size, target, got = errors.size, errors.target, errors.got
    figures: Figures = measure.figures([errors])
    if lost := int(size.isinf().sum()):
        problem = f"{lost:,} of {size.numel():,} elements disagree about NaN or Inf"
    elif figures.max >= INFINITE_ERROR:
        problem = problem or "elements are off where the reference leaves no room for error"
    elif is_inexact(got):
        problem = problem or f"elements are off by up to {ulps(figures.max)} ULP"
    else:
        problem = f"{int(size.count_nonzero()):,} of {size.numel():,} elements differ"
    index = element_index(size)
    sentence = (
        f"{key}: {problem}; {f'element {list(index)}' if index else 'it'} is "
        f"{element_text(got, index)}, and the reference has "
        f"{element_text(target.value, index, got.dtype)}"
    )
    name, dtype = f"{key} on the derived input", dtype_name(target.dtype)
    output = Output(**vars(figures), name=name, dtype=dtype, detail=detail([errors]))
    return Trial(outcome, sentence, "nan" if lost else "values", output=output)
