"""Chooses a test's derived inputs from what it stated, and builds one from its name.

The choice depends on the test alone, so that two commits plan the same inputs in the same order.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.testing.variants.inputs import Changes, Survey
from ulpwatch.engine.testing.variants.sizes import ladder_of
from ulpwatch.trial import Range, Variation, input_name

Apply = Callable[[Changes], object]

VARIED = Variation("value", "upstream", "varied")


@dataclass
class Derivations:
    """Every change that can be made to one test.

    Attributes:
        taken: The values, as text, that the test's other parametrisations give each parameter.
        priorities: The lower one is tried first. A change with none is tried only in a pair.
    """

    survey: Survey
    taken: dict[str, set[str]]
    ranges: dict[str, Range] = field(default_factory=dict)
    words: dict[str, str] = field(default_factory=dict)
    priorities: dict[Variation, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._fixed: dict[Variation, Apply] = {}
        self._scales: dict[str, Callable[[Changes, int], object]] = {}
        self._odd: list[Variation] = []

    def names(self, depth: str) -> list[str]:
        """Each family's first comes early, so that a short budget covers them all."""
        singles = sorted(self.priorities, key=self.priorities.__getitem__)
        names = [str(one) for one in singles]
        if len(self._odd) > 1:  # It stands for each of them, and makes the number of elements odd.
            names.insert(0, input_name(self._odd))
        for one in singles:  # Only a loss that is not reduced has a gradient for each element.
            if one.value == "none" and VARIED in self._fixed:
                names.insert(names.index(str(one)) + 1, input_name([one, VARIED]))
        if depth == "deep":
            early = [one for one in singles if self.priorities[one] < 3]
            pairs = (p for p in itertools.combinations(early, 2) if p[0].family != p[1].family)
            names += map(input_name, pairs)
        return list(dict.fromkeys(names))

    def build(self, variations: Sequence[Variation]) -> Changes:
        changes = Changes()
        for one in variations:
            if one in self._fixed:
                self._fixed[one](changes)
            elif one.family in self._scales and one.value.isdecimal():
                self._scales[one.family](changes, int(one.value))
            else:
                raise NotDerivable(f"this test has no derived input {str(one)!r}")
        return changes

    def add(self, key: Variation, words: str, apply: Apply, priority: float) -> None:
        self._fixed[key], self.words[str(key)], self.priorities[key] = apply, words, priority

    def add_scale(
        self, key: Variation, sizes: Range, apply: Callable[[Changes, int], object], spacing: float
    ) -> None:
        """`spacing` is the step in priority from one of its sizes to the next."""
        self._scales[key.family], self.ranges[key.family] = apply, sizes
        taken = self.taken.get(key.target, ())
        shapes = [one.tensor.shape for one in self.survey.tensors]
        ladder = [n for n in ladder_of(sizes.ordinary, shapes) if str(n) not in taken]
        for rank, size in enumerate(ladder):
            self.priorities[key.to(size)] = (rank + 1) * spacing - 1 + len(self.ranges) / 5
        if spacing == 1 and sizes.ordinary % 2 == 0 and ladder and ladder[0] % 2:
            self._odd.append(key.to(ladder[0]))
