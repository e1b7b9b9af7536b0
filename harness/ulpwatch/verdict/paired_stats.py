"""From rounds of paired times to a verdict.

A round's result is the mean of the middle half of the log ratios of neighbouring turns. Student's t
interval over the rounds says `same`, and a timing that has its verdict takes no further rounds.

Rounds come in sets, whose processes are forked from the same two parents and so share much of their
memory layout. `slower` and `faster` must therefore also stand out among the pairs of parents, with
Bonferroni's correction for all of a run's comparisons. So a change of 10% is known after 2 sets,
and one of 5% often takes 4 or 5. `same` may rest on one pair of parents.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from functools import cache

from ulpwatch.report import Pace, Paired

#: A smaller change is ignored.
THRESHOLD = 1.03
#: The confidence interval must exclude this ratio, as two copies of one build can differ by it.
PLACEMENT = 1.01
#: The standard deviation of the log ratio among pairs of parents, for a short op in Python.
PARENT_NOISE = 0.03
#: The chance, shared among all of a run's comparisons, that noise gets an interval past that.
FALSE_ALARM = 0.005
#: A change is looked for after each set of rounds, and must outlast one.
ROUNDS_PER_SET = 4
#: `same` is looked for after each round from this one on.
MIN_ROUNDS = 3
#: Timing goes on, however small the change, while `same` is likely within so many rounds.
PATIENCE = 16
#: A round ends early once the standard error of its log ratio is this small.
ROUND_PRECISION = 0.006
#: Rounds differ by about this much anyway, so it will do for a timing that shows no change.
ROUGH_PRECISION = 0.015
USUAL_SETS, MAX_SETS = 5, 12
#: Each further set is one more chance of a false alarm, so the late sets are judged more strictly.
LATE_FALSE_ALARM = 0.002
#: By number of sets: timing stops there if the change seen so far is smaller than this ratio.
PROMISING = {2: 1.02, USUAL_SETS: THRESHOLD}

#: Of an interquartile mean of normal noise, in median absolute deviations.
_ERROR_PER_DEVIATION = 1.62
_OPPOSITE: dict[Pace, Pace] = {"slower": "faster", "faster": "slower"}


def weigh_pairs(logs: Sequence[float]) -> tuple[float, float]:
    """A round's log ratio and its standard error, from an even number of pairs of turns.

    Going first can cost time or save it, so the two orders, which alternate, are averaged apart.
    """
    orders = logs[::2], logs[1::2]
    centres = [interquartile_mean(order) for order in orders]
    deviation = statistics.median(abs(log - centres[i % 2]) for i, log in enumerate(logs))
    return statistics.fmean(centres), _ERROR_PER_DEVIATION * deviation / math.sqrt(len(logs))


def interquartile_mean(values: Sequence[float]) -> float:
    """The mean of the middle half. Unlike a median, it does not move in steps of a clock."""
    cut = (len(values) + 1) // 4
    return statistics.fmean(sorted(values)[cut : len(values) - cut])


def weigh_rounds(logs: Sequence[float], comparisons: int, kindred: int = ROUNDS_PER_SET) -> Paired:
    """`logs` holds each round's log of the ratio. It takes at least two.

    The first `kindred` rounds' processes were forked from the same two parents, as were those of
    each later set. Such rounds share much of their memory layout, so a change counts only if the
    first are at most half of all, and if it stands out from how the parents differ.
    """
    count, mean = len(logs), statistics.fmean(logs)
    error = statistics.stdev(logs) / math.sqrt(count)
    margin = error * t_quantile(0.95, count - 1)
    chance = FALSE_ALARM if count <= USUAL_SETS * ROUNDS_PER_SET else LATE_FALSE_ALARM
    coverage = 1 - chance / comparisons
    sure = abs(mean) - error * t_quantile(coverage, count - 1) > math.log(PLACEMENT)
    is_due = count % ROUNDS_PER_SET == 0 and count >= 2 * kindred
    pace: Pace = "inconclusive"
    may_be_faster = mean - margin <= -math.log(THRESHOLD) and mean < 0 and shows_a_change(logs)
    if mean + margin < math.log(THRESHOLD) and not may_be_faster:
        pace = "same"
    elif is_due and abs(mean) >= math.log(THRESHOLD) and sure:
        low, high = _interval_over_parents(logs, kindred, coverage)
        if low * mean > 0 and high * mean > 0:
            pace = "slower" if mean > 0 else "faster"
    ratio, low, high = (float(f"{math.exp(x):.5g}") for x in (mean, mean - margin, mean + margin))
    return Paired(pace, ratio, low, high, count)


def shows_a_change(logs: Sequence[float]) -> bool:
    """Whether the rounds so far differ enough from no change for timing to pursue it."""
    return bool(logs) and abs(statistics.fmean(logs)) >= math.log(min(PROMISING.values()))


def _interval_over_parents(
    logs: Sequence[float], kindred: int, coverage: float
) -> tuple[float, float]:
    """The log ratio's confidence interval, with each pair of parents as one observation.

    Student's is of no use with two or three of them. So the normal one stands in where it is
    narrower, with a deviation of at least `PARENT_NOISE`.
    """
    starts = range(kindred, len(logs), ROUNDS_PER_SET)
    families = [logs[:kindred], *(logs[start : start + ROUNDS_PER_SET] for start in starts)]
    means = [statistics.fmean(family) for family in families]
    mean, deviation = statistics.fmean(means), statistics.stdev(means)
    normal = statistics.NormalDist().inv_cdf((1 + coverage) / 2) * max(deviation, PARENT_NOISE)
    margin = min(normal, t_quantile(coverage, len(means) - 1) * deviation) / math.sqrt(len(means))
    return mean - margin, mean + margin


def needs_more(paired: Paired) -> bool:
    if paired.pace != "inconclusive":
        return False
    sets, begun = divmod(paired.rounds, ROUNDS_PER_SET)
    change, margin = abs(math.log(paired.ratio)), math.log(paired.high / paired.ratio)
    promising = all(change >= math.log(least) for due, least in PROMISING.items() if sets >= due)
    narrowed = margin * math.sqrt(paired.rounds / PATIENCE)
    within_reach = paired.rounds < PATIENCE and change / 2 + narrowed < math.log(THRESHOLD)
    return bool(begun) or promising or within_reach


def needs_new_parents(paired: Paired) -> bool:
    """Whether it may be a change, which only processes of other parents can confirm."""
    change = abs(math.log(paired.ratio))
    if paired.rounds <= ROUNDS_PER_SET:
        return change >= math.log(THRESHOLD) and not paired.low <= 1 <= paired.high
    return needs_more(paired) and change >= math.log(min(PROMISING.values()))


def inverted(paired: Paired) -> Paired:
    """The rival's time over the commit's."""
    pace = _OPPOSITE.get(paired.pace, paired.pace)
    return Paired(pace, 1 / paired.ratio, 1 / paired.high, 1 / paired.low, paired.rounds)


@cache
def t_quantile(coverage: float, freedom: int) -> float:
    """The t for which Student's distribution has `coverage` of its mass between −t and t."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _coverage(angle, freedom) < coverage else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _coverage(angle: float, freedom: int) -> float:
    """The finite series in atan(t / √freedom) that whole degrees of freedom allow."""
    odd = freedom % 2
    total, term = 0.0, math.cos(angle) if odd else 1.0
    for k in range(1 + odd, freedom, 2):
        total += term
        term *= math.cos(angle) ** 2 * k / (k + 1)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if odd else total
