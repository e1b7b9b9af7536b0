"""The comparison rule: how a measurement differs from the baseline's result, and the verdict."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter

from ulpwatch.figures import ulps
from ulpwatch.records import altered, assemble
from ulpwatch.report import (
    FAILING,
    CaseRun,
    Cause,
    Change,
    Figures,
    Key,
    Measurement,
    Output,
    Paired,
    Report,
    Result,
)
from ulpwatch.verdict.accuracy import stress_worsened, worsening
from ulpwatch.verdict.assertions import compare_assertions, skipped_with, was_skipped_on_purpose
from ulpwatch.verdict.costs import compare_costs
from ulpwatch.verdict.inputs import compare_inputs, mark_old_findings
from ulpwatch.verdict.known_failures import new_failure

#: How much of a probe ran, from nothing to all of it.
_REACH = {"pass": 2, "fail": 2, "partly refused": 1, "refused": 0, "skipped": 0}
_FIGURE_NAMES = [field.name for field in fields(Figures)]
_FIGURES = attrgetter(*_FIGURE_NAMES)


@dataclass(frozen=True)
class Judgement:
    """Whether a whole report passes, with one sentence on why."""

    passed: bool
    reason: str


def compare(report: Report, baseline: Report | None) -> Report:
    """Judges a report's measurements against a baseline. Any earlier judgement is set aside."""
    if baseline is None:
        return altered(report, results=tuple(map(Result.of, report.measurements)))
    before = results_by_key(baseline)
    results = [compare_result(new, before.get(new.key)) for new in report.measurements]
    return with_removed(report, results, before)


def results_by_key(baseline: Report) -> dict[Key, Result]:
    """The results that a baseline really has, without the marks of cases that it removed."""
    return {result.key: result for result in baseline.results if result.change != "removed"}


def with_removed(report: Report, results: Sequence[Result], before: Mapping[Key, Result]) -> Report:
    """The report with these results, and a `removed` one for each that only the baseline has."""
    if report.errors:  # A missing case may only have failed to import.
        return altered(report, results=tuple(results))
    present = {result.key for result in results}
    skipped = {r.case: r.reason for r in results if r.node_id == r.check}
    removed = (_missing(old, skipped) for key, old in before.items() if key not in present)
    return altered(report, results=(*results, *removed))


def judge(report: Report, left_out: int = 0, unrecorded: int = 0) -> Judgement:
    """The verdict on a compared report. Only what is newly wrong counts against it.

    `left_out` counts further results, which passed unchanged, and `unrecorded` the pytest tests
    among those that recorded nothing.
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
        "recorded no error": unrecorded + sum(result.is_unrecorded for result in present),
        "had an inconclusive timing": sum(
            any(t.paired and t.paired.pace == "inconclusive" for t in result.timings.values())
            for result in present
        ),
        "needed no paired timing, as the code is identical": sum(
            any(timing.identical_code for timing in result.timings.values()) for result in present
        ),
    }
    more = "".join(f", and {count} {what}" for what, count in remarks.items() if count)
    return Judgement(True, f"{passed} of {total} results passed{more}")


def _missing(old: Result, skipped: Mapping[str, str]) -> Result:
    """A test whose whole file now skips itself has not been removed. It is skipped."""
    removed = _removed(old)
    if old.node_id and (why := skipped_with(old.node_id, skipped)):
        return compare_result(altered(removed.measurement, reason=why, seed=old.seed), old)
    return removed


def _removed(old: Result) -> Result:
    return Result(
        check=old.check,
        params=old.params,
        mode=old.mode,
        kind=old.kind,
        suite=old.suite,
        device=old.device,
        node_id=old.node_id,
        status="unsupported",
        change="removed",
        reason="the baseline ran this, and this commit does not",
    )


def compare_result(
    new: Measurement, old: Result | None, paired: Mapping[str, Paired] | None = None
) -> Result:
    """Judges one measurement. `paired` has its time over the baseline's, by direction."""
    timings = {
        direction: altered(timing, paired=(paired or {}).get(direction))
        for direction, timing in new.timings.items()
    }
    if old is None:
        return Result.of(new, change="new", timings=timings)
    notes = (*new.notes, *_relaxations(new, old))
    change, findings = _status_change(new, old), mark_old_findings(new, old)
    result = Result.of(new, change=change, notes=notes, timings=timings, findings=findings)
    if new.status == old.status == "pass":
        return _compare_tests(result, old) if new.node_id else _compare_figures(result, old)
    if new.status == "pass":
        return _compare_with_last_pass(result, old.last_pass) if old.last_pass else result
    result = altered(result, last_pass=_last_pass(old))
    if new.status == old.status == "known" and not new.node_id:
        is_other_case = new.inputs and old.inputs and _new_baseline_cause(result, old)
        if not is_other_case and (how := new_failure(new, old, _pairs(old, new))):
            return altered(result, change="regressed", reason=how, notes=(new.reason, *notes))
    return result


def levels_of(result: Result) -> tuple[object, ...]:
    """All that a result hands on to the next comparison, beyond its own measurement."""
    last_pass = None if result.status == "pass" else result.last_pass
    return last_pass, *(_FIGURES(output.accepted or output) for output in result.outputs)


def _last_pass(old: Result) -> Measurement | None:
    if old.status != "pass":
        return old.last_pass
    return altered(old.measurement, outputs=tuple(altered(o, detail=None) for o in old.outputs))


def _compare_with_last_pass(new: Result, last_pass: Measurement) -> Result:
    """For a result that passes again. Otherwise a failure would wipe out the level before it."""
    again = compare_result(new.measurement, Result.of(last_pass))
    if not again.newly_wrong:
        return altered(new, outputs=again.outputs)
    reason = f"{again.reason}, since it last passed"
    return altered(again, reason=reason, last_pass=last_pass)


