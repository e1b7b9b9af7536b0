"""The verdict on a whole report, in one sentence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ulpwatch.report import FAILING, INFINITE_ERROR, Report, Result


@dataclass(frozen=True)
class Judgement:
    """Whether a whole report passes, with one sentence on why.

    Attributes:
        accepted: It does not pass, but the config accepts all that is newly wrong.
    """

    passed: bool
    reason: str
    accepted: bool = False


def judge(report: Report, left_out: int = 0, unrecorded: int = 0) -> Judgement:
    """Only what is newly wrong counts against a compared report.

    `left_out` counts further results, which passed unchanged, and `unrecorded` the pytest tests
    among those that recorded nothing.
    """
    if report.errors:
        return Judgement(False, report.errors[0].partition("\n")[0])
    gaps = _counted(gaps_of(report.results, unrecorded))
    if wrong := [result for result in report.results if result.newly_wrong]:
        worst = min(wrong, key=severity)
        more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
        reason = f"{worst.case} in {worst.mode}: {worst.reason}{more}{gaps}"
        return Judgement(False, reason, accepted=bool(worst.accepted_why))
    present = [result for result in report.results if result.change != "removed"]
    if not (total := len(present) + left_out):
        return Judgement(False, "the suites hold no checks")
    passed = sum(result.status == "pass" for result in present) + left_out
    if not passed:
        first = present[0]
        ran = any(result.status != "unsupported" for result in present)
        headline = "nothing passed" if ran else "nothing could run"
        return Judgement(False, f"{headline}; {first.case} in {first.mode}: {first.reason}")
    remarks = {
        "failed as on the baseline": sum(result.status in FAILING for result in present),
        "differed on a retry": sum(result.flaky for result in present),
        "had an inconclusive timing": sum(
            any(t.paired and t.paired.pace == "inconclusive" for t in result.timings.values())
            for result in present
        ),
        "needed no paired timing, as the code is identical": sum(
            any(timing.identical_code for timing in result.timings.values()) for result in present
        ),
    }
    more = "".join(f", and {count} {what}" for what, count in remarks.items() if count)
    return Judgement(True, f"{passed} of {total} results passed{more}{gaps}")


def severity(result: Result) -> tuple[bool, bool, float]:
    """A key that sorts the worst of the newly wrong results first, and the accepted ones last."""
    growth = result.causes[0].growth if result.causes else INFINITE_ERROR
    return bool(result.accepted_why), result.status not in FAILING, -growth


def gaps_of(results: Sequence[Result], unrecorded: int = 0) -> dict[str, int]:
    """How many results the verdict says less of than a reader would assume."""
    return {
        "not compared": sum("not compared" in result.gaps for result in results),
        "removed": sum(result.change == "removed" for result in results),
        "loosened": sum("loosened" in result.gaps for result in results),
        "newly skipped": sum("newly skipped" in result.gaps for result in results),
        "not watched (no error recorded)": unrecorded + sum(r.is_unrecorded for r in results),
    }


def _counted(counts: dict[str, int]) -> str:
    told = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return f"; {told}" if told else ""
