"""The decisions of a bisection, as pure functions. `docs/internals.md` explains them."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from ulpwatch.verdict.costs import describe_pace
from ulpwatch.verdict.paired_stats import inverted
from ulpwatch.verdict.rematch_records import Speed
from ulpwatch_service.regressions.members import (
    Member,
    keys_of,
    without,
)

#: Bisection gives up once it has had to step over this many commits, as each costs a build.
MAX_STEPPED_OVER = 10
#: If a slowdown built up over several commits, a commit in the middle is measurably slower than
#: neither end. After this many such commits, bisection stops and reports the range.
MAX_UNDIVIDING = 2


class Division(NamedTuple):
    """What a commit inside a slowdown's range says of its members.

    Attributes:
        before: What had got slower by that commit.
        after: What got slower after it. A result that did so twice is on both sides.
        undecided: The members of which it says nothing.
    """

    before: list[Member]
    after: list[Member]
    undecided: list[Member]


def next_depth(good: int, bad: int, stepped_over: Collection[int]) -> int | None:
    """The commit to run next, by its place on the mainline, or None when the search is over.

    Broken commits come in stretches, so it halves the widest part of the range that has none.
    """
    inside = sorted({depth for depth in stepped_over if good < depth < bad})
    low, high = max(pairwise([good, *inside, bad]), key=lambda ends: ends[1] - ends[0])
    return (low + high) // 2 if high - low > 1 and len(inside) < MAX_STEPPED_OVER else None


def divide_slowdown(
    members: list[Member], over_good: Iterable[Speed], over_bad: Iterable[Speed]
) -> Division:
    """From the middle commit's paired times against each end of the range."""
    before = _slower(members, over_good)
    after = _slower(members, (replace(s, paired=inverted(s.paired)) for s in over_bad))
    return Division(before, after, without(members, keys_of(before + after)))


def _slower(members: list[Member], speeds: Iterable[Speed]) -> list[Member]:
    reasons = {
        speed.key: f"{speed.direction}: {describe_pace(speed.paired)}"
        for speed in reversed(list(speeds))
        if speed.paired.pace == "slower"
    }
    return [m | {"reason": r} for m in members if (r := reasons.get((m["case"], m["mode"])))]
