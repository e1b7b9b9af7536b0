"""A result's figures before and after, each with the limit that the verdict held it to. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ulpwatch.output.text import duration, number
from ulpwatch.report import Output, Result, Timing
from ulpwatch.verdict.accuracy import error_ceiling, memory_ceiling
from ulpwatch.verdict.assertions import assertion_ceiling, has_same_inputs
from ulpwatch.verdict.costs import describe_pace
from ulpwatch.verdict.paired_stats import THRESHOLD
from ulpwatch_service.history.queries import Shown
from ulpwatch_service.results.before_after import FigureChange, figure_changes
from ulpwatch_web.formats import size

MOST_OUTPUTS = 24


@dataclass(frozen=True)
class FigureRow:
    """One figure of a result as a page shows it: before, after, and the limits that applied.

    Attributes:
        weight: How much it deserves to stand for its result.
        remarks: Its lesser figures.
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


def figures(old: Result | None, new: Result) -> list[FigureRow]:
    """A row for each figure. The one that the result's reason is about comes first."""
    held = bool(old and new.change != "new" and "not compared" not in new.gaps)
    earlier = {output.name: output for output in old.outputs} if old else {}
    outputs, rows = {output.name: output for output in new.outputs}, []
    changes = sorted(figure_changes(old, new), key=lambda change: not change.blamed)
    for change in [c for c in changes if c.figure == "error"][:MOST_OUTPUTS]:
        row = _assertion if new.node_id else _error
        rows.append(row(change, earlier.get(change.part), outputs[change.part], held))
    for change in changes:
        if change.figure == "time":
            rows.append(_time(change, new.timings[change.part]))
        elif change.figure == "memory":
            rows.append(_memory(change, held))
    return sorted(rows, key=lambda row: (not row.blamed, -row.weight))


def _error(change: FigureChange, old: Output | None, new: Output, held: bool) -> FigureRow:
    """`held` says whether the verdict held the result to the baseline's figures."""
    limits = [] if new.budget is None else [f"fails above {number(new.budget)}"]
    if old and held:
        ceiling = min(error_ceiling(new.dtype, level) for level in (old, old.accepted or old))
        if new.budget is None or ceiling < new.budget:
            limits.insert(0, f"regresses above {number(ceiling)}")
    if new.rms_noise:
        limits.append(f"noise ±{number(float(f'{new.rms_noise:.1g}'))}")
    remarks = (
        _step("largest", old.max if old else None, new.max),
        _step("bias", old.bias if old else None, new.bias),
    )
    return _error_row(change, old, new, limits, remarks)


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


def _assertion(change: FigureChange, old: Output | None, new: Output, held: bool) -> FigureRow:
    """For a pytest test. The remarks are in the values' own units, as its tolerance is."""
    limits = [f"the test allows {number(new.budget or 0)}"]
    is_judged = old and held and has_same_inputs(old, new)
    if old and is_judged:
        level = replace(old, rms=min(old.rms, (old.accepted or old).rms))
        if (limit := assertion_ceiling(level, new) / new.unit) < (new.budget or 0):
            limits.insert(0, f"regresses above {number(limit)}")
    absolute = (
        f"{name} {number(ulps * new.unit)}"
        for name, ulps in (("rms", new.rms), ("largest", new.max), ("tolerance", new.budget or 0))
    )
    return _error_row(change, old, new, limits, absolute)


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


def _memory(change: FigureChange, held: bool) -> FigureRow:
    before = None if change.before is None else int(change.before)
    ceiling = memory_ceiling(before) if held and before is not None else None
    return FigureRow(
        "memory",
        change.part,
        before="" if before is None else size(before),
        after=size(int(change.after)),
        limits=(f"regresses above {size(int(ceiling))}",) if ceiling else (),
        blamed=change.blamed,
        weight=1,
    )
