"""Compares a report with its baseline's, and gives the verdict."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from operator import attrgetter

from ulpwatch.report import FAILING, Change, Figures, Output, Report, Result, amended
from ulpwatch.rules import stress_worsened, ulps, worsening
from ulpwatch.verdict.costs import compare_costs

#: How much of a probe ran.
_REACH = {"pass": 2, "fail": 2, "partly refused": 1, "refused": 0, "skipped": 0}
_FIGURES = attrgetter(*(field.name for field in fields(Figures)))


@dataclass(frozen=True)
class Judgement:
    passed: bool
    reason: str


def compare(report: Report, baseline: Report | None) -> Report:
    """Fills in each result's `change`, and adds a result for each one that was removed."""
    if baseline is None:
        return report
    before = {result.key: result for result in baseline.results if result.change != "removed"}
    results = [
        compare_result(result, before.pop(result.key, None))
        for result in report.results
        if result.change != "removed"
    ]
    if not report.errors:  # Otherwise a missing case may only have failed to import.
        results += [_removed(result) for result in before.values()]
    return replace(report, results=tuple(results))


def judge(report: Report, left_out: int = 0) -> Judgement:
    """The verdict on a compared report. Only what is newly wrong counts against it.

    `left_out` counts further results, which passed unchanged.
    """
    if report.errors:
        return Judgement(False, report.errors[0].partition("\n")[0])
    if wrong := [result for result in report.results if result.newly_wrong]:
        more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
        return Judgement(False, f"{wrong[0].case} in {wrong[0].mode}: {wrong[0].reason}{more}")
    present = [result for result in report.results if result.change != "removed"]
    if not (total := len(present) + left_out):
        return Judgement(False, "the suites hold no checks")
    passed = sum(result.status == "pass" for result in present) + left_out
    if not passed:
        first = present[0]
        ran = any(result.status != "unsupported" for result in present)
        headline = "nothing passed" if ran else "nothing could run"
        return Judgement(False, f"{headline}; {first.case} in {first.mode}: {first.reason}")
    remarks = {
        "failed as on the baseline": sum(result.status in FAILING for result in present),
        "differed on a retry": sum(result.flaky for result in present),
        "had an inconclusive timing": sum(
            any(t.paired and t.paired.pace == "inconclusive" for t in result.timings.values())
            for result in present
        ),
    }
    more = "".join(f", and {count} {what}" for what, count in remarks.items() if count)
    return Judgement(True, f"{passed} of {total} results passed{more}")


def _removed(old: Result) -> Result:
    return Result(
        check=old.check,
        params=old.params,
        mode=old.mode,
        kind=old.kind,
        suite=old.suite,
        device=old.device,
        status="unsupported",
        change="removed",
        reason="the baseline ran this, and this commit does not",
    )


def compare_result(new: Result, old: Result | None) -> Result:
    if old is None:
        return amended(new, change="new")
    new = amended(new, notes=(*new.notes, *_relaxations(new, old)))
    if new.status == "pass" and old.status == "pass":
        return _compare_figures(new, old)
    return amended(new, change=_status_change(new, old))


def _status_change(new: Result, old: Result) -> Change:
    if new.status == "pass":
        return "new" if old.status == "unsupported" else "fixed"
    if new.status == "unsupported" and old.status == "pass":
        return "regressed"
    if new.status in FAILING:
        if old.status == "unsupported":
            return "new"
        if old.status not in FAILING or _fails_anew(new, old):
            return "regressed"
    return "same" if new.status == old.status and _same_bits(new, old) else "changed"


def _fails_anew(new: Result, old: Result) -> bool:
    """Whether something fails that the baseline, though failing, tried and found right."""
    sound = {output.name for output in old.outputs} | set(old.probes)
    return bool((set(new.faults) & sound) - set(old.faults))


def _relaxations(new: Result, old: Result) -> list[str]:
    """The ways in which the suite now asks less, which a reviewer should see."""
    notes = []
    if new.status == "known" and old.status != "known":
        notes.append("newly marked as a known failure")
    if new.declared_budget is not None:
        earlier = [output.budget for output in old.outputs if output.budget is not None]
        if earlier and new.declared_budget > min(earlier):
            notes.append(
                f"the budget was widened from {ulps(min(earlier))} "
                f"to {ulps(new.declared_budget)} ULP"
            )
    notes += [
        f"the {name} probe is now {status}"
        for name, status in new.probes.items()
        if _REACH[status] < _REACH[old.probes.get(name, status)]
    ]
    if new.status == old.status == "pass":
        checked = {output.name for _, output in _pairs(old, new)}
        lost = [o.name for o in old.outputs if o.name not in checked]
        if len(new.outputs) < len(old.outputs):
            notes.append(f"no longer checked: {', '.join(lost[:8])}")
    return notes


def _pairs(old: Result, new: Result) -> list[tuple[Output, Output]]:
    """Outputs paired by name, or by position when an argument was only renamed."""
    by_name = {output.name: output for output in old.outputs}
    pairs = [(by_name[output.name], output) for output in new.outputs if output.name in by_name]
    if len(pairs) < len(old.outputs) == len(new.outputs):
        return list(zip(old.outputs, new.outputs, strict=True))
    return pairs


def _same_bits(new: Result, old: Result) -> bool:
    return [o.digest for o in new.outputs] == [o.digest for o in old.outputs]


def _new_baseline_cause(new: Result, old: Result) -> str | None:
    if new.inputs != old.inputs:
        return "inputs"
    for before, after in _pairs(old, new):
        close = math.isclose(before.checksum, after.checksum, rel_tol=1e-9, abs_tol=1e-300)
        if not close or before.dtype != after.dtype:
            return "reference"
    return None


def _compare_figures(new: Result, old: Result) -> Result:
    for before, after in _pairs(old, new):
        if after.detached and not before.detached and new.inputs == old.inputs:
            return amended(new, change="regressed", reason=f"{after.name} lost its gradient")
    if cause := _new_baseline_cause(new, old):
        note = f"the case's {cause} changed, so its figures start a new baseline"
        return amended(new, change="new", notes=(*new.notes, note))
    losses, better = compare_costs(new, old)
    worse, levels = list(losses.values()), {}
    for before, after in _pairs(old, new):
        level = before.accepted or Figures(*_FIGURES(before))
        if _FIGURES(after) == _FIGURES(before):  # Then it has been held to its level already.
            levels[after.name] = level
        elif step := worsening(after.dtype, before, after):
            worse.append(f"{after.name}: {step}")
        elif before.accepted and (creep := worsening(after.dtype, level, after)):
            worse.append(f"{after.name}: over several commits, {creep}")
        elif worsening(after.dtype, after, before) or (
            before.accepted and worsening(after.dtype, after, level)
        ):
            better.append(
                f"{after.name}: error fell from {ulps(level.rms)} to {ulps(after.rms)} ULP"
            )
        else:
            levels[after.name] = level  # A reported move starts a new level. No other move does.
    dtypes = {output.dtype for output in new.outputs}
    worse += [
        f"with {name}, the peak error rose from {ulps(old.stress[name])} to {ulps(peak)} ULP"
        for name, peak in new.stress.items()
        if name in old.stress and stress_worsened(dtypes, old.stress[name], peak)
    ]
    new = amended(new, outputs=tuple(amended(o, accepted=levels.get(o.name)) for o in new.outputs))
    if worse:
        return amended(new, change="regressed", reason=worse[0], losses=losses)
    if better:
        return amended(new, change="improved", reason=better[0])
    return amended(new, change="same" if _same_bits(new, old) else "changed")
