"""Runs a trial on one derived input at a time, as the supervisor asks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.calls.variant import Invariant, Variant, call
from ulpwatch.engine.environment import reusing_freed_memory
from ulpwatch.engine.errors import NotDerivable, TooCostly, Unsupported
from ulpwatch.engine.invariants.custom_ops import FakeKernels
from ulpwatch.engine.invariants.guards import FilledAllocations, GuardedAllocations, Margins
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.judge.closeness import bounds
from ulpwatch.engine.judge.variants import Ordinary
from ulpwatch.engine.modes.base import load_mode
from ulpwatch.engine.probes.context import unjudged
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.reference.evaluate import Through
from ulpwatch.engine.same_bits import hashes, traces
from ulpwatch.engine.same_bits.verdicts import Verdicts
from ulpwatch.engine.trial import run_trial
from ulpwatch.engine.variants.cost import LEAST_ROOM, Stopwatch, room_for, taking_at_most
from ulpwatch.engine.variants.derivation import DerivedInput
from ulpwatch.engine.variants.plan import Derivations
from ulpwatch.engine.variants.snippet import describe_arguments, write_check
from ulpwatch.engine.variants.source import Source, first_filled
from ulpwatch.engine.variants.triton_launches import Launches
from ulpwatch.protocol.suites import Earlier
from ulpwatch.report import Measurement
from ulpwatch.trial import Plan, Trial, parse_input
from ulpwatch.verdict.thresholds import CLEARED

#: Guards take copies, so only tensors up to this size get them. An overrun shows on those too.
_GUARDED_ELEMENTS = 2**17
#: A derived input may take so many times the memory that the case's own input needs.
_GROWTH = 4
_MOST_ROOM = 2**40


class DerivedInputs:
    """One case in one mode, ready to be tried on derived inputs."""

    def __init__(
        self,
        draws: Draws,
        measured: Measurement,
        stage: Callable[[str], None],
        earlier: Earlier | None = None,
    ) -> None:
        """`measured` is what the case's ordinary calls and probes gave."""
        self.earlier = earlier if measured.same_bits else None
        self.verdicts = Verdicts(measured.bits.ordinary if measured.bits else "", self.earlier)
        self.spec, self.measured, self.stage = draws.spec, measured, stage
        self.mode = load_mode(measured.mode)
        own = DerivedInput(first_filled(draws), draws.case.steps)
        through = self._measure_cost(own)
        self.source = Source(draws, self.mode, through, self.launches)
        self.derivations = Derivations(self.source)
        passed = {one.name: one for one in measured.outputs if one.name not in measured.faults}
        self.ordinary = Ordinary(own.sample, self.source.ordinary, passed)
        if measured.faults:
            _, found = run_trial(self._variant(own, FakeKernels()), self.ordinary.judge)
            self.ordinary = self.ordinary.failing_as(found)

    def plan(self, depth: str) -> Plan:
        return replace(self.derivations.plan(depth), seconds=self.own_seconds)

    @reusing_freed_memory()
    def attempt(
        self,
        name: str,
        on_built: Callable[[Trial], None],
        required: bool = False,
        only_timed: bool = False,
    ) -> Trial:
        """`on_built` is given the input's description, in case the op takes the process down.

        An input that is `required` gets more memory, so that one near the cap is not lost to it.
        """
        self.launches, self._stopwatch, self.verdicts.right = Launches(), Stopwatch(), {}
        try:
            trial = self._attempt(name, on_built, _GROWTH if required else 1, only_timed)
        finally:
            if self.source.sample.pair.device.type == "cuda":  # Other engines share the device.
                torch.cuda.empty_cache()
        compiling = self.launches.compiling.seconds
        seconds = self._stopwatch.seconds - compiling
        return replace(trial, seconds=seconds, compiling=compiling, bits=self.verdicts.right)

    def _measure_cost(self, own: DerivedInput) -> Through:
        """Calls the op on its own input, to see how much time and room it needs."""
        self._room = LEAST_ROOM // _GROWTH
        while True:
            self.launches, self._stopwatch = Launches(), Stopwatch()
            try:
                with self._within(own, self._room):
                    through = call(own).through
            except TooCostly:
                if self._room > _MOST_ROOM:
                    raise
                self._room *= _GROWTH
            else:
                self.own_seconds = self._stopwatch.seconds - self.launches.compiling.seconds
                return through

    @contextmanager
    def _within(self, derived: DerivedInput, room: int) -> Iterator[None]:
        capped = taking_at_most(room, derived.sample.pair.device)
        with self.launches.pinned(derived.config), self._stopwatch.running(), capped:
            yield

    def _build(self, name: str) -> DerivedInput:
        """It raises `NotDerivable`. The reference is asked only if its answer is not known."""
        answers, rejects = f"the reference answers {name}", f"the reference rejects {name}"
        if self.verdicts.held_before(rejects):
            raise NotDerivable(rejects)
        self.source.is_known_to_answer = self.verdicts.held_before(answers)
        try:
            derived = self.derivations.build(parse_input(name))
            if not self.source.is_known_to_answer:
                through = {} if derived.forward_only else self.source.through
                self.source.answer(derived.sample, derived.steps, through)
        except NotDerivable:
            self.verdicts.keep(rejects)
            raise
        self.verdicts.keep(answers)
        return derived

    def _attempt(
        self, name: str, on_built: Callable[[Trial], None], more_room: int, only_timed: bool
    ) -> Trial:
        try:
            derived = self._build(name)
            sample, variations = derived.sample, parse_input(name)
            described = Trial(
                "untried",
                sizes=self.derivations.sizes(sample),
                implied=self.derivations.implied(sample),
                arguments=describe_arguments(sample),
                snippet=write_check(self.spec, self.measured.mode, variations, derived),
            )
            on_built(described)
            found = self._try(derived, name, more_room, only_timed)
        except TooCostly as cause:
            return Trial("costly", str(cause))
        except Unsupported as cause:
            return Trial("untried", str(cause))
        if found.refusal and any(map(_has_empty_rows, sample.tensors().values())):
            return Trial("untried", "a row of no elements has no maximum and no mean")
        new = self.ordinary.new_faults(found)
        output = next((found.outputs[x] for x in (*new, *found.faults) if x in found.outputs), None)
        return replace(
            described,
            outcome=found.outcome,
            reason=next(iter(new.values()), found.reason),
            symptom=found.symptom,
            ratio=found.ratio,
            is_garbage=found.is_garbage,
            inherited=bool(found.faults) and not new,
            output=output and replace(output, name=f"{output.name} on the derived input"),
        )

    def _try(
        self, derived: DerivedInput, name: str, more_room: int, only_timed: bool
    ) -> Assessment:
        """Fake kernels take longer than most real ones, so they run only on forms that are new."""
        if derived.parameters:  # The check's function made it, and may have run native code.
            name += hashes.of_sample(derived.sample)
        judge = unjudged if only_timed else self.verdicts.sparing(self._judge, name)
        for fakes in (FakeKernels(self._ops_with_unchanged_fakes), FakeKernels()):
            seen, found = run_trial(self._variant(derived, fakes, more_room), judge, self.stage)
            if seen is None or found.faults:
                break
            fact = f"the fake kernels are right on {fakes.forms}"
            if not fakes.trusted or self.verdicts.held_before(fact):
                self.verdicts.keep(fact)
                break
        return found

    @cached_property
    def _ops_with_unchanged_fakes(self) -> set[Any]:
        if self.earlier is None or self.measured.probes.get("opcheck") != "pass":
            return set()
        samples, steps = [self.source.sample], self.source.steps
        return traces.ops_traced_in_python(samples, steps, self.earlier.libraries) or set()

    def _variant(self, derived: DerivedInput, fakes: FakeKernels, more_room: int = 1) -> Variant:
        """The input, with the invariants that the probes held the case's own input to."""
        sample, probes = derived.sample, self.measured.probes
        room = more_room * max(room_for(sample), _GROWTH * self._room)
        variant = replace(derived, within=partial(self._within, derived, room))
        if derived.traced_on is not None and (prepare := self.mode.prepare_from) is not None:
            return replace(variant, program=partial(prepare, derived.traced_on))
        invariants: list[Invariant] = []
        is_small = all(x.numel() <= _GUARDED_ELEMENTS for x in sample.tensors().values())
        # Unwritten memory could otherwise hold the right answer by luck, on one commit only.
        if probes.get("memory") == "pass" and is_small:
            margins = Margins(sample)
            invariants += [GuardedAllocations(), margins]
            variant = replace(variant, given=margins.given)
        elif probes.get("memory") == "pass":
            invariants.append(FilledAllocations())
        if probes.get("opcheck") in ("pass", "fail"):
            invariants.append(fakes)
        return replace(variant, invariants=invariants)

    def _judge(self, variant: Variant, seen: Observation) -> Assessment:
        if variant.forward_only:
            seen.through = {}
        plain = self.source.answer(variant.sample, variant.steps, seen.through)
        for bound in bounds(variant, seen, plain, self.ordinary, self.source.needs_fp64):
            if bound <= CLEARED:
                return Assessment(ratios={"output": bound})
        return self.ordinary.judge(variant, seen)


def _has_empty_rows(tensor: Tensor) -> bool:
    """Unlike an empty batch, which a server meets daily, no op is expected to take these."""
    return not tensor.is_nested and tensor.dim() > 1 and tensor.shape[-1] == 0
