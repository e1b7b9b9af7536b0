"""When figures are too high, and when they have moved. `docs/verdict.md` explains each number."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ulpwatch.report import INFINITE_ERROR, Approximation, Figures, Output

PLAIN_FACTOR = 4.0
REROUNDED_FACTOR = 1.25
NARROW_SAVES_FACTOR = 2.0
PEAK_FACTOR = 8.0
MAX_FACTOR = 16.0
GROWTH = 1.5
PEAK_GROWTH = 4.0
STRESS_GROWTH = 32.0
#: A difference counts only when it is this many standard errors wide.
SIGMAS = 4.0
#: For an op that only approximates its reference: how far one channel and one element may pass the
#: declared share, and how much the whole error and the worst channel's may grow.
CHANNEL_FACTOR = 2.0
ELEMENT_FACTOR = 10.0
APPROXIMATION_GROWTH = 1.3
CHANNEL_GROWTH = 1.5
MEMORY_GROWTH = 1.1
MEMORY_FLOOR = 2**18

_WIDE_TYPES = ("float32", "float64", "complex64", "complex128")


@dataclass(frozen=True)
class Floors:
    """The levels, in ULP, below which an error never fails and never counts as a regression."""

    rms: float
    max: float
    peak: float
    regressed_rms: float
    regressed_peak: float
    bias_shift: float
    stress: float


WIDE = Floors(
    rms=16, max=256, peak=128, regressed_rms=2, regressed_peak=32, bias_shift=1, stress=1024
)
NARROW = Floors(
    rms=1, max=32, peak=8, regressed_rms=0.4, regressed_peak=2, bias_shift=0.1, stress=32
)

#: A whole fp8 value is only 4 to 16 ULP, so a wrong element has to show sooner.
FP8 = replace(NARROW, max=4, peak=2, regressed_peak=1)


def floors_for(dtype: str) -> Floors:
    if dtype.startswith("float8"):
        return FP8
    return WIDE if dtype in _WIDE_TYPES else NARROW


@dataclass(frozen=True)
class Limits:
    """The figures above which an output fails."""

    rms: float
    max: float
    peak: float


def derive_limits(
    dtype: str, plain: Figures | None, rerounded: Figures | None, narrow_saves: Figures | None
) -> Limits:
    """Limits from the errors of three honest ways to compute an output.

    They are plain PyTorch's and, for narrow types, those of an otherwise exact kernel that rounds
    its inputs once more, or that rounds what it saves for backward.
    """
    floors = floors_for(dtype)
    variants = [
        (factor, figures or Figures())
        for factor, figures in [
            (PLAIN_FACTOR, plain),
            (REROUNDED_FACTOR, rerounded),
            (NARROW_SAVES_FACTOR, narrow_saves),
        ]
    ]
    return Limits(
        rms=max(floors.rms, *(factor * figures.rms for factor, figures in variants)),
        max=max(floors.max, *(_max_limit(figures.max) for _, figures in variants)),
        peak=max(floors.peak, *(PEAK_FACTOR * figures.peak for _, figures in variants)),
    )


def declared_limits(budget: float, derived: Limits) -> Limits:
    """Limits for a case that states its own rms budget. The others widen in proportion."""
    scale = max(1.0, budget / derived.rms)
    largest = max(derived.max * scale, _max_limit(derived.max)) if scale > 1 else derived.max
    return Limits(budget, min(largest, INFINITE_ERROR / 2), derived.peak * scale)


def widened(limits: Limits, ordinary: Limits, seen: Figures) -> Limits:
    """Limits for a probe, which must not fail for an error that the ordinary call has too."""
    return Limits(
        rms=max(limits.rms, ordinary.rms, 2 * seen.rms),
        max=max(limits.max, ordinary.max, _max_limit(seen.max)),
        peak=max(limits.peak, ordinary.peak, 2 * seen.peak),
    )


def breach(figures: Figures, limits: Limits, *, strict: bool = False) -> str | None:
    """Says which limit the figures pass, if any. `strict` gives no room for sampling."""
    doubt = 0.0 if strict else min(SIGMAS * figures.rms_noise, figures.rms / 2)
    if figures.rms - doubt > limits.rms:
        return f"rms error is {ulps(figures.rms)} ULP, over its budget of {ulps(limits.rms)}"
    if figures.peak > limits.peak or figures.max > limits.max:
        return f"some elements are off by up to {ulps(figures.max)} ULP"
    return None


def share_needed(found: Approximation) -> float:
    """The least `approximate` that allows these figures."""
    return max(found.rms, found.channel / CHANNEL_FACTOR, found.peak / ELEMENT_FACTOR)


def approximation_breach(found: Approximation, allowed: float) -> str | None:
    """Says how the figures pass a case's `approximate`, if they do."""
    if found.rms > allowed:
        return f"relative rms error is {percent(found.rms)}, over the {percent(allowed)} allowed"
    if found.channel > CHANNEL_FACTOR * allowed:
        return f"{found.where} is off by {percent(found.channel)}, and all by {percent(found.rms)}"
    if found.peak > ELEMENT_FACTOR * allowed:
        return f"some elements are off by {percent(found.peak)}, and all by {percent(found.rms)}"
    return None


