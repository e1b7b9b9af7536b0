"""Judges a gradient on a kink, such as that of `abs` at 0, and a value that is rounded on a tie.

The error measure gives such an element as much room as the jump is high, so any value would pass.
But the right values there are few.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ulpwatch.engine.judge.measure import ElementErrors
from ulpwatch.engine.reference.precision import epsilon
from ulpwatch.engine.tensors import finite_rms, widen
from ulpwatch.verdict.thresholds import (
    CHANNEL_FACTOR,
    FEWEST_ON_KINKS,
    KINK_SHARE,
    MOSTLY,
    NEAR_A_SIDE,
    ROUNDINGS_APART,
    TIED_ROUNDINGS,
)


def wrong_on_kinks(errors: ElementErrors, approximate: float | None = None) -> Tensor | None:
    """Where the gradient on a kink is wrong, or None if too little of it is."""
    target = errors.target
    if target.sides is None:
        return None
    (low, high), exact, got = target.sides, target.value, widen(errors.got)
    on_kink, gap = low.isfinite(), high - low
    room = NEAR_A_SIDE * gap + ROUNDINGS_APART * torch.finfo(target.dtype).eps * low.abs().maximum(
        high.abs()
    )
    if approximate:
        room += CHANNEL_FACTOR * approximate * (gap + finite_rms(exact))
    right = [exact]
    # When most elements sit at the bottom of a V, as a distance between equal inputs does, taking
    # one side pushes all of them away from the minimum.
    at_minimum = on_kink & (exact.abs() <= room) & ((low + high).abs() <= room)
    if at_minimum.sum() <= MOSTLY * exact.numel():
        # Either side is right, and so is an even share among any number of tied elements.
        right += [low, high]
        right += [
            a + (b - a) / (gap / (got - a).abs()).round() for a, b in [(low, high), (high, low)]
        ]
    wrong = on_kink & ~torch.stack([(got - value).abs() <= room for value in right]).any(0)
    return _if_many(wrong, on_kink)


def wrong_on_ties(errors: ElementErrors) -> Tensor | None:
    """Where a value on a tie lies beyond both of its sides, or None if too few do."""
    target = errors.target
    if target.sides is None:
        return None
    (low, high), got = target.sides, widen(errors.got)
    eps = min(torch.finfo(target.dtype).eps, epsilon("bfloat16"))
    room = (high - low) / 2 + TIED_ROUNDINGS * eps * (target.value.abs() + finite_rms(target.value))
    return _if_many((got < low - room) | (got > high + room), low.isfinite())


def _if_many(wrong: Tensor, among: Tensor) -> Tensor | None:
    return (
        wrong if int(wrong.sum()) >= max(FEWEST_ON_KINKS, KINK_SHARE * int(among.sum())) else None
    )
