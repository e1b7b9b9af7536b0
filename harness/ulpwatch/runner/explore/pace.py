"""Keeps an exploration within a time that follows the op's own cost. Pure.

The reference's work is bounded by a count, but an op may be far slower than its reference, or grow
faster with a size. So a size is reached in steps, and the op's time at each foretells the next.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ulpwatch.trial import Plan, Trial, Variation, parse_input


class _Seconds(NamedTuple):
    """What the op may take on one input, and on all of a case's."""

    each: float
    in_all: float


_LIMITS = {"quick": _Seconds(3, 25), "deep": _Seconds(30, 600)}
#: However slow an op is, it gets so many times its own input's time for one input, and for all.
_TIMES_ITS_OWN = _Seconds(2, 8)
#: A size is at most so many times the largest that was timed, unless it is sure to be cheap.
_STEP = 5
#: A shorter time is mostly overhead and noise, and says nothing of how the op grows.
_NOISE = 0.01


class Pace:
    """The times of one case's trials so far, and what they say of further ones."""

    def __init__(self, plan: Plan, depth: str) -> None:
        self._plan, self._spent = plan, 0.0
        self._limits = _Seconds(
            *(max(x, n * plan.seconds) for x, n in zip(_LIMITS[depth], _TIMES_ITS_OWN, strict=True))
        )
        self._seconds: dict[Variation, float] = {}
        self._stepped: set[Variation] = set()

    def record(self, variations: Sequence[Variation], trial: Trial) -> None:
        self._spent += trial.seconds + trial.compiling
        if len(variations) == 1:
            self._stepped.add(variations[0])
            if trial.outcome in ("right", "doubtful", "wrong") and trial.seconds:
                self._seconds[variations[0]] = trial.seconds

    def start_again(self) -> None:
        """Gives the time for all inputs once more."""
        self._spent = 0.0

    def step_towards(self, variation: Variation) -> Variation | None:
        """A smaller size to time first, if this one lies too far from those that were."""
        if not self._is_a_size(variation):
            return None
        size, (timed, seconds) = int(variation.value), self._timed(variation)[-1]
        if size <= _STEP * timed or seconds * (size / timed) ** 2 <= self._limits.each:
            return None
        planned = (one for one, *more in map(parse_input, self._plan.inputs) if not more)
        sizes = [int(one.value) for one in planned if one.family == variation.family]
        unit = self._plan.ranges[variation.family].step
        fresh = _STEP * timed // unit * unit
        step = variation.to(max((n for n in sizes if 2 * timed <= n <= fresh), default=fresh))
        if step in self._stepped:
            return None
        self._stepped.add(step)
        return step

    def objection(self, variations: Sequence[Variation]) -> str:
        """Why the input is not to be tried, or an empty string."""
        if self._spent > self._limits.in_all:
            return "the op has used up its time on the inputs before it"
        usual = max(self._plan.seconds, _NOISE)
        seconds = usual * math.prod(max(1, self._foretold(one) / usual) for one in variations)
        return "the op would take too long on it" if seconds > self._limits.each else ""

    def _foretold(self, variation: Variation) -> float:
        if variation in self._seconds:
            return self._seconds[variation]
        if variation.kind == "steps":
            return self._plan.seconds * int(variation.value)
        if not self._is_a_size(variation):
            return self._plan.seconds
        size, timed = int(variation.value), self._timed(variation)
        if larger := [seconds for n, seconds in timed if n >= size]:
            return larger[0]
        (largest, seconds), power = timed[-1], 1.0
        if earlier := [(n, t) for n, t in timed if 2 * n <= largest and seconds > _NOISE]:
            growth = math.log(seconds / max(earlier[-1][1], 1e-9), largest / earlier[-1][0])
            power = min(max(growth, 0.5), 3)
        return float(seconds * (size / largest) ** power)

    def _is_a_size(self, variation: Variation) -> bool:
        return variation.family in self._plan.ranges and variation.value.isdecimal()

    def _timed(self, like: Variation) -> list[tuple[int, float]]:
        """The sizes of its family that have a time, smallest first."""
        own = {int(v.value): t for v, t in self._seconds.items() if v.family == like.family}
        own[self._plan.ranges[like.family].ordinary] = self._plan.seconds
        return sorted((size, seconds) for size, seconds in own.items() if size)
