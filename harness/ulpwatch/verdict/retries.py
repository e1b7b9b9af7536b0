"""What retries say of a result that got worse: which try of each commit is to be compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ulpwatch.report import CaseRun, Finding, Measurement, Result
from ulpwatch.verdict.assertions import has_same_inputs
from ulpwatch.verdict.compare import compare_result
from ulpwatch.verdict.new_bits import lost_inputs, with_explored
from ulpwatch.verdict.parts import CALL, levels_of
from ulpwatch.verdict.steps import needs_exploring


class Tries(NamedTuple):
    """The two sides to compare, and a sentence on how the tries differed, if they did."""

    new: Measurement
    old: Result | None
    flaky: str = ""


def choose_tries(
    first: Measurement,
    old: Result | None,
    ours: Sequence[Measurement],
    theirs: Sequence[Measurement],
) -> Tries:
    ours, theirs = ([one for one in side if one.status != "unsupported"] for side in (ours, theirs))
    explored = [one for side in (ours, theirs) for one in side[:1] if one.explored_in_rematch]
    ours, theirs = ([one for one in side if not one.explored_in_rematch] for side in (ours, theirs))
    if old and ours and len(explored) == 2:  # With no try after them, nothing is confirmed.
        first, old = with_explored(first, old, *explored)
    if not (ours or theirs):
        return Tries(first, old)
    if old and theirs and old.method != theirs[0].method:
        old = _measured_anew(old, theirs[0])
    ours = [_with_other_inputs(retry, first) for retry in ours]
    theirs = [_with_other_inputs(retry, old or retry) for retry in theirs]
    compared = compare_result(first, old)
    if old and ours and spares_an_input(first, old) and not compared.newly_wrong:
        again = compare_result(ours[0], old)
        # A test that kept inputs which it cannot afford would need them made up on every commit.
        if again.newly_wrong or not first.node_id:
            first, compared = ours[0], again
    if not compared.newly_wrong:  # It was retried to see whether an unsteady fault is still there.
        faults = (_fault_in(compare_result(retry, Result.of(first))) for retry in ours)
        fault = next(filter(None, faults), "")
        return Tries(replace(first, unsteady=fault), old, fault) if fault else Tries(first, old)

    worse = [one for one in theirs if old and compare_result(one, old).newly_wrong]
    for retry in ours:
        if _repeats(compared, retry) and not compare_result(retry, old).newly_wrong:
            if first.carried:  # It was an earlier commit's, so the two need not agree.
                return Tries(retry, old)
            why = f"a retry did not repeat this: {compared.reason}"
            if not (fault := _fault_in(compared)):
                return Tries(retry, old, why)
            if old is None:
                return Tries(first, old, why)
            # The good try is kept, so that a later commit that breaks it for good is still blamed.
            kept = replace(retry, unsteady=fault, traceback=first.traceback)
            shows_it = any(_fault_in(compare_result(one, old)) for one in worse)
            return Tries(kept, replace(old, unsteady=fault) if shows_it else old, why)
    for retry in worse:
        alike = set(first.faults) <= set(retry.faults)  # It may fail now for a cause of its own.
        if alike and not compare_result(first, Result.of(retry)).newly_wrong:
            why = f"on a retry, the baseline showed it too: {compared.reason}"
            return Tries(first, Result.of(retry), why)
    return Tries(first, old)


def spares_an_input(new: CaseRun, old: Result) -> bool:
    """Whether it left out, for its cost, a derived input that the baseline tried."""
    if new.node_id:  # A test names only the first of them.
        return bool(new.too_costly and old.derived.keys() - new.derived.keys())
    return not new.too_costly.keys().isdisjoint(old.derived)


def inputs_to_retry(new: CaseRun, old: Result | None) -> tuple[str, ...]:
    """A test tries only those in doubt. A check that is explored again tries the baseline's."""
    if old is None or not new.node_id:
        return tuple(old.derived) if old else ()
    if new.status != "pass":
        return ()
    return tuple(
        name
        for name, outcome in old.derived.items()
        if outcome != "wrong" and new.derived.get(name) not in (outcome, "right", "doubtful")
    )


def inputs_in_doubt(new: Result, old: Result | None) -> tuple[str, ...] | None:
    """The derived inputs on which a check got worse, or None if only exploring can confirm it."""
    if new.node_id:
        return None
    if old is None:
        return () if new.change in (None, "new") else None
    if old.status != "pass" or old.unsteady or old.method != new.method:
        return None
    if new.status != "pass":  # That alone is the loss, whatever its derived inputs show.
        return ()
    if spares_an_input(new, old) or needs_exploring(new):
        return None
    return lost_inputs(new.measurement, old)


def _with_other_inputs(retry: Measurement, first: CaseRun) -> Measurement:
    """A retry, with what its first try showed on the inputs that were not tried again."""
    tried_fewer = first.status == "pass" and retry.derived.keys() < first.derived.keys()
    if retry.status != "pass" or not (retry.node_id or tried_fewer):
        return retry
    derived = first.derived | retry.derived
    ratios = {name: x for name, x in first.ratios.items() if name not in retry.derived}

    def together(earlier: Sequence[Finding], later: Sequence[Finding]) -> tuple[Finding, ...]:
        kept = [one for one in earlier if "wrong" in map(derived.get, one.inputs)]
        return (*kept, *(one for one in later if not one.inputs.keys() <= first.derived.keys()))

    return replace(
        retry,
        derived=derived,
        ratios=ratios | retry.ratios,
        garbage=tuple(dict.fromkeys(first.garbage + retry.garbage)),
        too_costly=first.too_costly,
        explored_in_rematch=first.explored_in_rematch,
        unjudged={name: x for name, x in first.unjudged.items() if name not in derived}
        | retry.unjudged,
        findings=together(first.findings, retry.findings),
        unconfirmed=together(first.unconfirmed, retry.unconfirmed),
    )


def _measured_anew(old: Result, retry: Measurement) -> Result:
    """The baseline as today's method sees it, with the levels that its outputs had."""
    accepted = {output.name: output.accepted for output in old.outputs}
    outputs = tuple(replace(o, accepted=accepted.get(o.name)) for o in retry.outputs)
    return replace(Result.of(retry), outputs=outputs, last_pass=old.last_pass)


def _fault_in(result: Result) -> str:
    """A crash or a wrong value, which no lucky retry undoes. A hang or an error may be the
    machine's doing.
    """
    for cause in result.causes:
        # A test's derived inputs share a process with those of other tests, and what they leave.
        if cause.outcome in ("wrong", "crashes") and not (result.node_id and cause.kind == "input"):
            return cause.reason
    if result.causes or not result.newly_wrong:
        return ""
    return result.reason if levels_of(result)[CALL].outcome not in ("raises", "hangs") else ""


def _repeats(result: Result, retry: CaseRun) -> bool:
    """Whether a retry made the comparisons that got worse. Alone, a test may get other inputs."""
    again = {output.name: output for output in retry.outputs}
    return not result.node_id or all(
        output.name in again and has_same_inputs(output, again[output.name])
        for output in result.outputs
        if result.blames(output.name)
    )
