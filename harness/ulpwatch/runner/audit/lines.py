"""Gathers each comparison over a function's parametrisations, and reads from its recorded figures
which reruns could show it to be weak. Most comparisons need none.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from ulpwatch.names import without_parameters
from ulpwatch.report import INFINITE_ERROR, Measurement, Output
from ulpwatch.weakness import Wrong

EPS = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
#: Where today's error is above this share of the values, 5% is no more than fair room for it.
_COARSE = 0.01
#: Values with no more significant bits than this are fp8 or int4 codes, which 5% may not move.
_QUANTISED_BITS = 5
#: Smaller values may be what rounding left of a zero.
_RESIDUE = 1e-6
#: With more elements than this, what holds for all of them is no chance.
MANY = 128
_NUMBER = re.compile(r" #\d+$")


@dataclass(frozen=True, eq=False)
class Instance:
    """One comparison, as one test made it. Its figures are in the values' own units."""

    test: Measurement
    output: Output

    @property
    def source(self) -> str:
        return _NUMBER.sub("", self.output.name)

    @property
    def size(self) -> float:
        return max(side.rms for side in self.output.sides)

    @property
    def error(self) -> float:
        return self.output.rms * self.output.unit

    @property
    def largest_error(self) -> float:
        return self.output.max * self.output.unit

    @property
    def tolerance(self) -> float | None:
        return None if self.output.budget is None else self.output.budget * self.output.unit

    @property
    def precision(self) -> str:
        """A test may widen both sides before it compares them."""
        if self.output.dtype in EPS and self.output.max and self.output.count > MANY:
            widest = min((side.fits for side in self.output.sides), key=EPS.__getitem__)
            return max(widest, self.output.dtype, key=EPS.__getitem__)
        return self.output.dtype

    @property
    def expects_zero(self) -> bool:
        is_noisy = self.output.count <= MANY or self.error > _COARSE * self.size
        return self.size <= 2 * self.error or (self.size < _RESIDUE and is_noisy)

    @property
    def is_coarse(self) -> bool:
        has_codes = all(side.bits <= _QUANTISED_BITS for side in self.output.sides)
        is_quantised = self.output.dtype not in EPS or (has_codes and self.output.count > MANY)
        return is_quantised or self.error > _COARSE * self.size

    def allows(self, share: float) -> bool:
        """Whether its tolerance may let an error of that share of the values pass."""
        return self.tolerance is None or self.tolerance + self.error >= share * self.size

    def others_on_its_values(self) -> Iterator[Output]:
        """The test's other comparisons that have one of its sides, and may catch what it misses."""
        for other in self.test.outputs:
            shares = any(side in other.sides for side in self.output.sides)
            if shares and other is not self.output and not other.differs:
                yield other


@dataclass(frozen=True, eq=False)
class Line:
    """One comparison of one test function, in each parametrisation that passed."""

    instances: list[Instance]

    @property
    def nonzero(self) -> list[Instance]:
        return [one for one in self.instances if not one.expects_zero]

    def may_pass(self, wrong: Wrong) -> bool:
        """False if the figures show that some parametrisation would catch it, or need not."""
        if wrong == "NaN":
            return all(one.output.dtype in EPS for one in self.instances)
        if wrong == "5% error" and any(one.is_coarse for one in self.nonzero):
            return False
        share = 1.0 if wrong == "zeros" else 0.045
        return bool(self.nonzero) and all(one.allows(share) for one in self.nonzero)

    def strictest_first(self, wrong: Wrong) -> list[Instance]:
        """By turns, those with the least room and those with the largest values."""
        if not self.nonzero:
            return self.instances if wrong == "NaN" else []
        tight = sorted(self.nonzero, key=lambda one: (one.tolerance or one.error) / one.size)
        large = sorted(tight, key=lambda one: -one.size)
        return list(dict.fromkeys(chain.from_iterable(zip(tight, large, strict=True))))

    def nearest_its_tolerance(self, spread: float) -> Instance | None:
        def use(one: Instance) -> float:
            return one.largest_error / (one.tolerance or one.size)

        found = [one for one in self._tolerant() if one.output.max]
        found = [one for one in found if one.tolerance is None or use(one) > 1 / spread]
        return max(found, key=use, default=None)

    def tightest_in_ulp(self, spread: float) -> Instance | None:
        """An exact op may have any tolerance. So the sides must have differed somewhere, here or in
        a wider type, where rounding does not hide it.
        """

        def ulps(one: Instance) -> float:
            return (one.tolerance or one.error) / (EPS[one.precision] * one.size)

        differing = [EPS[one.precision] for one in self._tolerant() if one.output.max]
        found = [
            one
            for one in self._tolerant()
            if one.output.max or (one.tolerance and min(differing, default=1) < EPS[one.precision])
        ]
        return min((one for one in found if ulps(one) < spread), key=ulps, default=None)

    def _tolerant(self) -> list[Instance]:
        """A test with no tolerance asks for equal bits on purpose."""
        return [one for one in self.nonzero if one.output.dtype in EPS and one.tolerance != 0]


def lines_of(tests: Iterable[Measurement]) -> list[Line]:
    """Those that a test wants to miss, as in `assert not allclose`, are left out."""
    texts: dict[tuple[str, str], list[Instance]] = {}
    for test in tests:
        for output in test.outputs:
            one = Instance(test, output)
            texts.setdefault((without_parameters(test.case), one.source), []).append(one)
    lines: list[list[Instance]] = []
    for instances in texts.values():
        # Lines with one text are numbered as they run, so branches may number them differently.
        is_regular = len(set(Counter(one.test.case for one in instances).values())) == 1
        names: dict[str, list[Instance]] = {}
        for one in instances:
            names.setdefault(one.output.name if is_regular else "", []).append(one)
        lines += names.values()
    return [Line(ones) for ones in lines if all(_held(one.output) for one in ones)]


def _held(output: Output) -> bool:
    return not (output.differs or output.missed) and output.max < INFINITE_ERROR
