"""What paired timing says of a benchmark."""

from __future__ import annotations

from collections.abc import Mapping

from ulpwatch.names import kernels_of
from ulpwatch.report import Cause, Paired, Timing


def compare_times(timings: Mapping[str, Timing]) -> tuple[list[Cause], list[str]]:
    """The directions that are slower, and a sentence for each faster one."""
    losses, gains = [], []
    # A slower kernel makes the whole call slower too, and says more of the cause.
    for direction, timing in sorted(timings.items(), key=lambda item: not item[1].kernels):
        if timing.paired and timing.paired.pace == "slower":
            sentence = f"{direction}: {describe_pace(timing.paired)}"
            kernels = timings.get(kernels_of(direction))
            if kernels and kernels.paired and kernels.paired.pace in ("same", "faster"):
                sentence += ", in launching or waiting, since its kernels are no slower"
            losses.append(Cause("speed", direction, sentence, None, timing.paired.ratio))
        elif timing.paired and timing.paired.pace == "faster":
            gains.append(f"{direction}: {describe_pace(timing.paired)}")
    return losses, gains


def describe_pace(paired: Paired) -> str:
    """Such as "1.25× slower (1.22 to 1.28)"."""
    if paired.pace == "faster":
        return f"{1 / paired.ratio:.2f}× faster ({1 / paired.high:.2f} to {1 / paired.low:.2f})"
    interval = f"({paired.low:.2f} to {paired.high:.2f})"
    if paired.pace == "slower":
        return f"{paired.ratio:.2f}× slower {interval}"
    return f"{paired.pace}: {paired.ratio:.2f}× the time {interval}"
