"""An output's error histogram and map, before and after, on common scales. Pure."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ulpwatch.output.text import number
from ulpwatch.report import HISTOGRAM_EDGES, INFINITE_ERROR, Detail

SHADES = 5
_LABELS = (
    "exact",
    *(
        f"≤ {number(edge) if edge < 1000 or edge > 1e6 else f'{edge:,.0f}'}"
        for edge in HISTOGRAM_EDGES[1:]
    ),
    "more, or NaN",
)


@dataclass(frozen=True)
class Bar:
    """One bar of an error histogram.

    Attributes:
        length: From 0 to 1, by the count's logarithm, so that a few bad elements still show.
    """

    count: int
    share: float
    length: float


def errors_of(name: str, old: Mapping[str, Detail], new: Mapping[str, Detail]) -> dict[str, object]:
    """What the template needs for one output, given each side's details by output."""
    sides = (old.get(name), new[name])
    return {"name": name, "sides": sides, "bins": histogram(sides), "maps": shaded_maps(sides)}


def histogram(sides: Sequence[Detail | None]) -> list[tuple[str, list[Bar | None]]]:
    """A row for each bin from the first to the last that holds anything, with a bar per side."""
    counts = [side.histogram[: len(_LABELS)] if side else () for side in sides]
    filled = [index for side in counts for index, count in enumerate(side) if count > 0]
    if not filled:
        return []
    longest = math.log1p(max(count for side in counts for count in side))

    def bar(side: Sequence[int], index: int) -> Bar | None:
        if index >= len(side) or sum(side) <= 0:
            return None
        count = max(side[index], 0)
        return Bar(count, count / sum(side), math.log1p(count) / longest)

    bins = range(min(filled), max(filled) + 1)
    return [(_LABELS[index], [bar(side, index) for side in counts]) for index in bins]


def shaded_maps(sides: Sequence[Detail | None]) -> list[list[list[tuple[float, int]]]]:
    """Each side's blocks, as the largest error and a shade. Half an ULP is as good as it gets."""
    maps = [side.map if side else () for side in sides]
    finite = (cell for rows in maps for row in rows for cell in row if cell < INFINITE_ERROR)
    span = math.log(max(4, max(finite, default=0)) / 0.5)

    def shade(error: float) -> int:
        return min(SHADES, math.ceil(SHADES * math.log(max(error, 0.5) / 0.5) / span))

    return [[[(cell, shade(cell)) for cell in row] for row in rows] for rows in maps]
