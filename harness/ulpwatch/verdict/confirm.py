"""Confirming a comparison before a commit is blamed: what to measure again, and what it shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ulpwatch.report import FAILING, CaseRun, Key, Measurement, Report, Result
from ulpwatch.verdict import crossing, new_bits
from ulpwatch.verdict.compare import compare, compare_result, results_by_key, with_removed
from ulpwatch.verdict.rematch_records import Answer, Request, Retry
from ulpwatch.verdict.retries import choose_tries, inputs_in_doubt, inputs_to_retry, spares_an_input

TRIES = 2
#: The tries for a result that has been flaky before.
MORE_TRIES = 5
#: The most results that are retried at first. One broken header can make a thousand wrong at once.
MAX_RETRIED = 24


def request_for(
    report: Report, baseline: Report | None, once_flaky: Collection[Key] = ()
) -> Request:
    """Retries what is newly wrong, explores tests with new bits, times the benchmarks, and crosses
    the checks that differ.
    """
    results = compare(report, baseline).results
    before = results_by_key(baseline) if baseline else {}
    request = Request(_retries(results, before, once_flaky))
    if baseline is None:
        return request
    lost_a_check = _lost_a_check(report, before)
    pairs = [(result, before.get(result.key)) for result in results]
    timed = [x.key for x, old in pairs if _is_comparable_benchmark(x) and not _is_its_copy(x, old)]
    explored = new_bits.to_explore(results, before, {(x.case, x.mode) for x in request.retries})
    return Request(
        retries=(*request.retries, *(Retry(*key, TRIES, explores=True) for key in explored)),
        timed=tuple(timed),
        our_checks=tuple(
            new.key for new, old in pairs if crossing.needs_baseline_code(new, old, lost_a_check)
        ),
        their_checks=tuple(
            new.key for new, old in pairs if crossing.needs_baseline_check(new, old)
        ),
    )


def further_retries(concluded: Report, so_far: Collection[Retry]) -> Request:
    """Retries more of what is newly wrong, for as long as no retry has confirmed any of it."""
    retried = {(retry.case, retry.mode) for retry in so_far}
    wrong = [result for result in concluded.results if result.newly_wrong]
    if not retried or any(result.key in retried for result in wrong):
        return Request()
    return Request(_retries(wrong, {}, (), most=len(retried) + MAX_RETRIED))


def is_out_of_date(baseline: Report, answer: Answer) -> bool:
    """Whether the baseline's own code now gives, in every try, worse than it gave then."""
    before = results_by_key(baseline)
    return any(
        len(tries) >= TRIES
        and (old := before.get(key)) is not None
        and not (old.flaky or old.unsteady)
        and all(one.method == old.method and compare_result(one, old).newly_wrong for one in tries)
        for key, tries in _by_key(answer.theirs).items()
    )


def conclude(report: Report, baseline: Report | None, answer: Answer) -> Report:
    """As `compare`, but with all that a rematch has measured."""
    before = results_by_key(baseline) if baseline else {}
    lost_a_check = _lost_a_check(report, before)
    ours, theirs = _by_key(answer.ours), _by_key(answer.theirs)
    our_checks, their_checks = map(crossing.that_ran, (answer.our_checks, answer.their_checks))
    results = []
    for first in report.measurements:
        key = first.key
        new, old, flaky = choose_tries(
            first, before.get(key), ours.get(key, ()), theirs.get(key, ())
        )
        speeds = answer.speeds if new.timings else ()
        result = compare_result(new, old, {s.direction: s.paired for s in speeds if s.key == key})
        if key in our_checks and crossing.needs_baseline_code(result, old, lost_a_check):
            result = crossing.on_baseline_code(result, old, our_checks[key])
        if right_before := new_bits.right_before(result, old):
            result = replace(result, right_before=right_before)
        if baseline is None:
            result = replace(result, change=None)
        if _is_its_copy(first, old) and _is_comparable_benchmark(result):
            timings = {
                k: replace(t, identical_code=not t.paired) for k, t in result.timings.items()
            }
            result = replace(result, timings=timings)
        if flaky:
            result = replace(result, flaky=True, notes=(*result.notes, f"flaky; {flaky}"))
        if old:
            before[key] = old
        results.append(result)

    def with_baseline_check(result: Result) -> Result:
        if not crossing.needs_baseline_check(result, old := before.get(result.key)) or not old:
            return result
        return crossing.with_baseline_check(
            result, old, their_checks.get(result.key), theirs.get(result.key, ())
        )

    report = with_removed(report, results, before)
    crossed = list(map(with_baseline_check, report.results))
    return replace(report, results=_without_replaced_calls(crossed))


def _without_replaced_calls(results: Sequence[Result]) -> tuple[Result, ...]:
    """An op is still watched if another test's call of it was chosen, so nothing is removed."""
    watched = {(r.check, r.mode) for r in results if r.is_call and r.status != "unsupported"}
    return tuple(
        r for r in results if r.change != "removed" or r.causes or (r.check, r.mode) not in watched
    )


def _retries(
    results: Iterable[Result],
    before: Mapping[Key, Result],
    once_flaky: Collection[Key],
    most: int = MAX_RETRIED,
) -> tuple[Retry, ...]:
    turn: Counter[str] = Counter()
    ranked, anew = [], []
    for result in results:
        old = before.get(result.key)
        was_unsteady = bool(old and old.unsteady and result.status == "pass")
        inputs = inputs_to_retry(result, old)
        if result.newly_wrong or was_unsteady:  # Each check's first, then each one's second.
            turn[result.check] += 1
            tries = MORE_TRIES if was_unsteady or result.key in once_flaky else TRIES
            in_doubt = inputs_in_doubt(result, old)
            retry = Retry(*result.key, tries, result.status in FAILING, inputs, in_doubt)
            ranked.append((turn[result.check], retry))
        if old and (_needs_measuring_anew(result, old) or spares_an_input(result, old)):
            anew.append(Retry(*result.key, 1, result.status in FAILING, inputs))
    ranked.sort(key=lambda pair: pair[0])
    retries = {(retry.case, retry.mode): retry for _, retry in ranked[:most]}
    return (*retries.values(), *(one for one in anew if (one.case, one.mode) not in retries))


def _needs_measuring_anew(result: Result, old: Result) -> bool:
    """An earlier release's result cannot show whether a fault that today's method sees is new."""
    outcomes = (*result.derived.values(), *result.probed.values())
    has_a_fault = result.faults or "wrong" in outcomes or any(o.missed for o in result.outputs)
    return old.method != result.method and bool(has_a_fault or result.newly_wrong)


def _lost_a_check(report: Report, before: Mapping[Key, Result]) -> bool:
    present = {result.key for result in report.results if result.change != "removed"}
    return not report.errors and not present.issuperset(before)


def _is_its_copy(new: CaseRun, old: Result | None) -> bool:
    """Whether a benchmark was carried over from this very baseline, and not from another run."""
    if not (new.carried and old and new.timings):
        return False
    return {k: replace(t, paired=None) for k, t in new.timings.items()} == old.measurement.timings


def _is_comparable_benchmark(result: Result) -> bool:
    passed = bool(result.timings) and result.status == "pass" and result.kind == "benchmark"
    return passed and result.change not in (None, "new", "fixed") and not result.last_pass


def _by_key(tries: Sequence[Measurement]) -> dict[Key, list[Measurement]]:
    found: dict[Key, list[Measurement]] = {}
    for one in tries:
        found.setdefault(one.key, []).append(one)
    return found
