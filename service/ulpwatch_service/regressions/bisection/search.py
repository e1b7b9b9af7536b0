"""The decisions of a bisection, as pure functions. `docs/regressions.md` explains them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

from ulpwatch.report import Report
from ulpwatch.verdict.compare import compare
from ulpwatch.verdict.costs import describe_pace
from ulpwatch.verdict.paired_stats import inverted
from ulpwatch.verdict.rematch_records import Speed
from ulpwatch_service.db.tables.regressions import RegressionKind
from ulpwatch_service.regressions.worsenings import (
    Member,
    Worsenings,
    keys_of,
    only,
    without,
    worsenings,
)

#: Bisection gives up once it has had to step over this many commits, as each costs a build.
MAX_STEPPED_OVER = 10
#: If a slowdown built up over several commits, a commit in the middle is measurably slower than
#: neither end. After this many such commits, bisection stops and reports the range.
MAX_UNDIVIDING = 2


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
    # If the middle commit crashes, its accuracy is unknown. So a result counts as placed only if
    # one side shows a worsening of the regression's own kind.
    decided = keys_of(member for side in sides for member in side.get(kind, ()))
    before, after = (
        {k: kept for k, found in side.items() if (kept := without(found, keys - decided))}
        for side in sides
    )
    return Division(before, after, without(members, decided))


def divide_slowdown(
    members: list[Member], over_good: Iterable[Speed], over_bad: Iterable[Speed]
) -> Division:
    """Like `divide`, but from the middle commit's paired times against each end of the range."""
    before = _slower(members, over_good)
    after = _slower(members, (replace(s, paired=inverted(s.paired)) for s in over_bad))
    return Division(
        {"speed": before} if before else {},
        {"speed": after} if after else {},
        without(members, keys_of(before + after)),
    )


def _slower(members: list[Member], speeds: Iterable[Speed]) -> list[Member]:
    reasons = {
        speed.key: f"{speed.direction}: {describe_pace(speed.paired)}"
        for speed in reversed(list(speeds))
        if speed.paired.pace == "slower"
    }
    return [m | {"reason": r} for m in members if (r := reasons.get((m["case"], m["mode"])))]
