"""What a probe works with.

A probe is a module in this folder with a function `probe(context)`, which hands its variants to
`context.trial`. Unlike a derived input, a probe's variant must not be wrong.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from ulpwatch.engine.calls.observe import Observation, first_difference
from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.cases.arguments import line_to_add
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Unsupported
from ulpwatch.engine.judge.assess import assess
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.judge.suggestions import suggest
from ulpwatch.engine.judge.variants import Ordinary
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.reference.expectation import expect
from ulpwatch.engine.reference.subsample import large_values
from ulpwatch.engine.same_bits.verdicts import Verdicts
from ulpwatch.engine.trial import Judge, run_trial
from ulpwatch.protocol.suites import Earlier
from ulpwatch.report import ProbeStatus
from ulpwatch.suite import Case


@dataclass
class Probed:
    """What one probe found.

    Attributes:
        trials: What each variant was found to be, by a clause such as "with x transposed".
        failures: A sentence for each variant that fails the result, by the same clause.
        faults: Further names for those failures, by which a known one is told from a new one.
        stress: The peak errors on inputs of unusual magnitude.
    """

    trials: dict[str, Assessment] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    stress: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def status(self) -> ProbeStatus:
        refused = [found.outcome == "refused" for found in self.trials.values()]
        if self.failures:
            return "fail"
        if not refused:
            return "skipped"
        return "refused" if all(refused) else "partly refused" if any(refused) else "pass"


@dataclass
class ProbeContext:
    """What a probe is given: a case, its ordinary eager calls, and ways to call it again.

    Attributes:
        runs: Those calls.
        assess: Gives what they were found to be. That is put off while they need no judging.
        bits: Their hash.
        earlier: The run whose ordinary calls had that hash too, if there is one.
        probe: The name of the probe that is running.
        probed: What it has found so far.
    """

    draws: Draws
    runs: Sequence[tuple[Sample, Observation]]
    assess: Callable[[], Assessment]
    stage: Callable[[str], None]
    bits: str
    earlier: Earlier | None = None
    probe: str = ""
    probed: Probed = field(default_factory=Probed)

    @property
    def case(self) -> Case:
        return self.draws.case

    @cached_property
    def assessment(self) -> Assessment:
        return self.assess()

    @cached_property
    def verdicts(self) -> Verdicts:
        return Verdicts(self.bits, self.earlier)

    @cached_property
    def sample(self) -> Sample:
        """The first sample that has something in each of its tensors, or else the first."""
        samples = [sample for sample, _ in self.runs]
        return next(
            (s for s in samples if all(x.numel() for x in s.tensors().values())), samples[0]
        )

    @cached_property
    def ordinary(self) -> Ordinary:
        found = self.assessment
        passed = {name: x for name, x in found.outputs.items() if name not in found.faults}
        answer = self.seen(self.sample)
        if not self.case.random:
            answer = self.draws.expected(self.sample, answer).seen
        return Ordinary(self.sample, answer, passed).failing_as(found)

    def each_size(self) -> list[Sample]:
        """A sample for each of the `Dynamic` values."""
        return list({sample.label: sample for sample, _ in reversed(self.runs)}.values())[::-1]

    def seen(self, sample: Sample) -> Observation:
        return next(seen for other, seen in self.runs if other is sample)

    def variant(self, sample: Sample, **changes: Any) -> Variant:
        return Variant(sample, self.case.steps, **changes)

    def run(self, name: str) -> Probed:
        self.probe, self.probed = name, Probed()
        if name not in self.case.skip_probes:
            self.stage(f"the {name} probe")
            importlib.import_module(f"ulpwatch.engine.probes.{name}").probe(self)
        return self.probed

    def trial(
        self, what: str, variant: Variant, judge: Judge | None = None, *, may_refuse: bool = True
    ) -> Observation | None:
        """Tries a variant and records it. `what` says how it differs from the ordinary call."""
        seen, found = self.attempt(what, variant, judge)
        if found is None:
            return seen
        if found.refusal and not may_refuse:
            found.fail("exception", found.refusal, "exception")
        self.probed.trials[what] = found
        if found.faults and (new := self.ordinary.new_faults(found)):
            self.probed.failures[what] = f"{what}, {next(iter(new.values()))}"
            if seen is not None and len(self.probed.failures) == 1:
                self._suggest(variant.sample, seen, found)
        return seen

    def attempt(
        self, what: str, variant: Variant, judge: Judge | None = None
    ) -> tuple[Observation | None, Assessment | None]:
        """Tries a variant off the record. It has no assessment if the reference rejects it."""
        self.stage(f"the {self.probe} probe, {what}")
        if judge is not unjudged:
            judge = self.verdicts.sparing(judge or self.judge, f"{self.probe} {what}")
        try:
            return run_trial(variant, judge)
        except Unsupported:
            return None, None

    def record(self, what: str, problem: str = "", faults: Iterable[str] = ()) -> None:
        """Records an invariant that the probe tests itself. It held unless there is a `problem`."""
        found = self.probed.trials[what] = Assessment()
        if problem:
            found.fail(self.probe, problem, "values")
            self.probed.failures[what] = problem
            self.probed.faults += faults

    def judge(self, variant: Variant, seen: Observation) -> Assessment:
        """A variant on an ordinary sample shares that sample's answers, and often its bits."""
        sample = variant.sample
        if self.case.random:
            return Assessment()
        if variant.forward_only or not any(sample is drawn for drawn, _ in self.runs):
            return self.ordinary.judge(variant, seen)
        usual = self.seen(sample)
        if first_difference(usual, seen) is None:
            return self.assessment
        # It may break ties in another way than the ordinary call did.
        like = replace(usual, values=usual.values | seen.values)
        expected = expect(sample, like) if large_values(seen) else self.draws.expected(sample, like)
        return assess([(seen, expected)], self.ordinary.outputs)

    def structure_among(self, positions: Iterable[int]) -> str:
        """A clause with the line to add, if the op is right only on these values as they lie."""
        sample, names = self.sample, []
        for i in positions:
            flat = sample.leaves[i].detach().flatten()
            generator = torch.Generator().manual_seed(sample.seed)
            order = torch.randperm(len(flat), generator=generator, device="cpu")
            shuffled = flat[order.to(flat.device)].view(sample.leaves[i].shape)
            variant = self.variant(sample.changing({i: shuffled}))
            _, found = self.attempt(f"with {sample.names[i]} shuffled", variant)
            if found is not None and self.ordinary.new_faults(found):
                names.append(sample.names[i])
        if not names:
            return ""
        line = line_to_add(self.case, "structured", names)
        return f"; if the op may rely on a structure in {' and '.join(names)}, say {line}"

    def _suggest(self, sample: Sample, seen: Observation, found: Assessment) -> None:
        if found.faults.keys() <= found.outputs.keys():
            self.probed.notes += suggest(found, seen, expect(sample, seen), in_a_probe=True)


def unjudged(variant: Variant, seen: Observation) -> Assessment:
    """Stands in for the judge where only an invariant is at issue."""
    return Assessment()
