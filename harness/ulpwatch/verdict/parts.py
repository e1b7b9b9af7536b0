"""A result as a set of parts, each with its level."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any

from ulpwatch.report import (
    INFINITE_ERROR,
    UNFIT,
    CaseRun,
    CauseKind,
    Figures,
    InputOutcome,
    Level,
    Output,
    PartOutcome,
    Result,
)
from ulpwatch.verdict.thresholds import EARLIER_RIGHT_RATIO

#: Outputs, probes and all else that `faults` can name are of the kind "failure".
Part = tuple[CauseKind, str]
Levels = dict[Part, Level]

#: Whether the case ran to its end.
CALL: Part = ("failure", "the call")
#: It is wrong if one try crashed or gave a wrong value, and another did not.
EVERY_TRY: Part = ("failure", "every try")

#: The faults that blame the check and not the op.
FAULTS_OF_THE_CHECK = frozenset({"suite", "reference", "compare", "harness", UNFIT})
_RAISED = FAULTS_OF_THE_CHECK | {"exception", "op"}
_figures_of = attrgetter(*(field.name for field in fields(Figures)))


def levels_of(run: CaseRun) -> Levels:
    """Where each part stands in one measurement."""
    if run.status == "unsupported":
        return {}
    return {(level.kind, level.part): level for level in _levels(run)}


def accepted_levels(result: Result, own: Levels) -> Levels:
    """The levels that a result hands on to the next comparison. `own` are its measurement's."""
    levels = own | {(level.kind, level.part): level for level in result.levels}
    for output in result.outputs:
        if output.accepted and (level := own.get(("failure", output.name))):
            levels["failure", output.name] = replace(
                level, output=replace(output, **vars(output.accepted))
            )
    return levels


def for_another_method(levels: Levels, run: CaseRun) -> Levels:
    """The most that each level may stand for, when another release measures the same code.

    What one release took for a refusal or a doubt may be a fault to another, and earlier ones did
    not hold a custom op's fake kernel to the derived inputs.
    """
    found, is_custom_op = dict(levels), run.probes.get("opcheck") in ("pass", "fail")
    for (kind, name), level in levels.items():
        if kind == "input" and run.derived.get(name) == "right" and not is_custom_op:
            found[kind, name] = replace(level, size=EARLIER_RIGHT_RATIO)
        elif kind in ("input", "probe") or run.probes.get(name, "pass") != "pass":
            found[kind, name] = Level(kind, name, "wrong", INFINITE_ERROR)
    if run.status != "pass" and CALL in found and found[CALL].outcome in ("right", "wrong"):
        found[CALL] = Level(*CALL, "raises")
    return found


def as_fields(run: CaseRun, own: Levels, accepted: Levels) -> dict[str, Any]:
    """The `outputs` and `levels` of the result from which `accepted_levels` gives these back."""
    outputs, others = [], dict(accepted)
    for output in run.outputs:
        level = others.pop(("failure", output.name), None)
        if level and level.output and _figures_of(level.output) != _figures_of(output):
            outputs.append(replace(output, accepted=_figures(level.output, output)))
        else:
            outputs.append(output)
    levels = (
        replace(level, output=level.output and replace(level.output, detail=None, accepted=None))
        for part, level in others.items()
        if level != own.get(part)
    )
    return {"outputs": tuple(outputs), "levels": tuple(levels)}


def inheritance(result: Result) -> tuple[object, ...]:
    """All that a result hands on to the next comparison, beyond its own measurement."""
    last_pass = None if result.status == "pass" else result.last_pass
    return last_pass, result.levels, *(_figures_of(o.accepted or o) for o in result.outputs)


def ran_to_the_end(run: CaseRun) -> bool:
    """Whether all that it does not name as a fault was tried. A test stops at its first failure."""
    return run.status != "unsupported" and _outcome_of_call(run) == "right"


def _levels(run: CaseRun) -> Iterator[Level]:
    yield Level(*CALL, _outcome_of_call(run))
    if run.unsteady:
        yield Level(*EVERY_TRY, "wrong")
    for name, status in run.probes.items():
        if status != "skipped":
            yield Level("failure", name, "wrong" if status == "fail" else "right")
    if not run.node_id:
        for name in run.faults:
            if name not in _RAISED and name not in ("crash", "timeout"):
                yield Level("failure", name, "wrong")
    for output in run.outputs:
        is_wrong = output.name in run.faults or output.missed
        yield Level("failure", output.name, "wrong" if is_wrong else "right", output=output)
    yield from _of_variants("probe", run.probed, run)
    yield from _of_variants("input", run.derived, run)
    yield from (Level("input", name, "untried") for name in run.unjudged)
    yield from (Level("stress", name, size=peak) for name, peak in run.stress.items())
    for direction, timing in run.timings.items():
        if timing.peak_memory is not None:
            yield Level("memory", direction, size=timing.peak_memory)


def _outcome_of_call(run: CaseRun) -> PartOutcome:
    if run.status == "pass":
        return "right"
    if run.status == "crash" or "crash" in run.faults:
        return "crashes"
    if run.status == "timeout" or "timeout" in run.faults:
        return "hangs"
    if run.node_id:
        return "wrong" if run.status == "fail" and "assertion" in run.faults else "raises"
    if _RAISED.intersection(run.faults):
        return "raises"
    return "right" if run.faults else "wrong"


def _of_variants(
    kind: CauseKind, outcomes: Mapping[str, InputOutcome], run: CaseRun
) -> Iterator[Level]:
    for name, outcome in outcomes.items():
        if outcome == "wrong":
            ratio = run.ratios.get(name, INFINITE_ERROR)
            yield Level(kind, name, "wrong", ratio, is_garbage=name in run.garbage)
        elif outcome == "refused":
            yield Level(kind, name, "refused")
        else:
            yield Level(kind, name, size=run.ratios.get(name, 0.0))


def _figures(level: Output, output: Output) -> Figures:
    """The level's figures in the output's unit, as that of an assertion follows its values."""
    figures = Figures(*_figures_of(level))
    if level.unit == output.unit:
        return figures
    scale = level.unit / output.unit
    rms, largest = (min(scale * x, INFINITE_ERROR) for x in (level.rms, level.max))
    return replace(figures, rms=rms, max=largest)