def _status_change(new: Measurement, old: Result) -> Change:
    """What the statuses and the bits alone say."""
    if new.status == "pass" and old.status != "pass":
        return "new" if old.status == "unsupported" else "fixed"
    if new.status == "unsupported" and old.status == "pass":
        return "changed" if was_skipped_on_purpose(new, old) else "regressed"
    if new.status in FAILING:
        if old.status == "unsupported":
            return "new"
        if old.status not in FAILING or _fails_anew(new, old):
            return "regressed"
    return "same" if new.status == old.status and _same_bits(new, old) else "changed"


def _fails_anew(new: Measurement, old: Result) -> bool:
    """Whether something fails that the baseline, though failing, tried and found right."""
    sound = {output.name for output in old.outputs} | set(old.probes)
    return bool((set(new.faults) & sound) - set(old.faults))


def _relaxations(new: Measurement, old: Result) -> list[str]:
    """The ways in which the suite now asks less, which a reviewer should see."""
    notes = []
    if new.status == "known" and old.status != "known":
        notes.append("newly marked as a known failure")
    if new.node_id and new.status == "unsupported" and old.status == "pass":
        notes.append("newly skipped")
    if new.declared_budget is not None:
        earlier = [output.budget for output in old.outputs if output.budget is not None]
        if earlier and new.declared_budget > min(earlier):
            notes.append(
                f"the budget was widened from {ulps(min(earlier))} "
                f"to {ulps(new.declared_budget)} ULP"
            )
    notes += [f"newly declares {line}" for line in new.declarations if line not in old.declarations]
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


def _pairs(old: Result, new: CaseRun) -> list[tuple[Output, Output]]:
    """Outputs paired by name, or by position when an argument was only renamed."""
    by_name = {output.name: output for output in old.outputs}
    pairs = [(by_name[output.name], output) for output in new.outputs if output.name in by_name]
    if len(pairs) < len(old.outputs) == len(new.outputs):
        return list(zip(old.outputs, new.outputs, strict=True))
    return pairs


def _same_bits(new: Measurement, old: Result) -> bool:
    return [o.digest for o in new.outputs] == [o.digest for o in old.outputs]


def _new_baseline_cause(new: Result, old: Result) -> str | None:
    if new.inputs != old.inputs:
        return "inputs"
    for before, after in _pairs(old, new):
        close = math.isclose(before.checksum, after.checksum, rel_tol=1e-9, abs_tol=1e-300)
        if not close or before.dtype != after.dtype:
            return "reference"
        if before.computes_in != after.computes_in:
            return "inner precision"
    return None


def _compare_figures(new: Result, old: Result) -> Result:
    """For two results that both pass. `new.change` so far says only whether the bits differ."""
    for before, after in _pairs(old, new):
        if after.detached and not before.detached and new.inputs == old.inputs:
            return _regressed(
                new, {Cause("gradient", after.name): f"{after.name} lost its gradient"}
            )
    if changed := _new_baseline_cause(new, old):
        note = f"the case's {changed} changed, so its figures start a new baseline"
        return altered(new, change="new", notes=(*new.notes, note))
    new, broken = compare_inputs(new, old)
    worse, better = compare_costs(new, old)
    # An output's accepted level is its error when a change was last reported. Comparing with it,
    # and not only with the baseline, catches an error that creeps up in small steps.
    levels = {}
    for before, after in _pairs(old, new):
        level, cause = before.accepted or _figures_of(before), Cause("accuracy", after.name)
        if _FIGURES(after) == _FIGURES(before):  # The baseline was held to this level already.
            levels[after.name] = level
        elif step := worsening(after.precision, before, after):
            worse[cause] = f"{after.name}: {step}"
        elif before.accepted and (creep := worsening(after.precision, level, after)):
            worse[cause] = f"{after.name}: over several commits, {creep}"
        elif worsening(after.precision, after, before) or (
            before.accepted and worsening(after.precision, after, level)
        ):
            better.append(
                f"{after.name}: error fell from {ulps(level.rms)} to {ulps(after.rms)} ULP"
            )
        else:
            levels[after.name] = level
    worse |= broken  # A loss on the case's own input leads, as it likely explains these too.
    dtypes = {output.precision for output in new.outputs}
    for name, peak in new.stress.items():
        if name in old.stress and stress_worsened(dtypes, old.stress[name], peak):
            rise = f"from {ulps(old.stress[name])} to {ulps(peak)} ULP"
            worse[Cause("stress", name)] = f"with {name}, the peak error rose {rise}"
    new = altered(new, outputs=tuple(altered(o, accepted=levels.get(o.name)) for o in new.outputs))
    if worse:
        return _regressed(new, worse)
    return altered(new, change="improved", reason=better[0]) if better else new


def _figures_of(output: Output) -> Figures:
    return assemble(Figures, dict(zip(_FIGURE_NAMES, _FIGURES(output), strict=True)))


def _compare_tests(new: Result, old: Result) -> Result:
    new, worse, better = compare_assertions(new, old)
    if worse:
        return _regressed(new, worse)
    return altered(new, change="improved", reason=better[0]) if better else new


def _regressed(result: Result, worse: Mapping[Cause, str]) -> Result:
    """`worse` has a sentence for each cause. The first becomes the reason."""
    first: dict[str, Cause] = {}
    for cause in worse:
        first.setdefault(cause.kind, cause)
    return altered(
        result,
        change="regressed",
        reason=next(iter(worse.values())),
        causes=tuple(first.values()),
        losses={kind: worse[cause] for kind, cause in first.items() if kind in ("speed", "memory")},
    )
