"""Turns measurements into results, by applying the rule to each and its baseline's result."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ulpwatch.names import skipped_with
from ulpwatch.report import (
    CaseRun,
    Cause,
    Change,
    Finding,
    Gap,
    Key,
    Measurement,
    Paired,
    Report,
    Result,
)
from ulpwatch.verdict.causes import causes_of, reason_of
from ulpwatch.verdict.costs import compare_times
from ulpwatch.verdict.edits import loosenings
from ulpwatch.verdict.parts import as_fields
from ulpwatch.verdict.rule import difference


class Comparison(NamedTuple):
    """A judged report, with the baseline that it was judged against and that baseline's name."""

    report: Report
    baseline: Report | None = None
    against: str = ""


def compare(report: Report, baseline: Report | None) -> Report:
    """Judges a report's measurements against a baseline. Any earlier judgement is set aside."""
    if baseline is None:
        return replace(report, results=tuple(map(Result.of, report.measurements)))
    before = results_by_key(baseline)
    results = [compare_result(new, before.get(new.key)) for new in report.measurements]
    return with_removed(report, results, before)


def results_by_key(baseline: Report) -> dict[Key, Result]:
    """The results that a baseline really has, without the marks of cases that it removed."""
    return {result.key: result for result in baseline.results if result.change != "removed"}


def only(report: Report, keys: Collection[Key]) -> Report:
    return replace(report, results=tuple(r for r in report.results if r.key in keys))


def with_removed(report: Report, results: Sequence[Result], before: Mapping[Key, Result]) -> Report:
    """The report with these results, and a `removed` one for each that only the baseline has."""
    if report.errors:  # A missing case may only have failed to import.
        return replace(report, results=tuple(results))
    present = {result.key for result in results}
    skipped = {r.case: r.reason for r in results if r.node_id == r.check}
    removed = (_missing(old, skipped) for key, old in before.items() if key not in present)
    return replace(report, results=(*results, *removed))


def compare_result(
    new: Measurement,
    old: Result | None,
    paired: Mapping[str, Paired] | None = None,
    *,
    same_check: bool = False,
) -> Result:
    """Judges one measurement. `paired` has its time over the baseline's, by direction."""
    timings = {
        direction: replace(timing, paired=(paired or {}).get(direction))
        for direction, timing in new.timings.items()
    }
    if old is None:
        return Result.of(new, change="new", timings=timings)
    # A result that passes again is held to its last pass, or a failure would wipe out that level.
    last_pass = old.last_pass if new.status == "pass" and old.status != "pass" else None
    found = difference(new, Result.of(last_pass) if last_pass else old, same_check=same_check)
    slower, faster = compare_times(timings)
    causes, broken = causes_of(new, [*found.losses.values(), *slower])
    looser, gains = loosenings(new, old), [*faster, *found.gains]
    is_skipped = new.status == "unsupported" != old.status
    gaps: dict[Gap, list[str]] = {
        "newly skipped": ["newly skipped"] if is_skipped else [],
        "loosened": looser,
        "not compared": [f"not compared, as {why}" for why in found.uncompared],
    }
    change, reason = _change(new, old, bool(found.uncompared), bool(looser)), new.reason
    if causes:
        change, reason = "regressed", reason_of(causes)
        reason += ", since it last passed" if last_pass else ""
    elif gains and new.status == old.status == "pass":
        change, reason = "improved", gains[0]
    notes = [note for notes in gaps.values() for note in notes]
    if new.status != "pass":
        last_pass = _last_pass(old)
        if new.reason not in reason:
            notes.insert(0, new.reason)
    return Result.of(
        new,
        change=change,
        reason=reason,
        notes=(*new.notes, *notes, *_dismissals(new, old)),
        timings=timings,
        causes=tuple(causes),
        losses=_costs(causes),
        findings=tuple(_marked(one, old) for one in new.findings if one not in broken),
        broken=tuple(_marked(one, old) for one in broken),
        gaps=tuple(gap for gap, notes in gaps.items() if notes),
        last_pass=last_pass if causes or new.status != "pass" else None,
        **as_fields(new, found.own, found.accepted),
    )


def _change(new: Measurement, old: Result, is_uncompared: bool, is_looser: bool) -> Change:
    """For a result in which nothing got worse."""
    if old.status == "unsupported" != new.status:
        return "new"
    if new.status == "pass" != old.status:
        return "changed" if is_looser else "fixed"
    if new.status == "pass" and is_uncompared and (new.outputs or old.outputs or new.timings):
        return "new"
    same_bits = [o.digest for o in new.outputs] == [o.digest for o in old.outputs]
    return "same" if new.status == old.status and same_bits else "changed"


def _costs(causes: Sequence[Cause]) -> dict[str, str]:
    return {c.kind: c.reason for c in reversed(causes) if c.kind in ("speed", "memory")}


def _last_pass(old: Result) -> Measurement | None:
    if old.status != "pass":
        return old.last_pass
    return replace(old.measurement, outputs=tuple(replace(o, detail=None) for o in old.outputs))


def _marked(finding: Finding, old: Result) -> Finding:
    was_found = any(one.id == finding.id for one in (*old.findings, *old.broken))
    was_wrong = any(old.derived.get(name) == "wrong" for name in finding.inputs)
    return replace(finding, on_baseline=was_found or was_wrong)


def _dismissals(new: CaseRun, old: Result) -> list[str]:
    before = {finding.id for finding in (*old.findings, *old.broken) if finding.dismissed}
    return [
        f"a finding was dismissed ({one.dismissed}): {one.summary}"
        for one in new.findings
        if one.dismissed and one.id not in before
    ]


def _missing(old: Result, skipped: Mapping[str, str]) -> Result:
    """A test whose whole file now skips itself has not been removed. It is skipped."""
    gone = Measurement(
        check=old.check,
        params=old.params,
        mode=old.mode,
        kind=old.kind,
        suite=old.suite,
        device=old.device,
        seed=old.seed,
        node_id=old.node_id,
        method=old.method,
        status="unsupported",
        reason="the baseline ran this, and this commit does not",
    )
    if old.node_id and (why := skipped_with(old.node_id, skipped)):
        return compare_result(replace(gone, reason=why), old)
    return Result.of(gone, change="removed")
