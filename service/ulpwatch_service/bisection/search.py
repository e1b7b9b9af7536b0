"""The decisions of a bisection, as pure functions. `docs/regressions.md` explains them."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from ulpwatch.compare import compare
from ulpwatch.report import Report
from ulpwatch_service.tables import RegressionKind
from ulpwatch_service.worsenings import Member, Worsenings, keys_of, only, without, worsenings

#: Each costs a build, so a range that holds this many is not searched further.
MAX_STEPPED_OVER = 10


@dataclass(frozen=True)
class Division:
    """What a commit inside a range says of a regression's members.

    Attributes:
        before: What had got worse by that commit.
        after: What got worse after it. A result that got worse twice is on both sides.
        undecided: The members of which it says nothing.
    """

    before: Worsenings
    after: Worsenings
    undecided: list[Member]


def next_depth(good: int, bad: int, stepped_over: Collection[int]) -> int | None:
    """The commit to run next, by its place on the mainline, or None when the search is over.

    Broken commits come in stretches, so it halves the widest part of the range that has none.
    """
    inside = sorted({depth for depth in stepped_over if good < depth < bad})
    low, high = max(pairwise([good, *inside, bad]), key=lambda ends: ends[1] - ends[0])
    return (low + high) // 2 if high - low > 1 and len(inside) < MAX_STEPPED_OVER else None


def divide(
    kind: RegressionKind, members: list[Member], good: Report, middle: Report, bad: Report
) -> Division:
    """Judges `middle` against `good` and `bad` against `middle`, as if each had been posted."""
    keys = keys_of(members)
    if middle.errors:  # A missing case may only have failed to build or import.
        keys &= {result.key for result in middle.results}
    compared = compare(Report(results=only(middle, keys).results), only(good, keys))
    sides = worsenings(compared), worsenings(compare(only(bad, keys), compared))
    # A passing crash hides whether accuracy was lost, so only the regression's own kind decides.
    decided = keys_of(member for side in sides for member in side.get(kind, ()))
    before, after = (
        {k: kept for k, found in side.items() if (kept := without(found, keys - decided))}
        for side in sides
    )
    return Division(before, after, without(members, decided))
