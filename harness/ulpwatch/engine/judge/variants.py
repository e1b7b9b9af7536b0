"""Has the judge look at a variant with inputs of its own, as closely as it takes to be sure."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from torch import Tensor

from ulpwatch.engine.calls.observe import Observation, ValueKey
from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Fault, Unsupported
from ulpwatch.engine.judge.assess import assess
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.reference.allowances import (
    largest_score,
    least_unit,
    with_grown_scores,
    with_longer_sum,
    with_rounded_backward,
)
from ulpwatch.engine.reference.expectation import (
    Expectation,
    expect,
    expect_strictly,
    with_least_limits,
)
from ulpwatch.engine.reference.undetermined import on_jumps, without_a_number
from ulpwatch.engine.tensors import finite_rms, is_inexact
from ulpwatch.report import Output
from ulpwatch.verdict.accuracy import is_garbage
from ulpwatch.verdict.thresholds import CLEARED, MAX_FACTOR


@dataclass(frozen=True)
class Ordinary:
    """The ordinary call, beside which every variant is judged.

    Attributes:
        answer: The reference's, for the sample.
        outputs: The figures of the values that passed.
        faults: The ratio of each name that failed.
        garbage: Those of them that have hardly a right digit.
    """

    sample: Sample
    answer: Observation
    outputs: dict[str, Output]
    faults: dict[str, float] = field(default_factory=dict)
    garbage: frozenset[str] = frozenset()

    @cached_property
    def sizes(self) -> dict[ValueKey, float]:
        values = self.answer.values.items()
        return {key: finite_rms(x) for key, x in values if isinstance(x, Tensor) and is_inexact(x)}

    @cached_property
    def score(self) -> float:
        return largest_score(self.sample)

    def failing_as(self, found: Assessment) -> Ordinary:
        faults = {name: found.ratios[name] for name in found.faults}
        return replace(self, faults=faults, garbage=_garbage_in(found))

    def new_faults(self, found: Assessment) -> dict[str, str]:
        """A variant's faults, but for those that the ordinary call has about as badly."""
        new = {}
        for name, sentence in found.faults.items():
            own = self.faults.get(name, 0.0)
            if found.ratios[name] > own * max(MAX_FACTOR, own):
                new[name] = sentence
        return new

    def least_unit(self, variant: Variant, key: ValueKey, precision: str) -> float:
        size = self.sizes.get(replace(key, step=1), 0.0) if variant.keeps_scale else 0.0
        return least_unit(precision, size, variant.sample.pair.case.approximate)

    def judge(self, variant: Variant, seen: Observation) -> Assessment:
        for found in self.assessments(variant, seen):
            # A value of the wrong form has no figures, and more room would not mend it.
            unsure = found.outputs.keys() - self._surely_wrong(found)
            if not found.doubts and all(found.ratios[name] <= CLEARED for name in unsure):
                break
        return found

    def _surely_wrong(self, found: Assessment) -> set[str]:
        """The faults that more room would not mend, and whose size no verdict rests on."""
        inherited = (self.garbage & _garbage_in(found)).difference(self.new_faults(found))
        return found.stray_nans | inherited

    def assessments(self, variant: Variant, seen: Observation) -> Iterator[Assessment]:
        """Each costs more than the last and gives no less room. The final one is the verdict.

        It raises `Unsupported` if the reference has no answer.
        """
        try:
            for expected in self._expectations(variant, seen):
                yield assess([(seen, expected)], self.outputs, any_dtype=variant.retyped)
        except Fault as fault:
            raise Unsupported(str(fault)) from None

    def _expectations(self, variant: Variant, seen: Observation) -> Iterator[Expectation]:
        if (strict := expect_strictly(variant.sample, seen)) is not None:
            yield with_least_limits(self._marked(variant, strict))
        yield (expected := self._marked(variant, expect(variant.sample, seen)))
        growth = max(0.0, largest_score(variant.sample) - self.score) if self.score else 0.0
        expected = with_rounded_backward(with_grown_scores(expected, growth), seen, growth)
        yield on_jumps(expected, seen, self.sample, self.sizes)

    def _marked(self, variant: Variant, expected: Expectation) -> Expectation:
        targets = dict(expected.targets)
        for key, target in targets.items():
            if is_inexact(target.value):
                least = self.least_unit(variant, key, target.precision)
                shape = expected.seen.values[key].shape
                target = with_longer_sum(target, shape, variant.sample, self.sample)
                targets[key] = without_a_number(key, target).with_least_unit(least)
        return replace(expected, targets=targets)


def _garbage_in(found: Assessment) -> frozenset[str]:
    return frozenset(x for x in found.faults.keys() & found.outputs if is_garbage(found.outputs[x]))
