"""Compares what a benchmark costs, in time and in memory, with its baseline's."""

from __future__ import annotations

from ulpwatch.names import kernels_of
from ulpwatch.report import Cause, Paired, Result
from ulpwatch.verdict.accuracy import memory_grew


def compare_costs(new: Result, old: Result) -> tuple[dict[Cause, str], list[str]]:
    """A sentence for each loss and for each gain. A time counts only if it was paired."""
    losses: dict[Cause, str] = {}
    gains = []
    # A slower kernel makes the whole call slower too, and says more of the cause.
    for direction, timing in sorted(new.timings.items(), key=lambda item: not item[1].kernels):
        if timing.paired and timing.paired.pace == "slower":
            sentence = f"{direction}: {describe_pace(timing.paired)}"
            kernels = new.timings.get(kernels_of(direction))
            if kernels and kernels.paired and kernels.paired.pace in ("same", "faster"):
                sentence += ", in launching or waiting, since its kernels are no slower"
            losses[Cause("speed", direction)] = sentence
        elif timing.paired and timing.paired.pace == "faster":
            gains.append(f"{direction}: {describe_pace(timing.paired)}")
        before = old.timings[direction].peak_memory if direction in old.timings else None
        if before is None or (after := timing.peak_memory) is None:
            continue
        span = f"from {before / 2**20:,.1f} to {after / 2**20:,.1f} MiB"
        if memory_grew(before, after):
            losses[Cause("memory", direction)] = f"{direction}: peak memory rose {span}"
        elif memory_grew(after, before):
            gains.append(f"{direction}: peak memory fell {span}")
    return losses, gains


def describe_pace(paired: Paired) -> str:
    """Such as "1.25× slower (1.22 to 1.28)"."""
    if paired.pace == "faster":
        return f"{1 / paired.ratio:.2f}× faster ({1 / paired.high:.2f} to {1 / paired.low:.2f})"
    interval = f"({paired.low:.2f} to {paired.high:.2f})"
    if paired.pace == "slower":
        return f"{paired.ratio:.2f}× slower {interval}"
    return f"{paired.pace}: {paired.ratio:.2f}× the time {interval}"
