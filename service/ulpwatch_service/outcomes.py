"""What a result means to a reviewer, and the counts of that. Pure."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple, cast, get_args

from ulpwatch.report import Gap, Key, Result, Status
from ulpwatch.verdict.judgement import severity
from ulpwatch.verdict.outcome import OUTCOMES, Outcome, outcome_of

#: What a pass leaves unsaid. A result may have several, whatever its outcome. They are the
#: verdict's gaps, a finding that nobody has dismissed, and a pytest test that recorded no error.
Caveat = Literal["skipped", "loosened", "uncompared", "finding", "unrecorded"]
CAVEATS: tuple[Caveat, ...] = get_args(Caveat)
CAVEAT_OF_GAP: dict[Gap, Caveat] = {
    "newly skipped": "skipped",
    "loosened": "loosened",
    "not compared": "uncompared",
}

#: A sign on the pages. A result's own is its outcome, except that a pass says whether its bits
#: changed, or that a benchmark's time is `unjudged`. Only a cell is `unresolved`, for a regression
#: that is still open, or `changed_earlier`, for new bits that an earlier commit may have brought.
Mark = (
    Outcome
    | Caveat
    | Literal["changed", "changed_earlier", "unjudged", "unresolved", "new", "same"]
)
#: What most deserves a look comes first.
MARKS: tuple[Mark, ...] = (
    "newly_wrong",
    "flaky",
    "already_failing",
    "removed",
    "skipped",
    "loosened",
    "uncompared",
    "finding",
    "improved",
    "changed",
    "unresolved",
    "changed_earlier",
    "unjudged",
    "new",
    "known",
    "same",
    "passed",
    "unrecorded",
    "unsupported",
)
#: The marks of a result that the commit watches less closely than its baseline did.
WEAKENED: frozenset[Mark] = frozenset({"removed", *CAVEAT_OF_GAP.values()})

#: What a finding is to a reviewer, most notable first. A folded one counts as dismissed.
FindingState = Literal["new", "old", "dismissed"]


class ResultSummary(NamedTuple):
    """As much of a result as it takes to count, filter and find it.

    Attributes:
        caveats: Its caveats, with spaces between them.
    """

    check: str
    case: str
    mode: str
    status: Status
    outcome: Outcome
    mark: Mark
    caveats: str = ""

    @property
    def key(self) -> Key:
        return self.case, self.mode

    @property
    def marks(self) -> tuple[Mark, ...]:
        return all_marks(self.mark, self.caveats)

    def is_kept_by(self, wanted: str | None) -> bool:
        """Whether a filter on one outcome or mark keeps it. An empty filter keeps all."""
        return not wanted or wanted == self.outcome or wanted in self.marks


class Tally(NamedTuple):
    """How many of a job's results share a check, a mode, a status, a mark and caveats."""

    check: str
    mode: str
    status: Status
    mark: Mark
    results: int
    caveats: str = ""


class EarlyFailure(NamedTuple):
    """A result that has newly failed, in a job whose verdict is still to come."""

    check: str
    case: str
    mode: str
    status: Status
    reason: str
    command: str


def mark_of(result: Result) -> Mark:
    outcome, change = outcome_of(result), result.change
    if change == "same" and is_untimed(result):
        return "unjudged"
    return change if outcome == "passed" and change in ("changed", "new", "same") else outcome


def is_untimed(result: Result) -> bool:
    """Whether it passed, and neither a pairing nor identical code shows its time to be the same."""
    paces = {
        timing.paired and timing.paired.pace
        for timing in result.timings.values()
        if not timing.identical_code
    }
    is_compared = result.change in ("same", "changed")
    return bool(paces - {"same"}) and is_compared and outcome_of(result) == "passed"


def caveats_of(result: Result) -> str:
    caveats = [CAVEAT_OF_GAP[gap] for gap in result.gaps]
    if finding_state(result) in ("new", "old"):
        caveats.append("finding")
    if result.is_unrecorded:
        caveats.append("unrecorded")
    return " ".join(caveats)


@cache
def all_marks(mark: Mark, caveats: str) -> tuple[Mark, ...]:
    """A result's own mark and its caveats. The one that stands for the result comes first."""
    marks = sorted({mark, *cast(list[Caveat], caveats.split())}, key=MARKS.index)
    if "unrecorded" in marks and marks[0] in ("new", "same", "passed"):
        marks.reverse()  # Nothing is known of its bits.
    return tuple(marks)


def finding_state(result: Result) -> FindingState | None:
    """That of its most notable finding, if it has any."""
    if any(finding.is_new for finding in result.findings):
        return "new"
    if result.findings:
        is_minor = all(finding.is_minor for finding in result.findings)
        return "dismissed" if is_minor else "old"
    return None


def summary_of(result: Result) -> ResultSummary:
    marks = outcome_of(result), mark_of(result), caveats_of(result)
    return ResultSummary(result.check, result.case, result.mode, result.status, *marks)


def rank(summary: ResultSummary, result: Result | None) -> tuple[object, ...]:
    """A key that sorts the worst first. `result` may be left out for one that is unchanged.

    Within an outcome, results with notes lead, as a note may tell of a weakened check.
    """
    if result and result.newly_wrong:
        return 0, severity(result)
    has_notes = bool(result and result.notes)
    return OUTCOMES.index(summary.outcome), not has_notes, MARKS.index(summary.marks[0])


def worst_first(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: rank(summary_of(result), result))


def tally(summaries: Iterable[ResultSummary]) -> list[Tally]:
    counts = Counter((s.check, s.mode, s.status, s.mark, s.caveats) for s in summaries)
    return [
        Tally(check, mode, status, mark, count, caveats)
        for (check, mode, status, mark, caveats), count in counts.items()
    ]
