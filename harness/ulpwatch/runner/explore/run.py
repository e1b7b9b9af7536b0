"""Explores a case: tries its derived inputs, and adds what they show to its result."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from ulpwatch.protocol.suites import Derive, Earlier
from ulpwatch.protocol.tests import DeriveFromTest
from ulpwatch.report import INFINITE_ERROR, InputOutcome, Measurement
from ulpwatch.runner.explore.causes import group_by_cause
from ulpwatch.runner.explore.ranking import rank_of
from ulpwatch.runner.explore.shrink import make_finding
from ulpwatch.runner.explore.trials import Engine, Trials
from ulpwatch.trial import Plan, Trial, input_name, is_of_a_probe, parse_input
from ulpwatch.verdict.steps import StepInputs

#: The findings of one result that are shrunk. Any others name the input that was wrong.
_MAX_SHRUNK = 6


def explore(
    engine: Engine,
    measured: Measurement,
    depth: str,
    dismissed: Mapping[str, str],
    required: Collection[str] = (),
    earlier: Earlier | None = None,
    step: StepInputs | None = None,
) -> Measurement:
    """Those of its inputs that are `required` are tried whatever they cost."""
    trials = Trials(engine, Derive(measured, depth, earlier), required)
    if step and step.fits(measured):
        measured = narrowed(trials, measured, step)
    tried = try_all(trials)
    trials.pace.start_again()
    wrong = [name for name, trial in tried.items() if trial.own_outcome == "wrong"]
    groups = sorted(group_by_cause(trials, wrong), key=lambda group: rank_of(trials, group))
    findings = [
        make_finding(trials, measured, group, may_shrink=number < _MAX_SHRUNK)
        for number, group in enumerate(groups)
    ]
    if wrong:  # A wrong kernel may have damaged the process, and the next case is innocent.
        trials.replace_engine()
    findings = [replace(one, dismissed=dismissed.get(one.id, "")) for one in findings]
    measured = with_trials(measured, tried)
    right = {key: x for trial in trials.done.values() for key, x in trial.bits.items()}
    return replace(
        measured,
        bits=measured.bits and replace(measured.bits, variants=measured.bits.variants | right),
        findings=tuple(sorted(findings, key=lambda finding: finding.id)),
        notes=(*measured.notes, *_notes(trials.plan, measured)),
    )


def narrowed(trials: Trials, measured: Measurement, step: StepInputs) -> Measurement:
    """Leaves the trials only the inputs that are due. The result that it gives says so."""
    trials.try_only(step.due, step.right)
    if not (count := len(step.right)):
        return measured
    note = f"derived inputs that are right at both ends of the bisection were not tried: {count}"
    return replace(measured, notes=(*measured.notes, note))


def try_only(
    engine: Engine, measured: Measurement, depth: str, names: Collection[str]
) -> Measurement:
    """Tries just these inputs, whatever they cost, and shrinks none."""
    trials = Trials(engine, Derive(measured, depth), names)
    tried = {name: trials(parse_input(name)) for name in names}
    if any(trial.own_outcome == "wrong" for trial in tried.values()):
        trials.replace_engine()
    return with_trials(measured, tried)


def try_all(trials: Trials) -> dict[str, Trial]:
    tried: dict[str, Trial] = {}
    for name in trials.plan.inputs:
        variations = parse_input(name)
        outcomes = {tried[str(one)].own_outcome for one in variations if str(one) in tried}
        # Two changes together say something new only if the op takes each alone, and is right.
        if outcomes.isdisjoint({"wrong", "refused", "untried"}):
            tried[name] = trials(variations)
    return tried


def with_trials(measured: Measurement, tried: Mapping[str, Trial]) -> Measurement:
    derived: dict[str, InputOutcome] = {}
    for name, trial in tried.items():
        if trial.outcome != "untried" and trial.outcome != "costly" and trial.outcome != "error":
            derived[name] = trial.outcome
    ratios = {name: _ratio(trial) for name, trial in tried.items() if _ratio(trial)}
    unjudged = {name: trial.reason for name, trial in tried.items() if trial.outcome == "error"}
    costly = {name: trial.reason for name, trial in tried.items() if trial.outcome == "costly"}
    return replace(
        measured,
        derived=derived,
        ratios=measured.ratios | ratios,
        garbage=(*measured.garbage, *(name for name, trial in tried.items() if trial.is_garbage)),
        unjudged=unjudged,
        too_costly=costly,
    )


def _ratio(trial: Trial) -> float:
    """An engine that died could not say how wrong the op was."""
    return INFINITE_ERROR if trial.symptom in ("crash", "timeout") else trial.ratio


def hold_to(
    engine: Engine, measured: Measurement, name: str, request: DeriveFromTest | None = None
) -> Measurement:
    """Fails the result unless the op runs on this one variant, and is not wrong there."""
    if is_of_a_probe(name):
        return _hold_to_probed(measured, name)
    trials = Trials(engine, request or Derive(measured, "quick"), [input_name(parse_input(name))])
    trial = trials(parse_input(name))
    measured = with_trials(measured, {name: trial})
    if trial.outcome in ("right", "doubtful"):
        note = ": ".join(filter(None, [f"with {name} it is {trial.outcome}", trial.reason]))
        return replace(measured, notes=(*measured.notes, note))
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
    )


def _hold_to_probed(measured: Measurement, name: str) -> Measurement:
    """The probes have run already. One that is wrong has mostly failed the result, too."""
    outcome = measured.probed.get(name, "not tried")
    sentence = f"{name} is {outcome}"
    if outcome in ("right", "doubtful") or measured.faults:
        return replace(measured, notes=(*measured.notes, sentence))
    return replace(measured, status="fail", reason=sentence, faults=("input",))


def _notes(plan: Plan, measured: Measurement) -> list[str]:
    """What was not tried although it should have been."""
    if plan.error:
        return [f"no inputs could be derived: {plan.error}"]
    notes = []
    for left_out, how in [
        (measured.unjudged, "could not be judged"),
        (measured.too_costly, "would cost too much to try"),
    ]:
        if left_out:
            (name, reason), count = next(iter(left_out.items())), len(left_out)
            notes.append(
                f"{count} derived input{'s' * (count > 1)} {how}, such as {name}: {reason}"
            )
    return notes
