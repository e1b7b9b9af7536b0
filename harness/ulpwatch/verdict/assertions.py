"""When the error of a pytest test's assertion is clearly worse than another.

An assertion has two sides and no known truth, so its errors are in the values' own units.
"""

from __future__ import annotations

import math

from ulpwatch.report import INFINITE_ERROR, Output, Side
from ulpwatch.verdict.thresholds import (
    ASSERTION_GROWTH,
    ASSERTION_PEAK_GROWTH,
    ASSERTION_SCATTER,
    BIAS_FLOOR,
    FEW_ELEMENTS,
    LOST_BITS,
    LOST_BITS_FLOOR,
    MAX_FACTOR,
    MOVED_SIDE,
    NARROW_ROUNDINGS,
    RESIDUAL_FACTOR,
    ROUNDINGS,
)

#: The gap between 1 and the next number.
_EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_FLOAT32_BITS = 24


def assertion_loss(old: Output, new: Output) -> str | None:
    """Says how `new` is clearly worse than `old`, if it is."""
    if old.differs:
        return None
    allowed = "" if new.budget is None else f", where the test allows {tolerance(new):.2g}"
    if new.max >= INFINITE_ERROR > old.max:
        return "its two sides now disagree about NaN or Inf"
    then, now = old.max * old.unit, new.max * new.unit
    is_over = new.rms * new.unit > assertion_ceiling(old, new)
    if is_over or (sign := _sign_of_lost_bits(old, new)):
        rise = f"error rose from {old.rms * old.unit:.2g} to {new.rms * new.unit:.2g} (rms)"
        return f"{rise}{'' if is_over else sign}, and the largest is {now:.2g}{allowed}"
    rounding, floor = _rounding(old, new)
    # One element of n can be √n times their rms, and one rounding of it is no loss.
    if now > max(ASSERTION_PEAK_GROWTH * then, MAX_FACTOR * floor, math.sqrt(old.count) * rounding):
        return f"the largest error rose from {then:.2g} to {now:.2g}{allowed}"
    return None


def assertion_ceiling(old: Output, new: Output) -> float:
    """The rms error above which the assertion has regressed."""
    return _scatter(old, new) * max(ASSERTION_GROWTH * old.rms * old.unit, _rounding(old, new)[1])


def tolerance(assertion: Output) -> float:
    return (assertion.budget or 0) * assertion.unit


def has_same_inputs(old: Output, new: Output) -> bool:
    """A loss moves one side, or both a little. Only other inputs move both of them far."""
    return new.max >= INFINITE_ERROR or not all(map(_has_moved, old.sides, new.sides))


def _sign_of_lost_bits(old: Output, new: Output) -> str:
    """What tells a loss under fp32's floor from another order of summation, if anything does."""
    rounding, floor = _rounding(old, new)
    error = new.rms * new.unit / _scatter(old, new)
    if floor != ROUNDINGS["float32"] * rounding or error <= ASSERTION_GROWTH * old.rms * old.unit:
        return ""
    for before, after in zip(old.sides, new.sides, strict=False):
        is_shorter = 0 < after.bits <= min(before.bits, _FLOAT32_BITS) - LOST_BITS
        if is_shorter and new.count > FEW_ELEMENTS and error > LOST_BITS_FLOOR * rounding:
            return f" as one side has only {after.bits} significant bits"
    bias = abs(new.sides[0].rms - new.sides[1].rms)
    if new.truncated and bias > BIAS_FLOOR * rounding:
        return " with the bias of a truncation"
    return ""


def _scatter(old: Output, new: Output) -> float:
    return 1 + ASSERTION_SCATTER / math.sqrt(max(1, min(old.count, new.count)))


def _rounding(old: Output, new: Output) -> tuple[float, float]:
    """One rounding of a typical value, and the error that so many of them make as never count."""
    if old.dtype not in _EPSILON:
        return old.unit, NARROW_ROUNDINGS * old.unit
    size = max((side.rms for side in old.sides), default=0.0)
    error = old.rms * old.unit or new.rms * new.unit
    if min(old.count, new.count) <= FEW_ELEMENTS or size <= RESIDUAL_FACTOR * error:
        size = max(size, 1.0)
    # A side that was widened before the comparison still rounds as its narrow type does.
    kinds = [
        min(before.fits, after.fits, key=_EPSILON.__getitem__)
        for before, after in zip(old.sides, new.sides, strict=False)
        if before != after and before.fits in _EPSILON and after.fits in _EPSILON
    ]
    coarsest = max([old.dtype, *kinds], key=_EPSILON.__getitem__)
    rounding = size * _EPSILON[coarsest]
    return rounding, ROUNDINGS.get(coarsest, NARROW_ROUNDINGS) * rounding


def _has_moved(old: Side, new: Side) -> bool:
    pairs = [(old.rms, new.rms), *zip(old.values, new.values, strict=False)]
    return any(abs(a - b) > MOVED_SIDE * max(old.rms, abs(a)) for a, b in pairs)
