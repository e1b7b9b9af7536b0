"""Judges a gradient on a kink, such as that of `abs` at 0 or of `max` on a tie.

The error measure gives such an element as much room as the jump is high, so any value would pass.
But the right values there are few.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ulpwatch.engine.accuracy.measure import ElementErrors
from ulpwatch.engine.tensors import widen

#: A gradient fails if this share of its elements on a kink are wrong, and at least this many.
_SHARE, _LEAST = 0.25, 4
#: How near to a right value is near enough, as a share of the jump.
_NEAR = 0.02


def wrong_on_kinks(errors: ElementErrors) -> Tensor | None:
    """Where the gradient on a kink is wrong, or None if too little of it is."""
    target = errors.target
    if target.sides is None:
        return None
    (low, high), exact, got = target.sides, target.value, widen(errors.got)
    on_kink, gap = low.isfinite(), high - low
    room = _NEAR * gap + 4 * torch.finfo(target.dtype).eps * low.abs().maximum(high.abs())
    right = [exact]
    # When most elements sit at the bottom of a V, as a distance between equal inputs does, taking
    # one side pushes all of them away from the minimum.
    at_minimum = on_kink & (exact.abs() <= room) & ((low + high).abs() <= room)
    if at_minimum.sum() <= 0.5 * exact.numel():
        # Either side is right, and so is an even share among any number of tied elements.
        right += [low, high]
        right += [
            a + (b - a) / (gap / (got - a).abs()).round() for a, b in [(low, high), (high, low)]
        ]
    wrong = on_kink & ~torch.stack([(got - value).abs() <= room for value in right]).any(0)
    return wrong if int(wrong.sum()) >= max(_LEAST, _SHARE * int(on_kink.sum())) else None
