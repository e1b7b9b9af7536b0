"""The results of a project's own pytest tests, as rows of text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ulpwatch.output.text import duration
from ulpwatch.report import Output, Result

#: With more tests than this, each file gets one row.
MOST_LISTED = 20


def table(tests: Sequence[Result]) -> tuple[list[str], list[list[str]]]:
    """A header and its rows. Errors are in the values' own units, as the tests' tolerances are."""
    if len(tests) <= MOST_LISTED:
        header = ["test", "status", "change", "rms", "max", "tolerance", "median", "of"]
        return header, [row for test in tests for row in _test_rows(test)]
    files: dict[str, list[Result]] = {}
    for test in tests:
        files.setdefault(test.check, []).append(test)
    rows = [_file_row(file, its_tests) for file, its_tests in files.items()]
    return ["file", "tests", "with an error recorded"], rows


def coverage(tests: Sequence[Result]) -> str:
    """How much of a pass rests on recorded errors."""
    passed = [test for test in tests if test.status == "pass"]
    assertions = sum(len(test.outputs) for test in passed)
    blind = sum(test.is_unrecorded for test in passed)
    return (
        f"{assertions:,} assertion{'s' * (assertions != 1)} recorded; "
        f"{blind:,} of the {len(passed):,} tests that passed are not watched, "
        "as they recorded no error"
    )


def _test_rows(test: Result) -> list[list[str]]:
    figures = [[*_errors(output), "", output.name] for output in test.outputs]
    figures += [["", "", "", duration(one.median), name] for name, one in test.timings.items()]
    first, *others = figures or [[""] * 5]
    return [[test.case, test.status, test.change or "", *first], *([""] * 3 + x for x in others)]


def _errors(output: Output) -> list[str]:
    figures = (output.rms, output.max, output.budget)
    return ["" if ulps is None else f"{ulps * output.unit:.2g}" for ulps in figures]


def _file_row(file: str, tests: Sequence[Result]) -> list[str]:
    counts = Counter[str](
        test.change if test.change in ("removed", "regressed") else test.status for test in tests
    )
    told = ", ".join(f"{count} {word}" for word, count in counts.items())
    return [file, told, str(sum(bool(test.outputs) for test in tests))]
