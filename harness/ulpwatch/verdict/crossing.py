"""Like with like: when a check differs between two commits, each commit's runs on both codes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ulpwatch.report import FAILING, UNFIT, Key, Measurement, Result
from ulpwatch.verdict.causes import reason_of
from ulpwatch.verdict.compare import compare_result
from ulpwatch.verdict.edits import asks_the_same, is_edited
from ulpwatch.verdict.parts import FAULTS_OF_THE_CHECK


def that_ran(crossed: Iterable[Measurement]) -> dict[Key, Measurement]:
    """A check that does not fit the other commit's code says nothing of that code."""
    return {
        one.key: one
        for one in crossed
        if one.status != "unsupported" and FAULTS_OF_THE_CHECK.isdisjoint(one.faults)
    }


def needs_baseline_code(result: Result, old: Result | None, lost_a_check: bool) -> bool:
    """Whether to run its check on the baseline's code, and to compare it with that.

    `result` was compared with `old` as it stands. `lost_a_check` says that the commit removed one.
    """
    if result.kind != "check" or result.status == "unsupported" or UNFIT in result.faults:
        return False
    if old is None or old.status == "unsupported":
        # A check that is added has to pass. One that comes as another goes may only have moved.
        return result.status not in FAILING or (old is None and lost_a_check)
    return "not compared" in result.gaps or (result.newly_wrong and not asks_the_same(result, old))


def needs_baseline_check(result: Result, old: Result | None) -> bool:
    """Whether to run the baseline's check on its code, as an edit may hide a loss."""
    if old is None or old.kind != "check" or old.status == "unsupported":
        return False
    is_gone = result.change == "removed" or _only_went_untried(result)
    return bool(is_gone or result.gaps or is_edited(result, old))


def on_baseline_code(result: Result, old: Result | None, crossed: Measurement) -> Result:
    """The result as it compares with what its own check gave on the baseline's code."""
    again = compare_result(result.measurement, Result.of(crossed), same_check=True)
    if old is None:
        change = "new" if again.status == "pass" and not again.causes else again.change
        again = replace(again, change=change)
    else:  # What the edit loosened is still to be told.
        told = (note for note in result.notes if note not in again.notes)
        looser = [note for note in told if not note.startswith("not compared")]
        gaps = [gap for gap in result.gaps if gap != "not compared" and gap not in again.gaps]
        again = replace(again, notes=(*again.notes, *looser), gaps=(*again.gaps, *gaps))
    if again.causes:
        note = "it is compared with this commit's check on the baseline's code"
        return replace(again, on_baseline_code=crossed, notes=(*again.notes, note))
    if again.status in FAILING:
        return replace(again, notes=(*again.notes, "the baseline's code fails this check too"))
    return again


def with_baseline_check(
    result: Result, old: Result, crossed: Measurement | None, controls: Iterable[Measurement]
) -> Result:
    """Adds what the baseline's check shows on its code. `crossed` is None if it did not run.

    `controls` are further tries of that check on the baseline's own code.
    """
    if crossed is None:
        asks_less = result.gaps or result.change == "removed"
        if not asks_less or result.causes or "not compared" in result.gaps:
            return result
        note = "not compared, as the baseline's check did not run on this commit's code"
        return replace(result, gaps=(*result.gaps, "not compared"), notes=(*result.notes, note))
    shown = compare_result(crossed, old, same_check=True)
    if not shown.causes and _only_went_untried(result):  # The edit skips it, and not the op.
        return replace(result, change="changed", reason=result.measurement.reason, causes=())
    if not shown.causes or result.causes:
        is_unmended = result.change == "fixed" and shown.status != "pass"
        return replace(result, change="changed") if is_unmended else result
    for control in controls:
        is_worse = compare_result(control, old, same_check=True).newly_wrong
        if is_worse and not compare_result(crossed, Result.of(control), same_check=True).causes:
            note = f"flaky; the baseline's check shows this on its own code too: {shown.reason}"
            return replace(result, flaky=True, notes=(*result.notes, note))
    return replace(
        result,
        change="removed" if result.change == "removed" else "regressed",
        reason=f"the baseline's check on this commit's code: {reason_of(shown.causes)}",
        causes=shown.causes,
        with_baseline_check=crossed,
    )


def _only_went_untried(result: Result) -> bool:
    return bool(result.causes) and all(cause.outcome == "untried" for cause in result.causes)
