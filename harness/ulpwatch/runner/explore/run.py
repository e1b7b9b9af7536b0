"""Explores a case that passed: tries its derived inputs, and adds what they show to its result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ulpwatch.report import InputOutcome, Measurement
from ulpwatch.runner.explore.causes import group_by_cause
from ulpwatch.runner.explore.shrink import make_finding
from ulpwatch.runner.explore.trials import Engine, Trials
from ulpwatch.trial import parse_input

#: The findings of one result that are shrunk. Any others name the input that was wrong.
_MAX_SHRUNK = 6


def explore(
    engine: Engine, measured: Measurement, depth: str, dismissed: Mapping[str, str]
) -> Measurement:
    trials = Trials(engine, measured, depth)
    derived: dict[str, InputOutcome] = {}
    for name in trials.plan.inputs:
        variations = parse_input(name)
        # Two changes together say something new only if the op is right with each alone.
        alone = [derived.get(str(variation)) for variation in variations]
        if len(variations) == 1 or all(one in ("right", "doubtful") for one in alone):
            outcome = trials(variations).outcome
            if outcome != "untried" and outcome != "error":
                derived[name] = outcome
    notes = _notes(trials)
    wrong = [name for name, outcome in derived.items() if outcome == "wrong"]
    findings = [
        make_finding(trials, measured, group, shrink=number < _MAX_SHRUNK)
        for number, group in enumerate(group_by_cause(trials, wrong))
    ]
    if wrong:  # A wrong kernel may have damaged the process, and the next case is innocent.
        trials.replace_engine()
    findings = [replace(one, dismissed=dismissed.get(one.id, "")) for one in findings]
    return replace(
        measured,
        derived=derived,
        findings=tuple(sorted(findings, key=lambda finding: finding.id)),
        notes=(*measured.notes, *notes),
    )


def hold_to(engine: Engine, measured: Measurement, name: str) -> Measurement:
    """Fails the result unless the op runs on this one derived input, and is not wrong there."""
    trials = Trials(engine, measured, "quick")
    trial = trials(parse_input(name))
    if trial.outcome == "right" or trial.outcome == "doubtful":
        note = f"with {name} it is {trial.outcome}{': ' * bool(trial.reason)}{trial.reason}"
        return replace(measured, derived={name: trial.outcome}, notes=(*measured.notes, note))
    trials.replace_engine()
    outputs = (trial.output,) if trial.output else ()
    cannot = "" if trial.outcome in ("wrong", "refused") else "it could not be tried, as "
    arguments = f" ({trial.arguments})" if trial.arguments else ""
    return replace(
        measured,
        status=trial.symptom if trial.symptom in ("crash", "timeout") else "fail",
        reason=f"with {name}{arguments}, {cannot}{trial.reason}",
        faults=(*measured.faults, "input", *(output.name for output in outputs)),
        outputs=(*measured.outputs, *outputs),
        derived={name: trial.outcome} if trial.outcome in ("wrong", "refused") else {},
    )


def _notes(trials: Trials) -> list[str]:
    """What was not tried although it should have been."""
    if trials.plan.error:
        return [f"no inputs could be derived: {trials.plan.error}"]
    notes = []
    if errors := [(name, t.reason) for name, t in trials.done.items() if t.outcome == "error"]:
        name, reason = errors[0]
        notes.append(f"{len(errors)} derived inputs could not be judged, such as {name}: {reason}")
    if trials.skipped:
        notes.append(f"{trials.skipped} derived inputs were left out after crashes or a hang")
    return notes
