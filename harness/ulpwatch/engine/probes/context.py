"""What a probe works with.

A probe is a module in this folder with a function `probe(context)`. That returns the probe's
status, or raises `context.fault(sentence)`.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ulpwatch.engine.calls.observe import Observation, first_difference, observe
from ulpwatch.engine.calls.program import Program, eager_program
from ulpwatch.engine.cases.arguments import line_to_add
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.judge.assess import Assessment, assess
from ulpwatch.engine.judge.suggestions import suggest
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.reference.expectation import Expectation, expect, expect_strictly
from ulpwatch.engine.reference.subsample import large_values
from ulpwatch.report import ProbeStatus
from ulpwatch.suite import Case

#: With fewer, some element of a sum would nearly always get too little room to be cleared.
_FIRST_PERTURBATIONS = 2


@dataclass
class ProbeContext:
    """What a probe is given: a case, its ordinary eager calls, and ways to call it again.

    Attributes:
        runs: Those calls.
        ordinary: What they were found to be.
        stress: Figures that a probe records without judging them.
    """

    draws: Draws
    runs: Sequence[tuple[Sample, Observation]]
    ordinary: Assessment
    stage: Callable[[str], None]
    probe: str = ""
    stress: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def case(self) -> Case:
        return self.draws.case

    @property
    def sample(self) -> Sample:
        """The first sample that has something in each of its tensors, or else the first."""
        samples = [sample for sample, _ in self.runs]
        return next(
            (s for s in samples if all(x.numel() for x in s.tensors().values())), samples[0]
        )

    def each_size(self) -> list[Sample]:
        """A sample for each of the `Dynamic` values."""
        return list({sample.label: sample for sample, _ in reversed(self.runs)}.values())[::-1]

    def seen(self, sample: Sample) -> Observation:
        return next(seen for other, seen in self.runs if other is sample)

    def run(
        self, what: str, sample: Sample, program: Program | None = None, **options: Any
    ) -> Observation:
        """Calls the op as the ordinary calls did. `what` says how this one differs."""
        self.stage(f"the {self.probe} probe, {what}")
        return observe(program or eager_program(sample), sample, self.case.steps, **options)

    def attempt(self, what: str, sample: Sample, **options: Any) -> Observation | None:
        """Like `run`, but an op may refuse an unusual input with a clean error."""
        try:
            return self.run(what, sample, **options)
        except Exception:
            return None

    def verify(self, what: str, seen: Observation, like: Sample) -> None:
        """Raises unless `seen` is right for `like`, an ordinary sample with the same values."""
        judged = self.seen(like)
        if self.case.random or first_difference(judged, seen) is None:
            return
        # It may break ties in another way than the ordinary call did.
        merged = replace(judged, values=judged.values | seen.values)
        if large_values(seen):
            self.verify_anew(what, seen, like, merged)
        else:
            self._verify(what, seen, self.draws.expected(like, merged))

    def verify_anew(
        self, what: str, seen: Observation, sample: Sample, like: Observation | None = None
    ) -> None:
        """Raises unless `seen` is right for a sample of the probe's own making."""
        if self.case.random:
            return
        strict = self.expect(sample, like or seen, _FIRST_PERTURBATIONS)
        if strict is not None and not assess([(seen, strict)], self.ordinary).faults:
            return
        if (expected := self.expect(sample, like or seen)) is not None:
            self._verify(what, seen, expected)

    def expect(
        self, sample: Sample, like: Observation, perturbations: int | None = None
    ) -> Expectation | None:
        """With a number of perturbations, it is the cheap and strict expectation."""
        try:
            if perturbations is None:
                return expect(sample, like)
            return expect_strictly(sample, like, perturbations)
        except Fault:  # The reference refuses the sample, so nothing is known to be right.
            return None

    def _verify(self, what: str, seen: Observation, expected: Expectation) -> None:
        found = assess([(seen, expected)], self.ordinary)
        for name, sentence in found.faults.items():
            if name not in self.ordinary.faults:
                self.notes += suggest(found, seen, expected, in_a_probe=True)
                raise self.fault(f"{what}, {sentence}")

    def structure_among(self, positions: Iterable[int]) -> str:
        """A clause with the line to add, if the op is right only on these values as they lie."""
        sample, names = self.sample, []
        for i in positions:
            flat = sample.leaves[i].detach().flatten()
            order = torch.randperm(len(flat), generator=torch.Generator().manual_seed(sample.seed))
            shuffled = sample.changing(
                {i: flat[order.to(flat.device)].view(sample.leaves[i].shape)}
            )
            if (seen := self.attempt(f"with {sample.names[i]} shuffled", shuffled)) is not None:
                try:
                    self.verify_anew("", seen, shuffled)
                except Fault:
                    names.append(sample.names[i])
        if not names:
            return ""
        line = line_to_add(self.case, "structured", names)
        return f"; if the op may rely on a structure in {' and '.join(names)}, say {line}"

    def fault(self, sentence: str) -> Fault:
        return Fault(self.probe, sentence)


def status_of(accepted: Iterable[bool]) -> ProbeStatus:
    """A probe's status, from whether the op accepted each of its variants."""
    outcomes = list(accepted)
    if not outcomes:
        return "skipped"
    return "pass" if all(outcomes) else "partly refused" if any(outcomes) else "refused"


def run_probe(name: str, context: ProbeContext) -> tuple[ProbeStatus, Fault | None]:
    if name in context.case.skip_probes:
        return "skipped", None
    context.probe = name
    context.stage(f"the {name} probe")
    try:
        status: ProbeStatus = importlib.import_module(f"ulpwatch.engine.probes.{name}").probe(
            context
        )
    except Fault as fault:
        return "fail", fault
    return status, None
