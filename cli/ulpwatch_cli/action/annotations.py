"""The annotations of a comparison: on the changed lines that a loss reaches, and on its test."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath

from ulpwatch.builds.git import Repository
from ulpwatch.impact.suspects import Suspects, suspects
from ulpwatch.names import its_test, without_parameters
from ulpwatch.output.findings import by_id
from ulpwatch.output.like_failures import fold_errors
from ulpwatch.report import Result
from ulpwatch.verdict.compare import Comparison
from ulpwatch.verdict.judgement import severity
from ulpwatch_cli.action.runner import command

#: GitHub shows ten of each level for a step, and one error says that the step has failed.
_MOST = 9
_LONGEST = 1000
_HUNK = re.compile(r"^@@ \S+ \+(\d+)(?:,(\d+))?", re.MULTILINE)

#: A file's path in the repository, and a line of it or 0.
_Place = tuple[str, int]


@dataclass(frozen=True)
class Annotations:
    """Writes them as workflow commands.

    Attributes:
        subfolder: Where in the repository the config is.
    """

    comparison: Comparison
    repository: Repository
    base: str
    subfolder: PurePosixPath

    def commands(self, level: str) -> Iterator[str]:
        """`level` is that of whatever fails the check."""
        yield from islice(self._failures(level), _MOST)
        found = (one for one in by_id(self.comparison.report.results) if one[1].is_new)
        for result, finding, _ in islice(found, _MOST):
            text = f"{finding.summary}\n{result.command_with(finding.input)}"
            yield _at(self._place_of_check(result), "notice", f"Finding in {result.case}", text)

    def _failures(self, level: str) -> Iterator[str]:
        report = self.comparison.report
        for error in fold_errors(report.errors):
            yield command(level, error[:_LONGEST], title="Could not be checked")
        by_check: dict[_Place, list[Result]] = {}
        for result in sorted((r for r in report.results if r.newly_wrong), key=severity):
            if not result.accepted_why:
                by_check.setdefault(self._place_of_check(result), []).append(result)
        by_change: dict[_Place, list[Result]] = {}
        for results in islice(by_check.values(), _MOST):
            if place := self._place_of_change(results[0]):
                by_change.setdefault(place, []).extend(results)
        for place, results in by_change.items():
            yield _at(place, level, "A result that reaches this change got worse", _told(results))
        for place, results in by_check.items():
            yield _at(place, level, "Newly wrong", _told(results))

    def _place_of_check(self, result: Result) -> _Place:
        file, name = result.suite, result.check
        if test := its_test(result.case):
            file, _, name = without_parameters(test).partition("::")
        spans = self._spans(f"{file}::{name.replace('::', '.')}")
        return str(self.subfolder / file), spans[0] if spans else 0

    def _place_of_change(self, result: Result) -> _Place | None:
        """The first changed line of the likeliest suspect."""
        report, baseline, _ = self.comparison
        old, new = baseline and baseline.record, report.record
        if not (old and new and result.reach in new.reaches):
            return None
        found = suspects(old, new, [new.reaches[result.reach]])
        for name in found.names:
            for file in Suspects((name,), found.kernels).among(self._changed, str(self.subfolder)):
                if line := self._changed_line(file, self._spans(name)):
                    return file, line
        return None

    def _spans(self, definition: str) -> Sequence[int]:
        file, _, name = definition.partition("::")
        record = self.comparison.report.record
        module = record.modules.get(file) if record else None
        return module.definitions[name].spans if module and name in module.definitions else ()

    def _changed_line(self, file: str, spans: Sequence[int]) -> int:
        """With no spans, any line of the file will do. A deletion counts for the line above it."""
        diff = self.repository.git(
            "diff", "--no-ext-diff", "-U0", self.base, "--", f":(literal){file}"
        )
        for start, count in _HUNK.findall(diff):
            first, last = int(start), int(start) + max(int(count or 1), 1) - 1
            for begin, end in zip(spans[::2], spans[1::2], strict=True) if spans else [(1, last)]:
                if first <= end and begin <= last:
                    return max(first, begin)
        return 0

    @cached_property
    def _changed(self) -> list[str]:
        names = self.repository.git("diff", "--name-only", "-z", self.base, "--")
        return names.split("\0")[:-1]


def _told(results: Sequence[Result]) -> str:
    worst = results[0]
    more = f" (and {len(results) - 1} more)" if results[1:] else ""
    return f"{worst.case} in {worst.mode}{more}: {worst.reason}"


def _at(place: _Place, level: str, title: str, text: str) -> str:
    return command(level, text[:_LONGEST], file=place[0], line=place[1], title=title[:200])
