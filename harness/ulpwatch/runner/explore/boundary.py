"""Says in words which values of a size are wrong. Pure, but for the function that tries one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from ulpwatch.trial import Range

#: Tries a size, and says whether it is wrong. None if that cannot be told.
IsWrong = Callable[[int], bool | None]

_MAX_STEPS = 12
_LISTED = 6


def find_boundary(
    known: Mapping[int, bool], sizes_of: Range, is_wrong: IsWrong
) -> tuple[str, int] | None:
    """A phrase such as "is above 1,024", and the smallest size that is wrong. None with no pattern.

    `known` says of some positive sizes in the range whether they are wrong. It has both kinds.
    """
    step, ordinary = sizes_of.step, sizes_of.ordinary
    sizes = _Sizes(dict(known), step, is_wrong)
    if max(sizes.right) < min(sizes.wrong):
        below, above = sizes.edge(max(sizes.right), min(sizes.wrong))
        return f"is above {below:,}" if above - below == step else f"is {above:,} or more", above
    if len(sizes.wrong) < 2:
        return None
    # A right size between the wrong ones, and a wrong multiple, tell this from a fixed tile.
    are_powers = all((n.bit_count() == 1) != wrong for n, wrong in sizes.known.items())
    if are_powers and len(sizes.right) > 2 and sizes.attempt(3 * ordinary):
        return "is not a power of two", min(sizes.wrong)
    if tile := sizes.tile(ordinary):
        words = "odd" if tile == 2 else f"not a multiple of {tile:,}"
        if spared := [n for n in sizes.right if n % tile and n < min(sizes.wrong)]:
            words = f"{sizes.edge(max(spared), min(sizes.wrong), tile)[1]:,} or more and {words}"
        return f"is {words}", min(sizes.wrong)
    if max(sizes.wrong) < min(sizes.right):
        below, above = sizes.edge(max(sizes.wrong), min(sizes.right))
        words = f"is below {above:,}" if above - below == step else f"is {below:,} or less"
        return words, min(sizes.wrong)
    return None


class _Sizes:
    """What is known of each size so far."""

    def __init__(self, known: dict[int, bool], step: int, is_wrong: IsWrong) -> None:
        self.known, self.step, self.is_wrong = known, step, is_wrong

    @property
    def right(self) -> list[int]:
        return sorted(n for n, wrong in self.known.items() if not wrong)

    @property
    def wrong(self) -> list[int]:
        return sorted(n for n, wrong in self.known.items() if wrong)

    def attempt(self, size: int) -> bool | None:
        if size not in self.known and (wrong := self.is_wrong(size)) is not None:
            self.known[size] = wrong
        return self.known.get(size)

    def edge(self, low: int, high: int, avoiding: int = 0) -> tuple[int, int]:
        """Bisects between two sizes that differ. Limits are mostly powers of two, so those lead."""
        for _ in range(_MAX_STEPS):
            between = range(low + self.step, high, self.step)
            powers = [
                2**k + d for k in range(high.bit_length()) for d in (-self.step, 0, self.step)
            ]
            likely = sorted({n for n in powers if n in between})
            choices = [n for n in likely if not avoiding or n % avoiding] or between
            if not choices:
                break
            middle = choices[len(choices) // 2]
            middle += self.step if avoiding and middle % avoiding == 0 else 0
            if middle >= high or (wrong := self.attempt(middle)) is None:
                break
            low, high = (middle, high) if wrong == self.known[low] else (low, middle)
        return low, high

    def tile(self, ordinary: int) -> int | None:
        """The least number whose multiples are right while, past the first fault, few others are.

        A few may be, since a lost tail is a small part of a long sum.
        """
        first = min(self.wrong)
        later = [n for n in self.right if n > first]
        base = tile = ordinary if ordinary > first else math.gcd(*later)
        for prime in (2, 3, 5, 7):
            while tile % (prime * self.step) == 0 and self.attempt(base + tile // prime) is False:
                tile //= prime
        multiples = [n for n in self.right if n % tile == 0]
        spared = [n for n in self.right if n % tile and n > first]
        if len(multiples) < 2 or any(n % tile == 0 for n in self.wrong):
            return None
        between = any(n > multiples[0] for n in self.wrong)  # Or small sizes are simply wrong.
        return tile if between and 3 * len(spared) <= len(self.wrong) else None


def listed(sizes: Iterable[int]) -> str:
    *first, last = (str(n) for n in sizes)
    if len(first) >= _LISTED:
        return f"{', '.join(first[:_LISTED])} or one of some larger sizes"
    return f"{', '.join(first)} or {last}" if first else last
