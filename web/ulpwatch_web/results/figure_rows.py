"""A result's figures before and after, in the words of a page. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ulpwatch.output.before_after import (
    FigureChange,
    InputChange,
    figure_changes,
    input_changes,
    only_leans,
)
from ulpwatch.output.text import duration, number
from ulpwatch.report import INFINITE_ERROR, Level, Output, Result, Timing
from ulpwatch.trial import is_of_a_probe
from ulpwatch.verdict.costs import describe_pace
from ulpwatch.verdict.paired_stats import THRESHOLD
from ulpwatch_service.results.metric import Metric, Shown
from ulpwatch_web.formats import FIGURE_FORMATS, size

MOST_OUTPUTS = 24


@dataclass(frozen=True)
class FigureRow:
    """One figure of a result as a page shows it: before, after, and the limits that applied.

    Attributes:
        weight: How much it deserves to stand for its result.
        remarks: Its lesser figures.
        metric: The history in which a change of it shows, if it has one.
    """

    figure: Shown
    part: str
    before: str
    after: str
    limits: tuple[str, ...]
    blamed: bool
    weight: float
    plain: str = ""
    remarks: tuple[str, ...] = ()
    metric: Metric | None = None

    @property
    def name(self) -> str:
        if self.figure == "input":
            return self.part if is_of_a_probe(self.part) else f"With {self.part}"
        return f"{FIGURE_FORMATS[self.figure].name}, {self.part}"


def figures(old: Result | None, new: Result) -> list[FigureRow]:
    """A row for each figure. Those that its causes are about come first, in their order."""
    earlier = {output.name: output for output in old.outputs} if old else {}
    outputs, rows = {output.name: output for output in new.outputs}, []
    places = {cause.part: place for place, cause in reversed(list(enumerate(new.causes)))}

    def order(one: FigureChange | FigureRow) -> tuple[bool, int]:
        return not one.blamed, places.get(one.part, len(places)) if one.blamed else 0

    def add(row: FigureRow, plotted: Shown | None) -> None:
        if new.is_call:
            plotted = None
        rows.append(replace(row, metric=plotted and Metric(new.check, new.case, plotted, row.part)))

    for one in input_changes(old, new):
        places.setdefault(one.after.part, places[one.cause.part])
        add(_input(one), None if one.after.kind == "stress" else "input")
    changes = sorted(figure_changes(old, new), key=order)
    for change in [c for c in changes if c.figure == "error"][:MOST_OUTPUTS]:
        row = _assertion if new.node_id else _error
        leans = change.blamed and only_leans(old, new, change.part)
        add(
            row(change, earlier.get(change.part), outputs[change.part]),
            "bias" if leans else "error",
        )
    for change in changes:
        if change.figure == "time":
            add(_time(change, new.timings[change.part]), "time")
        elif change.figure == "memory":
            add(_memory(change), "memory")
    return sorted(rows, key=lambda row: (order(row), -row.weight))


def _input(change: InputChange) -> FigureRow:
    before, after = (_level(level) for level in (change.before, change.after))
    return FigureRow("input", change.after.part, before, after, limits=(), blamed=True, weight=1)


def _level(level: Level | None) -> str:
    if level is None:
        return ""
    if level.kind == "stress":
        return f"a peak of {number(level.size)} ULP"
    if 0 < level.size < INFINITE_ERROR:
        return f"{level.outcome}, {FIGURE_FORMATS['input'].say(level.size)}"
    return level.outcome


def _error(change: FigureChange, old: Output | None, new: Output) -> FigureRow:
    limits = _ceiling(change, new)
    if new.budget is not None:
        limits.append(f"fails above {number(new.budget)}")
    if new.rms_noise:
        limits.append(f"noise ±{number(float(f'{new.rms_noise:.1g}'))}")
    remarks = (
        _step("largest", old.max if old else None, new.max),
        _step("bias", old.bias if old else None, new.bias),
    )
    return _error_row(change, old, new, limits, remarks)


def _ceiling(change: FigureChange, new: Output) -> list[str]:
    """A ceiling above the budget is never reached."""
    if change.ceiling is None or (new.budget is not None and change.ceiling >= new.budget):
        return []
    return [f"regresses above {number(change.ceiling)}"]


def _error_row(
    change: FigureChange, old: Output | None, new: Output, limits: list[str], remarks: Iterable[str]
) -> FigureRow:
    return FigureRow(
        "error",
        new.name,
        before=f"{number(old.rms)} ULP" if old else "",
        after=f"{number(new.rms)} ULP",
        limits=tuple(limits),
        blamed=change.blamed,
        weight=new.rms / (new.rms + (new.budget or 1)),
        plain=f"{number(new.plain.rms)} ULP" if new.plain else "",
        remarks=(new.dtype, *remarks),
    )


def _step(name: str, old: float | None, new: float) -> str:
    after = number(new)
    before = after if old is None else number(old)
    return f"{name} {after}" if before == after else f"{name} {before} → {after}"


def _assertion(change: FigureChange, old: Output | None, new: Output) -> FigureRow:
    """For a pytest test, whose tolerance is for each element and in the values' own units."""
    largest, tolerance = (number(ulps * new.unit) for ulps in (new.max, new.budget or 0))
    allowed = "" if new.budget is None else f", of {tolerance} allowed"
    limits = [*_ceiling(change, new), f"largest error {largest}{allowed}"]
    rms = _step("rms", old.rms * old.unit if old else None, new.rms * new.unit)
    return _error_row(change, old, new, limits, [rms])


def _time(change: FigureChange, timing: Timing) -> FigureRow:
    limits: tuple[str, ...] = ()
    if paired := timing.paired:
        rounds = f"{paired.rounds} paired rounds"
        limits = (describe_pace(paired), rounds, f"regresses from {THRESHOLD}×")
    elif timing.identical_code:
        limits = ("identical code, so not paired",)
    elif change.before:
        limits = (f"{number(change.after / change.before)}× the time, not paired",)
    rate = timing.bytes_per_second
    return FigureRow(
        "time",
        change.part,
        before="" if change.before is None else duration(change.before),
        after=duration(change.after),
        limits=limits,
        blamed=change.blamed,
        weight=3 if paired and paired.pace != "same" else 2,
        plain=duration(timing.reference_median) if timing.reference_median else "",
        remarks=(f"{number(rate / 1e9)} GB/s",) if rate else (),
    )


def _memory(change: FigureChange) -> FigureRow:
    before = None if change.before is None else int(change.before)
    return FigureRow(
        "memory",
        change.part,
        before="" if before is None else size(before),
        after=size(int(change.after)),
        limits=(f"regresses above {size(int(change.ceiling))}",) if change.ceiling else (),
        blamed=change.blamed,
        weight=1,
    )
