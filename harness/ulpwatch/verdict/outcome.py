"""What a result means to a reviewer, from its status and its change."""

from __future__ import annotations

from typing import Literal, get_args

from ulpwatch.report import FAILING, Result

#: The order is worst first.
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
