"""Judging a report against a baseline, with whatever can be run again to confirm that."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from ulpwatch.names import file_of_test, its_test
from ulpwatch.report import FAILING, Report, Result
from ulpwatch.verdict.compare import only, results_by_key
from ulpwatch.verdict.confirm import conclude, further_retries, request_for
from ulpwatch.verdict.edits import is_edited
from ulpwatch.verdict.rematch_records import Answer, Request, Retry
from ulpwatch.verdict.retries import inputs_to_retry, spares_an_input

Rematch = Callable[[Request], Answer]


@dataclass(frozen=True)
class Baseline:
    """One run of the baseline's code, and how to measure again beside it."""

    report: Report
    rematch: Rematch


def beside_a_report(report: Report, baseline: Baseline) -> Report:
    """With no second checkout, only the inputs that the baseline could afford are made up for."""
    before = results_by_key(baseline.report)
    retries = tuple(
        Retry(*new.key, 1, new.status in FAILING, inputs_to_retry(new, old))
        for new in report.results
        if (old := before.get(new.key)) and spares_an_input(new, old)
    )
    return conclude(report, baseline.report, baseline.rematch(Request(retries)))


def confirmed(report: Report, baseline: Baseline) -> Report:
    before, rematch = baseline.report, baseline.rematch
    request = request_for(report, before)
    answer, retried = rematch(request), request.retries
    while request := further_retries(conclude(report, before, answer), retried):
        answer, retried = answer + rematch(request), retried + request.retries
    return conclude(replace(report, errors=(*report.errors, *answer.problems)), before, answer)


def beside_a_commit(report: Report, todays: Baseline, own: Baseline) -> tuple[Report, Report]:
    """Judges by today's checks on the commit's code, and by the commit's own where they differ.

    By today's alone, a test that was deleted or bent to a fault would hide that fault, and a new
    test that fails would be excused, since it fails on the commit too.
    It also gives the results that were compared with.
    """
    now, before, owns = map(results_by_key, (report, todays.report, own.report))
    differing = {key for key in now if _differs(owns.get(key), before.get(key))}
    # A test's call is chosen anew in each run, so one that is missing has not been removed.
    differing |= {key for key, old in owns.items() if key not in now and not old.is_call}
    alike = {x for x in now if x in before and (x not in differing or before[x].status == "pass")}
    first = confirmed(only(report, alike), replace(todays, report=only(todays.report, alike)))
    judged = {result.key: result for result in first.results}
    settled = {key for key in alike if key not in owns or judged[key].newly_wrong}
    rest = (differing | now.keys() - alike) - settled
    second = confirmed(only(report, rest), replace(own, report=only(own.report, rest)))
    compared = {key: before[key] for key in alike}
    for result in second.results:
        if result.key not in judged or result.newly_wrong or result.gaps:
            judged[result.key] = result
            compared |= {result.key: owns[result.key]} if result.key in owns else {}
    if todays.report.errors:
        loaded = set(map(file_of, before.values()))
        for key in now.keys() - compared.keys():
            if file_of(now[key]) not in loaded:
                judged[key] = _not_compared(judged[key])
    results = tuple(judged[key] for key in now | judged)
    errors = tuple(dict.fromkeys(first.errors + second.errors))
    baseline = replace(todays.report, results=tuple(compared.values()))
    return replace(report, results=results, errors=errors), baseline


def file_of(result: Result) -> str:
    return file_of_test(test) if (test := its_test(result.case)) else result.suite


def _differs(own: Result | None, todays: Result | None) -> bool:
    """Both ran on one code, so other bits come from an edited helper or file of expected values."""
    if own is None or todays is None:
        return True
    ours, theirs = ([output.digest for output in one.outputs] for one in (own, todays))
    return bool(is_edited(todays, own)) or own.status != todays.status or ours != theirs


def _not_compared(result: Result) -> Result:
    note = "not compared, as its file does not load on the baseline's code"
    return replace(result, gaps=(*result.gaps, "not compared"), notes=(*result.notes, note))