def error_ceiling(dtype: str, old: Figures) -> float:
    """The rms error above which an output has regressed, if sampling cannot explain the rise."""
    return max(floors_for(dtype).regressed_rms, GROWTH * old.rms)


def is_under_floors(dtype: str, rms: float, largest: float, bias: float, peak: float) -> bool:
    """Whether these figures are so low that they are no `worsening` of any others."""
    floors = floors_for(dtype)
    return (
        rms <= floors.regressed_rms
        and largest <= floors.max / 2
        and abs(bias) <= floors.bias_shift
        and peak <= floors.regressed_peak
    )


def worsening(dtype: str, old: Figures, new: Figures) -> str | None:
    """Says how `new` is clearly worse than `old`, if it is."""
    floors = floors_for(dtype)
    if coarser := _approximates_worse(old.approximation, new.approximation):
        return coarser
    shift = abs(new.bias) - abs(old.bias)
    biased = shift > max(
        floors.bias_shift, SIGMAS * math.hypot(old.bias_noise, new.bias_noise), old.rms / 3
    )
    lean = f"biased {'toward' if new.bias < 0 else 'away from'} zero"
    if new.rms > error_ceiling(dtype, old) and _beyond_sampling(old, new):
        rise = f"error rose from {ulps(old.rms)} to {ulps(new.rms)} ULP"
        return f"{rise}, {lean}" if biased else rise
    if biased:
        return f"error is now {lean}: its mean went from {old.bias:.2g} to {new.bias:.2g} ULP"
    peaked = new.peak > max(floors.regressed_peak, PEAK_GROWTH * old.peak)
    if peaked or new.max > max(floors.max / 2, _max_limit(old.max)):
        if new.max > old.max:
            return f"the largest error rose from {ulps(old.max)} to {ulps(new.max)} ULP"
        return f"the peak error rose from {ulps(old.peak)} to {ulps(new.peak)} ULP"
    return None


def is_garbage(output: Output) -> bool:
    """Whether it has hardly a right digit, so that a change in its error means nothing."""
    whole = 2.0**20 if floors_for(output.precision) is WIDE else 2.0**5
    return output.rms > whole or output.max >= INFINITE_ERROR or output.budget == 0


def stress_worsened(dtypes: Iterable[str], old: float, new: float) -> bool:
    """Whether the peak error on inputs of unusual magnitude rose beyond any doubt."""
    return new > max([STRESS_GROWTH * old, *(floors_for(dtype).stress for dtype in dtypes)])


def memory_ceiling(old: int) -> float:
    return max(MEMORY_GROWTH * old, old + MEMORY_FLOOR)


def memory_grew(old: int, new: int) -> bool:
    return new > memory_ceiling(old)


def ulps(value: float) -> str:
    """An error figure as a person would write it."""
    if value >= INFINITE_ERROR:
        return "inf"
    if value >= 1e5:
        return f"{value:.1e}"
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}"


def percent(share: float) -> str:
    return "inf" if share >= INFINITE_ERROR else f"{float(f'{100 * share:.2g}'):g}%"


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


def _max_limit(largest: float) -> float:
    # A large maximum is the tail of a heavy-tailed distribution, which varies wildly between two
    # equally good kernels. So the room grows with it, and `peak` stands guard in its place.
    return min(largest * max(MAX_FACTOR, largest), INFINITE_ERROR / 2)


def _beyond_sampling(old: Figures, new: Figures) -> bool:
    if old.rms == 0:
        return new.rms > SIGMAS * new.rms_noise
    noise = math.hypot(old.rms_noise / old.rms, new.rms_noise / new.rms)
    return math.log(new.rms / old.rms) > SIGMAS * noise
