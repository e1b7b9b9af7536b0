"""The trials of one captured call, of which some may have crashed an earlier engine."""

from __future__ import annotations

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
from ulpwatch.protocol import Varied

Change = TypeVar("Change")
Judge = Callable[[Observation], Assessment]

#: Each crash costs a new process, so an op that crashes on every variant is soon left alone.
_MOST_CRASHES = 4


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
        if crash := self.start(name):
            return None, crash
        assess = judge or self.agreement.judge

        @contextmanager
        def pinned() -> Iterator[None]:
            with self.launches.pinned(configs or {}), variant.within():
                yield

        try:
            seen, found = run_trial(replace(variant, within=pinned), lambda _, seen: assess(seen))
        except Unsupported:
            return None, None
        self.is_harmed |= found.symptom == "overrun"
        return seen, found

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
        for part in parts:
            self.record(part.name, part.family, part.words, attempt(part.name, [part.change]))
