"""From the parts that got worse to a result's causes: like ones together, and the worst first."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ulpwatch.report import CaseRun, Cause, Finding
from ulpwatch.verdict.edits import some
from ulpwatch.verdict.parts import CALL


def causes_of(new: CaseRun, losses: Iterable[Cause]) -> tuple[list[Cause], list[Finding]]:
    """It also gives the findings that these causes stand for, in their order."""
    groups: dict[object, list[Cause]] = {}
    losses = list(losses)
    has_failed = any(loss.kind == "failure" and loss.outcome == "wrong" for loss in losses)
    for loss in losses:
        # A wrong output or a failed probe makes most variants wrong, which says nothing more.
        is_variant = loss.kind in ("probe", "input") and not _finding_of(loss, new)
        if has_failed and is_variant and loss.outcome == "wrong":
            continue
        groups.setdefault(_group_of(loss, new), []).append(loss)
    found: list[tuple[Cause, Finding | None]] = []
    for group in groups.values():
        finding = _finding_of(group[0], new)
        found.append((_of_finding(finding, group) if finding else _together(group), finding))
    found.sort(key=lambda pair: _order(pair[0], pair[1], new))
    return [cause for cause, _ in found], [finding for _, finding in found if finding]


def reason_of(causes: Sequence[Cause]) -> str:
    """The worst cause in full, and the other parts by name."""
    others = [cause.part for cause in causes[1:] if cause.part != causes[0].part]
    return causes[0].reason + (f"; also worse: {some(others)}" if others else "")


def _finding_of(loss: Cause, new: CaseRun) -> Finding | None:
    if loss.kind != "input" or loss.outcome != "wrong":
        return None
    findings = (*new.findings, *new.unconfirmed)
    return next((finding for finding in findings if loss.part in finding.inputs), None)


def _group_of(loss: Cause, new: CaseRun) -> object:
    if finding := _finding_of(loss, new):
        return finding.id
    if loss.kind in ("input", "probe", "stress"):
        return loss.kind, loss.outcome
    return loss.kind, loss.part


def _together(group: list[Cause]) -> Cause:
    worst, *others = sorted(group, key=lambda cause: -cause.growth)
    if not others:
        return worst
    return replace(worst, reason=f"{worst.reason}, and likewise {some([c.part for c in others])}")


def _of_finding(finding: Finding, group: list[Cause]) -> Cause:
    worst = max(group, key=lambda cause: cause.growth)
    if len(group) < len(finding.inputs):  # Its smallest input may be wrong on the baseline too.
        how = f"{finding.summary}, and newly so with {worst.part}: {finding.inputs[worst.part]}"
        return replace(worst, reason=how)
    return replace(worst, part=finding.input, reason=f"{finding.summary}: {finding.reason}")


def _order(cause: Cause, finding: Finding | None, new: CaseRun) -> tuple[object, ...]:
    """The greatest loss leads, but a refusal or a probe's single call says less than any other.

    Among equal faults, the one that the measurement met first leads, and then the widest finding.
    """
    place = new.faults.index(cause.part) if cause.part in new.faults else len(new.faults)
    return (
        cause.kind in ("probe", "stress") or (cause.kind == "input" and cause.outcome != "wrong"),
        -cause.growth,
        (cause.kind, cause.part) != CALL,
        cause.kind != "gradient",
        place,
        cause.outcome != "wrong",
        -len(finding.inputs) if finding else 0,
    )
