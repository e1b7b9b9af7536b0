"""From rounds of paired times to a verdict. `docs/timing.md` explains each number."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

from ulpwatch.report import Pace, Paired

#: A smaller change is ignored.
THRESHOLD = 1.03
#: The confidence interval must exclude this ratio, as two copies of one build can differ by it.
PLACEMENT = 1.01
#: The chance, shared among all of a run's comparisons, that noise gets an interval past that.
FALSE_ALARM = 0.005
#: Rounds whose processes are forked from the same two parents. A change must outlast a set.
ROUNDS_PER_SET = 4
USUAL_SETS, MAX_SETS = 5, 12
#: Each further set is one more chance of a false alarm, so the late sets are judged more strictly.
LATE_FALSE_ALARM = 0.002
#: By number of sets: timing stops there if the change seen so far is smaller than this ratio.
PROMISING = {2: 1.02, USUAL_SETS: 1.04}

_OPPOSITE: dict[Pace, Pace] = {"slower": "faster", "faster": "slower"}


def weigh_rounds(logs: Sequence[float], comparisons: int) -> Paired:
    """`logs` holds each round's log of the ratio. It takes at least two."""
    count, mean = len(logs), statistics.fmean(logs)
    error = statistics.stdev(logs) / math.sqrt(count)
    margin = error * t_quantile(0.95, count - 1)
    chance = FALSE_ALARM if count <= USUAL_SETS * ROUNDS_PER_SET else LATE_FALSE_ALARM
    doubt = error * t_quantile(1 - chance / comparisons, count - 1)
    sure = abs(mean) - doubt > math.log(PLACEMENT)
    pace: Pace = "inconclusive"
    if abs(mean) + margin < math.log(THRESHOLD):
        pace = "same"
    elif count > ROUNDS_PER_SET and abs(mean) >= math.log(THRESHOLD) and sure:
        pace = "slower" if mean > 0 else "faster"
    ratio, low, high = (float(f"{math.exp(x):.5g}") for x in (mean, mean - margin, mean + margin))
    return Paired(pace, ratio, low, high, count)


def needs_more(paired: Paired) -> bool:
    sets, change = paired.rounds // ROUNDS_PER_SET, abs(math.log(paired.ratio))
    promising = all(change >= math.log(least) for due, least in PROMISING.items() if sets >= due)
    return paired.pace == "inconclusive" and promising


def inverted(paired: Paired) -> Paired:
    """The rival's time over the commit's."""
    pace = _OPPOSITE.get(paired.pace, paired.pace)
    return Paired(pace, 1 / paired.ratio, 1 / paired.high, 1 / paired.low, paired.rounds)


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
