"""How the check behind one result differs from the check behind another."""

from __future__ import annotations

import math

from ulpwatch.figures import ulps
from ulpwatch.report import CaseRun, Output
from ulpwatch.trial import is_another_layout
from ulpwatch.verdict.assertions import has_same_inputs, tolerance
from ulpwatch.verdict.parts import ran_to_the_end
from ulpwatch.verdict.thresholds import SAME_REFERENCE, WIDENED_TOLERANCE

_NAMED = 4


def is_edited(new: CaseRun, old: CaseRun) -> bool | None:
    """Whether the check's own code differs. None if a release that did not record it made one."""
    if new.definition and old.definition:
        return new.definition != old.definition
    if new.node_id and new.inputs and old.inputs:
        return new.inputs != old.inputs
    return None


def why_incomparable(new: CaseRun, old: CaseRun) -> str:
    """Why the figures of one say nothing of the other's. It is empty if they do."""
    # A test's `inputs` end in its skip marks, which move no figure.
    ours, theirs = (run.inputs.partition(":")[0] for run in (new, old))
    if ours and theirs and ours != theirs:
        return "the test was edited" if new.node_id else "the case's inputs changed"
    for before, after in paired_outputs(old, new):
        if before.computes_in != after.computes_in:
            return "the case's inner precision changed"
        if not new.node_id and not has_same_reference(before, after):
            return "the case's reference changed"
    return ""


def has_same_reference(old: Output, new: Output, share: float = SAME_REFERENCE) -> bool:
    close = math.isclose(old.checksum, new.checksum, rel_tol=share, abs_tol=1e-300)
    return close and old.dtype == new.dtype


def asks_the_same(new: CaseRun, old: CaseRun) -> bool:
    """Whether the same answer would get the same verdict. A test's code holds its tolerances."""
    if new.node_id:
        return not is_edited(new, old)
    exactness = ((a.budget == 0, b.budget == 0) for a, b in paired_outputs(old, new))
    if new.declared_budget != old.declared_budget or any(a != b for a, b in exactness):
        return False
    return new.method != old.method or new.declarations == old.declarations


def paired_outputs(old: CaseRun, new: CaseRun) -> list[tuple[Output, Output]]:
    """Outputs paired by name, or by position when an argument was only renamed."""
    by_name = {output.name: output for output in old.outputs}
    pairs = [(by_name[output.name], output) for output in new.outputs if output.name in by_name]
    is_whole = ran_to_the_end(old) and ran_to_the_end(new) and not new.node_id
    if is_whole and len(pairs) < len(old.outputs) == len(new.outputs):
        return list(zip(old.outputs, new.outputs, strict=True))
    return pairs


def loosenings(new: CaseRun, old: CaseRun) -> list[str]:
    """A sentence for each way in which the check now asks less."""
    found = []
    if new.status == "known" and old.status != "known" and not new.is_call:
        found.append("newly marked as a known failure")
    if new.declared_budget is not None and new.declared_budget != old.declared_budget:
        least = min((o.budget for o in old.outputs if o.budget is not None), default=math.inf)
        if new.declared_budget > least:
            span = f"from {ulps(least)} to {ulps(new.declared_budget)} ULP"
            found.append(f"the budget was widened {span}")
    if new.method == old.method or is_edited(new, old):
        added = (line for line in new.declarations if line not in old.declarations)
        found += (f"newly declares {line}" for line in added)
    for before, after in paired_outputs(old, new):
        then, now = tolerance(before), tolerance(after)
        if now > WIDENED_TOLERANCE * then and has_same_inputs(before, after):
            found.append(f"{after.name}: the tolerance was widened from {then:.2g} to {now:.2g}")
    if ran_to_the_end(new) and not new.is_call:  # Its variants follow the op's own code.
        found += _left_out(new, old)
    was, now_is = old.probed | old.derived, new.probed | new.derived
    layouts = (name for name, outcome in now_is.items() if only_refuses_a_layout(name, outcome))
    if refused := [name for name in layouts if was.get(name) == "right"]:
        found.append(f"the op now refuses {some(refused)}")
    return found


def only_refuses_a_layout(variant: str, outcome: str) -> bool:
    """No input is lost to a caller by that, and it is how many kernels mend a wrong stride."""
    return outcome == "refused" and is_another_layout(variant)


def _left_out(new: CaseRun, old: CaseRun) -> list[str]:
    found = []
    if len(new.outputs) < len(old.outputs) and is_edited(new, old):
        kept = {output.name for output in new.outputs}
        names = [output.name for output in old.outputs if output.name not in kept]
        found.append(f"no longer checked: {some(names)}")
    tried = new.derived.keys() | new.unjudged.keys()
    # A pair of changes is left out once either is wrong or refused alone.
    is_sound = all(new.derived[name] == old.derived.get(name) for name in new.derived)
    is_made_up = new.node_id and new.too_costly  # The rematch has tried what it could not afford.
    if (
        is_sound
        and not (is_made_up or old.explored_in_rematch)
        and (names := [name for name in old.derived if name not in tried])
    ):
        found.append(f"no longer tried: {some(names)}")
    return found


def some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED} more" if names[_NAMED:] else ""
    return ", ".join(names[:_NAMED]) + more
