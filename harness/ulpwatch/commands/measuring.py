"""What one `check` or `bench` asks for, which is the same on each side of a comparison."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import dataclass, replace

from ulpwatch import codec
from ulpwatch.commands.arguments import options_from
from ulpwatch.output.progress import Progress
from ulpwatch.project.discovery import Checkout
from ulpwatch.project.selection import Selection
from ulpwatch.project.shards import Shard
from ulpwatch.report import FAILING, Kind, Report
from ulpwatch.runner.pytest_run import INTERRUPTED
from ulpwatch.runner.session import run_session
from ulpwatch.runner.supervisor import Options
from ulpwatch.verdict.steps import StepInputs


@dataclass(frozen=True)
class Measuring:
    """Runs checkouts as the command line says."""

    arguments: argparse.Namespace
    selection: Selection
    options: Options

    @classmethod
    def of(cls, arguments: argparse.Namespace, checkout: Checkout) -> Measuring:
        kinds: tuple[Kind, ...] = ("benchmark",)
        options = options_from(arguments)
        if arguments.command == "check":
            kinds = ("check", "benchmark") if arguments.with_benchmarks else ("check",)
            options = replace(
                options, jobs=arguments.jobs, explore=arguments.explore, input=arguments.input
            )
        selection = Selection(
            kinds,
            arguments.k,
            tuple(arguments.case),
            tuple(dict.fromkeys(arguments.mode)),
            checkout.suites if arguments.suites else (),
            tuple(json.loads(arguments.first_file.read_text())) if arguments.first_file else (),
        )
        if arguments.shard_file:
            shard = codec.from_data(Shard, codec.parse(arguments.shard_file.read_bytes()))
            selection = replace(selection, shard=shard)
        if arguments.steps_file:
            listed = codec.parse(arguments.steps_file.read_bytes())
            steps = (codec.from_data(StepInputs, one) for one in listed)
            selection = replace(selection, steps={(x.case, x.mode): x for x in steps})
        return cls(arguments, selection, options)

    def ours(self, checkout: Checkout, earlier: Report | None) -> Report:
        """What was wrong in the earlier report runs first."""
        arguments, selection = self.arguments, self.selection
        if earlier and not selection.first:
            wrong = (r.case for r in earlier.results if r.status in FAILING or r.newly_wrong)
            selection = replace(selection, first=tuple(wrong))
        progress = Progress(arguments.progress_file, arguments.failures_file, checkout.name)
        report = self._run(checkout, selection, progress, earlier)
        ran = {result.case for result in report.results}
        for name in (name for name in selection.cases if name not in ran and not report.errors):
            print(f"warning: nothing ran for --case {name!r}", file=sys.stderr)
        return replace(report, acceptances=checkout.config.accepted)

    def theirs(self, checkout: Checkout, earlier: Report | None = None) -> Report:
        """A part of a baseline is of no use, so an interruption is raised."""
        report = self._run(checkout, self.selection, Progress(None, None, checkout.name), earlier)
        if INTERRUPTED in report.errors:
            raise KeyboardInterrupt
        return report

    def _run(
        self, checkout: Checkout, selection: Selection, progress: Progress, earlier: Report | None
    ) -> Report:
        earlier = None if self.arguments.all else earlier
        return run_session(checkout, selection, self.options, progress.show, earlier)
