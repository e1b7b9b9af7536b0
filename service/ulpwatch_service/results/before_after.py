"""Pairs each figure of a result with the baseline's, for the pages and the pull request alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ulpwatch.report import Cause, Result


@dataclass(frozen=True)
class FigureChange:
    """One figure of a result, on the baseline and now. Its unit is ULP, seconds or bytes.

    Attributes:
        part: The output of an error, or the direction of a time or a peak of memory.
        before: None if the baseline has no such figure.
        blamed: Whether the result failed or regressed because of it.
    """

    figure: Literal["error", "time", "memory"]
    part: str
    before: float | None
    after: float
    blamed: bool


def as_compared(old: Result | None, new: Result) -> tuple[Result | None, Result]:
    """The two sides that the reason is about. One check made both, if checks were crossed."""
    if crossed := new.with_baseline_check:
        return old, Result.of(crossed, change="regressed", causes=new.causes)
    if new.on_baseline_code:
        return Result.of(new.on_baseline_code), new
    return None if old and old.change == "removed" else old, new


def figure_changes(old: Result | None, new: Result) -> Iterator[FigureChange]:
    errors = {output.name: output.rms for output in old.outputs} if old else {}
    for output in new.outputs:
        name = output.name
        yield FigureChange("error", name, errors.get(name), output.rms, new.blames(name))
    for direction, timing in new.timings.items():
        earlier = old.timings.get(direction) if old else None
        before = earlier.median if earlier else None
        if timing.paired:
            # The baseline's own time was taken at another moment, so it would not match the ratio.
            before = timing.median / timing.paired.ratio
        slower = Cause("speed", direction) in new.causes
        yield FigureChange("time", direction, before, timing.median, slower)
        if timing.peak_memory is not None:
            peak = earlier.peak_memory if earlier else None
            grew = Cause("memory", direction) in new.causes
            yield FigureChange("memory", direction, peak, timing.peak_memory, grew)
