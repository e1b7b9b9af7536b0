"""One invocation of the harness, from a project to its report."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

from ulpwatch.project.discovery import Checkout
from ulpwatch.project.selection import Selection
from ulpwatch.report import CaseInfo, Measurement, Report, Result
from ulpwatch.runner.parallel import run_in_parallel
from ulpwatch.runner.supervisor import Options, Supervisor

#: Is given each result, how many are done, and how many there seem to be.
OnResult = Callable[[Measurement, int, int], None]


def run_session(
    checkout: Checkout, selection: Selection, options: Options, on_result: OnResult | None = None
) -> Report:
    with Supervisor(checkout, options) as supervisor:
        supervisor.collect()
        cases = [case for case in supervisor.cases if selection.takes(case)]
        checks = [case for case in cases if case.kind == "check"]
        benchmarks = [case for case in cases if case.kind == "benchmark"]
        usual = len(selection.modes or checkout.config.modes)
        collector = _ResultCollector([*checks, *benchmarks], selection.modes, usual, on_result)
        run_in_parallel(supervisor, checks, collector.run_case)
        for case in benchmarks:  # Nothing else may run while they are timed.
            collector.run_case(supervisor, case)
        results, errors, code = collector.results(), supervisor.errors, None
        if not results and not errors:
            code, sentence = selection.why_empty(supervisor.cases)
            errors.append(sentence)
        return Report(
            environment=supervisor.environment,
            results=results,
            errors=tuple(errors),
            error_code=code,
            modules=supervisor.modules,
        )


class _ResultCollector:
    """Gathers results from several threads, and keeps them in the order of their cases."""

    def __init__(
        self,
        cases: Sequence[CaseInfo],
        wanted: tuple[str, ...],
        usual: int,
        on_result: OnResult | None,
    ) -> None:
        """Until a case is built, it is taken to have the `usual` number of modes."""
        self._results: dict[str, list[Measurement]] = {case.case: [] for case in cases}
        self._wanted, self._usual, self._on_result = wanted, usual, on_result
        self._done, self._total = 0, len(cases) * usual
        self._lock = threading.Lock()

    def run_case(self, supervisor: Supervisor, case: CaseInfo) -> None:
        modes = supervisor.modes(case, self._wanted)
        with self._lock:
            self._total += len(modes) - self._usual
        for mode in modes:
            result = supervisor.run(case, mode)
            with self._lock:
                self._results[case.case].append(result)
                self._done += 1
                if self._on_result is not None:
                    self._on_result(result, self._done, self._total)

    def results(self) -> tuple[Result, ...]:
        return tuple(Result.of(one) for ones in self._results.values() for one in ones)
