"""Dropping the points of a long history that would not show. Pure."""

import math
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

#: About one for every four pixels of a plot.
BUCKETS = 150

#: A commit's place, and its value, or None for a gap.
Dot = tuple[int, float | None]


def thin(dots: Sequence[Dot], length: int) -> list[Dot]:
    """Keeps both ends, and of each stretch of commits the lowest, the highest and a gap.

    The dots are in order, at places below `length`.
    """
    if length <= 2 * BUCKETS:
        return list(dots)
    width = math.ceil(length / BUCKETS)
    kept = dict([*dots[:1], *dots[-1:]])
    for _, stretch in groupby(dots, lambda dot: dot[0] // width):
        bucket = list(stretch)
        if values := [dot for dot in bucket if dot[1] is not None]:
            kept.update([min(values, key=itemgetter(1)), max(values, key=itemgetter(1))])
        if len(values) < len(bucket):
            kept.update([next(dot for dot in bucket if dot[1] is None)])
    return sorted(kept.items())
