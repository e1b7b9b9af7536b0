"""Confirming a comparison before a commit is blamed: what to measure again, and what it shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from ulpwatch.records import altered
from ulpwatch.report import FAILING, Key, Measurement, Report, Result
from ulpwatch.verdict.assertions import is_repeated_by
from ulpwatch.verdict.compare import compare, compare_result, results_by_key, with_removed
from ulpwatch.verdict.rematch_records import Answer, Request, Retry

TRIES = 2
#: The tries for a result that has been flaky before.
MORE_TRIES = 5
#: The most results that are retried. One broken header can make a thousand wrong at once.
MAX_RETRIED = 24


def plan(report: Report, baseline: Report | None, once_flaky: Collection[Key] = ()) -> Request:
    """Retries what is newly wrong, and times the benchmarks, unless the code is identical."""
    results = compare(report, baseline).results
    turn: Counter[str] = Counter()
    ranks = {}
    for result in results:
        if result.newly_wrong:  # Each check's first, then each one's second, and so on.
            turn[result.check] += 1
            ranks[result.key] = turn[result.check]
    failed = {result.key for result in results if result.status in FAILING}
    retries = [
        Retry(*key, MORE_TRIES if key in once_flaky else TRIES, key in failed)
        for key in sorted(ranks, key=ranks.__getitem__)[:MAX_RETRIED]
    ]
    timed = [r.key for r in results if _is_comparable_benchmark(r)]
    return Request(tuple(retries), () if _ran_identical_code(report, baseline) else tuple(timed))


def conclude(report: Report, baseline: Report | None, answer: Answer) -> Report:
    """As `compare`, but with the paired times, and without blame for what is flaky."""
    identical = _ran_identical_code(report, baseline)
    before = results_by_key(baseline) if baseline else {}
    results, tries = [], (_by_key(answer.ours), _by_key(answer.theirs))
    for first in report.measurements:
        key = first.key
        ours, theirs = (side.get(key, ()) for side in tries)
        new, old, flaky = _choose_tries(first, before.get(key), ours, theirs)
        speeds = answer.speeds if new.timings else ()
        result = compare_result(new, old, {s.direction: s.paired for s in speeds if s.key == key})
        if baseline is None:
            result = altered(result, change=None)
        if identical and _is_comparable_benchmark(result):
            timings = {
                k: altered(t, identical_code=not t.paired) for k, t in result.timings.items()
            }
            result = altered(result, timings=timings)
        if flaky:
            result = altered(result, flaky=True, notes=(*result.notes, f"flaky; {flaky}"))
        results.append(result)
    return with_removed(report, results, before)


def _ran_identical_code(report: Report, baseline: Report | None) -> bool:
    return bool(baseline and report.code_digest and report.code_digest == baseline.code_digest)


def _is_comparable_benchmark(result: Result) -> bool:
    passed = bool(result.timings) and result.status == "pass" and result.kind == "benchmark"
    return passed and result.change not in (None, "new", "fixed") and not result.last_pass


def _by_key(tries: Sequence[Measurement]) -> dict[Key, list[Measurement]]:
    found: dict[Key, list[Measurement]] = {}
    for one in tries:
        found.setdefault(one.key, []).append(one)
    return found


def _choose_tries(
    first: Measurement,
    old: Result | None,
    ours: Sequence[Measurement],
    theirs: Sequence[Measurement],
) -> tuple[Measurement, Result | None, str]:
    """Picks the try of each commit to compare, and says why the case is flaky if it is."""
    if not (ours or theirs) or not (compared := compare_result(first, old)).newly_wrong:
        return first, old, ""
    # Two calls that gave different bits are proof of a race, however many later ones agree.
    for retry in () if "repeat" in first.faults else ours:
        if first.node_id and not is_repeated_by(compared, retry):
            continue
        if retry.status != "unsupported" and not compare_result(retry, old).newly_wrong:
            # The good try is kept, so that a later commit that breaks it for good is still blamed.
            return retry, old, f"a retry did not repeat this: {compared.reason}"
    for retry in theirs if old else ():
        alike = set(first.faults) <= set(retry.faults)  # It may fail now for a cause of its own.
        as_wrong = alike and not compare_result(first, Result.of(retry)).newly_wrong
        if as_wrong and compare_result(retry, old).newly_wrong:
            why = f"on a retry, the baseline showed it too: {compared.reason}"
            return first, Result.of(retry), why
    return first, old, ""
