"""A result's figures before and after, each with the limit that the verdict held it to. Pure."""

from collections.abc import Iterator
from dataclasses import dataclass

from ulpwatch.report import Output, Result, Timing
from ulpwatch.rules import error_ceiling, memory_ceiling
from ulpwatch.verdict.costs import describe_pace
from ulpwatch.verdict.paired_stats import THRESHOLD
from ulpwatch_service.history.queries import Shown
from ulpwatch_web.formats import duration, number, size

MOST_OUTPUTS = 24


@dataclass(frozen=True)
class FigureRow:
    """Attributes:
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
    """The one that its reason is about comes first."""
    outputs = {output.name: output for output in old.outputs} if old else {}
    held = bool(old and old.status == new.status == "pass" and new.change != "new")
    shown = sorted(new.outputs, key=lambda output: not _is_blamed(new, output))[:MOST_OUTPUTS]
    found = [_error(new, outputs.get(output.name), output, held) for output in shown]
    for direction, timing in new.timings.items():
        found += _costs(new, direction, old.timings.get(direction) if old else None, timing, held)
    return sorted(found, key=lambda shown: (not shown.blamed, -shown.weight))


def _is_blamed(result: Result, output: Output) -> bool:
    named = result.newly_wrong and result.reason.startswith(f"{output.name}:")
    return named or output.name in result.faults


def _error(result: Result, old: Output | None, new: Output, held: bool) -> FigureRow:
    limits = [] if new.budget is None else [f"fails above {number(new.budget)}"]
    if old and held:
        ceiling = min(error_ceiling(new.dtype, level) for level in (old, old.accepted or old))
        if new.budget is None or ceiling < new.budget:
            limits.insert(0, f"regresses above {number(ceiling)}")
    if new.rms_noise:
        limits.append(f"noise ±{number(float(f'{new.rms_noise:.1g}'))}")
    remarks = tuple(
        f"{name} {number(getattr(old, field))} → {number(getattr(new, field))}"
        if old and number(getattr(old, field)) != number(getattr(new, field))
        else f"{name} {number(getattr(new, field))}"
        for name, field in (("largest", "max"), ("bias", "bias"))
    )
    return FigureRow(
        "error",
        new.name,
        before=f"{number(old.rms)} ULP" if old else "",
        after=f"{number(new.rms)} ULP",
        limits=tuple(limits),
        blamed=_is_blamed(result, new),
        weight=new.rms / (new.rms + (new.budget or 1)),
        plain=f"{number(new.plain.rms)} ULP" if new.plain else "",
        remarks=(new.dtype, *remarks),
    )


def _costs(
    result: Result, direction: str, old: Timing | None, new: Timing, held: bool
) -> Iterator[FigureRow]:
    before = old.median if old else None
    limits: tuple[str, ...] = ()
    if before:
        limits = (f"{number(new.median / before)}× the time, not paired",)
    if paired := new.paired:
        # The baseline's own time was taken at another moment, so it would not match the ratio.
        before = new.median / paired.ratio
        limits = (
            describe_pace(paired),
            f"{paired.rounds} paired rounds",
            f"regresses from {THRESHOLD}×",
        )
    yield FigureRow(
        "time",
        direction,
        before="" if before is None else duration(before),
        after=duration(new.median),
        limits=limits,
        blamed=result.losses.get("speed", "").startswith(f"{direction}:"),
        weight=3 if paired and paired.pace != "same" else 2,
        plain=duration(new.reference_median) if new.reference_median else "",
        remarks=(f"{number(new.bytes_per_second / 1e9)} GB/s",) if new.bytes_per_second else (),
    )
    if new.peak_memory is not None:
        peak = old.peak_memory if old else None
        ceiling = memory_ceiling(peak) if held and peak is not None else None
        yield FigureRow(
            "memory",
            direction,
            before="" if peak is None else size(peak),
            after=size(new.peak_memory),
            limits=(f"regresses above {size(int(ceiling))}",) if ceiling else (),
            blamed=result.losses.get("memory", "").startswith(f"{direction}:"),
            weight=1,
        )
