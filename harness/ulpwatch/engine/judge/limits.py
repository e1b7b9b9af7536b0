"""The limits that an output is held to, and whether its figures pass them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ulpwatch.figures import INFINITE_ERROR, Approximation, Figures, Output, percent, ulps
from ulpwatch.verdict.accuracy import max_limit
from ulpwatch.verdict.thresholds import (
    CHANNEL_FACTOR,
    ELEMENT_FACTOR,
    NARROW_SAVES_FACTOR,
    ORDINARY_FACTOR,
    PEAK_FACTOR,
    PLAIN_FACTOR,
    REROUNDED_FACTOR,
    floors_for,
)


@dataclass(frozen=True)
class Limits:
    """The figures above which an output fails."""

    rms: float
    max: float
    peak: float


@dataclass(frozen=True)
class Excess:
    """How an output stands to its limits.

    Attributes:
        ratio: Its error, less the sampling error, over the limit. Above 1 it is wrong.
        problem: Which limit its figures pass, if any.
    """

    ratio: float = 0.0
    problem: str = ""


def derive_limits(
    dtype: str, plain: Figures | None, rerounded: Figures | None, narrow_saves: Figures | None
) -> Limits:
    """Limits from the errors of three honest ways to compute an output.

    They are plain PyTorch's and, for narrow types, those of an otherwise exact kernel that rounds
    its inputs once more, or that rounds what it saves for backward.
    """
    floors = floors_for(dtype)
    ways = [
        (factor, figures or Figures())
        for factor, figures in [
            (PLAIN_FACTOR, plain),
            (REROUNDED_FACTOR, rerounded),
            (NARROW_SAVES_FACTOR, narrow_saves),
        ]
    ]
    return Limits(
        rms=max(floors.rms, *(factor * figures.rms for factor, figures in ways)),
        max=max(floors.max, *(max_limit(figures.max) for _, figures in ways)),
        peak=max(floors.peak, *(PEAK_FACTOR * figures.peak for _, figures in ways)),
    )


def declared_limits(budget: float, derived: Limits) -> Limits:
    """Limits for a case that states its own rms budget. The others widen in proportion."""
    scale = max(1.0, budget / derived.rms)
    largest = max(derived.max * scale, max_limit(derived.max)) if scale > 1 else derived.max
    return Limits(budget, min(largest, INFINITE_ERROR / 2), derived.peak * scale)


def widened(limits: Limits, usual: Output) -> Limits:
    """Limits for a variant, which must not fail for an error that the ordinary call passes with."""
    honest = derive_limits(usual.precision, usual.plain, None, None)
    return Limits(
        rms=max(limits.rms, usual.budget or 0.0, ORDINARY_FACTOR * usual.rms),
        max=max(limits.max, honest.max, max_limit(usual.max)),
        peak=max(limits.peak, honest.peak, ORDINARY_FACTOR * usual.peak),
    )


def excess(figures: Figures, least_rms: float, limits: Limits) -> Excess:
    """`least_rms` is the rms less its sampling error."""
    typical = least_rms / limits.rms
    largest = max(figures.peak / limits.peak, figures.max / limits.max)
    problem = ""
    if typical <= 1 < largest:
        problem = f"some elements are off by up to {ulps(figures.max)} ULP"
    elif figures.rms > limits.rms:
        problem = f"rms error is {ulps(figures.rms)} ULP, over its budget of {ulps(limits.rms)}"
    return Excess(max(typical, largest), problem)


def share_needed(found: Approximation) -> float:
    """The least `approximate` that allows these figures."""
    return max(found.rms, found.channel / CHANNEL_FACTOR, found.peak / ELEMENT_FACTOR)


def approximation_excess(
    found: Approximation, allowed: float, usual: Output | None, *, is_small: bool
) -> Excess:
    """How the figures stand to a case's `approximate`."""
    if usual is not None and usual.approximation:
        allowed = max(allowed, ORDINARY_FACTOR * share_needed(usual.approximation))
    problem = ""
    if found.rms > allowed:
        problem = f"relative rms error is {percent(found.rms)}, over the {percent(allowed)} allowed"
    elif found.channel > CHANNEL_FACTOR * allowed:
        problem = (
            f"{found.where} is off by {percent(found.channel)}, and all by {percent(found.rms)}"
        )
    elif found.peak > ELEMENT_FACTOR * allowed:
        problem = f"some elements are off by {percent(found.peak)}, and all by {percent(found.rms)}"
    if is_small:  # So few elements say nothing of the rms, but each is held to its own limit.
        found = replace(found, rms=0.0)
    return Excess(min(share_needed(found) / allowed, INFINITE_ERROR), problem)
