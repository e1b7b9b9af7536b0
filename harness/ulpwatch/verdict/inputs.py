"""The rule for derived inputs: right on the baseline and wrong now is a regression.

The harness cannot know an op's contract, so a derived input may be illegal. One that is wrong with
no such history is only a finding.
"""

from __future__ import annotations

from ulpwatch.records import altered
from ulpwatch.report import CaseRun, Cause, Finding, Result


def mark_old_findings(new: CaseRun, old: Result) -> tuple[Finding, ...]:
    """The findings, each marked with whether the baseline has it too."""
    ids = {finding.id for finding in (*old.findings, *old.broken)}
    return tuple(
        altered(one, on_baseline=one.id in ids or _was_wrong(one, old)) for one in new.findings
    )


def compare_inputs(new: Result, old: Result) -> tuple[Result, dict[Cause, str]]:
    """For two results of the same case and reference. It also gives the cause of a regression."""
    if not (old.derived or new.findings):
        return new, {}
    now = {name: new.derived.get(name) for name, then in old.derived.items() if then == "right"}
    notes = list(new.notes)
    if refused := [name for name, outcome in now.items() if outcome == "refused"]:
        notes.append(f"the op now refuses {_some(refused)} that it got right")
    # A pair of changes is left out once either is wrong or refused alone.
    dropped = [name for name, outcome in now.items() if outcome is None and " & " not in name]
    if dropped:
        notes.append(f"no longer tried: {_some(dropped)} that the baseline got right")
    before = {finding.id for finding in old.findings if finding.dismissed}
    notes += [
        f"a finding was dismissed ({one.dismissed}): {one.summary}"
        for one in new.findings
        if one.dismissed and one.id not in before
    ]
    wrong = [name for name, outcome in now.items() if outcome == "wrong"]
    broken = [one for one in new.findings if not set(wrong).isdisjoint(one.inputs)]
    broken.sort(key=lambda one: -len(one.inputs))  # The widest is likeliest to be the cause.
    findings = tuple(one for one in new.findings if one not in broken)
    new = altered(new, notes=tuple(notes), findings=findings, broken=tuple(broken))
    if not broken:
        return new, {Cause("input", name): f"wrong with {name}" for name in wrong[:1]}
    first = broken[0]
    if _was_wrong(first, old):  # Its smallest input may be wrong on the baseline too.
        name = next(name for name in wrong if name in first.inputs)
        sentence = f"{first.summary}, and newly so with {name}: {first.inputs[name]}"
        return new, {Cause("input", name): sentence}
    return new, {Cause("input", first.input): f"{first.summary}: {first.reason}"}


def _was_wrong(finding: Finding, old: Result) -> bool:
    return any(old.derived.get(name) == "wrong" for name in finding.inputs)


def _some(names: list[str]) -> str:
    return (
        f"{len(names)} derived input{'s' * (len(names) > 1)} ({names[0]}{', …' * (len(names) > 1)})"
    )
