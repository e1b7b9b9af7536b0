"""The audit of a project's tests, grouped by source line, for the terminal and the pages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ulpwatch.output.like_failures import fold_errors
from ulpwatch.output.text import printable
from ulpwatch.report import FAILING, CaseRun, Report, Weakness
from ulpwatch.weakness import UNAUDITED

_ORDER = ("dropped", "zeros", "NaN", "5% error", "under a ULP", "nearly used up")


def by_line(results: Iterable[CaseRun]) -> list[Weakness]:
    """The gravest weakness of each line. The gravest lines come first."""
    found = (weakness for result in results for weakness in result.audit)
    lines: dict[tuple[str, int], Weakness] = {}
    for one in sorted(found, key=lambda one: (_ORDER.index(one.kind), one.file, one.line)):
        lines.setdefault((one.file, one.line), one)
    return list(lines.values())


def summary(lines: Sequence[Weakness]) -> str:
    flaky = sum(line.flakes for line in lines)
    counts = {"cannot fail": len(lines) - flaky, "will flake": flaky}
    return ", ".join(f"{n:,} line{'s' * (n != 1)} {what}" for what, n in counts.items() if n)


def render(report: Report) -> str:
    lines, tests = by_line(report.results), report.results
    passed = [test for test in tests if test.status == "pass"]
    comparing = [test for test in passed if test.outputs]
    audited = sum(UNAUDITED not in test.notes for test in comparing)
    failed = sum(test.status in FAILING for test in tests)
    unaudited = {
        "recorded no comparison": len(passed) - len(comparing),
        "could not run again": len(comparing) - audited,
        "failed": failed,
        "skipped or known to fail": len(tests) - len(passed) - failed,
    }
    total = (
        f"{summary(lines) or 'Nothing found'}. {audited:,} of {len(tests):,} tests were audited."
    )
    if rest := ", ".join(f"{count:,} {why}" for why, count in unaudited.items() if count):
        total += f"\nThe others were only read for dropped answers: {rest}."
    errors = [f"error: {error}" for error in fold_errors(report.errors)]
    return printable("\n\n".join([*map(_describe, lines), *errors, *([total] if tests else [])]))


def _describe(one: Weakness) -> str:
    heading = f"{'WILL FLAKE' if one.flakes else 'CANNOT FAIL'}  {one.file}:{one.line}"
    return "\n  ".join([heading, one.source, one.reason, f"fix: {one.advice}"])
