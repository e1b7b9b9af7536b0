"""One invocation of the harness, from a project to its report."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import count

from ulpwatch.names import PYTEST
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.selection import Selection
from ulpwatch.report import CaseInfo, Measurement, Report, Result
from ulpwatch.runner.carrying.carrying import Carrying
from ulpwatch.runner.parallel import run_in_parallel
from ulpwatch.runner.pytest_run import INTERRUPTED, run_tests
from ulpwatch.runner.supervisor import Options, Supervisor
from ulpwatch.runner.tests.calls import modes_of_calls

#: Is given each result, how many are done, and how many there seem to be.
OnResult = Callable[[Measurement, int, int], None]


def run_session(
    checkout: Checkout,
    selection: Selection,
    options: Options,
    on_result: OnResult | None = None,
    earlier: Report | None = None,
) -> Report:
    """Runs the suites, and then the project's own pytest tests.

    The results of `earlier` that no change since then can affect are carried over, and not run.
    After a `KeyboardInterrupt` the report has the results so far, and the error `INTERRUPTED`.
    """
    with closing(Carrying(checkout, selection, options, earlier)) as carrying:
        report = _run(checkout, selection, options, on_result, carrying)
        if INTERRUPTED in report.errors:
            return report
        report = carrying.finish(report)
    if doubt := carrying.late_doubt(report.record):
        return replace(run_session(checkout, selection, options, on_result), not_carried=doubt)
    return report


def _run(
    checkout: Checkout,
    selection: Selection,
    options: Options,
    on_result: OnResult | None,
    carrying: Carrying,
) -> Report:
    report, has_tests, before = Report(), bool(checkout.config.pytest), 0
    cases: list[CaseInfo] = []
    if checkout.suites and selection.takes_suites:
        modes = tuple(mode for mode in selection.modes if mode != PYTEST)
        of_suites = replace(selection, modes=modes)
        report, cases, before = _run_suites(checkout, of_suites, options, on_result, carrying)
    runs_tests = selection.takes_tests or modes_of_calls(selection, checkout.config, options)
    if has_tests and runs_tests and INTERRUPTED not in report.errors:
        done = count(before + 1)

        def on_test(test: Measurement, total: int) -> None:
            if on_result is not None:
                on_result(test, next(done), before + total)

        tests = run_tests(checkout, selection, options, on_test, carrying)
        report = Report(
            environment=report.environment or tests.environment,
            results=report.results + tests.results,
            errors=tuple(dict.fromkeys(report.errors + tests.errors)),
            modules=report.modules | tests.modules,
        )
    if not report.results and not report.errors:
        code, sentence = selection.why_empty(cases, has_tests)
        return replace(report, errors=(sentence,), error_code=code)
    return report


def _run_suites(
    checkout: Checkout,
    selection: Selection,
    options: Options,
    on_result: OnResult | None,
    carrying: Carrying,
) -> tuple[Report, list[CaseInfo], int]:
    """It also gives all the cases that the suites declare, and the total that its progress told."""
    usual = len(selection.modes or checkout.config.modes)
    collector = _ResultCollector({}, selection, usual, on_result, carrying)
    with Supervisor(checkout, options, carrying.trail("suites")) as supervisor:
        try:
            supervisor.collect(selection.modes or checkout.config.modes)
            cases = [case for case in supervisor.cases if selection.takes(case)]
            cases = [case for case in cases if selection.shard.takes(case.case, case.kind)]
            cases.sort(key=lambda case: case.kind == "benchmark")
            if cases:
                carrying.decide("suites", supervisor.environment)
            carried = {case.case: carrying.of_case(case.case) for case in cases}
            checks = [case for case in cases if case.kind == "check" and not carried[case.case]]
            benchmarks = [x for x in cases if x.kind == "benchmark" and not carried[x.case]]
            collector = _ResultCollector(carried, selection, usual, on_result, carrying)
            run_in_parallel(supervisor, selection.in_running_order(checks), collector.run_case)
            for case in selection.in_running_order(benchmarks):  # Nothing else may run meanwhile.
                collector.run_case(supervisor, case)
        except KeyboardInterrupt:
            supervisor.errors.append(INTERRUPTED)
        report = Report(
            environment=supervisor.environment,
            results=collector.results(),
            errors=tuple(supervisor.errors),
            modules=supervisor.modules,
        )
        return report, supervisor.cases, collector.total


class _ResultCollector:
    """Gathers results from several threads, and keeps them in the order of their cases."""

    def __init__(
        self,
        results: dict[str, list[Measurement]],
        selection: Selection,
        usual: int,
        on_result: OnResult | None,
        carrying: Carrying,
    ) -> None:
        """`results` has none for a case that is to run.

        Such a case counts for at least the `usual` number of modes, so the total never shrinks.
        """
        self._results, self._carrying = results, carrying
        self._selection, self._usual, self._on_result = selection, usual, on_result
        self._done, self.total = 0, sum(not ones for ones in results.values()) * usual
        self._lock = threading.Lock()

    def run_case(self, supervisor: Supervisor, case: CaseInfo) -> None:
        modes = supervisor.modes(case, self._selection.modes)
        with self._lock:
            self.total += max(0, len(modes) - self._usual)
            self._done += max(0, self._usual - len(modes))  # Those that it does not run in.
        for mode in modes:
            earlier = self._carrying.earlier_bits((case.case, mode))
            step = self._selection.steps.get((case.case, mode))
            result = supervisor.run(case, mode, earlier=earlier, step=step)
            if supervisor.trail:
                supervisor.trail.lay_to(result.key)
            with self._lock:
                self._results[case.case].append(result)
                self._done += 1
                if self._on_result is not None:
                    self._on_result(result, self._done, self.total)

    def results(self) -> tuple[Result, ...]:
        return tuple(Result.of(one) for ones in self._results.values() for one in ones)
