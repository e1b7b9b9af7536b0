"""Which of a project's results an invocation is about."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ulpwatch.report import CaseInfo, ErrorCode, Kind, Report


@dataclass(frozen=True)
class Selection:
    """The cases and modes that the command line asks for.

    Attributes:
        keyword: Text that a case's name must hold.
        cases: Exact names of cases. None given means any.
        modes: None given means each case's own.
        suites: The suites that were named, if not the config's.
    """

    kinds: tuple[Kind, ...] = ("check",)
    keyword: str = ""
    cases: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    suites: tuple[str, ...] = ()

    def takes(self, case: CaseInfo) -> bool:
        return (
            case.kind in self.kinds
            and self.keyword.lower() in case.case.lower()
            and (not self.cases or case.case in self.cases)
        )

    def narrow(self, baseline: Report, report: Report) -> Report:
        """The baseline without what was left out on purpose, which is not `removed`."""
        ran = {result.key for result in report.results}
        # If no suite's path matches, the baseline was made elsewhere, and all of it counts.
        by_suite = any(result.suite in self.suites for result in baseline.results)
        kept = [
            result
            for result in baseline.results
            if self.takes(result)
            and (not self.modes or result.mode in self.modes)
            and (not by_suite or result.suite in self.suites or result.key in ran)
        ]
        return replace(baseline, results=tuple(kept))

    def why_empty(self, cases: list[CaseInfo]) -> tuple[ErrorCode, str]:
        """Why it selects nothing to run, as a code and as a sentence."""
        wanted = " or ".join(f"{kind}s" for kind in self.kinds)
        if not any(case.kind in self.kinds for case in cases):
            return "empty_suite", f"the suite is empty: it holds no {wanted}"
        if not any(map(self.takes, cases)):
            asked = " ".join([*self.cases, self.keyword]).strip()
            return "no_such_case", f"no case matches {asked!r}"
        return "no_such_case", f"none of these cases runs in {', '.join(self.modes)}"
