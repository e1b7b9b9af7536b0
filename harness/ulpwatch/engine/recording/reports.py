"""From pytest's reports to a result's status, reason and traceback."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import pytest

from ulpwatch.engine.errors import TRACEBACK_LIMIT

_LONGEST_REASON = 300
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def outcome(reports: Sequence[pytest.TestReport]) -> dict[str, Any]:
    """The JSON form of those fields, from the reports of a test's phases and of its subtests."""
    if failed := next((report for report in reports if report.failed), None):
        phase = "" if failed.when == "call" else f"in its {failed.when}, "
        reason, traceback = explain(failed)
        return {
            "status": "fail",
            "reason": phase + reason,
            "faults": [failed.when],
            "traceback": traceback,
        }
    own = [report for report in reports if not hasattr(report, "context")]  # Not a subtest's.
    for report in own:
        if hasattr(report, "wasxfail"):
            why = report.wasxfail.removeprefix("reason: ") or "xfail"
            if report.skipped:
                return {"status": "known", "reason": _one_line(why)}
            note = f"marked as a known failure ({_one_line(why)}), but it passes now"
            return {"status": "pass", "reason": note, "notes": [note]}
        if report.skipped:
            return {"status": "unsupported", "reason": why_skipped(report)}
    if not any(report.when == "call" and report.passed for report in own):
        return {"status": "unsupported", "reason": "pytest did not call it"}
    if any(str(report.outcome) == "rerun" for report in own):
        return {"status": "pass", "flaky": True, "notes": ["it passed only when pytest reran it"]}
    return {"status": "pass"}


def explain(report: pytest.TestReport | pytest.CollectReport) -> tuple[str, str]:
    """A failure in one line, and the end of its traceback."""
    text = _COLOUR.sub("", report.longreprtext)
    if crash := getattr(report.longrepr, "reprcrash", None):
        message = _COLOUR.sub("", crash.message)
    else:
        message = "\n".join(re.findall(r"^E +(.*)", text, re.MULTILINE)) or text
    return _one_line(message), text[-TRACEBACK_LIMIT:]


def why_skipped(report: pytest.TestReport | pytest.CollectReport) -> str:
    why = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    why = why.removeprefix("Skipped").lstrip(": ")
    return f"skipped: {_one_line(why)}" if why else "skipped"


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_REASON else line[: _LONGEST_REASON - 1] + "…"
