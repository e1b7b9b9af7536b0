"""Spares the judge a call whose very bits an earlier run found to be right.

The op is called just as it would be otherwise, and held to its invariants. Only the reference and
the judge are left out, and only while the hash is one that they have passed before.
"""

from __future__ import annotations

from collections.abc import Callable

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.calls.variant import Variant
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.same_bits import hashes
from ulpwatch.engine.same_bits.libraries import Libraries
from ulpwatch.engine.tensors import digest
from ulpwatch.engine.trial import Judge
from ulpwatch.protocol.suites import Earlier

#: A result keeps hundreds of keys. With 48 bits, no new call will match one by chance.
_KEY_DIGITS = 12


class Verdicts:
    """What is known of the variants of one result.

    Attributes:
        right: The error over its limit of each variant that has passed in this run, by its hash.
    """

    def __init__(self, ordinary: str, earlier: Earlier | None) -> None:
        """Each hash includes that of the `ordinary` call, as variants are judged beside it."""
        self._ordinary, self._known = ordinary, earlier.bits.variants if earlier else {}
        self.right: dict[str, float] = {}

    def sparing(self, judge: Judge, name: str) -> Judge:
        def judge_if_new(variant: Variant, seen: Observation) -> Assessment:
            key = self._key(name, hashes.of_call(seen))
            if key in self._known:
                found = Assessment(ratios={"output": self._known[key]})
            else:
                found = judge(variant, seen)
            if found.outcome == "right":
                self.right[key] = found.ratio
            return found

        return judge_if_new

    def held_before(self, fact: str, still_applies: Callable[[], bool] = lambda: True) -> bool:
        """Whether the earlier run was told to `keep` this fact. If so, this run keeps it too."""
        if held := self._key(fact) in self._known and still_applies():
            self.keep(fact)
        return held

    def keep(self, fact: str) -> None:
        self.right[self._key(fact)] = 0.0

    def _key(self, *parts: str) -> str:
        return digest([self._ordinary, *parts])[:_KEY_DIGITS]


def reference_is_unchanged(draws: Draws, earlier: Earlier) -> bool:
    """Its Python is the earlier run's. It must also run none of the project's native code."""
    libraries, sample = Libraries(earlier.libraries), draws.first(1)[0]
    libraries.forget()
    seen, _ = evaluate.in_fp64(sample)
    evaluate.at_working_precision(sample, 1, seen.through)
    return not libraries.have_run()
