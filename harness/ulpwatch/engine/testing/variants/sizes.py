"""The other values that one of a test's sizes is given. Pure."""

from __future__ import annotations

import math
from collections.abc import Sequence

#: A size more than doubles only while the test's tensors keep within so many elements.
_MOST_ELEMENTS = 2**17


def ladder_of(usual: int, shapes: Sequence[Sequence[int]]) -> list[int]:
    """The likeliest to show a fault come first. `shapes` are those of the test's tensors."""
    if usual > 8:  # Just over half of a power of two leaves the most of a tile unused.
        sizes = [usual // 2 | 1, 1, 3, 2 * usual, 0, usual + 1, usual // 4 * 3, 2, 17, 8, 33]
    else:
        sizes = [3, 1, 7, 0, 2, 4, 17, 8, 33]
    dims = {dim for shape in shapes for dim, n in enumerate(shape) if n == usual}
    if dims != {0}:  # A batch may be empty, but nobody passes rows of no elements.
        sizes.remove(0)
    if dims:
        sizes += [257, 1025]

    def fits(size: int) -> bool:
        grown = (math.prod(size if n == usual else n for n in shape) for shape in shapes)
        return size <= max(3, 2 * usual) or sum(grown) <= _MOST_ELEMENTS

    return [size for size in dict.fromkeys(sizes) if size != usual and fits(size)]
