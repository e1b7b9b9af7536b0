"""Runs the op on one derived input at a time, as the supervisor asks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch

from ulpwatch.engine.calls.observe import Observation, observe
from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import summary
from ulpwatch.engine.invariants.guards import GuardedAllocations, movable, relaid, wrote_outside
from ulpwatch.engine.modes.base import load_mode
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.reference.subsample import large_values
from ulpwatch.engine.variants import tuning
from ulpwatch.engine.variants.closeness import distances, is_close
from ulpwatch.engine.variants.derivation import DerivedInput, NotDerivable
from ulpwatch.engine.variants.judge import Judge
from ulpwatch.engine.variants.plan import Derivations
from ulpwatch.engine.variants.snippet import describe_arguments, write_check
from ulpwatch.engine.variants.source import Source, first_filled
from ulpwatch.report import Measurement
from ulpwatch.trial import OP_STAGES, Trial, parse_input

#: Memory is guarded for tensors up to this size. A tail shows on them as well as on larger ones.
_GUARDED_ELEMENTS = 2**17
#: These are slips in the op's own code, and no way to refuse an input.
_UNCLEAN = (ArithmeticError, NameError, torch.AcceleratorError)


class _Overrun(Exception):
    """The op wrote outside a tensor."""


class DerivedInputs:
    """One case in one mode, ready to be tried on derived inputs."""

    def __init__(self, draws: Draws, measured: Measurement, stage: Callable[[str], None]) -> None:
        """`measured` is what the case's ordinary calls gave."""
        self.spec, self.mode_name, self.stage = draws.spec, measured.mode, stage
        self.mode = load_mode(measured.mode)
        self.usual = {output.name: output for output in measured.outputs}
        # Unwritten memory could otherwise hold the right answer by luck, on one commit only.
        self.guarded = measured.probes.get("memory") == "pass"
        sample = first_filled(draws)
        with tuning.pinned(None) as kernels:
            seen = observe(
                Program(sample.pair.case.op, sample.pair.state), sample, draws.case.steps
            )
        self.source = Source(draws, self.mode, seen.through, kernels)
        self.distances = distances(seen, self.source.ordinary, sample)
        self.derivations = Derivations(self.source)

    def attempt(self, name: str, on_built: Callable[[Trial], None]) -> Trial:
        """`on_built` is given the input's description, in case the op takes the process down."""
        variations = parse_input(name)
        try:
            derived = self.derivations.build(variations)
            sample, through = derived.sample, {} if derived.holds_nan else self.source.through
            self.source.answer(sample, derived.steps, through)
            described: dict[str, Any] = {
                "sizes": self.derivations.sizes(sample),
                "implied": self.derivations.implied(sample),
                "arguments": describe_arguments(sample),
                "snippet": write_check(self.spec, self.mode_name, variations, derived),
            }
            on_built(Trial("untried", **described))
            return replace(self._try(derived), **described)
        except NotDerivable as cause:
            return Trial("untried", str(cause))

    def _try(self, derived: DerivedInput) -> Trial:
        try:
            seen = self._call(derived)
        except NotDerivable:
            raise
        except _Overrun as overrun:
            return Trial("wrong", str(overrun), "overrun")
        except Exception as error:
            sentence = f"the op raised {summary(error)}"
            if isinstance(error, _UNCLEAN) or "CUDA error" in str(error):
                return Trial("wrong", sentence, "crash")
            return Trial("refused", sentence)
        self.stage("the reference")
        if derived.holds_nan:
            seen.through = {}
        plain = self.source.answer(derived.sample, derived.steps, seen.through)
        any_dtype = derived.retyped or self.source.needs_fp64
        if is_close(seen, plain, derived.sample, self.distances, any_dtype):
            return Trial("right")
        if large_values(self.source.ordinary) and large_values(seen):
            return Trial(
                "error", "it is not close to plain PyTorch, and too large to judge in fp64"
            )
        return Judge(self.source, self.usual, derived, seen).trial()

    def _call(self, derived: DerivedInput) -> Observation:
        sample, allocations = derived.sample, GuardedAllocations()
        tensors = movable(sample)
        guarded = self.guarded and all(x.numel() <= _GUARDED_ELEMENTS for x in tensors.values())
        padded = {i: relaid(x, x.stride()) for i, x in tensors.items()} if guarded else {}
        self.stage(OP_STAGES[0])
        program: Program = _LaidOut(derived, allocations if guarded else nullcontext())
        if derived.traced_on is not None and self.mode.prepare_from is not None:
            program = self.mode.prepare_from(derived.traced_on, sample)
        with tuning.pinned(derived.config), derived.within():
            seen = observe(
                program,
                sample.changing(padded),
                derived.steps,
                through={} if derived.holds_nan else None,
                between=(lambda: self.stage(OP_STAGES[1])) if derived.steps == 1 else None,
            )
        if (shape := allocations.overrun()) is not None:
            raise _Overrun(f"the op writes past the end of a tensor of shape {list(shape)}")
        for i, tensor in padded.items():
            if wrote_outside(tensor, seen.leaves[i]):
                raise _Overrun(f"the op writes outside its argument {sample.names[i]}")
        return seen


class _LaidOut(Program):
    """The op in eager mode, on arguments that lie where the derived input wants them."""

    def __init__(self, derived: DerivedInput, context: Any) -> None:
        pair = derived.sample.pair
        super().__init__(pair.case.op, pair.state, context=lambda: context)
        self.lay_out = derived.lay_out

    def bind(self, sample: Sample, leaves: Sequence[Any]) -> Callable[[], Any]:
        return super().bind(sample, self.lay_out(leaves))
