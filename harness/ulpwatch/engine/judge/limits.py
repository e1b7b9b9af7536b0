"""The limits that an output is held to, and whether its figures pass them."""

from __future__ import annotations

from dataclasses import dataclass

from ulpwatch.figures import INFINITE_ERROR, Approximation, Figures, percent, ulps
from ulpwatch.verdict.accuracy import max_limit
from ulpwatch.verdict.thresholds import (
    CHANNEL_FACTOR,
    ELEMENT_FACTOR,
    NARROW_SAVES_FACTOR,
    PEAK_FACTOR,
    PLAIN_FACTOR,
    REROUNDED_FACTOR,
    SIGMAS,
    floors_for,
)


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
        max=max(floors.max, *(max_limit(figures.max) for _, figures in variants)),
        peak=max(floors.peak, *(PEAK_FACTOR * figures.peak for _, figures in variants)),
    )


def declared_limits(budget: float, derived: Limits) -> Limits:
    """Limits for a case that states its own rms budget. The others widen in proportion."""
    scale = max(1.0, budget / derived.rms)
    largest = max(derived.max * scale, max_limit(derived.max)) if scale > 1 else derived.max
    return Limits(budget, min(largest, INFINITE_ERROR / 2), derived.peak * scale)


def widened(limits: Limits, ordinary: Limits, seen: Figures) -> Limits:
    """Limits for a probe, which must not fail for an error that the ordinary call has too."""
    return Limits(
        rms=max(limits.rms, ordinary.rms, 2 * seen.rms),
        max=max(limits.max, ordinary.max, max_limit(seen.max)),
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
