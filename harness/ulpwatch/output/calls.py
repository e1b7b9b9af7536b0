"""The results of the calls that tests make into the package, as rows of text."""

from __future__ import annotations

from collections.abc import Sequence

from ulpwatch.report import FAILING, Result

_LONGEST_GAP = 100


def table(calls: Sequence[Result]) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each op. Its last cell says why a mode has a gap, if one has."""
    modes = list(dict.fromkeys(call.mode for call in calls))
    ops: dict[str, list[Result]] = {}
    for call in calls:
        ops.setdefault(call.check, []).append(call)
    rows = []
    for op, results in sorted(ops.items()):
        cells = [_word([one for one in results if one.mode == mode]) for mode in modes]
        gap = next((one.reason for one in results if one.status != "pass"), "")
        rows.append([op, *cells, gap if len(gap) <= _LONGEST_GAP else gap[:_LONGEST_GAP] + "…"])
    return ["op that tests call", *modes, "gap"], rows


def _word(results: Sequence[Result]) -> str:
    if any(one.status in FAILING for one in results):
        return "fail"
    if any(one.newly_wrong for one in results):
        return "regressed"
    if any(not finding.dismissed for one in results for finding in one.findings):
        return "finding"
    if any(one.status == "known" for one in results):
        return "gap"
    if any(one.status == "pass" for one in results):
        return "pass"
    if results:
        return "removed" if results[0].change == "removed" else "not run"
    return ""
