"""When the figure of a part has clearly grown, for each kind of part."""

from __future__ import annotations

from ulpwatch.figures import ulps
from ulpwatch.report import INFINITE_ERROR, CaseRun, Cause, Level, Output
from ulpwatch.verdict.accuracy import accuracy_loss, is_garbage, memory_ceiling
from ulpwatch.verdict.assertions import assertion_loss
from ulpwatch.verdict.thresholds import RATIO_GROWTH, STRESS_GROWTH, floors_for


def growth_of(new: CaseRun, old: Level, now: Level) -> Cause | None:
    """How the part's figure is clearly worse than at a level, if it is."""
    if old.output and now.output:
        return _of_output(new, old.output, now.output)
    name, growth = now.part, min(now.size / (old.size or 1), INFINITE_ERROR)
    if now.kind == "memory" and now.size > memory_ceiling(old.size):
        span = f"from {old.size / 2**20:,.1f} to {now.size / 2**20:,.1f} MiB"
        return Cause("memory", name, f"{name}: peak memory rose {span}", None, growth)
    if old.is_garbage or _varies(new):
        return None
    if now.kind == "stress":
        floors = (floors_for(output.precision).stress for output in new.outputs)
        if now.size > max(STRESS_GROWTH * old.size, *floors, 0):
            rise = f"the peak error rose from {ulps(old.size)} to {ulps(now.size)} ULP"
            return Cause("stress", name, f"with {name}: {rise}", None, growth)
    # A test's call has no reference, so its ratio is too rough to follow.
    is_still_wrong = now.outcome == old.outcome == "wrong" and not new.is_call
    if is_still_wrong and now.size > RATIO_GROWTH * old.size > 0:
        rise = f"its error rose from {old.size:.2g} to {now.size:.2g} times its limit"
        return Cause(now.kind, name, f"{name}: {rise}", None, growth)
    return None


def _varies(run: CaseRun) -> bool:
    """With a race or unwritten memory, the figures of a wrong call differ from run to run."""
    return not {"repeat", "memory"}.isdisjoint(run.faults)


def _of_output(new: CaseRun, old: Output, now: Output) -> Cause | None:
    if now.sides:
        how = assertion_loss(old, now)
        if not how and now.missed > old.missed > 0:
            how = f"it does not hold {now.missed} times, where it was {old.missed}"
        elif not how and now.calls < old.calls and not old.missed and new.status == "pass":
            how = f"the test makes it {now.calls} times, where it was {old.calls}"
    else:
        is_noise = now.name in new.faults and (_varies(new) or is_garbage(old))
        how = None if is_noise else accuracy_loss(now.precision, old, now)
    if how is None:
        return None
    then, rms = old.rms * (old.unit or 1), now.rms * (now.unit or 1)
    growth = min(rms / then if then else now.rms, INFINITE_ERROR)
    return Cause("accuracy", now.name, f"{now.name}: {how}", None, growth)


def gain_of(level: Level, now: Level) -> list[str]:
    """A sentence on a figure that fell, if it is one that a reviewer follows."""
    if now.kind == "memory":
        span = f"from {level.size / 2**20:,.1f} to {now.size / 2**20:,.1f} MiB"
        return [f"{now.part}: peak memory fell {span}"]
    if not (level.output and now.output):
        return []
    if now.output.sides:
        then, error = (output.rms * output.unit for output in (level.output, now.output))
        return [f"{now.part}: error fell from {then:.2g} to {error:.2g}"] if error < then else []
    return [f"{now.part}: error fell from {ulps(level.output.rms)} to {ulps(now.output.rms)} ULP"]
