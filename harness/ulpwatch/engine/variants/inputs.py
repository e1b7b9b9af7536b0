"""Runs a trial on one derived input at a time, as the supervisor asks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.calls.variant import Invariant, Variant, call
from ulpwatch.engine.errors import Unsupported
from ulpwatch.engine.invariants.custom_ops import FakeKernels
from ulpwatch.engine.invariants.guards import GuardedAllocations, Margins
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.judge.closeness import bounds
from ulpwatch.engine.judge.variants import Ordinary
from ulpwatch.engine.modes.base import load_mode
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.trial import run_trial
from ulpwatch.engine.variants import tuning
from ulpwatch.engine.variants.derivation import DerivedInput
from ulpwatch.engine.variants.plan import Derivations
from ulpwatch.engine.variants.snippet import describe_arguments, write_check
from ulpwatch.engine.variants.source import Source, first_filled
from ulpwatch.report import Measurement
from ulpwatch.trial import Trial, parse_input
from ulpwatch.verdict.thresholds import CLEARED

#: Memory is guarded for tensors up to this size. A tail shows on them as well as on larger ones.
_GUARDED_ELEMENTS = 2**17


class DerivedInputs:
    """One case in one mode, ready to be tried on derived inputs."""

    def __init__(self, draws: Draws, measured: Measurement, stage: Callable[[str], None]) -> None:
        """`measured` is what the case's ordinary calls and probes gave."""
        self.spec, self.measured, self.stage = draws.spec, measured, stage
        self.mode = load_mode(measured.mode)
        own = DerivedInput(first_filled(draws), draws.case.steps)
        with tuning.pinned(None) as kernels:
            through = call(own).through
        self.source = Source(draws, self.mode, through, kernels)
        self.derivations = Derivations(self.source)
        passed = {one.name: one for one in measured.outputs if one.name not in measured.faults}
        self.ordinary = Ordinary(own.sample, self.source.ordinary, passed)
        if measured.faults:
            _, found = run_trial(self._variant(own), self.ordinary.judge)
            self.ordinary = self.ordinary.failing_as(found)

    def attempt(self, name: str, on_built: Callable[[Trial], None]) -> Trial:
        """`on_built` is given the input's description, in case the op takes the process down."""
        variations = parse_input(name)
        try:
            derived = self.derivations.build(variations)
            sample, through = derived.sample, {} if derived.forward_only else self.source.through
            self.source.answer(sample, derived.steps, through)
            described = Trial(
                "untried",
                sizes=self.derivations.sizes(sample),
                implied=self.derivations.implied(sample),
                arguments=describe_arguments(sample),
                snippet=write_check(self.spec, self.measured.mode, variations, derived),
            )
            on_built(described)
            _, found = run_trial(self._variant(derived), self._judge, self.stage)
        except Unsupported as cause:
            return Trial("untried", str(cause))
        new = self.ordinary.new_faults(found)
        output = next((found.outputs[x] for x in (*new, *found.faults) if x in found.outputs), None)
        return replace(
            described,
            outcome=found.outcome,
            reason=next(iter(new.values()), found.reason),
            symptom=found.symptom,
            ratio=found.ratio,
            inherited=bool(found.faults) and not new,
            output=output and replace(output, name=f"{output.name} on the derived input"),
        )

    def _variant(self, derived: DerivedInput) -> Variant:
        """The input, with the invariants that the probes held the case's own input to."""

        @contextmanager
        def within() -> Iterator[None]:
            with tuning.pinned(derived.config), derived.within():
                yield

        sample, probes = derived.sample, self.measured.probes
        variant = replace(derived, within=within)
        if derived.traced_on is not None and (prepare := self.mode.prepare_from) is not None:
            return replace(variant, program=partial(prepare, derived.traced_on))
        invariants: list[Invariant] = []
        is_small = all(x.numel() <= _GUARDED_ELEMENTS for x in sample.tensors().values())
        # Unwritten memory could otherwise hold the right answer by luck, on one commit only.
        if probes.get("memory") == "pass" and is_small:
            margins = Margins(sample)
            invariants += [GuardedAllocations(), margins]
            variant = replace(variant, given=margins.given)
        if probes.get("opcheck") in ("pass", "fail"):
            invariants.append(FakeKernels())
        return replace(variant, invariants=invariants)

    def _judge(self, variant: Variant, seen: Observation) -> Assessment:
        if variant.forward_only:
            seen.through = {}
        plain = self.source.answer(variant.sample, variant.steps, seen.through)
        for bound in bounds(variant, seen, plain, self.ordinary, self.source.needs_fp64):
            if bound <= CLEARED:
                return Assessment(ratios={"output": bound})
        return self.ordinary.judge(variant, seen)
