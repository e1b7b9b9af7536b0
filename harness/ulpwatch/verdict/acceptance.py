"""Accepting a loss by a line of the config's table `accepted`.

A line counts only where the baseline's own config lacks it, so one that stays behind excuses
nothing. It also names the loss and bounds it, so a later push cannot make that worse unseen.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ulpwatch.names import without_parameters
from ulpwatch.report import FAILING, Cause, Report, Result

#: The bound that is offered lies this much further from 1 than the growth that was seen, since
#: the next run may be on another machine.
_MARGIN = 1.5
#: An error can regress by its bias or its peak while its rms, which the bound is on, hardly moves.
_LEAST_BOUNDS = {"error": 1.5, "time": 1.1, "memory": 1.1}
#: With more lines than this, those for test functions give way to one for each file.
_MOST_LINES = 10
_GROWTH = re.compile(r"(.+): (error|time|memory) up to (\d+(?:\.\d+)?(?:e\+\d+)?)x", re.DOTALL)
_OUTCOME = re.compile(r".+: (untried|refused|wrong|raises|hangs|crashes) \(.+\)", re.DOTALL)


def names_a_loss(key: str) -> bool:
    return bool(_GROWTH.fullmatch(key) or _OUTCOME.fullmatch(key))


def accept(report: Report, on_baseline: Mapping[str, str]) -> Report:
    """Gives its reasons to each result whose losses are all named by lines that are new.

    `on_baseline` holds the lines of the baseline's own config.
    """
    lines = {key: why for key, why in report.acceptances.items() if on_baseline.get(key) != why}
    bounds: dict[tuple[str, str], tuple[float, str]] = {}
    for key, why in lines.items():
        if found := _GROWTH.fullmatch(key):
            subject, bound = (found[1], found[2]), (float(found[3]), why)
            bounds[subject] = max(bound, bounds.get(subject, bound))

    def reason_for(result: Result, cause: Cause) -> str:
        if cause.outcome:
            return lines.get(_key_of_outcome(result, cause), "")
        for subject in (result.case, _function_of(result), result.check):
            bound, why = bounds.get((subject, _figure_of(cause)), (0, ""))
            if why and cause.growth <= bound:
                return why
        return ""

    def judged(result: Result) -> Result:
        if not can_be_accepted(result):
            return result
        reasons = dict.fromkeys(reason_for(result, cause) for cause in result.causes)
        return replace(result, accepted_why="; ".join(reasons)) if all(reasons) else result

    return replace(report, results=tuple(map(judged, report.results)))


def can_be_accepted(result: Result) -> bool:
    """A result that fails has to be mended first, or marked as a known failure."""
    return bool(result.causes) and result.status not in FAILING


def keys_to_accept(results: Iterable[Result]) -> list[str]:
    """The keys of the lines that would accept all that can be, and is not yet."""
    wrong = [result for result in results if can_be_accepted(result) and not result.accepted_why]
    outcomes = {_key_of_outcome(r, cause) for r in wrong for cause in r.causes if cause.outcome}
    growths = _keys_of_growths(wrong, by_file=False)
    if len(growths) > _MOST_LINES:
        growths = _keys_of_growths(wrong, by_file=True)
    return sorted({*outcomes, *growths})


def _keys_of_growths(results: Iterable[Result], by_file: bool) -> list[str]:
    worst: dict[tuple[str, str], float] = {}
    for result in results:
        for cause in result.causes:
            if not cause.outcome:
                part = (result.check if by_file else _function_of(result), _figure_of(cause))
                worst[part] = max(cause.growth, worst.get(part, 1))
    return [
        f"{subject}: {figure} up to {max(_bound(growth), _LEAST_BOUNDS[figure]):g}x"
        for (subject, figure), growth in worst.items()
    ]


def _bound(growth: float) -> float:
    """It is rounded up to two digits."""
    bound = 1 + (growth - 1) * _MARGIN
    step = 10.0 ** (math.floor(math.log10(bound)) - 1)
    return math.ceil(bound / step) * step


def _key_of_outcome(result: Result, cause: Cause) -> str:
    """A wrong answer is accepted for one case at a time."""
    is_harmless = cause.outcome in ("untried", "refused")
    return f"{_function_of(result) if is_harmless else result.case}: {cause.outcome} ({cause.part})"


def _function_of(result: Result) -> str:
    """The check, or the test without its parameters."""
    return without_parameters(result.node_id) or result.check


def _figure_of(cause: Cause) -> str:
    return {"speed": "time", "memory": "memory"}.get(cause.kind, "error")
