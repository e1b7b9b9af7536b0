"""The trials of one captured call, of which some may have crashed an earlier engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.errors import Unsupported
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.testing.captured.agreement import Agreement
from ulpwatch.engine.trial import run_trial
from ulpwatch.engine.variants.triton_launches import Launches
from ulpwatch.protocol.tests import Varied

Change = TypeVar("Change")
Judge = Callable[[Observation], Assessment]

#: Each crash costs a new process, so an op that crashes on every variant is soon left alone.
_MOST_CRASHES = 4
#: At `quick`, the variants of a call may together take so many steps of Triton's interpreter, and
#: be given so many elements. Either takes a second or two.
_QUICK_STEPS, _QUICK_ELEMENTS = 40_000, 2**25
#: Those that any call gets: one with poisoned memory, and one with other layouts.
_FEWEST_CALLS = 2


class Part(NamedTuple, Generic[Change]):
    """One change to a call. The attributes but `change` are those of `Varied`."""

    name: str
    family: str
    words: str
    change: Change


class Trials:
    """Tries variants, and keeps what they were found to be.

    Attributes:
        is_harmed: Whether the op wrote outside a tensor, so that the process should not go on.
        calls_left: How many more times the op may be called.
        ran_out: Whether a variant was left out for that.
    """

    def __init__(
        self,
        agreement: Agreement,
        launches: Launches,
        lost: Mapping[str, str],
        stage: Callable[[str], None],
        is_deep: bool,
    ) -> None:
        """`lost` says how an engine ended, by the variant that it was trying."""
        self.agreement, self.launches, self.is_deep = agreement, launches, is_deep
        self.sample, self.is_harmed = agreement.sample, False
        self.varied: list[Varied] = []
        self._lost, self._stage, self._crashes = lost, stage, 0
        tensors = (*self.sample.tensors().values(), *self.sample.pair.initial.values())
        elements = sum(tensor.numel() for tensor in tensors)
        affordable = min(_QUICK_STEPS // (launches.steps + 1), _QUICK_ELEMENTS // (elements + 1))
        self.calls_left = math.inf if is_deep else max(_FEWEST_CALLS, affordable)
        self.ran_out = False

    def attempt(
        self,
        name: str,
        variant: Variant,
        judge: Judge | None = None,
        configs: Mapping[str, str] | None = None,
    ) -> tuple[Observation | None, Assessment | None]:
        """Tries a variant off the record. It has no assessment if it cannot be tried."""
        if self._crashes >= _MOST_CRASHES:
            return None, None
        if not self.affords():
            return None, None
        if crash := self.start(name):
            return None, crash
        assess, stages = judge or self.agreement.judge, list[str]()

        @contextmanager
        def pinned() -> Iterator[None]:
            with self.launches.pinned(configs or {}), variant.within():
                yield

        try:
            seen, found = run_trial(
                replace(variant, within=pinned), lambda _, seen: assess(seen), stages.append
            )
        except Unsupported:
            return None, None
        if found.refusal and "backward" in stages:  # It is too late to turn an input down.
            found.fail("exception", f"in backward, {found.refusal}", "exception")
        self.is_harmed |= found.symptom == "overrun"
        return seen, found

    def affords(self) -> bool:
        """Takes one call from those that are left."""
        if self.calls_left < 1:
            self.ran_out = True
            return False
        self.calls_left -= 1
        return True

    def start(self, name: str) -> Assessment | None:
        """Announces a piece of work, unless an engine was lost to it. Then it gives that fault."""
        if name not in self._lost:
            self._stage(name)
            return None
        self._crashes += 1
        found = Assessment()
        found.fail("crash", f"it {self._lost[name]}", "crash")
        return found

    def record(self, name: str, family: str, words: str, found: Assessment | None) -> None:
        if found is not None:
            self.varied.append(
                Varied(name, family, words, found.outcome, found.reason, found.ratio)
            )

    def together(
        self,
        parts: Sequence[Part[Change]],
        attempt: Callable[[str, list[Change]], Assessment | None],
    ) -> None:
        """One call clears all the parts if it is right. Otherwise each gets a call of its own."""
        if len(parts) > 1 and not self.is_deep:
            name = " & ".join(part.name for part in parts)
            found = attempt(name, [part.change for part in parts])
            if found is not None and found.outcome == "right":
                for part in parts:
                    self.record(part.name, part.family, part.words, found)
                return
            if found is not None and found.faults:  # Finding the part at fault is worth any cost.
                self.calls_left += len(parts)
        for part in parts:
            self.record(part.name, part.family, part.words, attempt(part.name, [part.change]))
