"""The rule for pytest tests: when the error of an assertion has risen, and when it cannot be told.

An assertion has two sides and no known truth, so a change of rounding on either side moves its
error. The limits are therefore wider than those of `rules`. `docs/pytest.md` explains each number.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import PurePosixPath

from ulpwatch.names import file_of_test
from ulpwatch.records import altered
from ulpwatch.report import CaseRun, Cause, Figures, Output, Result, Side

GROWTH = 3.0
#: With n elements, the growth and the floor are both multiplied by 1 + this / √n.
SCATTER = 7.0
#: Up to this many elements, values below 1 may be what cancellation left of larger ones.
FEW = 32
#: A side has other values once one of them has moved by this share of its rms.
MOVED = 0.05
#: For each type, the gap between 1 and the next number, and how many of those never count.
_ROUNDING = {
    "float64": (2.0**-52, 4096.0),
    "float32": (2.0**-23, 32.0),
    "float16": (2.0**-10, 1.25),
    "bfloat16": (2.0**-7, 1.25),
}
_OTHER_FLOOR = 1.25


def compare_assertions(new: Result, old: Result) -> tuple[Result, dict[Cause, str], list[str]]:
    """For a test that passes on both commits. It also gives a sentence for each loss and gain."""
    if _code(new) != _code(old):
        note = "the test was edited, so its errors start a new baseline"
        if new.outputs or old.outputs:
            new = altered(new, change="new", notes=(*new.notes, note))
        return new, {}, []
    earlier = {output.name: output for output in old.outputs}
    worse, better, notes, outputs = {}, [], list(new.notes), []
    for after in new.outputs:
        before, level = earlier.get(after.name), None
        if before is None:
            pass
        elif before.digest == after.digest:
            level = before.accepted
        elif not has_same_inputs(before, after):
            notes.append(f"{after.name} got other values, so its error starts a new baseline")
        else:
            # The accepted level is the error when a change was last reported, as for a check.
            then, now = before.rms * before.unit, after.rms * after.unit
            accepted = (before.accepted or before).rms * before.unit
            if now > (limit := assertion_ceiling(before, after)):
                slowly = "over several commits, " * (now <= _ceiling(then, before, after))
                rise = f"error rose from {accepted if slowly else then:.2g} to {now:.2g}"
                allowed = f", where the test allows {(after.budget or 0) * after.unit:.2g}"
                worse[Cause("accuracy", after.name)] = f"{after.name}: {slowly}{rise}{allowed}"
            elif then > _ceiling(now, after, before):
                better.append(f"{after.name}: error fell from {then:.2g} to {now:.2g}")
            else:
                level = Figures(rms=min(accepted, limit) / after.unit)
        if before and (widened := _widening(before, after)):
            notes.append(widened)
        outputs.append(altered(after, accepted=level) if level else after)
    if len(notes) > len(new.notes) or any(output.accepted for output in outputs):
        new = altered(new, outputs=tuple(outputs), notes=tuple(notes))
    return new, worse, better


def assertion_ceiling(before: Output, after: Output) -> float:
    """The rms error, in the values' own units, above which the assertion has regressed."""
    level = min(before.rms, (before.accepted or before).rms)
    return _ceiling(level * before.unit, before, after)


def has_same_inputs(before: Output, after: Output) -> bool:
    """A loss moves one side, or both a little. Only other inputs move both of them far."""
    return not all(map(_has_moved, before.sides, after.sides))


def is_repeated_by(result: Result, retry: CaseRun) -> bool:
    """Whether a retry made the comparisons that regressed. Alone, a test may get other inputs."""
    again = {output.name: output for output in retry.outputs}
    return all(
        output.name in again and has_same_inputs(output, again[output.name])
        for output in result.outputs
        if Cause("accuracy", output.name) in result.causes
    )


def was_skipped_on_purpose(new: CaseRun, old: CaseRun) -> bool:
    """Whether it was edited or given a mark. Otherwise what it needs has gone missing."""
    return bool(new.node_id and new.inputs and new.inputs != old.inputs)


def skipped_with(test: str, skipped: Mapping[str, str]) -> str:
    """Why a test's whole file or folder was skipped, if it is among `skipped`."""
    file = PurePosixPath(file_of_test(test))
    places = map(str, (file, *file.parents)) if skipped else ()
    return next((skipped[place] for place in places if place in skipped), "")


def _code(test: CaseRun) -> str:
    return test.inputs.partition(":")[0]


def _ceiling(error: float, before: Output, after: Output) -> float:
    size = max((side.rms for side in before.sides), default=0.0)
    count = max(1, min(before.count, after.count))
    now, then = after.rms * after.unit, before.rms * before.unit
    if count <= FEW or size <= 8 * (then or now):
        size = max(size, 1.0)
    # A side that was widened before the comparison still rounds as its narrow type does.
    kinds = [before.dtype]
    kinds += [
        min(old.fits, new.fits, key=lambda kind: _ROUNDING.get(kind, (0,))[0])
        for old, new in zip(before.sides, after.sides, strict=False)
        if old != new
    ]
    floor = _OTHER_FLOOR * before.unit
    if before.dtype in _ROUNDING:
        floor = size * max(math.prod(_ROUNDING.get(kind, (0,))) for kind in kinds)
    return (1 + SCATTER / math.sqrt(count)) * max(GROWTH * error, floor)


def _has_moved(old: Side, new: Side) -> bool:
    pairs = [(old.rms, new.rms), *zip(old.values, new.values, strict=False)]
    return any(abs(a - b) > MOVED * max(old.rms, abs(a)) for a, b in pairs)


def _widening(before: Output, after: Output) -> str:
    then, now = ((output.budget or 0) * output.unit for output in (before, after))
    if now > 1.5 * then and has_same_inputs(before, after):
        return f"{after.name}: the tolerance was widened from {then:.2g} to {now:.2g}"
    return ""
