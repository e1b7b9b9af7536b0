"""When what a result lost is right again. Only a check that showed the loss can tell."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from ulpwatch.report import CaseRun, CauseKind, Measurement, Result
from ulpwatch.verdict.edits import asks_the_same, is_edited, why_incomparable
from ulpwatch.verdict.new_bits import as_the_rematch_saw, lost_inputs
from ulpwatch.verdict.parts import FAULTS_OF_THE_CHECK, levels_of, ran_to_the_end
from ulpwatch.verdict.rule import difference


class BeforeAndAfter(NamedTuple):
    """What one check gave before a loss and after it. `good` is None if it had not run before."""

    good: Result | None
    bad: Measurement


def before_and_after(bad: Result, good: Result | None) -> BeforeAndAfter:
    """For a result that was newly wrong beside `good`."""
    if bad.with_baseline_check:
        return BeforeAndAfter(good, bad.with_baseline_check)
    if bad.on_baseline_code:
        return BeforeAndAfter(Result.of(bad.on_baseline_code), bad.measurement)
    return BeforeAndAfter(good and as_the_rematch_saw(good, bad), bad.measurement)


def inputs_to_try(sides: BeforeAndAfter) -> tuple[str, ...]:
    """The derived inputs that a test lost. A run that does not choose the test leaves them out."""
    return lost_inputs(sides.bad, sides.good) if sides.good and sides.bad.node_id else ()


def has_its_check(run: CaseRun | None, sides: BeforeAndAfter) -> bool:
    """Whether it is certain to come from the check that showed the loss."""
    return bool(run and not is_edited(run, sides.bad) and _asks_as_much(run, sides))


def is_mended(
    sides: BeforeAndAfter,
    kinds: Collection[CauseKind],
    own: Measurement | None,
    by_earlier_checks: Iterable[Measurement] = (),
    on_earlier_code: Iterable[Measurement] = (),
) -> bool | None:
    """Whether a later commit has mended these kinds of loss. None if no check can tell.

    Args:
        own: The commit's own result for the case, if it has one.
        by_earlier_checks: What the case gave there, as earlier commits wrote it.
        on_earlier_code: What the commit's own check gave on the code that had the loss.
    """
    for now in (own, *by_earlier_checks):
        if now and has_its_check(now, sides):
            return _is_back(now, sides, kinds)
    if own is None or own.status == "unsupported":
        return None
    if FAULTS_OF_THE_CHECK.intersection(sides.bad.faults):
        return own.status == "pass"
    for then in on_earlier_code:
        shown = difference(then, Result.of(own), same_check=True).losses.values()
        return own.status == "pass" and any(cause.kind in kinds for cause in shown)
    # A suite may hold the op itself, so that the fix is an edit to the check.
    return _is_back(own, sides, kinds) if _asks_as_much(own, sides) else None


def _asks_as_much(run: CaseRun, sides: BeforeAndAfter) -> bool:
    ends = [end for end in (sides.bad, sides.good) if end and asks_the_same(run, end)]
    return any(is_edited(run, end) is False or not why_incomparable(run, end) for end in ends)


def _is_back(now: Measurement, sides: BeforeAndAfter, kinds: Collection[CauseKind]) -> bool:
    """Whether every part that was lost is tried, and back at its level."""
    good, bad = sides
    lost = difference(bad, good).losses if good else {}
    lost = {part: cause for part, cause in lost.items() if cause.kind in kinds}
    if good is None or not lost:
        return now.status == "pass" and not now.unsteady
    found = difference(now, good)
    grown = {part for part, cause in lost.items() if cause.outcome is None}
    if (grown and found.uncompared) or (ran_to_the_end(good) and not ran_to_the_end(now)):
        return False
    # A part that was wrong and is now only less accurate is a regression of its own.
    if any(part in grown or (c.outcome and c.kind in kinds) for part, c in found.losses.items()):
        return False
    return all(part in found.own for part in lost.keys() & levels_of(good).keys())
