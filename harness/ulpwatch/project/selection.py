"""Which of a project's results an invocation is about."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ulpwatch.names import CALL_MODES, PYTEST, call_of_case, is_test, its_test
from ulpwatch.project.shards import Shard
from ulpwatch.report import CaseInfo, ErrorCode, Key, Kind, Report
from ulpwatch.verdict.steps import StepInputs


@dataclass(frozen=True)
class Selection:
    """The cases and modes that the command line asks for.

    Attributes:
        keyword: Text that a case's name must hold.
        cases: Exact names of cases. None given means any.
        modes: None given means each case's own.
        suites: The suites that were named, if not the config's.
        first: The cases, and the suites, to run before the others.
        shard: The part of the collected cases to run. What is made from a case stays with it.
        inputs: In a retry, the only derived inputs that each test is to try. With None, a test
            tries those that it can afford.
        steps: In a bisection's step, the derived inputs of the results that need not try them all.
    """

    kinds: tuple[Kind, ...] = ("check",)
    keyword: str = ""
    cases: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    suites: tuple[str, ...] = ()
    first: tuple[str, ...] = ()
    shard: Shard = field(default_factory=Shard)
    inputs: Mapping[str, tuple[str, ...] | None] | None = None
    steps: Mapping[Key, StepInputs] = field(default_factory=dict)

    @property
    def takes_all_checks(self) -> bool:
        is_narrowed = self.keyword or self.cases or self.modes or self.suites
        return "check" in self.kinds and not is_narrowed

    @property
    def takes_suites(self) -> bool:
        return self.modes != (PYTEST,) and not (self.cases and all(map(its_test, self.cases)))

    @property
    def takes_tests(self) -> bool:
        return (
            "check" in self.kinds
            and not self.suites
            and PYTEST in (self.modes or (PYTEST,))
            and (not self.cases or any(map(is_test, self.cases)))
        )

    @property
    def takes_calls(self) -> bool:
        """Whether it may hold the calls that tests make into the package."""
        return (
            "check" in self.kinds
            and not self.suites
            and not set(CALL_MODES).isdisjoint(self.modes or CALL_MODES)
            and (not self.cases or any(map(call_of_case, self.cases)))
        )

    def takes(self, case: CaseInfo) -> bool:
        return case.kind in self.kinds and self.takes_name(case.case)

    def takes_name(self, case: str) -> bool:
        return self.keyword.lower() in case.lower() and (not self.cases or case in self._named)

    @cached_property
    def _named(self) -> frozenset[str]:
        return frozenset(self.cases)

    def in_running_order(self, cases: list[CaseInfo]) -> list[CaseInfo]:
        ranks = {name: rank for rank, name in enumerate(dict.fromkeys(self.first))}
        return sorted(cases, key=lambda c: min(ranks.get(n, len(ranks)) for n in (c.case, c.suite)))

    def narrow(self, baseline: Report, report: Report) -> Report:
        """The baseline without what was left out on purpose, which is not `removed`."""
        ran = {result.key for result in report.results}
        # If no suite's path matches, the baseline was made elsewhere, and all of it counts.
        by_suite = any(result.suite in self.suites for result in baseline.results)
        kept = [
            result
            for result in baseline.results
            if self.takes(result)
            and (self.takes_tests or not result.node_id)
            and (self.takes_calls or not result.is_call)
            and (not self.modes or result.mode in self.modes)
            and (not by_suite or result.suite in self.suites or result.key in ran)
        ]
        return replace(baseline, results=tuple(kept))

    def why_empty(self, cases: list[CaseInfo], has_tests: bool = False) -> tuple[ErrorCode, str]:
        """Why it selects nothing to run, as a code and as a sentence."""
        wanted = " or ".join(f"{kind}s" for kind in self.kinds)
        looked_at_tests = has_tests and "check" in self.kinds and not self.suites
        has_cases = any(case.kind in self.kinds for case in cases)
        if self.takes_suites and not has_cases and not looked_at_tests:
            hint = "; `ulpwatch check` runs the pytest tests, and `-k TEXT` some of them"
            return "empty_suite", f"the suite is empty: it holds no {wanted}{hint * has_tests}"
        if (self.cases or self.keyword) and not any(map(self.takes, cases)):
            asked = " ".join([*self.cases, self.keyword]).strip()
            return "no_such_case", f"no case matches {asked!r}"
        return "no_such_case", f"none of these cases runs in {', '.join(self.modes)}"
