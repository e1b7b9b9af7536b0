"""When the figures of an output are clearly worse than others."""

from __future__ import annotations

import math

from ulpwatch.figures import INFINITE_ERROR, Approximation, Figures, Output, percent, ulps
from ulpwatch.verdict.thresholds import (
    APPROXIMATION_GROWTH,
    BIAS_SHARE,
    CHANNEL_GROWTH,
    GARBAGE_NARROW,
    GARBAGE_WIDE,
    GROWTH,
    MAX_FACTOR,
    MEMORY_FLOOR,
    MEMORY_GROWTH,
    PEAK_GROWTH,
    SIGMAS,
    WIDE,
    floors_for,
)


def error_ceiling(dtype: str, old: Figures) -> float:
    """The rms error above which an output has regressed, if sampling cannot explain the rise."""
    return max(floors_for(dtype).regressed_rms, GROWTH * old.rms)


def accuracy_loss(dtype: str, old: Figures, new: Figures) -> str | None:
    """Says how `new` is clearly worse than `old`, if it is."""
    floors = floors_for(dtype)
    if coarser := _approximates_worse(old.approximation, new.approximation):
        return coarser
    shift = abs(new.bias) - abs(old.bias)
    biased = shift > max(
        floors.bias_shift, SIGMAS * math.hypot(old.bias_noise, new.bias_noise), BIAS_SHARE * old.rms
    )
    lean = f"biased {'toward' if new.bias < 0 else 'away from'} zero"
    if new.rms > error_ceiling(dtype, old) and _beyond_sampling(old, new):
        rise = f"error rose from {ulps(old.rms)} to {ulps(new.rms)} ULP"
        return f"{rise}, {lean}" if biased else rise
    if biased:
        return f"error is now {lean}: its mean went from {old.bias:.2g} to {new.bias:.2g} ULP"
    peaked = new.peak > max(floors.regressed_peak, PEAK_GROWTH * old.peak)
    if peaked or new.max > max(floors.max / 2, max_limit(old.max)):
        if new.max > old.max:
            return f"the largest error rose from {ulps(old.max)} to {ulps(new.max)} ULP"
        return f"the peak error rose from {ulps(old.peak)} to {ulps(new.peak)} ULP"
    return None


def garbage_level(dtype: str) -> float:
    return GARBAGE_WIDE if floors_for(dtype) is WIDE else GARBAGE_NARROW


def has_garbage(output: Output) -> bool:
    """Whether some element has hardly a right digit, as one that is left to stray memory has.

    Its error is then whatever that memory held, be it zero or 1e30.
    """
    return is_garbage(output) or output.peak > garbage_level(output.precision)


def is_garbage(output: Output) -> bool:
    """Whether it has hardly a right digit, so that a change in its error means nothing."""
    is_far = output.rms > garbage_level(output.precision) or output.max >= INFINITE_ERROR
    return is_far or output.budget == 0


def memory_ceiling(old: float) -> float:
    return max(MEMORY_GROWTH * old, old + MEMORY_FLOOR)


def max_limit(largest: float) -> float:
    # A large maximum is the tail of a heavy-tailed distribution, which varies wildly between two
    # equally good kernels. So the room grows with it, and `peak` stands guard in its place.
    return min(largest * max(MAX_FACTOR, largest), INFINITE_ERROR / 2)


def _approximates_worse(old: Approximation | None, new: Approximation | None) -> str | None:
    if old is None or new is None:
        return None
    beyond_sampling = new.rms - old.rms > SIGMAS * math.hypot(old.noise, new.noise)
    if new.rms > APPROXIMATION_GROWTH * old.rms and beyond_sampling:
        return f"relative error rose from {percent(old.rms)} to {percent(new.rms)}"
    if old.where and new.channel > CHANNEL_GROWTH * old.channel:
        return (
            f"{new.where} is off by {percent(new.channel)}, "
            f"and no channel was by more than {percent(old.channel)}"
        )
    return None


def _beyond_sampling(old: Figures, new: Figures) -> bool:
    if old.rms == 0:
        return new.rms > SIGMAS * new.rms_noise
    noise = math.hypot(old.rms_noise / old.rms, new.rms_noise / new.rms)
    return math.log(new.rms / old.rms) > SIGMAS * noise
