"""The three kinds of baseline: a report, a folder and a commit."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial

from ulpwatch.builds.commit import BuiltCommit
from ulpwatch.commands.comparing import (
    Baseline,
    beside_a_commit,
    beside_a_report,
    confirmed,
    file_of,
)
from ulpwatch.commands.kept_results import kept_or_measured
from ulpwatch.commands.measuring import Measuring
from ulpwatch.names import its_test
from ulpwatch.output.text import printable
from ulpwatch.project.discovery import Checkout
from ulpwatch.report import Report
from ulpwatch.runner.rematch.run import run_rematch
from ulpwatch.verdict.rematch_records import Answer, Request


class Rival:
    """An earlier report, which cannot be run again.

    Attributes:
        errors: Why nothing can be compared with it.
    """

    def __init__(self, measuring: Measuring, name: str, report: Report) -> None:
        self._measuring, self.name, self.report = measuring, name, report
        self.takes_all_checks = measuring.selection.takes_all_checks
        self.errors: list[str] = []

    def judge(self, report: Report, ours: Checkout) -> tuple[Report, Report]:
        """It also gives the results that were compared with."""
        baseline = self._baseline(report, ours, None)
        return beside_a_report(report, baseline), baseline.report

    def _baseline(self, report: Report, ours: Checkout, theirs: Checkout | None) -> Baseline:
        rematch = partial(run_rematch, ours, theirs, options=self._measuring.options)
        return Baseline(self._measuring.selection.narrow(self.report, report), rematch)


class FolderRival(Rival):
    """Another checkout, which runs its own checks as it is."""

    def __init__(self, measuring: Measuring, checkout: Checkout) -> None:
        report = replace(measuring.theirs(checkout), acceptances=checkout.config.accepted)
        super().__init__(measuring, checkout.name, report)
        self._checkout = checkout
        self.errors += (f"in {checkout.root}, {error}" for error in report.errors)

    def judge(self, report: Report, ours: Checkout) -> tuple[Report, Report]:
        baseline = self._baseline(report, ours, self._checkout)
        return confirmed(report, baseline), baseline.report


class CommitRival(Rival):
    """A commit in the cache. Its `report` is that of today's checks on its code."""

    def __init__(self, measuring: Measuring, name: str, commit: BuiltCommit) -> None:
        self._measuring, self._commit = measuring, commit
        own = Report()
        if commit.has_other_checks:
            own = kept_or_measured(commit, commit.with_own_checks(), measuring)
        report = kept_or_measured(commit, commit.with_todays_checks(), measuring)
        accepted = commit.config.accepted if commit.config else {}
        super().__init__(measuring, name, replace(report, acceptances=accepted))
        if not own.results:
            own = replace(
                report, results=tuple(r for r in report.results if commit.has(file_of(r)))
            )
        self._own = own
        self.errors += dict.fromkeys(commit.build.shadowed(report) + commit.build.shadowed(own))
        if not (report.results or own.results or report.error_code):
            self.errors += (f"in {commit.build.name}, {error}" for error in report.errors)
        elif not report.error_code:
            for error in report.errors:
                _warn(f"in {commit.build.name}, {error.splitlines()[0]}")
        for module in commit.build.from_the_working_tree(report):
            _warn(f"both sides import {module} from the working tree, so it is not compared")

    def judge(self, report: Report, ours: Checkout) -> tuple[Report, Report]:
        narrow = self._measuring.selection.narrow
        return beside_a_commit(
            report,
            Baseline(narrow(self.report, report), partial(self._rematch, ours, False)),
            Baseline(narrow(self._own, report), partial(self._rematch, ours, True)),
        )

    def _rematch(self, ours: Checkout, with_own_checks: bool, request: Request) -> Answer:
        """Today's checks have run on the commit's code, but may have chosen other calls there."""
        commit, ran = self._commit, {one.key: one for one in self.report.measurements}
        passed = {one.case for one in ran.values() if one.status == "pass"}
        known = tuple(ran[case, mode] for case, mode in request.our_checks if (case, mode) in ran)
        calls = (x for x in request.our_checks if x not in ran and its_test(x[0]) in passed)
        answer = Answer(our_checks=known if known and commit.supplied_code_to(self.report) else ())
        if request := replace(request, our_checks=tuple(calls)):
            theirs = commit.with_own_checks() if with_own_checks else commit.with_todays_checks()
            answer += run_rematch(ours, theirs, request, self._measuring.options)
        return answer


def _warn(text: str) -> None:
    print(printable(f"warning: {text}"), file=sys.stderr)
