"""Finding the level changes of a timing series.

Timing noise has spikes and often two humps, so no distribution is assumed. To test a split, each
point counts as a coin toss: above a threshold, or below it. The evidence is the log of how much
likelier the tosses are with a coin for each side than with one, averaged over many thresholds.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

#: The evidence, as a log-likelihood ratio, that a step needs.
MIN_EVIDENCE = 8.0
#: A smaller relative change is no step, however sure.
MIN_CHANGE = 0.015

_CUTS = 48
_SHORTEST_WINDOW = 16
_QUANTILES = np.linspace(0.05, 0.95, 19)

_Logs = NDArray[np.float64]


@dataclass(frozen=True)
class Step:
    """A lasting change in the level of a series.

    Attributes:
        index: The first point at the new level.
        ratio: The new level over the old.
    """

    index: int
    ratio: float


def find_steps(values: Iterable[float | None]) -> list[Step]:
    """The steps of a series of times, in order. None and NaN are gaps, and keep their places."""
    points = [(i, v) for i, v in enumerate(values) if v is not None and not math.isnan(v)]
    for index, value in points:
        if not 0 < value < math.inf:
            raise ValueError(f"point {index} is {value}, but a time is positive and finite")
    logs = np.log(np.array([value for _, value in points], dtype=np.float64))
    edges = _prune(logs, _propose(logs))
    return [
        Step(points[edge][0], math.exp(_shift(logs[start:edge], logs[edge:end])))
        for start, edge, end in zip(edges, edges[1:], edges[2:], strict=False)
    ]


def _propose(logs: _Logs) -> list[int]:
    """The edges of the levels, with both ends: each part is split while any window of it can be."""
    edges, parts = [0, len(logs)], [(0, len(logs))]
    while parts:
        start, end = parts.pop()
        splits = (_best_split(logs, low, high) for low, high in _windows(start, end))
        evidence, edge = max(splits)
        if evidence >= MIN_EVIDENCE:
            edges.append(edge)
            parts += [(start, edge), (edge, end)]
    return sorted(edges)


def _windows(start: int, end: int) -> Iterator[tuple[int, int]]:
    """The whole, then overlapping halves, quarters and so on, in which a short level stands out."""
    yield start, end
    count = 2
    while (end - start) // count >= _SHORTEST_WINDOW:
        marks = [start + (end - start) * i // (2 * count) for i in range(2 * count + 1)]
        yield from zip(marks, marks[2:], strict=False)
        count *= 2


def _prune(logs: _Logs, edges: list[int]) -> list[int]:
    """Places each edge anew between its neighbours, and drops the weakest until all are steps."""
    while True:
        weak = []
        for i in range(1, len(edges) - 1):
            start, end = edges[i - 1], edges[i + 1]
            evidence, edges[i] = _best_split(logs, start, end)
            change = abs(_shift(logs[start : edges[i]], logs[edges[i] : end]))
            if evidence < MIN_EVIDENCE or change < math.log1p(MIN_CHANGE):
                weak.append((evidence, i))
        if not weak:
            return edges
        del edges[min(weak)[1]]


def _best_split(logs: _Logs, start: int, end: int) -> tuple[float, int]:
    """The evidence for the best place at which to split a window, and that place.

    Each cut through the values turns them into coin tosses, above or below. The evidence is how
    much likelier those are with a coin for each side than with one, averaged over the cuts.
    """
    window, n = logs[start:end], end - start
    if n < 2:
        return 0.0, start
    ranks = np.linspace(0, n - 2, min(_CUTS, n - 1)).round().astype(int)
    below = np.cumsum(window[:, None] <= np.sort(window)[ranks], axis=0, dtype=np.float64)
    left, total, sizes = below[:-1], below[-1], np.arange(1.0, n)[:, None]
    gain = _fit(left, sizes) + _fit(total - left, n - sizes) - _fit(total, np.array([n], float))
    peak = gain.max(axis=1)  # Taken out first, so that `exp` cannot overflow.
    evidence = peak + np.log(np.exp(gain - peak[:, None]).mean(axis=1))
    best = int(evidence.argmax())
    return float(evidence[best]), start + best + 1


def _fit(heads: _Logs, tosses: _Logs) -> _Logs:
    """The log-likelihood of the coin that fits best."""
    tails = tosses - heads
    logs: _Logs = heads * np.log(np.maximum(heads, 1)) + tails * np.log(np.maximum(tails, 1))
    return logs - tosses * np.log(tosses)


def _shift(before: _Logs, after: _Logs) -> float:
    """The median difference. Each side's own median would jump about in noise with two humps."""
    old, new = (np.quantile(side, _QUANTILES) for side in (before, after))
    return float(np.median(new[:, None] - old))
