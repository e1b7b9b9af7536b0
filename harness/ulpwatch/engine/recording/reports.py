"""From pytest's reports to a result's status, reason, faults and traceback."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import pytest

from ulpwatch.engine.errors import TRACEBACK_LIMIT
from ulpwatch.engine.recording.expected_errors import got_another_error
from ulpwatch.engine.unfit import is_unfit
from ulpwatch.protocol.tests import Outcome
from ulpwatch.report import UNFIT

_LONGEST_REASON = 300
_FAULTS = "ulpwatch_faults"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def outcome(reports: Sequence[pytest.TestReport], has_held: bool) -> Outcome:
    """From the reports of a test's phases and of its subtests.

    `has_held` says whether a comparison held, in which case skipped subtests were not all of it.
    """
    if failed := next((report for report in reports if report.failed), None):
        phase = "" if failed.when == "call" else f"in its {failed.when}, "
        reason, traceback = explain(failed)
        return Outcome("fail", phase + reason, faults=_faults(failed), traceback=traceback)
    subtests = [report for report in reports if hasattr(report, "context")]
    own = [report for report in reports if not hasattr(report, "context")]
    for report in own:
        if hasattr(report, "wasxfail"):
            why = _one_line(report.wasxfail.removeprefix("reason: ") or "xfail")
            if report.skipped:
                return Outcome("known", why, faults=_faults(report))
            note = f"marked as a known failure ({why}), but it passes now"
            return Outcome("pass", note, notes=(note,))
        if report.skipped:
            return Outcome("unsupported", why_skipped(report))
    if subtests and not has_held and all(report.skipped for report in subtests):
        return Outcome("unsupported", "skipped: each of its subtests")
    if not any(report.when == "call" and report.passed for report in own):
        return Outcome("unsupported", "pytest did not call it")
    if any(str(report.outcome) == "rerun" for report in own):
        return Outcome("pass", flaky=True, notes=("it passed only when pytest reran it",))
    return Outcome("pass")


def note_exception(report: pytest.TestReport, error: BaseException) -> None:
    """A report holds its exception only as text, so the kind is noted while it is at hand."""
    if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        return
    wrong_value = (AssertionError, pytest.fail.Exception)
    # Hypothesis groups the failures that it finds.
    errors = error.exceptions if isinstance(error, BaseExceptionGroup) else [error]
    is_wrong = any(isinstance(one, wrong_value) for one in errors)
    vars(report)[_FAULTS] = ["assertion" if is_wrong else "exception"]


def note_if_unfit(
    report: pytest.TestReport, error: BaseException, is_test_code: Callable[[str], bool]
) -> None:
    if not (faults := vars(report).get(_FAULTS)):
        return
    # `pytest.warns` complains of the missing warning, whatever error ended its block.
    earlier = error.__context__ if isinstance(error, pytest.fail.Exception) else None
    if earlier and is_unfit(earlier, is_test_code):
        error = earlier
    lacks_a_fixture = isinstance(error, pytest.FixtureLookupError)
    # With an `xfail` mark, the test allows for an op that takes the input after all.
    lacks_its_error = hasattr(report, "wasxfail") and str(error).startswith("DID NOT ")
    if (
        lacks_a_fixture
        or lacks_its_error
        or is_unfit(error, is_test_code)
        or got_another_error(error, is_test_code)
    ):
        faults.append(UNFIT)


def _faults(report: pytest.TestReport) -> tuple[str, ...]:
    return (report.when, *getattr(report, _FAULTS, ()))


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
