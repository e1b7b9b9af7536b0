"""Whether what was measured here shows a fault. Pure.

A fault is absent only if all that could show it was tried. Anything else is unclear.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ulpwatch.report import FAILING, Report, Result
from ulpwatch.verdict.costs import describe_pace
from ulpwatch_cli.reproduce.faults import Fault
from ulpwatch_service.regressions.members import members_by_kind


class Showing(NamedTuple):
    """What became of one fault here, with a sentence on why."""

    state: Literal["shows", "absent", "unclear"]
    why: str


def exit_status(showings: Sequence[Showing]) -> int:
    states = {showing.state for showing in showings}
    return 1 if "shows" in states else 0 if states == {"absent"} else 2


def of_errors(seen: Sequence[str], here: Sequence[str], on_baseline: Sequence[str]) -> Showing:
    """For a commit that the worker could not build or load."""
    if not here:
        return Showing("absent", "it builds, and its suites load")
    if alike := [error for error in here if stage_of(error) in map(stage_of, seen)]:
        if on_baseline:
            cause = on_baseline[0].partition("\n")[0]
            return Showing("unclear", f"here, its baseline is broken too: {cause}")
        return Showing("shows", alike[0].partition("\n")[0])
    return Showing("unclear", "it breaks in another way: " + here[0].partition("\n")[0])


def stage_of(error: str) -> str:
    """Such as "the build failed". The rest of an error may hold one machine's paths."""
    return error.partition("\n")[0].partition(": ")[0]


def of_result(fault: Fault, new: Result) -> Showing:
    """For a fault that needs no comparing."""
    if new.status in FAILING:
        # Its own input passed on the worker, if the fault is that of a derived one.
        old = fault.good.faults if fault.good else ()
        wanted = set(fault.seen.faults).difference(old) or set(fault.seen.faults)
        if fault.derived_inputs or (wanted and wanted.isdisjoint(new.faults)):
            return _otherwise(new)
        return Showing("shows", new.reason)
    if new.status != "pass":
        return _otherwise(new)
    inputs = sorted(fault.derived_inputs)
    if wrong := [name for name in inputs if new.derived.get(name) == "wrong"]:
        findings = (one for one in (*new.broken, *new.findings) if wrong[0] in one.inputs)
        sentences = (f"{one.summary}: {one.reason}" for one in findings)
        return Showing("shows", next(sentences, f"wrong with {wrong[0]}"))
    if untried := [name for name in inputs if name not in new.derived]:
        return Showing("unclear", f"the derived input {untried[0]} was not tried")
    if inputs:
        return Showing("absent", f"with {inputs[0]} it is {new.derived[inputs[0]]}")
    return Showing("absent", "it passes")


def of_comparison(fault: Fault, new: Result, old: Result, problems: Sequence[str]) -> Showing:
    """`new` has been judged against `old`. `problems` are those of their rematch."""
    if old.status != "pass" and not (fault.good and fault.good.status == old.status):
        return Showing("unclear", f"here, its baseline does not pass: {old.reason}")
    if new.status in FAILING and old.status not in FAILING:
        if fault.kind == "accuracy" and any(map(fault.seen.blames, new.faults)):
            return Showing("shows", new.reason)  # Here, the loss takes it over its budget.
        return _otherwise(new)
    if members := members_by_kind(Report(results=(new,))).get(fault.kind):
        return Showing("shows", members[0]["reason"])
    if new.status == "unsupported":
        return _otherwise(new)
    if fault.seen.unsteady:
        return Showing("unclear", "on the worker it showed in only some tries")
    if fault.kind == "speed":
        return _of_times(fault, new, problems)
    if new.change == "new":
        why = new.notes[-1] if new.notes else "it cannot be compared with its baseline"
        return Showing("unclear", why)
    if fault.kind == "memory" and not (_has_memory(new) and _has_memory(old)):
        return Showing("unclear", "its peak memory could not be measured")
    if fault.kind == "accuracy" and (lost := _unmeasured(fault.seen, new)):
        return Showing("unclear", f"the error of {lost[0]} was not measured")
    return Showing("absent", _NO_WORSE[fault.kind])


_NO_WORSE = {
    "accuracy": "it is as accurate as its baseline",
    "memory": "it takes no more memory than its baseline",
    "failure": "it does as well as its baseline",
}


def _of_times(fault: Fault, new: Result, problems: Sequence[str]) -> Showing:
    timings = fault.seen.timings
    slower = [name for name, t in timings.items() if t.paired and t.paired.pace == "slower"]
    sentences = []
    for name in slower or timings:
        if not (paired := name in new.timings and new.timings[name].paired):
            return Showing("unclear", problems[0] if problems else f"{name} was not timed in pairs")
        sentences.append(f"{name}: {describe_pace(paired)}")
        if paired.pace == "inconclusive":
            return Showing("unclear", f"{sentences[-1]}; try again on a quieter machine")
    return Showing("absent", "; ".join(sentences))


def _has_memory(result: Result) -> bool:
    return any(timing.peak_memory is not None for timing in result.timings.values())


def _unmeasured(seen: Result, new: Result) -> list[str]:
    measured = {output.name for output in new.outputs} | set(new.stress)
    parts = (cause.part for cause in seen.causes if cause.kind in ("accuracy", "stress"))
    return [part for part in parts if part not in measured]


def _otherwise(new: Result) -> Showing:
    what = {"unsupported": "it did not run", "known": "it is a known failure"}
    return Showing("unclear", f"{what.get(new.status, 'it fails in another way')}: {new.reason}")
