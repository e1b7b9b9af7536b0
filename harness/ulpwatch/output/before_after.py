"""Pairs each figure of a result with the baseline's, for the pages and the pull request alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ulpwatch.report import Cause, Level, Output, Result
from ulpwatch.verdict.accuracy import accuracy_loss, error_ceiling, memory_ceiling
from ulpwatch.verdict.assertions import assertion_ceiling, has_same_inputs
from ulpwatch.verdict.new_bits import as_the_rematch_saw
from ulpwatch.verdict.parts import levels_of


@dataclass(frozen=True)
class FigureChange:
    """One figure of a result, on the baseline and now. Its unit is ULP, seconds or bytes.

    Attributes:
        part: The output of an error, or the direction of a time or a peak of memory.
        before: None if the baseline has no such figure.
        blamed: Whether the result failed or regressed because of it.
        ceiling: The figure above which it has regressed, if it was held to the baseline's.
    """

    figure: Literal["error", "time", "memory"]
    part: str
    before: float | None
    after: float
    blamed: bool
    ceiling: float | None = None


class InputChange(NamedTuple):
    """A derived input or a probe's call that got worse. `before` is None if it was not tried."""

    cause: Cause
    before: Level | None
    after: Level


def as_compared(old: Result | None, new: Result) -> tuple[Result | None, Result]:
    """The two sides that the reason is about. One check made both, if checks were crossed."""
    if crossed := new.with_baseline_check:
        return old, Result.of(crossed, change="regressed", causes=new.causes)
    if new.on_baseline_code:
        return Result.of(new.on_baseline_code), new
    return as_the_rematch_saw(old, new) if old and old.change != "removed" else None, new


def figure_changes(old: Result | None, new: Result) -> Iterator[FigureChange]:
    is_held = new.change != "new" and "not compared" not in new.gaps
    earlier_outputs = {output.name: output for output in old.outputs} if old else {}
    for output in new.outputs:
        name, then = output.name, earlier_outputs.get(output.name)
        ceiling = _ceiling(then, output) if then and is_held else None
        before = then.rms if then else None
        yield FigureChange("error", name, before, output.rms, new.blames(name), ceiling)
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
            ceiling = memory_ceiling(peak) if is_held and peak is not None else None
            yield FigureChange("memory", direction, peak, timing.peak_memory, grew, ceiling)


def input_changes(old: Result | None, new: Result) -> Iterator[InputChange]:
    """One for each of its causes that is about another input than the case's own."""
    causes = [cause for cause in new.causes if cause.kind in ("input", "probe", "stress")]
    if not causes:
        return
    before, after = levels_of(old) if old else {}, levels_of(new)
    for cause in causes:
        # A finding is named for its smallest input, which only the shrinking may have tried.
        alike = (name for one in new.broken if one.input == cause.part for name in one.inputs)
        parts = ((cause.kind, name) for name in (cause.part, *alike))
        moved = [part for part in parts if part in after and before.get(part) != after[part]]
        if moved:
            yield InputChange(cause, before.get(moved[0]), after[moved[0]])


def only_leans(old: Result | None, new: Result, name: str) -> bool:
    """Whether an output has regressed by its bias alone."""
    then, now = (
        next((one for one in result.outputs if one.name == name), None) if result else None
        for result in (old, new)
    )
    if not (then and now) or now.sides:
        return False
    levels = (then, then.accepted or then)
    with_bias = (accuracy_loss(now.precision, level, now) for level in levels)
    without = (accuracy_loss(now.precision, x, replace(now, bias=x.bias)) for x in levels)
    return any(with_bias) and not any(without)


def _ceiling(old: Output, new: Output) -> float | None:
    level = replace(old, rms=min(old.rms, (old.accepted or old).rms))
    if not new.sides:
        return error_ceiling(new.precision, level)
    return assertion_ceiling(level, new) / new.unit if has_same_inputs(old, new) else None
