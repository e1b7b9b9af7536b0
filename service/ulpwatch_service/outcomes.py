"""What a result means to a reviewer, and the counts of that. Pure."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from ulpwatch.report import FAILING, Key, Result, Status
from ulpwatch.verdict.judgement import severity

#: What a result means to a reviewer, from its status and its change. The order is worst first.
Outcome = Literal[
    "newly_wrong",
    "flaky",
    "already_failing",
    "removed",
    "improved",
    "known",
    "passed",
    "unsupported",
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)

#: The sign in a table's cell. It is the outcome, except that a pass says whether its bits changed.
#: A benchmark is `unjudged` unless paired timing found it to be the same, or its code is
#: identical. A pytest test that recorded neither an error nor a time is `unrecorded`.
Mark = Outcome | Literal["changed", "unjudged", "new", "same", "unrecorded"]
#: What most deserves a look comes first.
MARKS: tuple[Mark, ...] = (
    *OUTCOMES[:5],
    "changed",
    "unjudged",
    "new",
    "known",
    "same",
    "passed",
    "unrecorded",
    "unsupported",
)

#: What a finding is to a reviewer. The order is most notable first.
FindingState = Literal["new", "old", "dismissed"]


class ResultSummary(NamedTuple):
    """As much of a result as it takes to count, filter and find it."""

    check: str
    case: str
    mode: str
    status: Status
    outcome: Outcome
    mark: Mark

    @property
    def key(self) -> Key:
        return self.case, self.mode


class Tally(NamedTuple):
    """How many of a job's results share a check, a mode, a status and a mark."""

    check: str
    mode: str
    status: Status
    mark: Mark
    results: int


class EarlyFailure(NamedTuple):
    """A result that has newly failed, in a job whose verdict is still to come."""

    check: str
    case: str
    mode: str
    status: Status
    reason: str
    command: str


def outcome_of(result: Result) -> Outcome:
    if result.newly_wrong:
        return "newly_wrong"
    if result.flaky:
        return "flaky"
    if result.change == "removed":
        return "removed"
    if result.status in FAILING:
        return "already_failing"
    if result.status == "pass":
        return "improved" if result.change in ("fixed", "improved") else "passed"
    return "known" if result.status == "known" else "unsupported"


def mark_of(result: Result) -> Mark:
    outcome, change = outcome_of(result), result.change
    if outcome == "passed" and result.is_unrecorded:
        return "unrecorded"
    paces = {
        timing.paired and timing.paired.pace
        for timing in result.timings.values()
        if not timing.identical_code
    }
    if (outcome, change) == ("passed", "same") and paces - {"same"}:
        return "unjudged"
    return change if outcome == "passed" and change in ("changed", "new", "same") else outcome


def finding_state(result: Result) -> FindingState | None:
    """That of its most notable finding, if it has any."""
    if any(finding.is_new for finding in result.findings):
        return "new"
    if result.findings:
        return "dismissed" if all(finding.dismissed for finding in result.findings) else "old"
    return None


def summary_of(result: Result) -> ResultSummary:
    outcome, mark = outcome_of(result), mark_of(result)
    return ResultSummary(result.check, result.case, result.mode, result.status, outcome, mark)


def rank(outcome: Outcome, has_notes: bool, mark: Mark) -> tuple[int, bool, int]:
    """Within an outcome, results with notes lead, as a note may tell of a weakened check."""
    return OUTCOMES.index(outcome), not has_notes, MARKS.index(mark)


def worst_first(results: Iterable[Result]) -> list[Result]:
    def key(result: Result) -> tuple[object, ...]:
        if result.newly_wrong:
            return 0, severity(result)
        return 1, rank(outcome_of(result), bool(result.notes), mark_of(result))

    return sorted(results, key=key)


def tally(summaries: Iterable[ResultSummary]) -> list[Tally]:
    counts = Counter(
        (summary.check, summary.mode, summary.status, summary.mark) for summary in summaries
    )
    return [Tally(*kind, count) for kind, count in counts.items()]
