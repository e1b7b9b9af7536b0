"""What to measure again, and what the answer means. Both are pure functions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from ulpwatch.report import Key, Report, Result
from ulpwatch.verdict.compare import compare, compare_result
from ulpwatch.verdict.rematch_records import Answer, Request, Retry, Speed

TRIES = 2
#: For a result that has been flaky before.
MORE_TRIES = 5
#: One broken header can make a thousand results wrong, and so many need no second opinion each.
MAX_RETRIED = 24


def plan(report: Report, baseline: Report | None, once_flaky: Collection[Key] = ()) -> Request:
    """Retries what is newly wrong, and times every benchmark that both commits passed."""
    results = compare(report, baseline).results
    turn: Counter[str] = Counter()
    ranks = {}
    for result in results:
        if result.newly_wrong:  # Each check's first, then each one's second, and so on.
            turn[result.check] += 1
            ranks[result.key] = turn[result.check]
    retries = [
        Retry(*key, MORE_TRIES if key in once_flaky else TRIES)
        for key in sorted(ranks, key=ranks.__getitem__)[:MAX_RETRIED]
    ]
    timed = [
        result.key
        for result in results
        if result.timings and result.status == "pass"
        if result.change not in (None, "new", "fixed")
    ]
    return Request(tuple(retries), tuple(timed))


def conclude(report: Report, baseline: Report | None, answer: Answer) -> Report:
    """As `compare`, but with the paired times, and without blame for what is flaky."""
    before = {result.key: result for result in baseline.results} if baseline else {}
    results = []
    for result in report.results:
        ours, theirs = ([r for r in x if r.key == result.key] for x in (answer.ours, answer.theirs))
        result, old = _choose_tries(result, before.get(result.key), ours, theirs)
        results.append(_with_speeds(result, answer.speeds))
        if old is not None:
            before[result.key] = old
    baseline = baseline and replace(baseline, results=tuple(before.values()))
    return compare(replace(report, results=tuple(results)), baseline)


def _choose_tries(
    first: Result, old: Result | None, ours: Sequence[Result], theirs: Sequence[Result]
) -> tuple[Result, Result | None]:
    """The try of each commit that stands."""
    if not (ours or theirs) or not (compared := compare_result(first, old)).newly_wrong:
        return first, old
    # Two calls that gave different bits are proof of a race, however many later ones agree.
    for retry in () if "repeat" in first.faults else ours:
        if retry.status != "unsupported" and not compare_result(retry, old).newly_wrong:
            # The good try is kept, so that a later commit that breaks it for good is still blamed.
            return _flaky(retry, f"a retry did not repeat this: {compared.reason}"), old
    for retry in theirs if old else ():
        alike = set(first.faults) <= set(retry.faults)  # It may fail now for a cause of its own.
        as_wrong = alike and not compare_result(first, retry).newly_wrong
        if as_wrong and compare_result(retry, old).newly_wrong:
            return _flaky(
                first, f"on a retry, the baseline showed it too: {compared.reason}"
            ), retry
    return first, old


def _flaky(result: Result, why: str) -> Result:
    return replace(result, flaky=True, notes=(*result.notes, f"flaky; {why}"))


def _with_speeds(result: Result, speeds: Sequence[Speed]) -> Result:
    if not result.timings:
        return result
    key = result.key
    paired = {speed.direction: speed.paired for speed in speeds if speed.key == key}
    timings = {name: replace(t, paired=paired.get(name)) for name, t in result.timings.items()}
    return replace(result, timings=timings)
